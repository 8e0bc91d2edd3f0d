"""From a model and data to a posterior, by SVI."""

from pyro_ops.fitting import design, fidelity, grids, records, remeshed, shapes  # noqa: F401 (each registers a model)
from pyro_ops.fitting.fit import fit
from pyro_ops.fitting.trained import error_bars

__all__ = ["error_bars", "fit"]
