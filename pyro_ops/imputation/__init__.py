"""Estimates of the readings that sensors failed to give."""

from pyro_ops.imputation.sensors import SensorModel, filled_in

__all__ = ["SensorModel", "filled_in"]
