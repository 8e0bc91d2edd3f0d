"""Equations as evidence: terms that ask a residual of the network's solution to be zero."""

from pyro_ops.physics.residual import Residual
from pyro_ops.physics.solution import Solution

__all__ = ["Residual", "Solution"]
