"""Reading `Data` from users' files."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pyro_ops.data.alignment import align, match_row_ids, swept_coordinate, without_lost_probes
from pyro_ops.data.arrays import squeezed
from pyro_ops.data.dataset import Data
from pyro_ops.data.formats import contents_of, files_of
from pyro_ops.data.formats.cells import number
from pyro_ops.data.formats.entry import Contents, Entry, Options, blaming
from pyro_ops.data.formats.runs import Runs
from pyro_ops.data.formats.table import Table
from pyro_ops.data.labelled import INDEX_NAME, Labelled, as_ids, doubt, labelled
from pyro_ops.data.limits import MAX_GB, require_size
from pyro_ops.data.naming import Roles, completed, listing
from pyro_ops.data.screening import doubtful_axes
from pyro_ops.data.selecting import fits, span
from pyro_ops.data.trajectories import transitions
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, few, require_positive

Name = str | os.PathLike[str]
Names = Name | Iterable[Name] | None
_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ",", None: None}


class Found(NamedTuple):
    path: Path
    name: str  # in messages and in the model
    entry: Entry
    inner: str  # its name in the file, if any


@plain_torch()
def read(
    path: Name | None = None,
    *,
    inputs: Names = (),
    coords: Names = None,
    outputs: Names = (),
    select: str | slice | None = None,
    header: bool | None = None,
    encoding: str = "UTF-8",
    decimal: str | None = None,
    date_format: str | None = None,
    missing: float | str | Iterable[float | str] = (),
    allow_pickle: bool = False,
    max_gb: float = MAX_GB,
    need_outputs: bool = True,
    trajectories: bool = False,
    hints: bool = True,
    notes: list[str] | None = None,
    **layout: Any,
) -> Data:
    """Read a data file. Anything that cannot be used raises `InputError`.

    Args:
        path: a file in any of the formats in docs/your-data.md, or with a `*`, a file for each run.
        inputs, coords, outputs: one or several of: an array of `path`, a file of its own, `FILE:ARRAY`.
            A `*` gathers one function from each match, and a name may end in a NumPy slice.
        select: a range of functions, as `"START:STOP"` or a slice.
        header: whether a CSV file's first row of numbers is a header.
        encoding: of the text files, such as "cp1252" or "utf-16".
        decimal: "point" or "comma", for a table whose numbers could be read with either mark.
        date_format: of dates that are not ISO 8601, as for `datetime.strptime`.
        missing: the numbers or words that stand in the outputs where there is no result.
        allow_pickle: load NumPy's pickled arrays, which can run any code.
        max_gb: the most data to load.
        need_outputs: refuse a file without outputs.
        trajectories: the outputs are whole runs, which `transitions` cuts into time steps.
        hints: warn if a grid's axis looks like channels or runs. A fitted model knows its own.
        notes: a list, to which lines are added that say how each table was read.
        layout: the keywords of `Data`, such as `channels_last` or `log`.
    """
    require_positive(max_gb=max_gb)
    functions = span(select) if isinstance(select, str) else select
    if select is not None and not (isinstance(functions, slice) and (functions.step or 1) > 0):
        raise InputError(f"--select takes a range of functions START:STOP, such as 0:80, not {select!r}")
    given = Roles(_names(inputs), _names(coords), _names(outputs))
    options = reading_options(allow_pickle, header, max_gb, encoding, decimal, date_format, missing)
    if numbers := [marker for marker in map(number, options.missing) if isinstance(marker, float)]:
        layout["missing"] = numbers
    files = Files(path, options)
    data = files.read(given, need_outputs, trajectories, layout)
    if need_outputs and data.values is None and trajectories:
        raise InputError(f"{files.names}: each run has one frame; give several, as (runs, times, points…)")
    for message in (*files.doubts(), *(doubtful_axes(data) if hints else ())):
        doubt(message)
    if notes is not None:
        notes += files.notes()
    with blaming(files.names):
        return data if functions is None else _selected(data, functions)


def reading_options(
    allow_pickle: bool = False,
    header: bool | None = None,
    max_gb: float = MAX_GB,
    encoding: str = "UTF-8",
    decimal: str | None = None,
    date_format: str | None = None,
    missing: float | str | Iterable[float | str] = (),
) -> Options:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown; give one such as cp1252 or utf-16") from None
    if decimal not in _DECIMAL_MARKS:
        raise InputError(f"--decimal takes point or comma, not {decimal!r}")
    markers = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    mark = _DECIMAL_MARKS[decimal]
    return Options(allow_pickle, header, max_gb, encoding, mark, date_format, tuple(map(str, markers)))


def read_coords(name: str, header: bool | None = None, **options: Any) -> dict[str, Labelled] | None:
    """Coordinates by themselves, from `FILE` or `FILE:ARRAY`, as `Data` takes them."""
    files = Files(None, reading_options(header=header, **options))
    files.found = {"inputs": [], "coords": files._find("coords", name), "outputs": []}
    coords = files._loaded(files.found["coords"])
    for message in files.doubts():
        doubt(message)
    return coords


class Files:
    """The files of one reading, each opened once."""

    def __init__(self, path: Name | None, options: Options) -> None:
        self.main, self.options = None if path is None else Path(path), options
        self.opened: dict[Path, Contents] = {}
        self.found: dict[str, list[Found]] = {}

    @property
    def names(self) -> str:
        return ", ".join(dict.fromkeys(str(array.path) for arrays in self.found.values() for array in arrays))

    @property
    def tables(self) -> dict[Path, Table]:
        return {path: table for path, table in self.opened.items() if isinstance(table, Table)}

    def open(self, path: Path) -> Contents:
        if path not in self.opened:
            self.opened[path] = contents_of(path, self.options, folder_of_arrays=path == self.main)
        return self.opened[path]

    def read(self, given: Roles, need_outputs: bool, trajectories: bool, layout: dict[str, Any]) -> Data:
        self._locate(given, need_outputs, trajectories)
        if self._settle_first_rows(layout.get("runs_last", False)):
            self._locate(given, need_outputs, trajectories)
        with blaming(self.names):
            size = sum(array.entry.size for arrays in self.found.values() for array in arrays)
            require_size(size, self.options.max_gb)
        tables = [{a.path for a in self.found[role]} & self.tables.keys() for role in ("inputs", "outputs")]
        for design, results in product(tables[0] - tables[1], tables[1]):
            self.tables[design].join_on_shared_column(self.tables[results])
        arrays: dict[str, Any] = {role: self._loaded(chosen) for role, chosen in self.found.items()}
        if arrays["outputs"] and not trajectories:
            self._check_runs(arrays, on_grid=layout.get("grid_endpoint", False))
        gathered = {name: a for name, a in (arrays["coords"] or {}).items() if a.per_run}
        if all(map(_is_shared, gathered.values())):
            for name, array in gathered.items():
                # Shared (times, nodes, dim) keeps an axis of one, or could pass for (runs, nodes, dim).
                kept = slice(1) if np.ndim(array.values[0]) > 2 and not array.axes else 0
                shared = {"values": np.array(array.values[kept]), "axes": array.axes[1:], "ids": ()}
                arrays["coords"][name] = replace(array, per_run=False, **shared)
        try:
            return (transitions if trajectories else Data)(**arrays, **layout)
        except InputError as error:
            raise InputError(f"{self.names}: {error}") from None

    def _settle_first_rows(self, runs_last: bool) -> bool:
        """Where a first row of numbers could be a header or data, the other arrays' lengths decide.

        Returns whether any table was changed.
        """
        doubtful = {p: t for p, t in self.tables.items() if t.parsed.doubtful_header is not None}
        roles = {array.path: role for role, arrays in self.found.items() for array in arrays}
        partners = {"inputs": ["outputs" if self.found["outputs"] else "inputs"], "coords": ["outputs"]}
        partners["outputs"] = ["coords" if runs_last else "inputs"]
        # One that was taken for data is the likelier to be wrong.
        for path in sorted(filter(doubtful.__contains__, roles), key=lambda p: bool(doubtful[p].corner)):
            table, sizes = doubtful[path], set()
            for other in (a for role in partners[roles[path]] for a in self.found[role] if a.path != path):
                shape = other.entry.shape or (1,)
                if other.path in doubtful:
                    shape = (len(self.tables[other.path].lines), *shape[1:])
                points = {*shape[1:], math.prod(shape[1:]), math.prod(shape[1:-1])}
                sizes |= {shape[0], *points} if roles[path] == "coords" else {shape[0], shape[-1]}
            swapped = len(table.lines) + (1 if table.parsed.doubtful_header else -1)
            if len(table.lines) not in sizes and swapped in sizes - {1}:
                self.opened[path] = table.with_first_row_swapped()
        return any(self.opened[path] is not table for path, table in doubtful.items())

    def _check_runs(self, arrays: dict[str, Any], on_grid: bool) -> None:
        outputs = arrays["outputs"] = without_lost_probes(arrays["outputs"])
        runs, *others = map(self.opened.get, dict.fromkeys(array.path for array in self.found["outputs"]))
        if isinstance(runs, Runs) and runs.first_columns and not (others or arrays["coords"]):
            whole = not self.found["outputs"][0].inner
            arrays["coords"] = None if on_grid else swept_coordinate(runs.first_columns, outputs, whole)
            if not arrays["coords"]:
                match_row_ids(runs.row_ids, outputs)
        first = runs.wanted[self.found["outputs"][0].inner][0] if isinstance(runs, Runs) else None
        align(arrays["coords"] or {}, outputs, first.mesh if first else None)

    def notes(self) -> Iterable[str]:
        for path, contents in self.opened.items():
            name, table = (
                (contents.paths[0], contents.first) if isinstance(contents, Runs) else (path, contents)
            )
            if isinstance(table, Table):
                yield f"{name}: {'; '.join(table.notes())}"

    def _loaded(self, chosen: list[Found]) -> dict[str, Labelled] | None:
        arrays = {}
        for position, (path, name, entry, inner) in enumerate(chosen):
            with blaming(path):
                array = labelled(name, entry.load())
                if len(self.opened) > 1 and not array.ids and path not in self.tables:
                    array.ids = _ids_beside(self.opened[path], inner)
            arrays[f"{name}.{position}" if sum(other.name == name for other in chosen) > 1 else name] = array
        return arrays or None

    def doubts(self) -> Iterable[str]:
        inputs = {(array.path, array.inner) for array in self.found["inputs"]}
        if both := [array.name for array in self.found["outputs"] if (array.path, array.inner) in inputs]:
            yield f'{few(both)} is both an input and an output; to take a part, write "{both[0]}[:,0]"'
        numbers = [table.row_numbers for table in self.tables.values() if table.row_numbers]
        if any(sorted(own) == sorted(numbers[0]) and own != numbers[0] for own in numbers[1:]):
            yield "the tables' row numbers differ in order, and are ignored; to join on them, head them id"
        for path, table in self.tables.items():
            if table.parsed.doubtful_header and self.options.header is None and len(self.opened) == 1:
                yield f"{path}: the first row, 0 and 1, is read as a header; if not, pass --no-header"
            if any(array.path == path for array in self.found["inputs"]) and (name := table.counter):
                yield f"{path}: {name} counts the rows, but is an input; if it labels runs, name it run_id"
            if table.skips_first_column:
                yield f"{path}: a range does not count the index or id, so 1: skips the first column of data"

    def _locate(self, given: Roles, need_outputs: bool, trajectories: bool) -> None:
        """Find each role's arrays, loading none."""
        main = self.main
        if main is None and not (given.outputs if trajectories else given.inputs):
            raise InputError(
                "no data was given; name a DATA file, or files with --inputs, --coords and --outputs"
            )
        contents = Contents() if main is None else self.open(main)
        roles = completed(given, contents)
        found = self.found = {
            role: [array for name in names for array in self._find(role, name)]
            for role, names in roles._asdict().items()
        }
        if trajectories:  # which need no inputs
            found["outputs"] = found["outputs"] or (self._find_in("outputs", main, "") if main else [])
            return
        places = {self.opened[path].coordinates_of(inner): path for path, _, _, inner in found["outputs"]}
        if not roles.coords and len(places.keys() - {()}) > 1:
            raise InputError(f"{self.names}: the outputs are at different points; fit a model to each kind")
        for names, path in places.items() if not roles.coords else ():
            found["coords"] += [array for name in names for array in self._find_in("coords", path, name)]
        if main is not None and not roles.inputs:
            shared = any(array.path == main for arrays in found.values() for array in arrays)
            with blaming(main):
                whole = None if shared else contents.find("")
            if whole is None or (need_outputs and not roles.outputs and len(contents) > 1):
                if roles.outputs and len(contents) == 1:
                    raise InputError(
                        f"{main} has outputs but no inputs; pass --inputs, or --trajectories for runs in time"
                    )
                raise InputError(f"{main}: cannot tell which array is which; {_how_to_name(contents)}")
            found["inputs"] = [Found(main, "inputs", whole, "")]
        if need_outputs and not roles.outputs:
            if main is None:
                raise InputError(f"{given.inputs[0]}: there are no outputs; name their file with --outputs")
            if found["inputs"][0].entry.kind == "pickled":  # perhaps a dict that holds them
                self._loaded(found["inputs"])
            raise InputError(f"{main}: no outputs were found; {_how_to_name(contents)}")

    def _find(self, role: str, name: str) -> list[Found]:
        file, inner = own_file(name)
        if self.main is not None:
            with blaming(self.main):
                if entry := self.open(self.main).find(name):
                    short = name.rpartition("/")[2] if "*" in name.rpartition("/")[0] else name
                    return [Found(self.main, short.removeprefix(f"{role}/"), entry, name)]
            if file is None:
                raise InputError(
                    f"{self.main}: --{role} {name} is neither one of its arrays nor a file. "
                    f"It holds:\n{listing(self.open(self.main))}"
                )
        if file is None:
            raise InputError(f"{name}: there is no such file; check the path given to --{role}")
        return self._find_in(role, file, inner)

    def _find_in(self, role: str, file: Path, inner: str) -> list[Found]:
        contents = self.open(file)
        if not inner and role != "inputs" and contents.positions and role not in contents:
            places = next(iter(contents.positions.values()))
            results = [name for name, own in contents.positions.items() if own == places]
            return [self._find_in(role, file, name)[0] for name in (places if role == "coords" else results)]
        with blaming(file):
            usual = (name for name in (role, "points" * (role == "coords")) if name in contents)
            if not (entry := contents.find(inner or next(usual, ""))):
                raise InputError(
                    f"name one of its arrays, as --{role} {file}:NAME. It holds:\n{listing(contents)}"
                )
        named = any(map(str.isalpha, inner)) and not (isinstance(contents, Table) and inner not in contents)
        stem = role if "*" in file.name else file.stem
        return [Found(file, inner.rpartition("*/")[2] if named else stem, entry, inner)]


def _ids_beside(contents: Contents, name: str) -> list[str]:
    """From an array called `id`, `run` or the like, that has an item for each row of the one named."""
    folder, rows = name[: name.rfind("/") + 1], contents[name].shape[:1] if name in contents else ()
    for key, entry in contents.items() if rows and not isinstance(contents, Runs) else ():
        alike = key != name and squeezed(entry.shape) == rows and entry.kind != "pickled"
        if alike and key.startswith(folder) and INDEX_NAME.fullmatch(key.removeprefix(folder)):
            array = labelled(key, entry.load())
            words = array.columns[0].categories if array.columns else ()
            return as_ids(
                np.array(words)[array.values.astype(int)] if words else array.values, key.removeprefix(folder)
            )
    return []


def _is_shared(array: Labelled) -> bool:
    """Whether every run brought the same values."""
    return np.ndim(array.values[0]) > 0 and all(np.array_equal(run, array.values[0]) for run in array.values)


def _how_to_name(contents: Contents) -> str:
    what = "a column, a range of columns START:STOP" if isinstance(contents, Table) else "one of its arrays"
    return (
        f"pass --inputs, --outputs and, unless the outputs are a grid, --coords, each with {what} or "
        f"another file. It holds:\n{listing(contents)}"
    )


def own_file(name: str) -> tuple[Path | None, str]:
    """Split `FILE`, `FILE:ARRAY` or `FILE[SLICE]`. FILE may be a folder, or hold a `*` or colons."""
    for end in [len(name), *(mark.start() for mark in re.finditer(r"[:\[]", name))]:
        # Unlike Path, os.path takes any string.
        if end and (os.path.exists(name[:end]) or ("*" in name[:end] and files_of(Path(name[:end])))):  # noqa: PTH110
            return Path(name[:end]), name[end:].removeprefix(":")
    return None, ""


def _names(given: Names) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else [] if given is None else list(given)
    if not all(isinstance(name, str | os.PathLike) for name in listed):
        raise InputError("read_data takes the names of arrays or files; pass arrays themselves to Data")
    return tuple(os.fspath(name) for name in listed)


def _selected(data: Data, functions: slice) -> Data:
    count = len(data) if data.runs is None else int(data.runs.max()) + 1
    if not fits(functions, count):
        shown = f"{functions.start}:{functions.stop}".replace("None", "")
        raise InputError(f"--select {shown} is not a range of its {count} functions; choose within 0:{count}")
    if data.ids is None:  # so that a message gives a function's index in the file
        data = data.replace(ids=np.arange(count).astype(str))
    chosen = torch.arange(count)[functions]
    data = data[functions if data.runs is None else torch.isin(data.runs, chosen).nonzero().flatten()]
    if data.values is not None and (unseen := data.values.isnan().flatten(0, 1).all(0)).any():
        name = data.channel_names[int(unseen.int().argmax())]
        raise InputError(f"{name} is NaN in all the selected functions; choose others with --select")
    return data
