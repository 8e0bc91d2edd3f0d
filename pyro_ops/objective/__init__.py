"""The expected log-likelihood, and Rényi's divergence to the prior."""

from pyro_ops.objective import paths  # noqa: F401 (registers the divergence between weight paths)
from pyro_ops.objective.elbo import RenyiPriorELBO

__all__ = ["RenyiPriorELBO"]
