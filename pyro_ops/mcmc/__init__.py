"""Pyro's No-U-Turn sampler on the library's models: the reference that a guide is checked against."""

from pyro_ops.mcmc.nuts import nuts

__all__ = ["nuts"]
