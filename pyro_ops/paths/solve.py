"""Euler's method on a given grid: without noise, with noise, and for the linear prior in closed form."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
import torchsde
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from pyro_ops.paths.cuts import Step
from pyro_ops.paths.drift import Drift, Field

State = Float[Tensor, "draws size"]
Increments = Float[Tensor, "*draws steps size"]  # Brownian increments over √dt: standard normal


class StepEquation(NamedTuple):
    """dw = drift(w) dt + noise, through one step."""

    step: Step
    start: State
    drift: Callable[[State], State]
    noise: Increments | None = None  # σ times the increments on a finer grid, of the first weights


def learned_drift(drift: Drift, weights: Tensor, step: int) -> Callable[[State], State]:
    """The right-hand side that `solve_ode` takes one Euler step of."""
    trend, feedback = drift(weights)
    return lambda state: trend[step] + feedback(step, state) - state


def solve_ode(drift: Drift, weights: Tensor, start: State, steps: Iterable[int]) -> list[State]:
    """dw = (−w + trend + feedback) dt. Returns w at the end of each of the drift's given steps."""
    trend, feedback = drift(weights)
    states = [start]
    for step in steps:
        target = trend[step] + feedback(step, states[-1])
        states.append(torch.lerp(states[-1], target, drift.steps[step].length))
    return states[1:]


def response(steps: list[Step], like: Tensor) -> Float[Tensor, "steps steps"]:
    """Under dw = −w dt, on equal steps: how much of a kick in step j is left at the end of step k."""
    count = torch.arange(len(steps), dtype=like.dtype, device=like.device)
    return ((1 - steps[0].length) ** (count[:, None] - count).clamp(min=0)).tril()


def solve_prior(
    start: State, increments: Increments, steps: list[Step], scale: Tensor | float
) -> list[State]:
    """The Euler chain of dw = −w dt + σ dB. It is linear, so one product gives every step."""
    left, length = response(steps, increments), steps[0].length
    noise = (scale * length**0.5 * left) @ increments
    return list(torch.addcmul(noise, (1 - length) * left[:, :1], start[:, None]).unbind(1))


def solve_sde(drift: Field, increments: Increments, steps: list[Step]) -> Float[Tensor, "steps draws size"]:
    """dy = drift dt + dB from y = 0, by torchsde. Returns y at the start of each step."""
    start = torch.zeros_like(increments[:, 0])
    if len(steps) == 1:
        return start[None]
    # The solver counts steps in whole numbers. In units of t, rounding can add a sliver of a step.
    counts = torch.arange(len(steps), dtype=increments.dtype, device="cpu")
    equation, motion = _Equation(drift, steps[0].length), GivenMotion(increments, start)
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
    """Moves the state's first coordinates by the given increments, one in each unit of time, at an even pace.

    They are drawn by torch, so that seeds and replay work.
    """

    levy_area_approximation = "none"

    def __init__(self, noise: Increments | None, like: Float[Tensor, "draws joint"]) -> None:
        self.noise, self.like = noise, like

    def __call__(self, start: Tensor, end: Tensor, *_: Any, **__: Any) -> Tensor:
        if self.noise is None:
            return self.like.new_zeros(()).expand(self.shape)
        if end - start == 1 and self.noise.shape[2] == self.shape[1] and start == int(start):
            return self.noise[:, int(start)]
        counts = torch.arange(self.noise.shape[1], dtype=self.dtype, device=self.device)
        overlaps = (float(end) - counts).clamp(0, 1) - (float(start) - counts).clamp(0, 1)
        return functional.pad(overlaps @ self.noise, (0, self.shape[1] - self.noise.shape[2]))

    def __repr__(self) -> str:
        return "given Brownian increments"

    @property
    def dtype(self) -> torch.dtype:
        return self.like.dtype

    @property
    def device(self) -> torch.device:
        return self.like.device

    @property
    def shape(self) -> torch.Size:
        return self.like.shape
