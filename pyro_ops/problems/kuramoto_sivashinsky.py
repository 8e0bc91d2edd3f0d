"""u_t + u u_x + u_xx + u_xxxx = 0 on a ring of length 32, as whole runs."""

from functools import partial

import numpy as np
from jaxtyping import Float
from scipy import fft, signal

from pyro_ops.problems.grid_problem import Fields, GridProblem
from pyro_ops.problems.spectral import exponential_stepper, random_field, refined, wavenumbers

_MIN_POINTS = 128  # of the solver's grid
_TRANSIENT, _STILL_CHAOTIC = 50, 80  # time units before a run starts, and after
_CHAOTIC_CHANGE = 0.15  # between frames; chaos has about 0.25, and the cells less than 0.03


def solve(
    initial: Fields, frames: int = 101, length: float = 32.0, steps_a_frame: int = 20
) -> Float[np.ndarray, "runs frames points"]:
    """Pseudo-spectral. Frames are one time unit apart, and the first is `initial`."""
    factor = -(-_MIN_POINTS // initial.shape[1])
    size = factor * initial.shape[1]
    (k,) = wavenumbers(size, 1, length)
    step = exponential_stepper(
        k**2 - k**4, lambda state: -0.5j * k * fft.rfft(fft.irfft(state, size) ** 2), 1 / steps_a_frame
    )
    state, run = fft.rfft(refined(initial, factor)), [initial]
    for _ in range(frames - 1):
        for _ in range(steps_a_frame):
            state = step(state)
        run.append(fft.irfft(state, size)[:, ::factor])
    return np.stack(run, 1)


def _chaotic(generator: np.random.Generator, runs: int, side: int, amplitude: float = 1.0) -> Fields:
    """On this ring chaos ends, sooner or later, in four steady cells. Those are too easy to predict, so
    a state is kept only if it is still changing fast well after it."""
    kept: list[Fields] = []
    while sum(map(len, kept)) < runs:
        start = random_field(generator, min(4 * runs, 64), _MIN_POINTS, 1, tau=7, power=2.5)
        trial = solve(start, _TRANSIENT + _STILL_CHAOTIC, steps_a_frame=4)
        kept.append(trial[np.diff(trial[:, -10:], axis=1).std((1, 2)) > _CHAOTIC_CHANGE, _TRANSIENT])
    return amplitude * signal.resample(np.concatenate(kept)[:runs], side, axis=1)


PROBLEM = GridProblem(
    solve,
    _chaotic,
    partial(_chaotic, amplitude=1.5),
    dim=1,
    side=64,
    training_functions=40,
    test_functions=50,
    trajectories=True,
)
