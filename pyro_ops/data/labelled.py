"""Arrays with what a file or a data frame says about them, and their join on ids."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import PurePath
from typing import Any

import numpy as np

from pyro_ops.data.columns import Column, Columns
from pyro_ops.data.ticks import Ticks
from pyro_ops.errors import InputError, few, warn
from pyro_ops.meshes.run_mesh import RunMesh

_RUN = "run|case|sample|sim|simulation|job"
_RUN_ID = re.compile(rf"({_RUN}|design|experiment|specimen)[\s_.-]*(id|no\.?|number|#)", re.I)
ID_NAME = re.compile(rf"{_RUN_ID.pattern}|id|uuid", re.I)
# These label the rows only from the first column, where a parameter is unlikely to go by such a name.
INDEX_NAME = re.compile(
    rf"|unnamed: 0|#|index|row|function|name|({_RUN}|file)([\s_.-]*(name|idx|index))?|{ID_NAME.pattern}", re.I
)


@dataclass
class Labelled:
    values: Any
    columns: Columns = ()  # of the last axis
    axes: tuple[str, ...] = ()
    unit: str = ""
    ids: Sequence[str] = ()  # of the first axis
    per_run: bool = False  # the first axis is known to count the functions
    mesh: dict[str, np.ndarray] | None = None  # "points", and each block of cells as "NUMBER TYPE"
    ticks: dict[str, Ticks] = field(default_factory=dict)  # by the name of their axis
    stated: bool = False  # coordinates that the user did not name, of what could also be read as a grid
    set_aside: dict[Column, np.ndarray] = field(default_factory=dict)  # a table's counters and remarks
    meshes: Sequence[RunMesh] = ()  # along the first axis, where each run is a file with a mesh

    def keep(self, rows: list[int]) -> None:
        if rows != list(range(len(self.values))):
            listed = isinstance(self.values, list)
            self.values = [self.values[row] for row in rows] if listed else self.values[rows]
            self.ids = self.ids and [self.ids[row] for row in rows]
            self.meshes = self.meshes and [self.meshes[row] for row in rows]
            self.set_aside = {column: values[rows] for column, values in self.set_aside.items()}

    def like(self, other: "Labelled") -> "Labelled":
        """With its named axes in the order of the other's."""
        if self.axes == other.axes or sorted(self.axes) != sorted({*other.axes}):
            return self
        order = [self.axes.index(axis) for axis in other.axes]
        return replace(self, values=np.asarray(self.values).transpose(order), axes=other.axes)


def as_ids(values: Any, name: str = "") -> list[str]:
    """Words or whole numbers, as text. Fractions are ids only under a `name` that can mean nothing else."""
    values = np.ravel(values)
    if values.dtype.kind == "f" and ((values == values.round()) & (np.abs(values) < 2.0**63)).all():
        values = values.astype(np.int64)
    elif values.dtype.kind == "f" and name and np.isfinite(values).all():
        if _RUN_ID.fullmatch(name):
            return [np.format_float_positional(item, trim="-") for item in values]
        doubt(f"{name} holds fractions, so it is read as data; if it labels the runs, name it run_id")
    ids = (item.decode() if isinstance(item, bytes) else str(item) for item in values)
    return list(ids) if values.dtype.kind in "iuOSU" else []


def counts(values: Any) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def coded(column: Column, values: Any) -> tuple[np.ndarray, Column]:
    """Words become their positions in the column's categories, and an empty one NaN."""
    values = np.asarray(values)
    if values.dtype.kind not in "OSUT" or not any(isinstance(item, str | bytes) for item in values):
        return values, column._replace(part="complex" if values.dtype.kind == "c" else "")
    words = [item.decode() if isinstance(item, bytes) else item for item in values.tolist()]
    categories = sorted({word for word in words if isinstance(word, str) and word})
    spellings: dict[str, str] = {}
    for word in categories:
        plain = unicodedata.normalize("NFKC", word).casefold().strip(" .")
        if (other := spellings.setdefault(plain, word)) != word and len(plain) > 1:
            raise InputError(
                f"{column.name} holds {few((other, word))}, likely one category; spell them alike"
            )
    positions = {word: float(position) for position, word in enumerate(categories)}
    codes = np.array([positions.get(word, np.nan) for word in words])
    return codes, column._replace(categories=tuple(categories))


def labelled(name: str, given: Any) -> Labelled:
    """pandas and xarray are known by their attributes, since importing them takes a second."""
    if hasattr(given, "dims") and hasattr(given, "attrs"):
        stated = {str(axis): given[axis] for axis in given.dims if axis in getattr(given, "coords", ())}
        found = {axis: Ticks.of(c.values, str(c.attrs.get("units", ""))) for axis, c in stated.items()}
        ticks = {axis: own for axis, own in found.items() if own}
        given = Labelled(given.values, (), tuple(map(str, given.dims)), str(given.attrs.get("units", "")))
        # An evenly spaced array in memory stays a grid at i/n, where programs ask for its points.
        given.ticks = {} if all(own.even for own in ticks.values()) else ticks
    elif hasattr(given, "iloc") and given.size:
        frame = given.to_frame() if given.ndim == 1 else given
        if keys := [key for key in frame if ID_NAME.fullmatch(str(key))][: frame.shape[1] > 1]:
            frame = frame.set_index(keys)
        values, columns = zip(
            *(coded(Column.headed(str(key)), one) for key, one in frame.items()), strict=True
        )
        named = all(isinstance(key, str) for key in frame) or any(c.categories for c in columns)
        ids = [str(key) for key in frame.index] if frame.index.name else []
        return Labelled(np.stack(values, -1) if given.ndim > 1 else values[0], columns * named, ids=ids)
    array = replace(given) if isinstance(given, Labelled) else Labelled(given)
    listed = isinstance(array.values, list | tuple) or getattr(array.values, "ndim", 0) == 1
    if listed and len(array.values) and isinstance(array.values[0], str | bytes):
        array.values, column = coded(Column(name), array.values)
        array.columns = (column,)
    return array


def _spellings(ids: Sequence[str]) -> list[Sequence[str]]:
    """Several spellings of the ids, by which two files may be matched.

    They are the ids as written, without their common prefix and suffix, and as numbers. So runs/run_007.csv
    matches 7.
    """
    words = [re.findall(r"\d+|[^\W\d_]+|.", key.casefold()) for key in ids]
    places = (zip(*(key[::step] for key in words), strict=False) for step in (1, -1))
    start, end = (next((n for n, own in enumerate(place) if len(set(own)) > 1), 0) for place in places)
    short = ["".join(key[start : len(key) - end]) for key in words]
    stems = [PurePath(key).stem for key in ids]
    numbers = [[(re.findall(r"0*(\d+)", key) or [key])[-1] for key in keys] for keys in (short, stems)]
    return [keys for keys in (ids, stems, *numbers, short) if len(set(keys)) == len(set(ids))]


def _are_numbered(ids: Sequence[str]) -> bool:
    return any(all(map(str.isdecimal, keys)) and counts([*map(int, keys)]) for keys in _spellings(ids))


def _rows(name: str, ids: Sequence[str], other_name: str, others: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of rows with the same id. One of the two may repeat ids, having a row for each point."""
    in_order = [(row, row) for row in range(len(ids))]
    if ids == others:
        return in_order
    own, other = max(product(_spellings(ids), _spellings(others)), key=lambda two: len({*two[0]} & {*two[1]}))
    if own == other or (len(own) == len(other) and _are_numbered(own) and _are_numbered(other)):
        return in_order  # one may count from 0, and the other from 1
    if len(own) == len(other) and not set(own) & set(other):
        doubt(f"{name} and {other_name} have no id in common, so they are paired in order")
        return in_order
    rows = {key: row for row, key in enumerate(own)}
    if len(rows) < len(own):
        twice = (ids[row] for row, key in enumerate(own) if rows[key] != row)
        raise InputError(f"{name} repeats the id {few(twice)}; give each run one row, with an id of its own")
    if unknown := [written for key, written in zip(other, others, strict=True) if key not in rows]:
        raise InputError(f"{other_name} has the id {few(unknown)}, which {name} lacks; make the ids agree")
    pairs = [(rows[key], row) for row, key in enumerate(other)]
    if lost := sorted(set(range(len(own))) - {row for row, _ in pairs}):
        doubt(f"{other_name} has nothing for the id {few(ids[row] for row in lost)}, which is left out")
    return sorted(pairs) if len(set(other)) == len(other) else pairs


def doubt(message: str) -> None:
    """Warn that something was read in the likeliest way, but could have been meant in another."""
    warn("reading", message)


def join(inputs: dict[str, Labelled], coords: dict[str, Labelled], outputs: dict[str, Labelled]) -> None:
    """Put the arrays that have ids into the first one's order, in place."""
    arrays = [*inputs.items(), *outputs.items()]
    known = [set(array.ids) for _, array in arrays]
    widths = {size for array in outputs.values() for size in getattr(array.values, "shape", ())[1:]}
    for name, array in coords.items():  # their ids may as well number the nodes
        if array.ids and (array.per_run or (set(array.ids) in known and len(array.ids) not in widths)):
            arrays.append((name, array))
    if not (with_ids := [(name, array) for name, array in arrays if array.ids]):
        return
    (first_name, first), *others = with_ids
    if inputs and first.per_run and not (any(known[: len(inputs)]) or _are_numbered(first.ids)):
        doubt(f"the inputs have no id column, so their rows are paired in order with {few(first.ids, 3)}")
    done = [first, *(a for _, a in arrays if others and not a.ids and len(a.values) == len(first.ids))]
    for name, array in others:
        kept, own = map(list, zip(*_rows(first_name, first.ids, name, array.ids), strict=True))
        array.keep(own)
        for earlier in done:
            earlier.keep(kept)
        done.append(array)
