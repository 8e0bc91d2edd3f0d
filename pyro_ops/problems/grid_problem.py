"""A solver on a regular grid, the random fields that drive it, and the data sets made from the two."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from pyro_ops.errors import InputError, require_choice, require_count
from pyro_ops.threads import one_blas_thread

Fields = Float[np.ndarray, "functions *grid"]
Draw = Callable[[np.random.Generator, int, int], Fields]  # from the number of functions and the grid's side
_SMALLEST_SIDE, _LARGEST_SIDE = 8, {1: 2048, 2: 256}
_POINTS_AT_ONCE = 2**13  # keeps a solver's arrays in the cache


@dataclass(frozen=True)
class GridProblem:
    solve: Callable[[Fields], Float[np.ndarray, "functions ..."]]
    familiar: Draw
    shifted: Draw
    dim: int
    side: int
    training_functions: int
    test_functions: int = 100
    trajectories: bool = False  # `solve` gives whole runs, whose first frame is the input

    splits = ("train", "test", "ood-shifted")

    @one_blas_thread()
    def sample(
        self, split: str = "train", functions: int | None = None, points: int | None = None, seed: int = 0
    ) -> dict[str, np.ndarray]:
        """The arrays `inputs` and `outputs`, or `outputs` alone for trajectories, with `points` along each
        axis. Each split has its own random stream."""
        require_choice(self.splits, split=split)
        require_count(functions=functions)
        require_count(_LARGEST_SIDE[self.dim], points=points)
        side = points or self.side
        if side < _SMALLEST_SIDE:
            raise InputError(f"points must be at least {_SMALLEST_SIDE} along each axis, not {side}")
        functions = functions or (self.training_functions if split == "train" else self.test_functions)
        draw = self.shifted if split == "ood-shifted" else self.familiar
        inputs = draw(np.random.default_rng([seed, self.splits.index(split)]), functions, side)
        parts = np.array_split(inputs, min(functions, -(-inputs.size // _POINTS_AT_ONCE)))
        outputs = np.concatenate([self.solve(part).astype(np.float32) for part in parts])
        return ({} if self.trajectories else {"inputs": inputs.astype(np.float32)}) | {"outputs": outputs}
