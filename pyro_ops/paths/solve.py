"""The weights' equations on a given grid, without noise and with it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torchsde
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from pyro_ops.paths.cuts import Step
from pyro_ops.paths.drift import Drift, Field
from pyro_ops.paths.solvers import EULER, Solver

State = Float[Tensor, "draws size"]
Increments = Float[Tensor, "*draws terms size"]  # standard normal: see `pyro_ops.paths.motion`


class Passage(NamedTuple):
    """The weights through one step."""

    stages: list[State]  # as each of the solver's stages reads them
    end: State


class Forcing(NamedTuple):
    """A motion W that is linear in `terms`, in a time that counts a solver's steps."""

    terms: Increments
    # From times a and b to each term's part in W(b) − W(a) and then, if known, in ∫(W − W(a)) from a to b.
    integrals: Callable[[float, float], Float[np.ndarray, "integrals terms"]]

    @classmethod
    def straight(cls, increments: Increments) -> "Forcing":
        """One increment in each unit of time, at an even pace."""
        counts = np.arange(increments.shape[1])[None]
        return cls(increments, lambda start, end: (end - counts).clip(0, 1) - (start - counts).clip(0, 1))


class StepEquation(NamedTuple):
    """dw = drift(s, w) dt + noise, through one step, of which s is the fraction that has passed."""

    step: Step
    start: State
    drift: Callable[[float, State], State]
    noise: Forcing | None = None  # σ B, of the first weights


def learned_drift(
    drift: Drift, weights: Tensor, step: int, solver: Solver
) -> Callable[[float, State], State]:
    """What `solve_ode` takes one step of. Under Euler's method, the feedback's t is the step's start."""
    trend, feedback = drift(weights)
    return lambda passed, state: trend[step] + feedback(step, state, 0 if solver == EULER else passed) - state


def solve_ode(
    drift: Drift, weights: Tensor, start: State, steps: Iterable[int], solver: Solver
) -> list[Passage]:
    """dw = (−w + trend + feedback) dt, through each of the drift's given steps."""
    trend, feedback = drift(weights)

    def rate(step: int, stage: int, state: State) -> State:
        return trend[step] + feedback(step, state, solver.nodes[stage]) - state

    passages = []
    for step in steps:
        length = drift.steps[step].length
        if solver == EULER:  # whose one stage reads the weights at the step's end
            start = torch.lerp(start, trend[step] + feedback(step, start), length)
            stages = [start]
        else:
            stages, start = solver.step(partial(rate, step), start, length)
        passages.append(Passage(stages, start))
    return passages


def response(steps: list[Step], like: Tensor) -> Float[Tensor, "steps steps"]:
    """Under dw = −w dt, on equal steps: how much of a kick in step j is left at the end of step k."""
    count = torch.arange(len(steps), dtype=like.dtype, device=like.device)
    return ((1 - steps[0].length) ** (count[:, None] - count).clamp(min=0)).tril()


def solve_sde(drift: Field, increments: Increments, steps: list[Step]) -> Float[Tensor, "steps draws size"]:
    """dy = drift dt + dB from y = 0, by torchsde. Returns y at the start of each step."""
    start = torch.zeros_like(increments[:, 0])
    if len(steps) == 1:
        return start[None]
    # The solver counts steps in whole numbers. In units of t, rounding can add a sliver of a step.
    counts = torch.arange(len(steps), dtype=increments.dtype, device="cpu")
    equation, motion = _Equation(drift, steps[0].length), GivenMotion(Forcing.straight(increments), start)
    return torchsde.sdeint(equation, start, counts, bm=motion, method="euler", dt=1.0)


class _Equation:
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, drift: Field, length: float) -> None:
        self.drift, self.length = drift, length

    def f(self, count: Tensor, state: State) -> State:
        return self.length * self.drift(int(count), state)

    def g(self, count: Tensor, state: State) -> State:
        return state.new_full((), self.length**0.5).expand_as(state)


class GivenMotion(torchsde.BaseBrownian):
    """Moves the state's first coordinates. Its terms are drawn by torch, so that seeds and replay work."""

    levy_area_approximation = "space-time"

    def __init__(self, noise: Forcing | None, like: Float[Tensor, "draws joint"]) -> None:
        self.noise, self.like = noise, like

    def __call__(self, start: Tensor, end: Tensor, return_U: bool = False, **_: Any) -> Any:
        return tuple(self._integrals(start, end, 2)) if return_U else self._integrals(start, end, 1)[0]

    def _integrals(self, start: Tensor, end: Tensor, count: int) -> Float[Tensor, "count draws joint"]:
        if self.noise is None:
            return self.like.new_zeros(()).expand(count, *self.shape)
        terms, parts = self.noise.terms, self.noise.integrals(float(start), float(end))[:count]
        # An ordinary copy would make a GPU wait.
        moves = torch.tensor(parts, dtype=self.dtype).to(self.device, non_blocking=True) @ terms
        return functional.pad(moves, (0, self.shape[1] - terms.shape[2])).transpose(0, 1)

    def __repr__(self) -> str:
        return "a given Brownian motion"

    @property
    def dtype(self) -> torch.dtype:
        return self.like.dtype

    @property
    def device(self) -> torch.device:
        return self.like.device

    @property
    def shape(self) -> torch.Size:
        return self.like.shape
