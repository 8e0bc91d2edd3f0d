"""Neural ODEs without Brownian motion. A point guide makes each plain, a mean-field guide Bayesian."""

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_ops.networks.part import Part, Weights
from pyro_ops.paths.cuts import even_steps
from pyro_ops.paths.drift import Drift
from pyro_ops.paths.solve import Passage, State, StepEquation, learned_drift, solve_ode
from pyro_ops.paths.solvers import Solver
from pyro_ops.paths.weight_path import WeightsInDepth


class _FlatSite(WeightsInDepth):
    def __init__(self, site: str, part: Part, depth: int, scale: float, solver: Solver) -> None:
        super().__init__(site, scale, solver)
        self.part, self.site_matrices, self.steps = part, part.matrices, even_steps(0.0, 1.0, depth)

    def prior(self) -> dist.Distribution:
        return self._normal(self.scale, self.part.size).to_event(1)

    def initial_value(self) -> Tensor:
        return self.part.initial_weights()


class ConstantWeights(_FlatSite):
    """The neural ODE: the site is the weights, and they are the same at every depth."""

    def passages(self, value: Weights) -> list[Passage]:
        return [Passage([value] * len(self.solver.nodes), value)] * len(self.steps)

    def equation(self, value: Weights, number: int, last: State | None) -> StepEquation:
        return StepEquation(self.steps[number], value, lambda _, state: torch.zeros_like(state))


class HypernetworkWeights(_FlatSite):
    """The weights follow an ODE from a learned start, and the site is the weights of its drift."""

    start: Tensor
    part: Drift

    def __init__(
        self, site: str, dynamics: Part, depth: int, scale: float, stretches: int, rank: int, solver: Solver
    ) -> None:
        drift = Drift(dynamics.matrices, even_steps(0.0, 1.0, depth), stretches, rank)
        super().__init__(site, drift, depth, scale, solver)
        self._learn("start", dynamics)

    def passages(self, value: Weights) -> list[Passage]:
        start = self.start.expand(len(value), -1)
        return solve_ode(self.part, value, start, range(len(self.steps)), self.solver)

    def equation(self, value: Weights, number: int, last: State | None) -> StepEquation:
        start = self.start.expand(len(value), -1) if last is None else last
        return StepEquation(self.steps[number], start, learned_drift(self.part, value, number, self.solver))
