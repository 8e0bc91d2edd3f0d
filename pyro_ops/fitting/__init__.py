"""From a model and data to a posterior, by SVI."""

from pyro_ops.fitting import grids as grids  # registers its stages
from pyro_ops.fitting.fit import fit

__all__ = ["fit"]
