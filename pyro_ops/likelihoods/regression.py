"""Noise about the network's mean. Its scale is fixed, a level for each channel, or a field σ(a, y)."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch, Signature
from pyro_ops.errors import InputError, require_positive
from pyro_ops.likelihoods.base import Latents, Likelihood, Noise, Output
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.operator import OperatorNetwork
from pyro_ops.networks.part import Matrices

NoiseOption = float | Sequence[float] | str
LEVEL, FIELD = "log_noise", "noise_weights"
_LEVEL_PRIOR = (-2.0, 3.0)  # Gaussian on log σ: a HalfNormal on σ has infinite divergence for α > 1
_FIELD_WIDTH = 24
_FIELD_RANGE = 3.0  # in log σ, either way; unbounded, the field could do anything on a novel input
_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_FLOOR = 1e-7  # single precision resolves no smaller residual, so training must not chase one


class LocationScale(Likelihood):
    """A subclass gives `distribution` and the two constants of its family. Scales are in standard units."""

    variance: ClassVar[float]  # at unit scale
    information: ClassVar[float]  # Fisher's, about the location, at unit scale
    fixed: Float[Tensor, " channels"] | None
    level_mean: Float[Tensor, " channels"]
    level_scale: Float[Tensor, " channels"]
    floor: Float[Tensor, " channels"]

    def __init__(self, noise: NoiseOption, signature: Signature, output_scale: Tensor) -> None:
        super().__init__()
        if isinstance(noise, str) and noise not in ("learned", "field"):
            raise InputError(f"noise must be a standard deviation, 'learned' or 'field', not {noise!r}")
        self.option, channels, fixed = noise, signature.channels, None
        if not isinstance(noise, str):
            levels: list[Any] = list(noise) if isinstance(noise, Sequence) else [noise]
            if len(levels) not in (1, channels):
                raise InputError(f"noise has {len(levels)} values, but the outputs have {channels} channels")
            for level in levels:
                require_positive(noise=level)
            fixed = (output_scale.new_tensor(levels) / output_scale / self.variance**0.5).float()
        self.register_buffer("fixed", fixed)
        for name, value in zip(("level_mean", "level_scale", "floor"), (*_LEVEL_PRIOR, _FLOOR), strict=True):
            self.register_buffer(name, torch.full((channels,), value, dtype=torch.float32))
        self.field: OperatorNetwork | None = None
        if noise == "field":
            sensors, width = sum(map(math.prod, signature.input_shapes)), _FIELD_WIDTH
            branch = MLP([sensors, width, width, width], last_gain=0.01)
            trunk = MLP([signature.dim, width, width, width * channels], first_gain=3.0)
            self.field = OperatorNetwork(branch, trunk, channels)

    def priors(self) -> dict[str, dist.Distribution]:
        if self.fixed is not None:
            return {}
        moments = {LEVEL: (self.level_mean, self.level_scale)}
        if self.field:
            moments[FIELD] = (self.floor.new_zeros(self.field.size), self.floor.new_ones(self.field.size))
        return {name: dist.Normal(*pair, validate_args=False).to_event(1) for name, pair in moments.items()}

    def initial_values(self) -> dict[str, Tensor]:
        values = {} if self.fixed is not None else {LEVEL: torch.full_like(self.floor, -1.0)}
        return values | ({FIELD: self.field.initial_weights()} if self.field else {})

    def matrices(self) -> dict[str, Matrices]:
        return {FIELD: self.field.matrices} if self.field else {}

    def noise(self, latents: Latents, batch: Batch) -> Noise:
        if self.fixed is not None:
            return self.fixed[None, None, None]
        log_noise = latents[LEVEL][:, None, None]
        if self.field:
            field = self.field(latents[FIELD], batch._replace(fields=(flattened(batch.fields),)))
            # range · tanh(field / range), by the sigmoid, which some processors compute several times faster.
            squashed = field.mul_(2 / _FIELD_RANGE).sigmoid_()
            log_noise = torch.add(log_noise - _FIELD_RANGE, squashed, alpha=2 * _FIELD_RANGE)
        return log_noise.exp() + self.floor

    def noise_variance(self, noise: Noise) -> Noise:
        return self.variance * noise.square()

    @property
    def reads_batch(self) -> bool:
        return self.field is not None

    def pin_level(self, mean: Float[Tensor, " channels"], scale: Float[Tensor, " channels"]) -> None:
        """Use the measured log σ as its prior. Under the vague prior, σ would absorb the smooth error too.

        The floor stays. With less noise, the inputs' own rounding would pass for evidence about the weights.
        """
        self.level_mean, self.level_scale = mean, scale

    def whiten(self, output: Output, noise: Noise | None) -> Output:
        assert noise is not None
        return output * (self.information**0.5 / noise)


class _Normal(dist.Normal):
    def expand(self, batch_shape: Any, _instance: Any = None) -> dist.Normal:
        # Each plate expands the site, which has its full shape already.
        return self if tuple(batch_shape) == self.batch_shape else super().expand(batch_shape, _instance)

    def log_prob(self, value: Tensor) -> Tensor:
        # This takes half as many passes over the observations as torch's formula does.
        score = (value - self.loc) / self.scale
        return torch.addcmul(self.scale.log(), score, score, value=0.5).add_(_LOG_SQRT_TWO_PI).neg_()


class Gaussian(LocationScale):
    variance = information = 1.0

    def distribution(self, output: Output, noise: Noise | None) -> dist.Distribution:
        return _Normal(output, noise, validate_args=False)


class Laplace(LocationScale):
    """Laplace noise. Its loss is the absolute error, so a few hard functions do not dominate the fit."""

    variance, information = 2.0, 1.0

    def distribution(self, output: Output, noise: Noise | None) -> dist.Distribution:
        return dist.Laplace(output, noise, validate_args=False)
