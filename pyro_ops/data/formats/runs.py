"""A file for each run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pyro_ops.data.formats.by_rows import GatheredRows, Rows
from pyro_ops.data.formats.entry import Contents, Entry, Options, blaming
from pyro_ops.data.formats.table import Table
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.limits import require_size
from pyro_ops.data.selecting import stacked
from pyro_ops.errors import InputError
from pyro_ops.meshes.cells import same_cells
from pyro_ops.meshes.process import VtkProcess
from pyro_ops.meshes.run_mesh import RunMesh


class RunFiles(Contents):
    """The first file's arrays, with a function from each file. Every file is opened once."""

    def __init__(self, paths: list[Path], opener: Callable[..., Contents], options: Options) -> None:
        self.vtk = VtkProcess()
        options = options._replace(vtk=self.vtk)
        self.paths, self.open, self.max_gb = paths, partial(opener, options=options), options.max_gb
        self.first = self.open(paths[0])
        self.chosen, self.ids = paths, [str(path) for path in paths]
        self.wanted: dict[str, list[Labelled]] = {}
        # Of each table, to check the runs against each other where they have no coordinates.
        self.first_columns: list[Labelled | None] = []
        self.row_ids: list[list[str]] = []
        super().__init__({name: self._entry(name, entry) for name, entry in self.first.items()})
        self.positions = self.first.positions

    def find(self, name: str) -> Entry | None:
        if not (entry := self.first.find(name)):
            return None
        self.wanted[name] = []
        return self._entry(name, entry)

    def coordinates_of(self, name: str) -> tuple[str, ...]:
        """The names of a result's coordinates. All the results in a table have the same ones."""
        shared = next(iter(self.positions.values()), ()) if isinstance(self.first, Table) else ()
        return self.first.coordinates_of(name) or (shared if name not in self else ())

    def _entry(self, name: str, entry: Entry) -> Entry:
        count = len(self.paths)
        size = entry.size * (1 if any(name in places for places in self.first.positions.values()) else count)
        rows = GatheredRows(partial(self._load_rows, name), self.ids)
        return Entry((count, *entry.shape), entry.kind, size, partial(self._load, name), rows=rows)

    def choose(self, paths: list[Path]) -> None:
        """Forget what was read, and read only these files from now on."""
        self.chosen, self.first_columns, self.row_ids = paths, [], []
        self.wanted = {name: [] for name in self.wanted}

    def _load_rows(self, name: str, rows: Rows) -> Any:
        if (paths := [self.paths[row] for row in rows]) != self.chosen:
            self.choose(paths)
        return self._load(name)

    def _load(self, name: str) -> Any:
        if not self.wanted.get(name):
            with self.vtk:
                self._read()
        return stacked(self.wanted[name], [str(path) for path in self.chosen])

    def _read(self) -> None:
        size = 0
        for path in tqdm(self.chosen, "reading", unit=" files", delay=1, leave=False):
            contents = self.open(path)
            if isinstance(contents, Table) and not self.positions:
                self.first_columns.append(contents.first_column())
                self.row_ids.append(contents.ids)
            meshes: dict[int, RunMesh] = {}  # the arrays of one block share theirs
            for name, runs in self.wanted.items():
                with blaming(path):
                    if not (entry := contents.find(name)):
                        raise InputError(f"it has no {name or 'single array'}, unlike {self.paths[0]}")
                    run = entry.load()
                run = run if isinstance(run, Labelled) else Labelled(run)
                if run.mesh:
                    if id(run.mesh) not in meshes:
                        meshes[id(run.mesh)] = RunMesh.compact(run.mesh, path, *(runs and runs[0].meshes))
                    run.meshes = [meshes[id(run.mesh)]]
                # What the runs share, such as their mesh, is kept once.
                if runs:
                    run.mesh = runs[0].mesh if same_cells(runs[0].mesh, run.mesh) else None
                if runs and isinstance(run.values, np.ndarray) and np.array_equal(run.values, runs[0].values):
                    run.values = runs[0].values
                else:
                    require_size(size := size + entry.size, self.max_gb)
                runs.append(run)
