"""Guides against NUTS, on one small problem."""

from pyro_ops.comparison.compare import Comparison, compare

__all__ = ["Comparison", "compare"]
