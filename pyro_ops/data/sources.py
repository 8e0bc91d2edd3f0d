"""Finding and loading each role's arrays, in the files that the user named."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyro_ops.data.alignment import align, match_row_ids, swept_coordinate, without_lost_probes
from pyro_ops.data.arrays import squeezed
from pyro_ops.data.dataset import Data
from pyro_ops.data.formats import contents_of, files_of
from pyro_ops.data.formats.entry import Contents, Entry, Options, blaming
from pyro_ops.data.formats.meshes import MeshContents
from pyro_ops.data.formats.runs import RunFiles
from pyro_ops.data.formats.table import Table
from pyro_ops.data.labelled import INDEX_NAME, Labelled, as_ids, labelled
from pyro_ops.data.layout import ONLY_MESHES
from pyro_ops.data.limits import require_size
from pyro_ops.data.naming import Roles, completed, listing
from pyro_ops.data.selecting import stacked
from pyro_ops.data.trajectories import transitions
from pyro_ops.errors import InputError, few
from pyro_ops.meshes.run_mesh import MeshField, RunMesh

Name = str | os.PathLike[str]
_NO_DATA = "no data was given; name a DATA file, or files with --inputs, --coords and --outputs"


class Found(NamedTuple):
    path: Path
    name: str  # in messages and in the model
    entry: Entry
    inner: str  # its name in the file, if any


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
        self.locate(given, need_outputs, trajectories, layout.get("runs_last", False))
        with blaming(self.names):
            size = sum(array.entry.size for arrays in self.found.values() for array in arrays)
            require_size(size, self.options.max_gb)
        self.join_tables()
        return self.load(trajectories, layout)

    def locate(self, given: Roles, need_outputs: bool, trajectories: bool, runs_last: bool) -> None:
        self._locate(given, need_outputs, trajectories)
        if self._settle_first_rows(runs_last):
            self._locate(given, need_outputs, trajectories)

    def join_tables(self) -> None:
        tables = [{a.path for a in self.found[role]} & self.tables.keys() for role in ("inputs", "outputs")]
        for design, results in product(tables[0] - tables[1], tables[1]):
            self.tables[design].join_on_shared_column(self.tables[results])

    def load(self, trajectories: bool, layout: dict[str, Any]) -> Data:
        arrays: dict[str, Any] = {role: self._loaded(chosen) for role, chosen in self.found.items()}
        attached = not trajectories and self._attach_input_fields(arrays)
        only_meshes = not (arrays["inputs"] or trajectories)
        if only_meshes:
            self._count_meshes(arrays)
        if arrays["outputs"] and not trajectories:
            self._check_runs(arrays, on_grid=layout.get("grid_endpoint", False))
        gathered = {name: a for name, a in (arrays["coords"] or {}).items() if a.per_run}
        needs_meshes = only_meshes or (attached and not arrays["outputs"])
        if not needs_meshes and all(map(_is_shared, gathered.values())):
            for name, array in gathered.items():
                # Shared (times, nodes, dim) keeps an axis of one, or could pass for (runs, nodes, dim).
                kept = slice(1) if np.ndim(array.values[0]) > 2 and not array.axes else 0
                shared = {"values": np.array(array.values[kept]), "axes": array.axes[1:], "ids": ()}
                arrays["coords"][name] = replace(array, per_run=False, **shared)
        try:
            return (transitions if trajectories else Data)(**arrays, **layout)
        except InputError as error:
            raise InputError(f"{self.names}: {error}") from None

    def _attach_input_fields(self, arrays: dict[str, Any]) -> bool:
        """In place, give each run's mesh the inputs that are fields on it. Returns whether there were any.

        A field stays among the inputs too if it has one length in every run, for the models that read arrays.
        """
        for name, array in (arrays["inputs"] or {}).items() if not arrays["coords"] else ():
            if array.meshes and isinstance(array.values, list):
                raise InputError(
                    f"{self.names}: {name} is a field on meshes that differ in size; name the same files in"
                    " --coords too"
                )
        if not (arrays["inputs"] and self._on_meshes()):
            return False
        (coords_name, coords), attached = next(iter(arrays["coords"].items())), False
        for found, (name, array) in zip(self.found["inputs"], list(arrays["inputs"].items()), strict=True):
            place = "".join(self.opened[found.path].coordinates_of(found.inner))
            if not place.endswith(("points", "centres")) or "steps/" in place:
                continue
            same_files = found.path == self.found["coords"][0].path
            if same_files and array.mesh and not (array.per_run or arrays["outputs"]):
                # A lone file to predict on is one run.
                coords.meshes = array.meshes = coords.meshes or [RunMesh(array.mesh, found.path)]
                coords = coords if coords.per_run else stacked([coords], [str(found.path)])
                array = arrays["inputs"][name] = stacked([array], [str(found.path)])
                arrays["coords"][coords_name] = coords
            ragged = array.per_run and isinstance(array.values, list)
            if same_files and array.meshes and array.meshes == coords.meshes:
                for run, values in zip(array.meshes, array.values, strict=True):
                    run.inputs[name] = MeshField(values.reshape(len(values), -1), place.endswith("centres"))
                attached = True
                if ragged:
                    del arrays["inputs"][name]
            elif ragged and array.meshes:
                raise InputError(
                    f"{found.path}: {name} is a field on meshes that differ in size, so it must be in the"
                    " files that hold the coordinates; name those same files in --inputs"
                )
        return attached

    def _count_meshes(self, arrays: dict[str, Any]) -> None:
        """In place, make a lone file one run, and add the input that counts the runs."""
        for role in ("coords", "outputs"):
            for found, (name, array) in zip(self.found[role], (arrays[role] or {}).items(), strict=True):
                if not array.per_run:
                    array.meshes = [RunMesh(array.mesh, found.path)] if array.mesh else []
                    arrays[role][name] = stacked([array], [str(found.path)])
        ids = next(iter(arrays["coords"].values())).ids
        arrays["inputs"] = {ONLY_MESHES: Labelled(np.zeros((len(ids), 1)), ids=ids, per_run=True)}

    def _on_meshes(self) -> bool:
        opened = [self.opened[array.path] for array in self.found["coords"]]
        return bool(opened) and all(isinstance(getattr(own, "first", own), MeshContents) for own in opened)

    def read_coords(self, name: str) -> dict[str, Labelled] | None:
        self.found = {"inputs": [], "coords": self._find("coords", name), "outputs": []}
        return self._loaded(self.found["coords"])

    def _settle_first_rows(self, runs_last: bool) -> bool:
        """Decide from the other arrays' lengths whether an ambiguous first row is a header or data.

        Returns whether any table was changed.
        """
        doubtful = {p: t for p, t in self.tables.items() if t.parsed.doubtful_header is not None}
        roles = {array.path: role for role, arrays in self.found.items() for array in arrays}
        partners = {"inputs": ["outputs" if self.found["outputs"] else "inputs"], "coords": ["outputs"]}
        partners["outputs"] = ["coords" if runs_last else "inputs"]
        # One that was taken for data is the likelier to be wrong.
        for path in sorted(filter(doubtful.__contains__, roles), key=lambda p: bool(doubtful[p].corner)):
            table, sizes = doubtful[path], set()
            swapped = len(table.lines) + (1 if table.parsed.doubtful_header else -1)
            for other in (a for role in partners[roles[path]] for a in self.found[role] if a.path != path):
                shape = other.entry.shape or (1,)
                if other.path in doubtful:
                    shape = (len(self.tables[other.path].lines), *shape[1:])
                points = {*shape[1:], math.prod(shape[1:]), math.prod(shape[1:-1])}
                if roles[path] != "coords":
                    sizes |= {shape[0], shape[-1]}
                else:  # a row for each point, or else for each function
                    listed = len(table.listed) not in points - {1} and points & {len(table.lines), swapped}
                    sizes |= points if listed else {shape[0], *points}
            if len(table.lines) not in sizes and swapped in sizes - {1}:
                self.opened[path] = table.with_first_row_swapped()
        return any(self.opened[path] is not table for path, table in doubtful.items())

    def _check_runs(self, arrays: dict[str, Any], on_grid: bool) -> None:
        outputs = arrays["outputs"] = without_lost_probes(arrays["outputs"])
        runs, *others = map(self.opened.get, dict.fromkeys(array.path for array in self.found["outputs"]))
        if isinstance(runs, RunFiles) and runs.first_columns and not (others or arrays["coords"]):
            whole = not self.found["outputs"][0].inner
            arrays["coords"] = None if on_grid else swept_coordinate(runs.first_columns, outputs, whole)
            if not arrays["coords"]:
                match_row_ids(runs.row_ids, outputs)
        first = runs.wanted[self.found["outputs"][0].inner][0] if isinstance(runs, RunFiles) else None
        align(arrays["coords"] or {}, outputs, first.mesh if first else None)

    def notes(self) -> Iterable[str]:
        for path, contents in self.opened.items():
            name, table = (
                (contents.paths[0], contents.first) if isinstance(contents, RunFiles) else (path, contents)
            )
            if isinstance(table, Table):
                yield f"{name}: {'; '.join(table.notes())}"

    def arrays(self, role: str) -> dict[str, Labelled] | None:
        return self._loaded(self.found[role])

    def _loaded(self, chosen: list[Found]) -> dict[str, Labelled] | None:
        arrays = {}
        for position, found in enumerate(chosen):
            name, array = found.name, self.loaded(found)
            arrays[f"{name}.{position}" if sum(other.name == name for other in chosen) > 1 else name] = array
        return arrays or None

    def loaded(self, found: Found) -> Labelled:
        with blaming(found.path):
            array = labelled(found.name, found.entry.load())
        array.ids = array.ids or self.ids_beside(found)
        return array

    def ids_beside(self, found: Found) -> list[str]:
        """The ids on which an array is joined to the other files."""
        if len(self.opened) == 1 or found.path in self.tables:
            return []
        with blaming(found.path):
            return _ids_beside(self.opened[found.path], found.inner)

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
        if main is None and not (given.outputs if trajectories else any(given)):
            raise InputError(_NO_DATA)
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
        if not (any(roles) or need_outputs) and isinstance(getattr(contents, "first", None), MeshContents):
            found["coords"] = self._find("coords", "points")
        if not roles.inputs and self._on_meshes():
            if need_outputs and not roles.outputs:
                raise InputError(f'{self.names}: there are no outputs; name them, as --outputs "FILES:NAME"')
            return
        if main is None and not roles.inputs:
            raise InputError(_NO_DATA)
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
    for key, entry in contents.items() if rows and not isinstance(contents, RunFiles) else ():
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
