"""What a trunk reads: coordinates, made periodic where they are, and stretched near their ends."""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor, nn

_EDGE_SHARPNESS = 15.0  # a layer that is a thirtieth of the domain thick


class CoordinateFeatures(nn.Module):
    """Replaces each periodic coordinate by its first harmonics.

    With `edges`, each other coordinate also brings a decaying exponential from either end of [−1, 1].
    Solutions change fastest there, in boundary layers and initial transients, where few points fall.
    """

    frequencies: Float[Tensor, "dim waves"]
    amplitudes: Float[Tensor, " waves"]
    passed: Float[Tensor, "dim others"]

    def __init__(self, dim: int, periods: Mapping[int, float | Tensor], harmonics: int, edges: bool) -> None:
        """`periods` are in standard units."""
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
        self.edges = edges
        self.features = len(others) * (3 if edges else 1) + 2 * len(periods) * harmonics

    def forward(self, locations: Float[Tensor, "points dim"]) -> Float[Tensor, "points features"]:
        features = [plain := locations @ self.passed]
        if self.edges:
            # Cut off where they vanish, because subnormal numbers slow every product that follows.
            features.append((-_EDGE_SHARPNESS * torch.cat([1 + plain, 1 - plain], 1).clamp(0, 1)).exp())
        if len(self.amplitudes):
            phases = locations @ self.frequencies
            features += [self.amplitudes * phases.sin(), self.amplitudes * phases.cos()]
        return torch.cat(features, 1)

    def derivative(
        self, locations: Float[Tensor, "points dim"], axes: tuple[int, ...]
    ) -> Float[Tensor, "points features"]:
        """By each of `axes` in turn. Torch's forward mode would take as long as a whole training step."""
        if not axes:
            return self(locations)
        plain, along = locations @ self.passed, self.passed[list(axes)].prod(0)
        features = [(along * (len(axes) == 1)).expand_as(plain)]
        if self.edges:
            depths = torch.cat([1 + plain, 1 - plain], 1)
            slopes = torch.cat(
                [along * (-_EDGE_SHARPNESS) ** len(axes), along * _EDGE_SHARPNESS ** len(axes)]
            )
            features.append(
                slopes * (-_EDGE_SHARPNESS * depths.clamp(0, 1)).exp() * (depths == depths.clamp(0, 1))
            )
        if len(self.amplitudes):
            phases = locations @ self.frequencies + len(axes) * math.pi / 2
            amplitudes = self.amplitudes * self.frequencies[list(axes)].prod(0)
            features += [amplitudes * phases.sin(), amplitudes * phases.cos()]
        return torch.cat(features, 1)
