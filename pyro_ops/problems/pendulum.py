"""φ'' = gain · (u(t) − sin φ), from rest. Gain 1 is nearly linear; gain 15 swings over the top."""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicSpline

from pyro_ops.problems.problem import UNIT_GRID, Problem


def solve(
    force: Float[np.ndarray, "functions sensors"], gain: float = 1.0
) -> Float[np.ndarray, "functions sensors"]:
    """Classical Runge–Kutta, with one step from each sensor to the next."""
    times, dt = np.linspace(0, 1, force.shape[1], retstep=True)
    halfway = CubicSpline(times, force, axis=1)(times[:-1] + dt / 2)

    def rate(state: np.ndarray, push: np.ndarray) -> np.ndarray:
        return np.stack([state[1], gain * (push - np.sin(state[0]))])

    state = np.zeros((2, len(force)))
    angles = np.zeros(force.shape)
    for step in range(len(times) - 1):
        k1 = rate(state, force[:, step])
        k2 = rate(state + dt / 2 * k1, halfway[:, step])
        k3 = rate(state + dt / 2 * k2, halfway[:, step])
        k4 = rate(state + dt * k3, force[:, step + 1])
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        angles[:, step + 1] = state[0]
    return angles


PROBLEM = Problem(
    solve, UNIT_GRID[:, None], training_functions=3500, training_points=20, paper_width=25, paper_depth=3
)
SWINGING = replace(PROBLEM, solve=partial(solve, gain=15.0))
