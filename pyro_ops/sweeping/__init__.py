"""Choosing α: many fits, on local cores or on a Ray cluster."""

from pyro_ops.sweeping.sweep import Sweep, sweep

__all__ = ["Sweep", "sweep"]
