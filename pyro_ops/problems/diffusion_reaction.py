"""s_t = D s_xx + k s² + u(x), with zero initial and boundary values."""

import numpy as np
from jaxtyping import Float

from pyro_ops.problems.problem import UNIT_GRID, Problem, space_time


def solve(
    source: Float[np.ndarray, "functions sensors"],
    times: int = 100,
    diffusion: float = 0.01,
    reaction: float = 0.01,
) -> Float[np.ndarray, "functions sensors times"]:
    """Central differences and Crank–Nicolson, with Heun's rule for the reaction: second order."""
    functions, sensors = source.shape
    dt, identity = 1 / (times - 1), np.eye(sensors - 2)
    laplacian = (np.eye(sensors - 2, k=1) + np.eye(sensors - 2, k=-1) - 2 * identity) * (sensors - 1) ** 2
    implicit = np.linalg.inv(identity - dt / 2 * diffusion * laplacian)
    diffuse = (identity + dt / 2 * diffusion * laplacian) @ implicit
    driven = dt * source[:, 1:-1] @ implicit

    solution = np.zeros((times, functions, sensors))
    for step in range(1, times):
        state = solution[step - 1, :, 1:-1]
        linear = state @ diffuse + driven
        guess = linear + dt * reaction * state**2 @ implicit
        solution[step, :, 1:-1] = linear + dt / 2 * reaction * (state**2 + guess**2) @ implicit
    return solution.transpose(1, 2, 0)


PROBLEM = Problem(
    solve,
    space_time(UNIT_GRID, UNIT_GRID),
    training_functions=500,
    training_points=100,
    paper_width=25,
    paper_depth=4,
)
