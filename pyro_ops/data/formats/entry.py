"""What a file says that it holds, before any of it is loaded."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyro_ops.data import selecting
from pyro_ops.data.formats.by_rows import ByRows, GatheredRows, Rows
from pyro_ops.data.limits import MAX_GB
from pyro_ops.errors import InputError, printable
from pyro_ops.meshes.process import VtkProcess

_DEEPEST = 4


class Options(NamedTuple):
    allow_pickle: bool = False
    header: bool | None = None
    max_gb: float = MAX_GB
    encoding: str = "UTF-8"
    decimal: str | None = None  # the mark, for a table whose numbers leave it in doubt
    date_format: str | None = None
    missing: tuple[str, ...] = ()  # what the user's files hold in place of a value
    one_run: bool = False  # the file is one of many that are gathered
    vtk: VtkProcess | None = None  # which those files share


class Entry(NamedTuple):
    shape: tuple[int, ...]
    kind: str
    size: int  # bytes in memory
    load: Callable[[], Any]
    load_part: Callable[[selecting.Index], Any] | None = None
    rows: ByRows | None = None  # for a `Stream`


class Contents(dict[str, Entry]):
    """A file's arrays by name."""

    def __init__(self, *arguments: Any, **entries: Entry) -> None:
        super().__init__(*arguments, **entries)
        self.usual_inputs: tuple[str, ...] = ()
        self.positions: dict[str, tuple[str, ...]] = {}  # the coordinates of each result that has its own

    def coordinates_of(self, name: str) -> tuple[str, ...]:
        return self.positions.get(selecting.split_slice(name)[0], ())

    def exact(self, name: str) -> Entry | None:
        return self.get(name)

    def find(self, name: str) -> Entry | None:
        """A name may end in a slice, and a `*` gathers a function from each match; "" is `whole`."""
        if entry := self.exact(name) if name else self.whole():
            return entry
        stem, index = selecting.split_slice(name)
        if "*" in stem:
            pattern = re.compile("([^/]*)".join(map(re.escape, stem.split("*"))))
            matches = [
                found for key in sorted(self, key=selecting.natural) if (found := pattern.fullmatch(key))
            ]
            if not matches:  # a list of dicts is gathered already
                return self.find(re.sub(r"\*/", "", name)) if stem.count("*") == stem.count("*/") else None
            entries = [sliced(self[found[0]], index) for found in matches]
            return gathered(entries, ["/".join(found.groups()) for found in matches])
        if index is not None:
            whole = self.find(stem)
            return whole and sliced(whole, index)
        outer = self.get(name.partition("/")[0])
        if outer and outer.kind in ("pickled", "list"):  # perhaps of dicts
            return in_memory(name.partition("/")[0], list(outer.load())).get(name)
        return None

    def whole(self) -> Entry | None:
        """The file as one array, if it is one."""
        arrays = [entry for entry in self.values() if entry.shape and entry.kind not in ("attribute", "text")]
        arrays = arrays or list(self.values())
        return arrays[0] if len(arrays) == 1 else None


def sliced(entry: Entry, index: selecting.Index | None) -> Entry:
    if index is None:
        return entry
    rows = None if entry.rows is None else entry.rows.sliced(index)
    if entry.load_part is None:
        return entry._replace(load=lambda: selecting.take(entry.load(), index), rows=rows)
    shape = selecting.take(np.broadcast_to(0, entry.shape), index).values.shape
    size = entry.size * math.prod(shape) // max(math.prod(entry.shape), 1)
    return Entry(shape, entry.kind, size, partial(entry.load_part, index), rows=rows)


def gathered(entries: list[Entry], ids: Sequence[str] = ()) -> Entry:
    shape, size = (len(entries), *entries[0].shape), sum(entry.size for entry in entries)

    def load_rows(rows: Rows) -> Any:
        return selecting.stacked([entries[row].load() for row in rows], [ids[row] for row in rows])

    def load() -> Any:
        return selecting.stacked([entry.load() for entry in entries], ids)

    return Entry(shape, entries[0].kind, size, load, rows=GatheredRows(load_rows, ids) if ids else None)


def declared(shape: tuple[int, ...], dtype: Any, load: Callable[[], Any]) -> Entry:
    """Sized as `Data` will hold it, which widens most small types."""
    dtype = np.dtype(dtype)
    width = max(dtype.itemsize, 4 if dtype.kind == "f" else 8)
    if dtype.kind in "bu" and dtype.itemsize == 1:
        width = 1
    shape = tuple(map(int, shape))
    kind = "text" if dtype.kind in "SU" else dtype.name
    return Entry(shape, kind, abs(math.prod(shape)) * width, load)


def in_memory(name: str, value: Any, depth: int = _DEEPEST) -> dict[str, Entry]:
    """The arrays in something loaded. Those of a dict, or of a list of dicts, are named `outer/inner`."""
    if isinstance(value, Mapping) and depth:
        prefix = f"{name}/" if name else ""
        found = (in_memory(f"{prefix}{key}", item, depth - 1) for key, item in value.items())
        return {key: entry for entries in found for key, entry in entries.items()}
    if isinstance(value, list | tuple):
        if value and depth and all(isinstance(item, Mapping) for item in value):
            runs = [in_memory(name, item, depth) for item in value]
            absent = declared((0,), float, lambda: np.zeros(0))
            keys = dict.fromkeys(key for run in runs for key in run)
            return {key: gathered([run.get(key, absent) for run in runs]) for key in keys}
        size = 8 * sum(math.prod(getattr(item, "shape", ())) for item in value)
        plain = all(hasattr(item, "shape") or isinstance(item, int | float | str) for item in value)
        kind = "text" if value and isinstance(value[0], str) else "list"
        return {name or "array": Entry((len(value),), kind, size, lambda: list(value))} if plain else {}
    value = np.array(value) if isinstance(value, int | float | str) else value
    if not hasattr(value, "dtype"):
        return {}
    kind = str(value.dtype).removeprefix("torch.")
    try:
        return {name or "array": declared(value.shape, kind, lambda: value)}
    except TypeError:  # a type that only torch has
        return {name or "array": Entry(tuple(value.shape), kind, 4 * math.prod(value.shape), lambda: value)}


def unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Name the file in whatever goes wrong. The formats' libraries raise every kind of exception."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except MemoryError as error:
        raise InputError(f"{path}: it does not fit in memory; use a smaller file, or fit --stream") from error
    except PermissionError as error:
        raise InputError(f"{path}: permission to read it is denied; change its permissions") from error
    except Exception as error:
        cause = printable(str(error).partition("\n")[0][:160]) or type(error).__name__
        raise InputError(
            f"{path}: it is damaged, or not in the format that its name says ({cause}); save or copy it again"
        ) from error
