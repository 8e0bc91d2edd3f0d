"""A solver, the Gaussian random fields that drive it, and the data sets made from the two."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pyro_ops.data import Data
from pyro_ops.errors import require_choice, require_count
from pyro_ops.threads import one_blas_thread

UNIT_GRID = np.linspace(0, 1, 100)
_SOLVED_AT_ONCE = 250


def _squared_exponential(length: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda distance: np.exp(-0.5 * (distance / length) ** 2)


def _rational_quadratic(distance: np.ndarray, length: float = 0.5) -> np.ndarray:
    return 1 / (1 + 0.5 * (distance / length) ** 2)


class Split(NamedTuple):
    kernel: Callable[[np.ndarray], np.ndarray]
    functions: int | None  # None: the problem's training size


SPLITS = {
    "train": Split(_squared_exponential(0.5), None),
    "test": Split(_squared_exponential(0.5), 10_000),
    "ood-rough": Split(_squared_exponential(0.2), 100),
    "ood-rational-quadratic": Split(_rational_quadratic, 100),
}


def space_time(x: np.ndarray, t: np.ndarray) -> Float[np.ndarray, "points 2"]:
    return np.stack(np.meshgrid(x, t, indexing="ij"), -1).reshape(-1, 2)


@dataclass(frozen=True)
class Problem:
    solve: Callable[[Float[np.ndarray, "functions sensors"]], Float[np.ndarray, "functions ..."]]
    coords: Float[np.ndarray, "points dim"]
    training_functions: int
    training_points: int
    paper_width: int
    paper_depth: int
    periodic: dict[int, float] = field(default_factory=dict)
    field_at: Float[np.ndarray, " sensors"] = field(default_factory=lambda: UNIT_GRID)

    @one_blas_thread()
    def sample(
        self, split: str = "train", functions: int | None = None, points: int | None = None, seed: int = 0
    ) -> Data:
        """Draw and solve functions. Each split has its own random stream.

        Each function is kept at `points` random points of the grid. By default that is the α-VI paper's
        number for the training split, and the whole grid for the others.
        """
        require_choice(SPLITS, split=split)
        require_count(functions=functions)
        require_count(len(self.coords), points=points)
        functions = functions or SPLITS[split].functions or self.training_functions
        points = points or (self.training_points if split == "train" else len(self.coords))
        generator = np.random.default_rng([seed, list(SPLITS).index(split)])
        covariance = SPLITS[split].kernel(self.field_at[:, None] - self.field_at)
        # The symmetric root needs no jitter, and does not depend on the signs of the eigenvectors.
        variances, modes = np.linalg.eigh(covariance)
        root = modes * np.sqrt(np.where(variances > 1e-12, variances, 0)) @ modes.T
        inputs = generator.standard_normal((functions, len(root))) @ root

        outputs = np.empty((functions, points), np.float32)
        kept = None
        if points < len(self.coords):
            kept = np.sort([generator.choice(len(self.coords), points, replace=False) for _ in inputs])
        for start in range(0, functions, _SOLVED_AT_ONCE):
            rows = slice(start, start + _SOLVED_AT_ONCE)
            solved = self.solve(inputs[rows]).reshape(-1, len(self.coords))
            outputs[rows] = solved if kept is None else np.take_along_axis(solved, kept[rows], 1)
        coords = self.coords if kept is None else self.coords[kept]
        return Data(inputs.astype(np.float32), coords.astype(np.float32), outputs)
