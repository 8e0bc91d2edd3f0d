"""Brownian motion over a window as standard normal numbers, and dw = −w dt + σ dB in closed form.

Any orthonormal functions φₖ give dB = Σ ξₖ φₖ(t) dt with independent standard normal ξₖ. A model keeps
finitely many, and the data can narrow only those. The output's sensitivity to dB is smooth in t, so a few
Legendre polynomials leave out almost none of it, where n increments leave out about 1/n.
"""

from abc import ABC, abstractmethod
from functools import partial
from itertools import pairwise

import numpy as np
import torch
import torchsde
from jaxtyping import Float
from numpy.polynomial import legendre, polynomial
from torch import Tensor, nn
from torch.nn import functional

from pyro_ops.paths.cuts import Step
from pyro_ops.paths.solve import Forcing, Increments, Passage, State, response
from pyro_ops.paths.solvers import Solver

_TIME_RESOLUTION = 1e-4  # of a step
_MAX_COEFFICIENTS = 32  # more would add under 1% to the variance of the weights
_EXTRA_DEGREES = 12  # of the polynomial that stands for a coefficient's response, which holds an exponential


class Motion(nn.Module, ABC):
    """A finer solve has `pieces` times as many `terms`, which describe the same motion in more detail."""

    def __init__(self, window: list[Step], terms: int) -> None:
        super().__init__()
        self.window, self.terms = window, terms
        self.duration = len(window) * window[0].length

    @abstractmethod
    def forward(self, start: State, value: Increments, scale: Tensor | float) -> list[Passage]:
        """The weights through each step, under the diffusion `scale`."""

    @abstractmethod
    def reach(self, stretch: float) -> float:
        """How far a unit change in every term moves the weights over a stretch of this length, at σ = 1."""

    @abstractmethod
    def divided(self, value: Increments, pieces: int) -> Increments:
        """The finer terms' mean, given these."""

    @abstractmethod
    def bridges(self, like: Increments, pieces: int, seed: int) -> Increments:
        """What Brownian motion adds to `divided`. A seed gives one motion, whatever the number of pieces."""

    @abstractmethod
    def forcing(self, finer: Increments, step: int) -> Forcing:
        """The motion within one step."""


class StepIncrements(Motion):
    """The terms are the increments over √dt, and the weights follow Euler's chain.

    A step uses the weights at its end: with those at its start, the last increment would reach nothing.
    """

    def __init__(self, window: list[Step]) -> None:
        super().__init__(window, len(window))

    def forward(self, start: State, value: Increments, scale: Tensor | float) -> list[Passage]:
        left, length = response(self.window, value), self.window[0].length
        noise = (scale * length**0.5 * left) @ value
        ends = torch.addcmul(noise, (1 - length) * left[:, :1], start[:, None])
        return [Passage([end], end) for end in ends.unbind(1)]

    def reach(self, stretch: float) -> float:
        length = self.window[0].length
        return max(1.0, min(self.terms, stretch / length)) * length**0.5

    def divided(self, value: Increments, pieces: int) -> Increments:
        return value.repeat_interleave(pieces, -2) / pieces**0.5

    def bridges(self, like: Increments, pieces: int, seed: int) -> Increments:
        ends = torch.zeros(like.shape, dtype=like.dtype, device="cpu")
        motion = torchsde.BrownianInterval(W=ends, entropy=seed, tol=_TIME_RESOLUTION, halfway_tree=True)
        parts = [motion(start / pieces, end / pieces) for start, end in pairwise(range(pieces + 1))]
        return (torch.stack(parts, -2).flatten(-3, -2) * pieces**0.5).to(like.device)

    def forcing(self, finer: Increments, step: int) -> Forcing:
        return Forcing.straight(finer.unflatten(1, (self.terms, -1))[:, step])


class LegendreCoefficients(Motion):
    """The terms are dB's coefficients on the Legendre polynomials over the window."""

    # For each step, its stages and then its end: what is left of w at the window's start, and of each term.
    decay: Float[Tensor, "readings 1"]
    response: Float[Tensor, "readings terms"]

    def __init__(self, window: list[Step], solver: Solver) -> None:
        super().__init__(window, min(solver.order // 2 * len(window) + 1, _MAX_COEFFICIENTS))
        size = self.terms + _EXTRA_DEGREES
        # As Legendre series: w + ∫w = w(0) + ∫dB, for w(0) = 1 and then for each dB = φₖ dt.
        identity = np.eye(size)
        integral = legendre.legint(identity, lbnd=-1, scl=self.duration / 2)[:size]
        sources = np.c_[identity[:, 0], integral[:, : self.terms] * self._norms(self.terms)]
        series = np.linalg.solve(identity + integral, sources)

        nodes, masses = legendre.leggauss(size // 2 + 2)
        fractions = (nodes + 1) / 2
        averages = np.array([polynomial.polyval(fractions, kernel) * masses / 2 for kernel in solver.kernels])
        places = 2 * (np.arange(len(window))[:, None] + np.r_[fractions, 1]) / len(window) - 1
        values = legendre.legvander(places, size - 1) @ series
        readings = np.concatenate([averages @ values[:, :-1], values[:, -1:]], 1)
        table = torch.tensor(readings, dtype=torch.float32).flatten(0, 1)
        self.register_buffer("decay", table[:, :1].clone(), persistent=False)
        self.register_buffer("response", table[:, 1:].clone(), persistent=False)

    def _norms(self, terms: int) -> Float[np.ndarray, " terms"]:
        return np.sqrt((2 * np.arange(terms) + 1) / self.duration)

    def forward(self, start: State, value: Increments, scale: Tensor | float) -> list[Passage]:
        states = torch.addcmul((scale * self.response) @ value, self.decay, start[:, None]).unbind(1)
        each = len(states) // len(self.window)
        return [
            Passage(list(states[k - each : k - 1]), states[k - 1]) for k in range(each, len(states) + 1, each)
        ]

    def reach(self, stretch: float) -> float:
        return min(stretch, self.duration) ** 0.5

    def divided(self, value: Increments, pieces: int) -> Increments:
        return functional.pad(value, (0, 0, 0, (pieces - 1) * self.terms))

    def bridges(self, like: Increments, pieces: int, seed: int) -> Increments:
        # Torch's generator would repeat the guide's own noise, which has the same seed.
        blocks = np.random.default_rng(seed).standard_normal((pieces - 1, *like.shape), np.float32)
        return torch.cat([torch.zeros_like(like), *torch.from_numpy(blocks).to(like)], -2)

    def forcing(self, finer: Increments, step: int) -> Forcing:
        return Forcing(finer, partial(self._integrals, finer.shape[1], step))

    def _integrals(self, terms: int, step: int, start: float, end: float) -> Float[np.ndarray, "2 terms"]:
        pieces = terms // self.terms
        count = pieces * len(self.window)
        places = 2 * (step * pieces + np.array([start, end])) / count - 1
        once = _antiderivatives(legendre.legvander(places, terms + 1)) * count / 2
        twice = _antiderivatives(once) * count / 2
        area = twice[1] - twice[0] - once[0, :terms] * (end - start)
        return (
            np.stack([(once[1] - once[0])[:terms], area])
            * self._norms(terms)
            * (self.duration / count) ** 0.5
        )


def _antiderivatives(values: Float[np.ndarray, "places degrees"]) -> Float[np.ndarray, "places degrees-1"]:
    """By ∫Pₖ = (Pₖ₊₁ − Pₖ₋₁) / (2k + 1), which holds for the polynomials' own antiderivatives too."""
    lower = np.pad(values[:, :-2], ((0, 0), (1, 0)))
    return (values[:, 1:] - lower) / (2 * np.arange(lower.shape[1]) + 1)
