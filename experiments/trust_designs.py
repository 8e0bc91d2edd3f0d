"""The designs of the trust benchmark. Each function draws one at random, as runs in the unit cube."""

from collections.abc import Callable
from itertools import combinations, product

import numpy as np
from scipy.optimize import minimize
from scipy.stats import qmc

Objective = Callable[[np.ndarray], float]
MOST_RUNS = 500


def _size(rng: np.random.Generator, fewest: int, most: int = MOST_RUNS) -> int:
    """Small studies are the commonest."""
    return round(fewest * (most / fewest) ** rng.random() ** 2)


def _grid(levels: list[int]) -> np.ndarray:
    return np.array([*product(*(np.linspace(0, 1, count) for count in levels))])


def random(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    """Independent runs, a Latin hypercube or a Sobol sequence."""
    runs = _size(rng, max(8, 4 * inputs))
    samplers = [
        lambda: rng.random((runs, inputs)),
        lambda: qmc.LatinHypercube(inputs, seed=rng).random(runs),
        lambda: qmc.Sobol(inputs, seed=rng).random(512)[:runs],
    ]
    return samplers[rng.integers(3)]()


def factorial(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    return _grid([rng.choice([count for count in range(2, 8) if 8 <= count**inputs <= 256])] * inputs)


def fractional(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    """A regular fraction of two or three levels. Two levels may have a run at the centre."""
    levels = rng.choice([2, 3])
    base = min(inputs - 1, rng.integers(3, 5) if levels == 2 else 3)
    full = np.array([*product(range(levels), repeat=base)])
    words = [[*word] for size in range(base, 1, -1) for word in combinations(range(base), size)]
    added = [full[:, word].sum(1) % levels for word in words[: inputs - base]]
    runs = np.column_stack([full, *added]) / (levels - 1)
    return np.vstack([runs, np.full(inputs, 0.5)]) if levels == 2 and rng.random() < 0.5 else runs


def one_at_a_time(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    levels = np.linspace(0, 1, rng.integers(5 if inputs < 4 else 3, 12))
    base = np.full(inputs, 0.5) if rng.random() < 0.6 else rng.choice(levels, inputs)
    runs = [
        np.where(np.arange(inputs) == varied, level, base) for varied in range(inputs) for level in levels
    ]
    return np.unique([base, *runs], axis=0)


def composite(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    """Central composite, with its corners on the cube or inside it, or Box and Behnken's."""
    axes, style = np.eye(inputs), rng.integers(3 if inputs > 2 else 2)
    if style == 2:
        runs = [a * one + b * other for one, other in combinations(axes, 2) for a in (-1, 1) for b in (-1, 1)]
    else:
        runs = [*(2 * _grid([2] * inputs) - 1) / 2 ** (style * min(inputs, 3) / 4), *axes, *-axes]
    return (np.array([*runs, np.zeros(inputs)]) + 1) / 2


def sweeps(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    """One input is swept finely, at a few settings of the others, which are a grid or scattered."""
    on_grid = rng.random() < 0.6
    if on_grid:
        settings = _grid([*rng.integers(2, 6 if inputs == 2 else 4, inputs - 1)])
    else:
        settings = qmc.LatinHypercube(inputs - 1, seed=rng).random(rng.integers(inputs + 1, 10))
    swept = np.linspace(0, 1, rng.integers(6, min(21, 250 // len(settings))))
    return np.array([[*setting, value] for setting in settings for value in swept])


def clusters(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    """Small variations on a few baseline designs."""
    centres = qmc.LatinHypercube(inputs, seed=rng).random(rng.integers(3, 9))
    runs = _size(rng, 16, 200)
    scatter = rng.uniform(0.02, 0.1) * rng.standard_normal((runs, inputs))
    return (centres[np.arange(runs) % len(centres)] + scatter).clip(0, 1)


def optimiser_trail(rng: np.random.Generator, inputs: int, objective: Objective) -> np.ndarray:
    """What Nelder and Mead's method evaluated, from a simplex that spans much of the cube."""
    runs = []

    def logged(run: np.ndarray) -> float:
        runs.append(run.copy())
        return objective(run)

    options = {"maxfev": _size(rng, 20, 150)}
    options["initial_simplex"] = qmc.LatinHypercube(inputs, seed=rng).random(inputs + 1)
    minimize(logged, np.full(inputs, 0.5), method="Nelder-Mead", bounds=[(0, 1)] * inputs, options=options)
    return np.array(runs)


def mixture(rng: np.random.Generator, inputs: int, _: Objective) -> np.ndarray:
    """Fractions that sum to one: a simplex lattice, or random."""
    if rng.random() < 0.5:
        return rng.dirichlet(np.ones(inputs), _size(rng, 4 * inputs, 150))
    lattice = _grid([rng.integers(4, 7)] * inputs)
    return lattice[np.isclose(lattice.sum(1), 1)]


# Each kind of design, and the fewest and the most inputs that it is drawn with.
DESIGNS = {
    "random": (random, 1, 8),
    "factorial": (factorial, 2, 4),
    "fractional": (fractional, 4, 7),
    "one at a time": (one_at_a_time, 2, 6),
    "composite": (composite, 2, 5),
    "sweeps": (sweeps, 2, 4),
    "clusters": (clusters, 2, 5),
    "optimiser's trail": (optimiser_trail, 2, 5),
    "mixture": (mixture, 3, 4),
}
