"""The weights and the hidden state as one SDE, solved by torchsde more finely than they were fitted."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torchsde
from jaxtyping import Float
from torch import Tensor

from pyro_ops.networks.dynamics import Hidden
from pyro_ops.paths.solve import GivenMotion, Increments, State, StepEquation

_TOLERANCE = 1e-3  # of an adaptive step, relative and absolute
_TIME_RESOLUTION = 1e-4  # of a step


class Refinement(NamedTuple):
    pieces: int  # of each fitted step: the Brownian path is drawn at their ends, and is straight between
    adaptive: bool = False  # whether the solver chooses its own steps, in place of those pieces


def divided(increments: Increments, pieces: int) -> Increments:
    """The increments of the same path on a finer grid, if it is straight within each step."""
    return increments.repeat_interleave(pieces, -2) / pieces**0.5


def bridges(like: Increments, pieces: int, seed: int) -> Increments:
    """What Brownian motion adds to `divided`. A seed gives the same motion whatever the number of pieces."""
    ends = torch.zeros(like.shape, dtype=like.dtype, device="cpu")
    motion = torchsde.BrownianInterval(W=ends, entropy=seed, tol=_TIME_RESOLUTION, halfway_tree=True)
    parts = [motion(start / pieces, end / pieces) for start, end in pairwise(range(pieces + 1))]
    return (torch.stack(parts, -2).flatten(-3, -2) * pieces**0.5).to(like.device)


def solve_step(
    equation: StepEquation,
    rate: Callable[[State, float, Hidden], Hidden],
    hidden: Hidden,
    refinement: Refinement,
) -> tuple[State, Hidden]:
    """w and h at the end of one fitted step, by the midpoint rule. `rate` is f(w, t, h)."""
    weights, noise = equation.start, equation.noise
    draws = max(len(weights), len(hidden), 0 if noise is None else len(noise))
    hidden = hidden.expand(draws, *hidden.shape[1:])
    start = torch.cat([weights.expand(draws, -1), hidden.flatten(1)], 1)
    joint = _Joint(equation, rate, hidden.shape, refinement.pieces)
    # The solver's time counts pieces. In units of t, rounding can add a sliver of a step.
    times = torch.tensor([0, refinement.pieces], dtype=start.dtype, device="cpu")
    options: dict[str, Any] = {"dt": 1.0}
    if refinement.adaptive:
        options = {"dt": refinement.pieces / 2, "adaptive": True, "rtol": _TOLERANCE, "atol": _TOLERANCE}
    end = torchsde.sdeint(joint, start, times, bm=GivenMotion(noise, start), method="midpoint", **options)
    return joint.parts(end[-1])


class _Joint:
    noise_type, sde_type = "diagonal", "stratonovich"  # the noise is additive, so Itô's solution is the same

    def __init__(
        self, equation: StepEquation, rate: Callable[..., Hidden], shape: torch.Size, pieces: int
    ) -> None:
        self.equation, self.rate, self.shape, self.length = (
            equation,
            rate,
            shape,
            equation.step.length / pieces,
        )

    def parts(self, state: Float[Tensor, "draws joint"]) -> tuple[State, Hidden]:
        size = self.equation.start.shape[1]
        return state[:, :size], state[:, size:].reshape(self.shape)

    def f(self, count: Tensor, state: Tensor) -> Tensor:
        weights, hidden = self.parts(state)
        rate = self.rate(weights, self.equation.step.time + float(count) * self.length, hidden)
        return self.length * torch.cat([self.equation.drift(weights), rate.flatten(1)], 1)

    def g(self, count: Tensor, state: Tensor) -> Tensor:
        return state.new_full((), self.length**0.5).expand_as(state)
