"""The model's side of a weight path: from Brownian motion to the weights of every step."""

import math
from abc import ABC, abstractmethod

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.errors import InputError
from pyro_ops.networks.part import Matrices, Part
from pyro_ops.paths.cuts import Cut, Step
from pyro_ops.paths.drift import Drift, sliced
from pyro_ops.paths.motion import LegendreCoefficients, StepIncrements
from pyro_ops.paths.solve import Increments, Passage, State, StepEquation, learned_drift, solve_ode
from pyro_ops.paths.solvers import EULER, Solver


class StandardIncrements(dist.Independent):
    """N(0, I), with a type of its own so that the objective knows it for Brownian motion."""

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "StandardIncrements":
        return StandardIncrements(self.base_dist.expand((*batch_shape, *self.event_shape)), 2)


class WeightsInDepth(nn.Module, ABC):
    """The weights of each of `steps`, as a function of one sample site."""

    steps: list[Step]
    site_matrices: Matrices  # along the site's last axis
    parameter_matrices: dict[str, Matrices]
    zero: Tensor
    fitted_scale: Tensor | None
    pieces = 1  # of each step in a finer solve. Only `equation` takes more than one

    def __init__(self, site: str, scale: float, solver: Solver) -> None:
        super().__init__()
        self.site, self.initial_scale, self.solver = site, scale, solver
        self.site_matrices, self.parameter_matrices = [], {}
        self.register_buffer("zero", torch.zeros((), dtype=torch.float32), persistent=False)
        self.register_buffer("fitted_scale", None)

    @property
    def scale(self) -> Tensor | float:
        """The diffusion σ or, with no Brownian motion, the standard deviation of the site's prior."""
        return self.initial_scale if self.fitted_scale is None else self.fitted_scale

    @property
    def unit(self) -> Tensor | float:
        """What the site is multiplied by before it is used."""
        return 1.0

    @property
    def rate_factor(self) -> float:
        """On the learning rate of the site's mean, so that the weights move as fast as any others."""
        return 1.0

    def natural_factor(self, value: Float[Tensor, "1 *event"]) -> Tensor:
        """On σ, for noise alone to make weights as large as those that `value` gives. Zero with no σ."""
        return self.zero

    def _normal(self, scale: Tensor | float, *shape: int) -> dist.Normal:
        return dist.Normal(self.zero.expand(shape), (self.zero + scale).expand(shape), validate_args=False)

    def _learn(self, name: str, part: Part) -> None:
        self.register_parameter(name, nn.Parameter(part.initial_weights()))
        self.parameter_matrices[name] = part.matrices

    @abstractmethod
    def prior(self) -> dist.Distribution: ...

    @abstractmethod
    def initial_value(self) -> Tensor: ...

    def forward(self, value: Float[Tensor, "draws *event"]) -> list[State]:
        """The weights at the end of each step."""
        return [passage.end for passage in self.passages(value)]

    @abstractmethod
    def passages(self, value: Float[Tensor, "draws *event"]) -> list[Passage]:
        """Weights that are the same in every draw have a draw axis of length 1."""

    @abstractmethod
    def equation(self, value: Float[Tensor, "draws *event"], number: int, last: State | None) -> StepEquation:
        """What `passages` takes one step of. `last` is where the step before it ended."""


class WeightPath(WeightsInDepth):
    """dw = −w dt + σ dB inside the cut's window, and a learned ODE for whatever is outside it.

    The site is `(terms of the motion, stochastic weights)`.
    """

    start: Tensor
    restart: Tensor
    drift_weights: Tensor

    def __init__(
        self,
        site: str,
        dynamics: Part,
        cut: Cut,
        depth: int,
        scale: float,
        stretches: int,
        rank: int,
        solver: Solver = EULER,
    ) -> None:
        super().__init__(site, scale, solver)
        self.cut, self.stretches, self.rank = cut, stretches, rank
        self.before, self.window, self.after = cut.steps(depth)
        self.steps = self.before + self.window + self.after
        self.motion = (
            StepIncrements(self.window) if solver == EULER else LegendreCoefficients(self.window, solver)
        )
        self.stochastic = round(cut.share * dynamics.size)
        if not self.stochastic:
            raise InputError(f"ratio {cut.share:g} of {dynamics.size} weights is none of them; raise it")
        self.site_matrices = sliced(dynamics.matrices, 0, self.stochastic)
        self.splits = self.stochastic < dynamics.size

        self._learn("start", dynamics)
        if cut.restarts:
            self._learn("restart", dynamics)
        layers = sliced(dynamics.matrices, self.stochastic * self.splits, dynamics.size)
        if quiet_steps := (self.steps if self.splits else self.before + self.after):
            self.drift = Drift(layers, quiet_steps, stretches, rank)
            self._learn("drift_weights", self.drift)

    @property
    def unit(self) -> Tensor | float:
        return self.scale

    @property
    def rate_factor(self) -> float:
        # The terms add up, so those of one stretch of depth share a step between them, as in `Drift`.
        return 1 / (float(self.scale) * self.motion.reach(1 / self.stretches))

    def natural_factor(self, value: Increments) -> Tensor:
        inside = self(value)[len(self.before) :][: len(self.window)]
        power = torch.cat(inside)[:, : self.stochastic].square().mean(1).max()
        variance = -math.expm1(-2 * (self.cut.end - self.cut.start)) / 2  # at the window's end, for σ = 1
        return (power / variance).sqrt() / self.scale

    def prior(self) -> dist.Distribution:
        return StandardIncrements(self._normal(1.0, self.pieces * self.motion.terms, self.stochastic), 2)

    def initial_value(self) -> Tensor:
        return self.zero.new_zeros(self.pieces * self.motion.terms, self.stochastic)

    def passages(self, value: Increments) -> list[Passage]:
        start = self.start[None]
        if self.splits:
            noisy = self.motion(start[:, : self.stochastic], value, self.scale)
            quiet = self._follow(start[:, self.stochastic :], 0, len(self.steps))
            return list(map(_side_by_side, noisy, quiet))
        passages = self._follow(start, 0, len(self.before))
        passages += self.motion(passages[-1].end if passages else start, value, self.scale)
        resumed = self.restart[None] if self.cut.restarts else passages[-1].end
        return passages + self._follow(resumed, len(self.before), len(self.after))

    def equation(self, value: Increments, number: int, last: State | None) -> StepEquation:
        step, inside = self.steps[number], number - len(self.before)
        start = self.start[None] if last is None else last
        if not 0 <= inside < len(self.window):
            start = self.restart[None] if self.cut.restarts and inside == len(self.window) else start
            quiet = number if inside < 0 else number - len(self.window)
            return StepEquation(
                step, start, learned_drift(self.drift, self.drift_weights[None], quiet, self.solver)
            )
        noise = self.motion.forcing(self.scale * value, inside)
        if not self.splits:
            return StepEquation(step, start, lambda _, state: -state, noise)
        others = learned_drift(self.drift, self.drift_weights[None], number, self.solver)

        def drift(passed: float, state: State) -> State:
            return torch.cat([-state[:, : self.stochastic], others(passed, state[:, self.stochastic :])], 1)

        return StepEquation(step, start, drift, noise)

    def _follow(self, start: State, first: int, count: int) -> list[Passage]:
        if not count:
            return []
        return solve_ode(
            self.drift, self.drift_weights[None], start, range(first, first + count), self.solver
        )


def _side_by_side(noisy: Passage, quiet: Passage) -> Passage:
    def joined(first: State, second: State) -> State:
        return torch.cat([first, second.expand(len(first), -1)], -1)

    return Passage(list(map(joined, noisy.stages, quiet.stages)), joined(noisy.end, quiet.end))
