"""u_t + u u_x + u_xx + u_xxxx = 0 on a ring, which is chaotic at length 32."""

from functools import partial

import numpy as np
from jaxtyping import Float
from scipy import fft

from pyro_ops.problems.grid_problem import Fields, GridProblem
from pyro_ops.problems.spectral import exponential_stepper, random_field, refined, wavenumbers

_FEWEST_POINTS = 128  # of the solver's grid
_TRANSIENT = 100  # time units, after which a run is on the attractor


def solve(
    initial: Fields, frames: int = 101, length: float = 32.0, steps_a_frame: int = 20
) -> Float[np.ndarray, "runs frames points"]:
    """Pseudo-spectral. Frames are one time unit apart, and the first is `initial`."""
    factor = -(-_FEWEST_POINTS // initial.shape[1])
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


def _on_attractor(generator: np.random.Generator, runs: int, side: int, amplitude: float = 1.0) -> Fields:
    start = random_field(generator, runs, side, 1, tau=7, power=2.5)
    return amplitude * solve(start, _TRANSIENT + 1, steps_a_frame=4)[:, -1]


PROBLEM = GridProblem(
    solve,
    _on_attractor,
    partial(_on_attractor, amplitude=1.5),
    dim=1,
    side=64,
    training_functions=40,
    test_functions=50,
    trajectories=True,
)
