"""The positions that a file gives for the axes of a grid, as NetCDF's coordinate variables do."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_EVEN = 0.01  # of the spacing, for positions that were rounded in a file


class Ticks(NamedTuple):
    values: Float[np.ndarray, " size"] | None  # None where the runs disagree
    unit: str = ""

    @classmethod
    def of(cls, values: np.ndarray, unit: str) -> "Ticks | None":
        """None unless the values are numbers that rise or fall throughout.

        Dates count from the first, so that runs from different periods can be compared.
        """
        if values.dtype.kind not in "iuf" or values.ndim != 1 or len(values) < 2:
            return None
        values = values.astype(float)
        if not ((np.diff(values) > 0).all() or (np.diff(values) < 0).all()):
            return None
        unit, since, _ = unit.partition(" since ")
        return cls(values - values[0] if since else values, unit)

    @property
    def even(self) -> bool:
        steps = np.diff(self.values) if self.values is not None else np.arange(2.0)
        return bool(np.allclose(steps, steps.mean(), rtol=_EVEN, atol=0))

    def agrees_with(self, other: "Ticks | None") -> bool:
        if other is None or self.values is None or other.values is None or self.unit != other.unit:
            return False
        return self.values.shape == other.values.shape and np.allclose(self.values, other.values, 1e-6, 0)
