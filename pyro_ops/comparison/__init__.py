"""Guides against NUTS, on one small problem."""

from pyro_ops.comparison.study import Comparison, compare

__all__ = ["Comparison", "compare"]
