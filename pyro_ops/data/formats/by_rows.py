"""Arrays of which some rows can be loaded without the others. A row is one function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Int

from pyro_ops.data.labelled import Labelled
from pyro_ops.data.selecting import Index, take

Rows = Int[np.ndarray, " rows"]
_BYTES_AT_ONCE = 2**23


@dataclass(frozen=True)
class StoredRows:
    """Of one array in a file, or of the part of it that `index` picks."""

    load_part: Callable[[Index], Labelled]  # given integers and forward slices
    shape: tuple[int, ...]
    size: int  # bytes
    index: Index = (slice(None),)
    ids: ClassVar[Sequence[str]] = ()

    def __len__(self) -> int:
        rows: slice = self.index[0]
        return len(range(self.shape[0])[rows])

    def sliced(self, index: Index) -> "StoredRows | None":
        if ... in index:
            gap = index.index(...)
            index = (*index[:gap], *[slice(None)] * (len(self.shape) - len(index) + 1), *index[gap + 1 :])
        return replace(self, index=index) if isinstance(index[0], slice) else None

    def load(self, rows: Rows) -> Labelled:
        """Rows that lie close together are read as one range, so a compressed chunk is unpacked once."""
        wanted = np.arange(self.shape[0])[self.index[0]][rows]
        ranges = wanted // math.ceil(_BYTES_AT_ONCE * self.shape[0] / max(self.size, 1))
        values = None
        for number in np.unique(ranges):
            own = wanted[ranges == number]
            part = self._between(int(own.min()), int(own.max()) + 1)
            if values is None:
                values = np.empty((len(rows), *part.values.shape[1:]), part.values.dtype)
            # Only a range that has gaps turns a NetCDF file's integers into floats.
            values = values.astype(np.result_type(values, part.values), copy=False)
            values[ranges == number] = part.values[own - own.min()]
        return replace(part, values=values)

    def _between(self, start: int, stop: int) -> Labelled:
        rest = self.index[1:]
        if all(isinstance(own, int) or (isinstance(own, slice) and (own.step or 1) > 0) for own in rest):
            return self.load_part((slice(start, stop), *rest))
        return take(self.load_part((slice(start, stop),)), (slice(None), *rest))


@dataclass(frozen=True)
class GatheredRows:
    """Each is an array of its own: in a file for each run, or in a group for each."""

    load: Callable[[Rows], Labelled]
    ids: Sequence[str]

    def __len__(self) -> int:
        return len(self.ids)

    def sliced(self, index: Any) -> None:
        """A slice in a name applies to each run before they are gathered, so none is left to apply."""


ByRows = StoredRows | GatheredRows
