"""How the learning rate and the optimiser's memory change during a fit."""

import math
from typing import NamedTuple

from pyro_ops.models.schedule import Schedule

_WARM_UP = 0.03  # of a cosine schedule
_RISING_STEPS, _PEAK_STEPS = 10, 100
_MUON_MOMENTUM = 0.8
_REMEMBERED_SHARE = 0.1  # of the steps so far
_SHORTEST_MEMORY, _LONGEST_MEMORY = 20, 100  # in steps


class Pace(NamedTuple):
    annealing: float  # the share of the peak rate
    betas: tuple[float, float]  # Adam's


def pace(schedule: Schedule, step: int, done: float) -> Pace:
    """For the `step`th step, counted from 1, when a share `done` of the steps or the time is spent."""
    if schedule.front_loaded:
        return _front_loaded(step, done)
    if schedule.orthogonalise:
        return Pace(1 - done, (_MUON_MOMENTUM, 0.99))
    rate = 1.0
    if schedule.anneal:
        rate = min(1, (done + 1 / schedule.steps) / _WARM_UP) * (1 + math.cos(math.pi * done)) / 2
    return Pace(rate, (0.95, 0.99) if schedule.precondition else (0.9, 0.999))


def _front_loaded(step: int, done: float) -> Pace:
    """A schedule with large steps and short averages early, and small steps and long averages later.

    Early on the error falls a thousandfold, so old gradients mislead. Later the batches' noise limits the
    accuracy. The schedule follows the step's number, so it serves short and long fits alike, even when a time
    limit leaves the length unknown.
    """
    rate = min(step / _RISING_STEPS, 1, (_PEAK_STEPS / step) ** 0.5) * (1 - done)
    beta = 1 - 1 / min(max(_SHORTEST_MEMORY, _REMEMBERED_SHARE * step), _LONGEST_MEMORY)
    return Pace(rate, (beta, beta))
