"""A trunk made of the training outputs' principal modes (proper orthogonal decomposition)."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.networks.part import Part, Weights
from pyro_ops.ridge import ridge

if TYPE_CHECKING:
    from pyro_ops.networks.interpolation import Interpolator

_FUNCTIONS_DECOMPOSED = 1000
_ROUNDING = 1e-6


def noise_floor(strengths: Float[Tensor, " modes"], shape: tuple[int, ...]) -> float:
    """The singular value that white noise gives a mode, or 0 if the spectrum's tail is not flat."""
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
    # The modes' sizes are half-way between equal and those in the data, so that one prior suits them all.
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
        self._last: tuple[Tensor, np.ndarray, np.ndarray] | None = None  # one block is asked for many times

    def forward(self, locations: Float[Tensor, "queries dim"]) -> Float[Tensor, "queries features"]:
        return self.modes.flatten(1) if torch.equal(locations, self.locations) else self._at(locations)[0]

    def interpolation_std(
        self, locations: Float[Tensor, "queries dim"]
    ) -> Float[Tensor, "#queries channels"]:
        """The error that interpolating adds to a typical function, in standard units."""
        if torch.equal(locations, self.locations):
            return self.modes.new_zeros(1, self.modes.shape[1])
        # A mode's squared size is its strength, and the strengths' squares share out a unit variance.
        strengths = self.modes.square().sum((0, 1))
        variances = strengths / strengths.square().sum() * self.modes[..., 0].numel()
        return (self.errors(locations).square() @ variances).sqrt()

    def errors(self, locations: Float[Tensor, "queries dim"]) -> Float[Tensor, "queries channels modes"]:
        """A guess at each interpolated mode's error."""
        return self._at(locations)[1].unflatten(1, self.modes.shape[1:])

    def interpolates(self, locations: Float[Tensor, "queries dim"]) -> bool:
        return bool(self._interpolator.remoteness(locations.cpu().numpy())[1].any())

    def linear_fit(
        self, inputs: Float[Tensor, "functions features"], values: Float[Tensor, "functions points channels"]
    ) -> tuple[Float[Tensor, "features_and_intercept modes"], float]:
        """Ridge regression onto the modes' coefficients, and the share of the variance that it leaves."""
        modes = self.modes.flatten(0, 1).double()
        sizes = modes.norm(dim=0).clamp(min=1e-30)
        slopes, unexplained = ridge(inputs, values.flatten(1).double() @ modes / sizes)
        return (slopes / sizes).float(), unexplained

    @cached_property
    def _interpolator(self) -> "Interpolator":
        from pyro_ops.networks.interpolation import Interpolator  # SciPy is slow to import, and rarely needed

        return Interpolator(self.locations.cpu().numpy(), self.modes.flatten(1).cpu().numpy())

    def _at(self, locations: Tensor) -> list[Tensor]:
        last = self._last  # read once, since another thread may replace it
        if last is None or not torch.equal(last[0], locations.cpu()):
            last = self._last = locations.cpu(), *self._interpolator(locations.cpu().numpy())
        return [torch.from_numpy(array).to(locations.device) for array in last[1:]]


class FixedTrunk(Part):
    """A trunk without weights, whose features are its basis."""

    def __init__(self) -> None:
        super().__init__()
        self.matrices = []

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return torch.zeros(0, dtype=torch.float32)

    def forward(self, weights: Weights, features: Float[Tensor, "points features"]) -> Tensor:
        return features.expand(len(weights), -1, -1)
