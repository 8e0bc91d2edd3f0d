"""The weights and the hidden state as one SDE, solved by torchsde more finely than they were fitted."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torchsde
from jaxtyping import Float
from torch import Tensor

from pyro_ops.networks.dynamics import Hidden
from pyro_ops.paths.solve import GivenMotion, State, StepEquation

_TOLERANCE = 1e-3  # of an adaptive step, relative and absolute
_SRK_STAGES = 4


class Refinement(NamedTuple):
    pieces: int  # of each fitted step. The Brownian path is drawn in that many times the detail
    adaptive: bool = False  # whether the solver chooses its own steps, in place of those pieces


def solve_step(
    equation: StepEquation,
    rate: Callable[[State, float, Hidden], Hidden],
    hidden: Hidden,
    refinement: Refinement,
    fitted_order: int,
) -> tuple[State, Hidden]:
    """w and h at the end of one fitted step. `rate` is f(w, s, h), at the fraction s of the step.

    The midpoint rule reads only the motion's increments, so its own error would hide that of a fit of higher
    order. That gets Rößler's stochastic Runge–Kutta method, which reads the motion's integral too.
    """
    weights, noise = equation.start, equation.noise
    method = "srk" if fitted_order > 2 else "midpoint"
    draws = max(len(weights), len(hidden), 0 if noise is None else len(noise.terms))
    hidden = hidden.expand(draws, *hidden.shape[1:])
    start = torch.cat([weights.expand(draws, -1), hidden.flatten(1)], 1)
    joint = _Joint(equation, rate, hidden.shape, refinement.pieces, method)
    # The solver's time counts pieces. In units of t, rounding can add a sliver of a step.
    times = torch.tensor([0, refinement.pieces], dtype=start.dtype, device="cpu")
    options: dict[str, Any] = {"dt": 1.0}
    if refinement.adaptive:
        options = {"dt": refinement.pieces / 2, "adaptive": True, "rtol": _TOLERANCE, "atol": _TOLERANCE}
    end = torchsde.sdeint(joint, start, times, bm=GivenMotion(noise, start), method=method, **options)
    return joint.parts(end[-1])


class _Joint:
    noise_type = "diagonal"

    def __init__(
        self, equation: StepEquation, rate: Callable[..., Hidden], shape: torch.Size, pieces: int, method: str
    ) -> None:
        self.equation, self.rate, self.shape, self.pieces = equation, rate, shape, pieces
        self.length = equation.step.length / pieces
        # Each method asks for its own calculus. The noise is additive, so both have the same solution.
        self.sde_type = "ito" if method == "srk" else "stratonovich"
        # That method asks for every earlier stage's slope again at each stage.
        self.slopes: deque[tuple[Tensor, Tensor]] = deque(maxlen=_SRK_STAGES if method == "srk" else 0)

    def parts(self, state: Float[Tensor, "draws joint"]) -> tuple[State, Hidden]:
        size = self.equation.start.shape[1]
        return state[:, :size], state[:, size:].reshape(self.shape)

    def f(self, count: Tensor, state: Tensor) -> Tensor:
        for known, slope in self.slopes:
            if known is state:
                return slope
        (weights, hidden), passed = self.parts(state), float(count) / self.pieces
        rates = [self.equation.drift(passed, weights), self.rate(weights, passed, hidden).flatten(1)]
        self.slopes.append((state, slope := self.length * torch.cat(rates, 1)))
        return slope

    def g(self, count: Tensor, state: Tensor) -> Tensor:
        return state.new_full((), self.length**0.5).expand_as(state)
