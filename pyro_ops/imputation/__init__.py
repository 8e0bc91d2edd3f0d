"""What a sensor that gave no reading may have read."""

from pyro_ops.imputation.sensors import SensorModel, filled_in

__all__ = ["SensorModel", "filled_in"]
