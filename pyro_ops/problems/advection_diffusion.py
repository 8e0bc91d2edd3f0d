"""s_t + s_x = D s_xx on a circle, from s(x, 0) = u(sin²(2πx))."""

import numpy as np
from jaxtyping import Float

from pyro_ops.problems.problem import UNIT_GRID, Problem, space_time


def solve(
    initial: Float[np.ndarray, "functions sensors"], times: int = 100, diffusion: float = 0.1
) -> Float[np.ndarray, "functions sensors times"]:
    """Exact for each Fourier mode. The last sensor, at x = 1, repeats the first."""
    cells = initial.shape[1] - 1
    wavenumbers = 2 * np.pi * np.fft.rfftfreq(cells, 1 / cells)[:, None]
    decay = np.exp(-(1j * wavenumbers + diffusion * wavenumbers**2) * np.linspace(0, 1, times))
    solution = np.fft.irfft(np.fft.rfft(initial[:, :-1])[..., None] * decay, cells, axis=1)
    return np.concatenate([solution, solution[:, :1]], axis=1)


PROBLEM = Problem(
    solve,
    space_time(UNIT_GRID, UNIT_GRID),
    training_functions=1000,
    training_points=100,
    paper_width=35,
    paper_depth=4,
    periodic={0: 1.0},
    field_at=np.sin(2 * np.pi * UNIT_GRID) ** 2,
)
