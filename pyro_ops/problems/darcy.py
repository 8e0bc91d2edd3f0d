"""−∇·(a ∇u) = 1 on the unit square, with u = 0 on its edge, from a to u."""

from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.linalg import solveh_banded

from pyro_ops.problems.grid_problem import Fields, GridProblem
from pyro_ops.problems.spectral import random_field


def solve(coefficient: Fields, source: Float[np.ndarray, "side side"] | float = 1.0) -> Fields:
    """Finite volumes, with values at the cells' centres."""
    side = coefficient.shape[1]
    load = np.broadcast_to(source, (side, side)).ravel() / side**2
    return np.stack([solveh_banded(_bands(a), load, lower=True).reshape(side, side) for a in coefficient])


def _bands(coefficient: Float[np.ndarray, "side side"]) -> Float[np.ndarray, "bands cells"]:
    side = len(coefficient)
    # Two half cells conduct in series. Beyond the edge there is no resistance.
    resistance = np.pad(0.5 / coefficient, 1)
    down = 1 / (resistance[:-1, 1:-1] + resistance[1:, 1:-1])
    across = 1 / (resistance[1:-1, :-1] + resistance[1:-1, 1:])
    bands = np.zeros((side + 1, side, side))
    bands[0] = down[:-1] + down[1:] + across[:, :-1] + across[:, 1:]
    bands[1, :, :-1] = -across[:, 1:-1]
    bands[side, :-1] = -down[1:-1]
    return bands.reshape(side + 1, -1)


def _coefficient(generator: np.random.Generator, functions: int, side: int, power: float = 2.0) -> Fields:
    """A quarter of the torus, so that it is not periodic."""
    return np.exp(random_field(generator, functions, 2 * side, 2, tau=6, power=power)[:, :side, :side])


PROBLEM = GridProblem(
    solve, _coefficient, partial(_coefficient, power=1.5), dim=2, side=32, training_functions=1000
)
