"""A trunk made of the training outputs' principal modes (proper orthogonal decomposition)."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.networks.part import Part, Weights

_FUNCTIONS_DECOMPOSED = 1000
_ROUNDING = 1e-6
_NEIGHBOURS = 24


def noise_floor(strengths: Float[Tensor, " modes"], shape: tuple[int, ...]) -> float:
    """The strength that white noise gives a mode, if the spectrum ends as flat as such noise's; else 0."""
    if len(strengths) < 16:
        return 0.0
    generator = torch.Generator().manual_seed(0)
    shrink = max(1.0, min(shape) / 200)  # the spectrum's form depends only on the proportions
    noise = torch.randn([round(size / shrink) for size in shape], generator=generator, dtype=torch.float32)

    def slope(values: Tensor) -> Tensor:
        return values[3 * len(values) // 10] / values[8 * len(values) // 10]

    floor = strengths.median()
    flat = slope(strengths) < 1.2 * slope(torch.linalg.svdvals(noise))
    return float(floor) if flat and strengths[0] > 5 * floor else 0.0


def noise_share(values: Float[Tensor, "functions points channels"]) -> float:
    """Roughly how much of the outputs' power is white noise."""
    rows = values[:_FUNCTIONS_DECOMPOSED].flatten(1)
    strengths = torch.linalg.svdvals(rows).double()
    return noise_floor(strengths, rows.shape) ** 2 / max(float(strengths.square().mean()), 1e-300)


def principal_modes(
    values: Float[Tensor, "functions points channels"], most: int
) -> Float[Tensor, "points channels modes"]:
    """Orthogonal modes, the mean included in their span, with no more of them than carry anything."""
    rows = values[:_FUNCTIONS_DECOMPOSED].flatten(1).double()
    _, strengths, modes = torch.linalg.svd(rows, full_matrices=False)
    weakest = max(_ROUNDING * float(strengths[0]), 2 * noise_floor(strengths, rows.shape))
    kept = max(1, min(most, int((strengths > weakest).sum())))
    # Half-way between equal sizes and the sizes in the data, so that one prior suits every mode.
    sizes = (strengths[:kept] / strengths[0]).nan_to_num(1.0).sqrt() * rows.shape[1] ** 0.5
    return (modes[:kept].T * sizes).unflatten(0, values.shape[1:]).float()


class Modes(nn.Module):
    """Looks the modes up at the training points, and interpolates them anywhere else."""

    locations: Float[Tensor, "points dim"]
    modes: Float[Tensor, "points channels modes"]

    def __init__(self, points: int, dim: int, channels: int, modes: int) -> None:
        super().__init__()
        self.register_buffer("locations", torch.zeros(points, dim, dtype=torch.float32))
        self.register_buffer("modes", torch.zeros(points, channels, modes, dtype=torch.float32))
        self.features = channels * modes
        self._last: tuple[Tensor, Tensor] | None = None  # prediction asks for one block many times

    def forward(self, locations: Float[Tensor, "queries dim"]) -> Float[Tensor, "queries features"]:
        if torch.equal(locations, self.locations):
            return self.modes.flatten(1)
        if self._last is None or not torch.equal(self._last[0], locations.cpu()):
            self._last = locations.cpu(), torch.from_numpy(self._interpolate(locations.cpu().numpy()))
        return self._last[1].to(locations.device)

    def coefficients(
        self, values: Float[Tensor, "functions points channels"]
    ) -> Float[Tensor, "functions modes"]:
        modes = self.modes.flatten(0, 1).double()
        return values.flatten(1).double() @ modes / modes.square().sum(0).clamp(min=1e-300)

    def _interpolate(self, queries: np.ndarray) -> np.ndarray:
        from scipy.interpolate import RBFInterpolator
        from scipy.spatial import KDTree

        known, modes = self.locations.cpu().numpy(), self.modes.flatten(1).cpu().numpy()
        distances, nearest = KDTree(known).query(queries)
        result, between = modes[nearest], distances > _ROUNDING
        varying = np.ptp(known, axis=0) > 0
        known, first = np.unique(known[:, varying], axis=0, return_index=True)
        if between.any() and len(known) > varying.sum() + 1:
            # A little smoothing keeps the system solvable where a point's neighbours lie in a line.
            spline = RBFInterpolator(known, modes[first], _NEIGHBOURS, 1e-12, "cubic", degree=1)
            result[between] = spline(queries[between][:, varying])
        return result


class FixedTrunk(Part):
    """A trunk without weights, whose features are its basis."""

    def __init__(self) -> None:
        super().__init__()
        self.matrices = []

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return torch.zeros(0, dtype=torch.float32)

    def forward(self, weights: Weights, features: Float[Tensor, "points features"]) -> Tensor:
        return features.expand(len(weights), -1, -1)
