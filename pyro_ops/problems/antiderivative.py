"""ds/dx = u(x), with s(0) = 0."""

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicSpline

from pyro_ops.problems.problem import UNIT_GRID, Problem


def solve(source: Float[np.ndarray, "functions sensors"]) -> Float[np.ndarray, "functions sensors"]:
    x = np.linspace(0, 1, source.shape[1])
    return CubicSpline(x, source, axis=1).antiderivative()(x)


PROBLEM = Problem(
    solve, UNIT_GRID[:, None], training_functions=3000, training_points=20, paper_width=25, paper_depth=3
)
