"""The inputs that are to be inferred, and their prior."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from pyro_ops.data.columns import Columns
from pyro_ops.errors import InputError, few
from pyro_ops.inference.names import by_position
from pyro_ops.inference.readings import Readings

Shares = Float[np.ndarray, "*draws unknowns"]  # of the way through each prior's range


@dataclass(frozen=True)
class Unknowns:
    """Each is uniform between its bounds, or its logarithm is if the model reads that."""

    inputs: Columns  # all of the model's
    positions: list[int]  # of the unknown ones among them
    bounds: Float[np.ndarray, "2 unknowns"]
    trained: Float[np.ndarray, "2 inputs"]  # the training ranges

    @classmethod
    def of(
        cls,
        inputs: Columns,
        trained: Float[np.ndarray, "2 inputs"],
        known: list[int],
        bounds: Mapping[str, tuple[float, float]],
    ) -> "Unknowns":
        ranges = trained.copy()
        for position, given in by_position(bounds, inputs, "bounds", "inputs").items():
            column = inputs[position]
            if position in known:
                raise InputError(f"{column.name} is known, so leave it out of --bounds")
            try:
                low, high = map(float, given)
            except (TypeError, ValueError):
                low = high = np.nan
            if not (0 if column.log else -np.inf) < low < high < np.inf:
                above = ", both above 0," * column.log
                raise InputError(f"the bounds of {column.name} must be two numbers{above} in rising order")
            ranges[:, position] = low, high
        # An input that no run varied keeps its one value.
        positions = [n for n in range(len(inputs)) if n not in known and ranges[0, n] < ranges[1, n]]
        if words := [inputs[n] for n in positions if inputs[n].categories]:
            raise InputError(
                f"a category cannot be inferred; give {few(column.name for column in words)} in the readings,"
                f" or as in --known {words[0].bare_name}={words[0].categories[0]}"
            )
        if not positions:
            raise InputError("every input is known; leave the ones to infer out of the readings and --known")
        return cls(inputs, positions, ranges[:, positions], trained)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def columns(self) -> Columns:
        return tuple(self.inputs[position] for position in self.positions)

    def values(self, shares: Shares) -> Shares:
        logged = np.array([column.log for column in self.columns])
        low, high = np.where(logged, np.log(np.where(logged, self.bounds, 1)), self.bounds)
        along = low + shares * (high - low)
        return np.where(logged, np.exp(along * logged), along)

    def runs(self, shares: Shares, readings: Readings) -> Float[np.ndarray, "draws tests inputs"]:
        """All the inputs of every test."""
        runs = np.tile(self.trained[0], (len(shares), len(readings.known), 1))
        runs[..., readings.known_inputs] = readings.known
        runs[..., self.positions] = self.values(shares)[:, None]
        return runs
