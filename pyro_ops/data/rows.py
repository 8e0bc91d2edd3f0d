"""Tables with one row for each point, regrouped by function."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from pyro_ops.data.arrays import require_paddable, squeezed


class Groups(NamedTuple):
    first: Int[Tensor, " functions"]  # where each function first appears
    rows: Int[Tensor, "functions points"]  # −1 fills out a shorter function

    def gather(self, column: Tensor) -> Tensor:
        flat = column.reshape(len(column), -1)
        require_paddable(len(self.rows), self.rows.shape[1], flat.shape[1])
        return flat[self.rows].masked_fill_((self.rows < 0)[..., None], torch.nan)


def numbered(arrays: Sequence[Tensor]) -> Int[np.ndarray, " rows"]:
    """The same number for equal rows, counting up in order of first appearance."""
    tables = [array.reshape(len(array), -1).numpy() for array in arrays]
    starts = np.ones(len(tables[0]), bool)  # only the first of a run of equal rows need be looked up
    starts[1:] = np.any([(table[1:] != table[:-1]).any(1) for table in tables], axis=0)
    seen: dict[bytes, int] = {}
    keys = (b"".join(table[row].tobytes() for table in tables) for row in np.flatnonzero(starts))
    return np.array([seen.setdefault(key, len(seen)) for key in keys])[starts.cumsum() - 1]


def _mostly_repeats(arrays: Sequence[Tensor]) -> bool:
    return 2 * (numbered(arrays).max() + 1) <= len(arrays[0])


def is_table(fields: Sequence[Tensor], coords: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
    """Whether each row is one point. Where shared points fit the shapes too, they win."""
    count = len(fields[0])
    if count == 1 or any(len(array) != count or array.ndim > 2 for array in (*coords, *outputs)):
        return False
    widths = {array[0].numel() for array in outputs}
    if widths == {1}:
        return True
    if count in widths or any(
        len(squeezed(array.shape[1:])) and array.shape[1] in widths for array in coords
    ):
        # These could be points; a few channels at as many dimensions are told apart by the repeats.
        return count not in widths and max(widths) <= 4 and _mostly_repeats(fields)
    if not outputs and max(array[0].numel() for array in coords) > 4:
        return False
    return _mostly_repeats(fields) or (not outputs and _mostly_repeats(coords))


def grouped(fields: Sequence[Tensor]) -> Groups:
    function = numbered(fields)
    counts = np.bincount(function)
    require_paddable(len(counts), int(counts.max()), 1)
    rows = np.full((len(counts), counts.max()), -1)
    rows[np.arange(counts.max()) < counts[:, None]] = function.argsort(kind="stable")
    return Groups(torch.from_numpy(rows[:, 0].copy()), torch.from_numpy(rows))
