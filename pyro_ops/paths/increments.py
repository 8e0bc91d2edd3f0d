"""The guide's side of a weight path: the law of the prior's increments under another drift."""

import copy
import math
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyro_ops.paths.drift import Drift
from pyro_ops.paths.solve import Increments, response, solve_sde

Control = Float[Tensor, "*draws steps size"]


class ShiftedIncrements(TorchDistribution):
    """ε = z + u √dt with z standard normal, which turns the prior into dw = (−w + σ u) dt + σ dB.

    The control is u = trend(t) / σ + feedback(t, y). Here y = (w − m(t)) / σ, and m is the path that
    the trend alone would give. Since m is not random, that is still a drift in (t, w); but it needs
    nothing from outside the window, and y is of order one whatever σ is.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.real, 2)
    has_rsample = True

    def __init__(
        self,
        drift: Drift,
        weights: Float[Tensor, " weights"],
        scale: float,
        renyi_paths: int = 8,
        stick_the_landing: bool = False,
    ) -> None:
        self.drift, self.weights, self.scale = drift, weights, scale
        self.renyi_paths, self.stick_the_landing = renyi_paths, stick_the_landing
        self.length = drift.steps[0].length
        super().__init__(torch.Size(), torch.Size([len(drift.steps), drift.state_size]), validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: Any = None) -> "ShiftedIncrements":
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def detached(self) -> "ShiftedIncrements":
        """The same law, with no gradient for its parameters."""
        detached = copy.copy(self)
        detached.weights = self.weights.detach()
        return detached

    def rsample(
        self, sample_shape: tuple[int, ...] = (), generator: torch.Generator | None = None
    ) -> Increments:
        shape = self._extended_shape(torch.Size(sample_shape))
        noise, control = self.simulate(shape[:-2].numel(), generator=generator)
        return noise.add(control, alpha=self.length**0.5).view(shape)

    def simulate(
        self, paths: int, strength: float = 1.0, generator: torch.Generator | None = None
    ) -> tuple[Increments, Control]:
        """Fresh noise z, and u along the paths that it drives under the drift −w + strength · σ u."""
        like, shape = self.weights, (paths, *self.event_shape)
        noise = torch.randn(shape, generator=generator, dtype=like.dtype, device=(generator or like).device)
        noise = noise.to(like.device)
        trend, feedback = self.drift(self.weights[None])
        trend = [vector / self.scale for vector in trend]
        controls = {}

        def drift(step: int, state: Tensor) -> Tensor:
            controls[step] = trend[step] + (correction := feedback(step, state))
            if strength != 1:
                correction = strength * correction + (strength - 1) * trend[step]
            return correction - state

        # The last step's control is needed, but not where that step ends.
        drift(len(trend) - 1, solve_sde(drift, noise, self.drift.steps)[-1])
        return noise, torch.stack([controls[step] for step in range(len(trend))], 1)

    def control(self, value: Increments) -> Control:
        """u along the paths that these increments give. Recomputed, so that nothing can go stale."""
        trend, feedback = self.drift(self.weights[None])
        trend = torch.stack(trend, 1) / self.scale
        kicks = self.length**0.5 * value.reshape(-1, *self.event_shape) - self.length * trend
        # A step starts where the one before it ended.
        ends = response(self.drift.steps, value)
        states = torch.cat([torch.zeros_like(ends[:1]), ends[:-1]]) @ kicks
        corrections = feedback(slice(None), states.transpose(0, 1)).transpose(0, 1)
        return (trend + corrections).reshape(value.shape)

    def log_prob(self, value: Increments) -> Float[Tensor, "*draws"]:
        noise = value - self.length**0.5 * self.control(value)
        log_density = -(noise.square().sum((-2, -1)) + self.event_shape.numel() * math.log(2 * math.pi)) / 2
        return log_density.expand(torch.broadcast_shapes(log_density.shape, self.batch_shape))
