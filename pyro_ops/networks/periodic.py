"""Coordinate features that make a trunk exactly periodic."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn


class PeriodicFeatures(nn.Module):
    """Replaces each periodic coordinate by a few harmonics, and passes the others through."""

    frequencies: Float[Tensor, "dim waves"]
    amplitudes: Float[Tensor, " waves"]
    passed: Float[Tensor, "dim others"]

    def __init__(self, dim: int, periods: dict[int, float], harmonics: int) -> None:
        """`periods` are in the units of the coordinates that this module will see."""
        super().__init__()
        orders = torch.arange(1, harmonics + 1, dtype=torch.float32)
        frequencies = torch.zeros(dim, len(periods), harmonics, dtype=torch.float32)
        for number, (axis, period) in enumerate(periods.items()):
            frequencies[axis, number] = 2 * math.pi * orders / period
        others = [axis for axis in range(dim) if axis not in periods]
        self.register_buffer("frequencies", frequencies.flatten(1))
        # Equal slopes, so that the first fit is smooth.
        self.register_buffer("amplitudes", (1 / orders).repeat(len(periods)))
        self.register_buffer("passed", torch.eye(dim, dtype=torch.float32)[:, others])
        self.features = len(others) + 2 * len(periods) * harmonics

    def forward(self, locations: Float[Tensor, "points dim"]) -> Float[Tensor, "points features"]:
        if not len(self.amplitudes):
            return locations
        phases = locations @ self.frequencies
        waves = [self.amplitudes * phases.sin(), self.amplitudes * phases.cos()]
        return torch.cat([locations @ self.passed, *waves], 1)
