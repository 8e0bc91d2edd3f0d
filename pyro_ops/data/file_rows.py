"""Reading some functions from the user's files, without loading the others."""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pyro_ops.data.dataset import Data
from pyro_ops.data.formats.by_rows import ByRows, GatheredRows, Rows
from pyro_ops.data.formats.entry import blaming
from pyro_ops.data.formats.runs import RunFiles
from pyro_ops.data.labelled import Labelled, join
from pyro_ops.data.sources import Files, Found
from pyro_ops.errors import InputError

_MANY = 5  # a shorter axis may be taken for channels or coordinates


class _Array(NamedTuple):
    role: str
    found: Found
    held: Labelled | None  # all of it, or None if it stays in its file
    order: Rows | None  # each function's row in it, or None if the functions share it


class FileRows:
    """Reads chosen functions. The code that reads whole files lays them out, so the two always agree."""

    def __init__(self, files: Files, layout: dict[str, Any], most_held: float) -> None:
        """`files` has located its arrays. One that can only be read whole may have `most_held` bytes."""
        self.files, self.layout, self.most_held = files, layout, most_held
        files.join_tables()
        places: dict[str, dict[str, Labelled]] = {role: {} for role in ("inputs", "coords", "outputs")}
        arrays = [self._opened(role, found, places[role]) for role in places for found in files.found[role]]
        join(*places.values())  # once, on the rows' numbers, since a few ids could be matched in other ways
        self.arrays = [
            _Array(role, found, held, own.values if own else None) for role, found, held, own in arrays
        ]
        lengths = {own.found.name: len(own.order) for own in self.arrays if own.order is not None}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {count:,}" for name, count in lengths.items())
            raise InputError(f"{files.names}: to stream, axis 0 must count the functions, but {listed}")
        count = max(lengths.values())
        ids = next((own.ids for *_, own in arrays if own and len(set(own.ids)) == count), None)
        self.ids = np.array(ids) if ids else np.arange(count).astype(str)
        self.axis_lengths = {size for own in self.arrays for size in own.found.entry.shape}

    def _opened(
        self, role: str, found: Found, places: dict[str, Labelled]
    ) -> tuple[str, Found, Labelled | None, Labelled | None]:
        """Load an array if it cannot be streamed, and number its rows.

        The numbers are also added to `places`.
        """
        rows: ByRows | None = found.entry.rows
        shared = role == "coords" and not isinstance(rows, GatheredRows) and self._is_shared(found)
        if rows is not None and not shared:
            held, ids, per_run = (
                None,
                rows.ids or self.files.ids_beside(found),
                isinstance(rows, GatheredRows),
            )
        elif found.entry.size > self.most_held and not shared:
            raise InputError(
                f"{found.path}: {found.name} can only be read whole, and its {found.entry.size / 1e6:,.0f} MB"
                " are more than --buffer-mb; save it as HDF5, as .npy, or in a file for each run"
            )
        else:
            held = self.files.loaded(found)
            ids, per_run = held.ids, held.per_run
        if shared:
            return role, found, held, None
        numbers = Labelled(np.arange(len(held.values if held else rows)), ids=ids, per_run=per_run)  # type: ignore[arg-type]
        places[found.name + "'" * sum(name.rstrip("'") == found.name for name in places)] = numbers
        return role, found, held, numbers

    def _is_shared(self, coords: Found) -> bool:
        own, outputs = coords.entry.shape, self.files.found["outputs"][0].entry.shape
        points = {*outputs[1:], math.prod(outputs[1:]), math.prod(outputs[1:-1])}
        return own[:1] != outputs[:1] or (own[0] in points and own[:2] != outputs[:2])

    def __len__(self) -> int:
        return len(self.ids)

    def read(self, rows: Rows) -> Data:
        """Read the functions with these numbers.

        Copies of the first function are put in front, and dropped afterwards. So the points always come in
        that function's order. The copies also keep the number of functions from equalling the length of
        another axis, which would make the layout ambiguous.
        """
        extra = max(1, _MANY - len(rows))
        while len(rows) + extra in self.axis_lengths:
            extra += 1
        rows = np.concatenate([np.zeros(extra, int), rows])
        files = copy.copy(self.files)
        files.found = {role: [] for role in files.found}
        for array in self.arrays:
            entry = array.found.entry._replace(load=partial(self._load, array, rows))
            files.found[array.role].append(array.found._replace(entry=entry))
        try:
            data = files.load(False, self.layout)
        finally:
            for runs in files.opened.values():
                if isinstance(runs, RunFiles):
                    runs.choose([])
        if len(data) != len(rows) or data.rows is not None:
            with blaming(files.names):
                raise InputError(
                    "a table with a row for each point cannot be streamed; give a row for each run"
                )
        return data.replace(ids=self.ids[rows])[extra:]

    def _load(self, array: _Array, rows: Rows) -> Labelled | None:
        if array.order is None:
            return array.held
        if array.held is None:
            assert array.found.entry.rows is not None
            part = array.found.entry.rows.load(array.order[rows])
        else:
            part = replace(array.held)
            part.keep(array.order[rows].tolist())
        return replace(part, ids=self.ids[rows].tolist())
