"""The likelihood's standard deviation: fixed, one learned level a channel, or a field σ(a, y)."""

import math
from collections.abc import Sequence
from typing import Any

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch, Signature
from pyro_ops.errors import InputError, require_positive
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.operator import OperatorNetwork
from pyro_ops.networks.part import Matrices

NoiseOption = float | Sequence[float] | str
LEVEL, FIELD = "log_noise", "noise_weights"
_LEVEL_PRIOR = (-2.0, 3.0)  # Gaussian on log σ: a HalfNormal on σ has infinite divergence for α > 1
_FIELD_WIDTH = 24
_FIELD_RANGE = 3.0  # in log σ, either way; unbounded, the field could do anything on a novel input
_FLOOR = 1e-7  # single precision resolves no smaller residual


class Noise(nn.Module):
    """All in standard units."""

    fixed: Float[Tensor, " channels"] | None
    level_mean: Float[Tensor, " channels"]  # buffers put the priors on the right device
    level_scale: Float[Tensor, " channels"]

    def __init__(self, noise: NoiseOption, signature: Signature, output_scale: Tensor) -> None:
        super().__init__()
        if isinstance(noise, str) and noise not in ("learned", "field"):
            raise InputError(f"noise must be a standard deviation, 'learned' or 'field', not {noise!r}")
        self.channels, fixed = signature.channels, None
        if not isinstance(noise, str):
            levels: list[Any] = list(noise) if isinstance(noise, Sequence) else [noise]
            if len(levels) not in (1, self.channels):
                raise InputError(
                    f"noise has {len(levels)} values, but the outputs have {self.channels} channels"
                )
            for level in levels:
                require_positive(noise=level)
            fixed = (output_scale.new_tensor(levels) / output_scale).float()
        self.register_buffer("fixed", fixed)
        for name, value in zip(("level_mean", "level_scale"), _LEVEL_PRIOR, strict=True):
            moment = torch.full((self.channels,), value, dtype=torch.float32)
            self.register_buffer(name, moment, persistent=False)
        self.field: OperatorNetwork | None = None
        self.flat = False  # set while the mean is fitted, which a varying σ would let neglect hard points
        if noise == "field":
            sensors, width = sum(map(math.prod, signature.input_shapes)), _FIELD_WIDTH
            branch = MLP([sensors, width, width, width], last_gain=0.01)
            trunk = MLP([signature.dim, width, width, width * self.channels], first_gain=3.0)
            self.field = OperatorNetwork(branch, trunk, self.channels)

    def priors(self) -> dict[str, dist.Distribution]:
        if self.fixed is not None:
            return {}
        moments = {LEVEL: (self.level_mean, self.level_scale)}
        if self.field and not self.flat:
            moments[FIELD] = (
                self.level_mean.new_zeros(self.field.size),
                self.level_mean.new_ones(self.field.size),
            )
        return {name: dist.Normal(*pair, validate_args=False).to_event(1) for name, pair in moments.items()}

    def initial_values(self) -> dict[str, Tensor]:
        values = (
            {} if self.fixed is not None else {LEVEL: torch.full((self.channels,), -1.0, dtype=torch.float32)}
        )
        return values | ({FIELD: self.field.initial_weights()} if self.field else {})

    def matrices(self) -> dict[str, Matrices]:
        return {FIELD: self.field.matrices} if self.field else {}

    def forward(
        self, latents: dict[str, Tensor], batch: Batch
    ) -> Float[Tensor, "#draws #functions #points channels"]:
        if self.fixed is not None:
            return self.fixed[None, None, None]
        log_noise = latents[LEVEL][:, None, None]
        if self.field and not self.flat:
            field = self.field(latents[FIELD], batch._replace(fields=(flattened(batch.fields),)))
            log_noise = log_noise + _FIELD_RANGE * torch.tanh(field / _FIELD_RANGE)
        return log_noise.exp() + _FLOOR
