"""The expected log-likelihood, and Rényi's divergence to the prior."""

from pyro_ops.objective.elbo import RenyiPriorELBO

__all__ = ["RenyiPriorELBO"]
