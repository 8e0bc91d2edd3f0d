"""Which weights are stochastic and when, and the grid of steps that represents it exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import NamedTuple

from pyro_ops.errors import InputError, require_choice

CUTS = ("full", "ode-first", "sde-first", "fixed-w2", "horizontal")
BASELINES = ("ode", "hyper-ode")  # no Brownian motion: see `pyro_ops.paths.baselines`
_SHORTEST = 1e-6  # single precision loses a step shorter than this


class Step(NamedTuple):
    time: float  # where it starts
    length: float


def even_steps(start: float, end: float, depth: int) -> list[Step]:
    """Equal steps that fill the interval exactly, each as near 1/depth long as that allows."""
    count = max(1, round((end - start) * depth)) if end > start else 0
    return [Step(start + (end - start) * k / count, (end - start) / count) for k in range(count)]


Choice = tuple[str | Sequence[float], float | None]  # a cut and its ratio
# Two of Euler's ten steps. With one, a path's divergence would be the same for every α.
LATE_WINDOW: Choice = ("ode-first", 0.2)


def chosen_cut(
    cut: str | Sequence[float] | None, ratio: float | None, usual: Choice = ("full", None)
) -> Choice:
    """What was given, or else the model's `usual`. A ratio by itself is that of "ode-first"."""
    if cut is not None:
        return cut, ratio
    return usual if ratio is None else ("ode-first", ratio)


@dataclass(frozen=True)
class Cut:
    """The first `share` of the weights is driven by noise from `start` to `end`."""

    start: float = 0.0
    end: float = 1.0
    share: float = 1.0
    restarts: bool = False  # at `end` the weights jump to a learned vector

    @classmethod
    def of(cls, cut: str | Sequence[float], ratio: float | None = None) -> "Cut":
        """From a name and its ratio, or from a window (t₁, t₂)."""
        if isinstance(cut, tuple | list):
            if ratio is not None:
                raise InputError("a window already says how much is stochastic; leave out ratio")
            numbers = len(cut) == 2 and all(isinstance(time, Real) for time in cut)
            if not (numbers and 0 <= cut[0] <= cut[1] - _SHORTEST and cut[1] <= 1):
                raise InputError(f"a window is (t1, t2) with 0 <= t1 < t2 <= 1, not {cut!r}")
            return cls(float(cut[0]), float(cut[1]))
        require_choice(CUTS + BASELINES, cut=cut)
        if cut in ("full", *BASELINES):
            if ratio is not None:
                raise InputError(f"the cut {cut} has no ratio; leave it out, or choose another cut")
            return cls()
        if ratio is None:
            ratio = 0.5 if cut == "horizontal" else 0.1
        if not (isinstance(ratio, Real) and _SHORTEST <= float(ratio) <= 1):
            raise InputError(f"ratio must be a number from {_SHORTEST:g} to 1, not {ratio!r}")
        ratio = float(ratio)
        if cut == "horizontal":
            return cls(share=ratio)
        if cut == "ode-first":
            return cls(start=1 - ratio)
        return cls(end=ratio, restarts=cut == "fixed-w2" and ratio < 1)

    def steps(self, depth: int) -> list[list[Step]]:
        """The steps before, inside and after the window, whose ends are always on the grid."""
        return [even_steps(*piece, depth) for piece in pairwise((0.0, self.start, self.end, 1.0))]
