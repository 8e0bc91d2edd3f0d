"""A solver's results on its mesh, in the formats that VTK reads."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from pyro_ops.data.columns import Column
from pyro_ops.data.formats.entry import Contents, Entry, Options, declared
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.limits import require_size
from pyro_ops.data.selecting import split_slice
from pyro_ops.errors import InputError
from pyro_ops.meshes.blocks import Block, Step
from pyro_ops.meshes.cells import centres, mesh_of
from pyro_ops.meshes.formats import is_openfoam
from pyro_ops.meshes.process import VtkProcess

_PLACES = {False: "points", True: "centres"}  # by whether a field is on the cells


class MeshContents(Contents):
    """Fields on the nodes are at `points`, and those on the cells at `centres`. A flat mesh has no z.

    In a file with times, `last/T` is the last step, and `steps/T` is all of them. `T` alone is all the
    steps, unless there is only one, or the file is an OpenFOAM case, whose times are often mere iterations.
    """

    def __init__(self, path: Path, options: Options) -> None:
        super().__init__()
        require_size(path.stat().st_size, options.max_gb)
        self.path, self.shared_process = path.absolute(), options.vtk
        self.variables = Contents()  # those of an Exodus file, as NetCDF names them
        self.unlisted: dict[str, Entry] = {}
        self.places: dict[str, str] = {}  # of every field, listed or not
        self.in_time: set[str] = set()  # the places that have an axis for time
        self.meshes_in_time: dict[str, list[Block]] = {}
        step: Step = self._call("last_step")
        self.times = step.times
        whole_history = len(step.times) > 1 and not is_openfoam(path)
        flat = not any(block.points[:, 2].any() for block in step.blocks.values())
        self.axes = tuple(map(Column, "xy" if flat else "xyz"))
        for name, block in step.blocks.items():
            self._add_block(name, block, len(step.times), whole_history)
        constants = ({"time": np.array(step.times)} if len(step.times) > 1 else {}) | step.constants
        for name, values in constants.items():
            self.setdefault(name, declared(values.shape, values.dtype, partial(Labelled, values)))

    def exact(self, name: str) -> Entry | None:
        return self.get(own := self._spelt(name)) or self.unlisted.get(own)

    def find(self, name: str) -> Entry | None:
        return super().find(name) or (self.variables.find(name) if name else None)

    def coordinates_of(self, name: str) -> tuple[str, ...]:
        """A slice of the times applies to the coordinates too."""
        stem, index = (name, None) if self.exact(name) else split_slice(name)
        if (place := self.places.get(self._spelt(stem))) is None:
            return ()
        times = index[0] if index and place in self.in_time else ...
        if times in (..., slice(None)):
            return (place,)
        if isinstance(times, int):
            return (f"{place}[0,{times},:,1:]",)
        if isinstance(times, slice):
            times = f"{times.start}:{times.stop}:{times.step}".replace("None", "")
        return (f"{place}[:,{times}]",)

    def _spelt(self, name: str) -> str:
        """A legacy file writes the name `T K` as `T%20K`, and either will do."""
        return name if name in self or name in self.unlisted else unquote(name)

    def _call(self, task: str, *arguments: Any) -> Any:
        with VtkProcess() as own:
            return (self.shared_process or own).call(task, self.path, *arguments)

    def _add_block(self, block_name: str, block: Block, times: int, whole_history: bool) -> None:
        folder, mesh = f"{block_name}/" * bool(block_name), mesh_of(block.points, block.cells)

        def entry(shape: tuple[int, ...], dtype: Any, load: Callable[[], Any], columns: Any = ()) -> Entry:
            return declared(shape, dtype, lambda: Labelled(load(), columns, mesh=mesh))

        for on_cells, fields in ((False, block.on_nodes), (True, block.on_cells)):
            place, dim = folder + _PLACES[on_cells], len(self.axes)
            shape = (len(block.cells.types if on_cells else block.points), dim)
            at_last = partial(self._coords, mesh, on_cells)
            listed = fields or not (on_cells or block_name)
            (self if listed else self.unlisted)[place] = entry(shape, block.points.dtype, at_last, self.axes)
            if times:
                at_all = partial(self._coords_in_time, block_name, on_cells)
                # The first axis says that all functions share them, or times could pass for functions.
                timed = entry((1, times, shape[0], 1 + dim), float, at_all, (Column("t"), *self.axes))
                self.unlisted[f"steps/{place}"] = timed
                self.in_time.add(f"steps/{place}")
            for field, values in fields.items():
                name = folder + field
                if name in self or field in _PLACES.values():
                    name = f"{folder}{'cells' if on_cells else 'nodes'}/{field}"
                last = entry(values.shape, values.dtype, partial(np.asarray, values)), place
                history = partial(self._history, block_name, on_cells, field)
                steps = entry((times, *values.shape), values.dtype, history), f"steps/{place}"
                for key, found in {f"last/{name}": last, f"steps/{name}": steps}.items() if times else ():
                    self.unlisted[key], self.places[key] = found
                self[name], self.places[name] = steps if whole_history else last
                self.positions[name] = (self.places[name],)

    def _coords(self, mesh: dict[str, np.ndarray], on_cells: bool) -> np.ndarray:
        return (centres(mesh) if on_cells else mesh["points"])[:, : len(self.axes)]

    def _history(self, block: str, on_cells: bool, field: str | None) -> np.ndarray:
        self.meshes_in_time[block], values = self._call("history", block, on_cells, field)
        return values

    def _coords_in_time(self, block: str, on_cells: bool) -> np.ndarray:
        if block not in self.meshes_in_time:
            self._history(block, on_cells, None)
        steps = self.meshes_in_time[block]
        distinct = {id(step): step for step in steps}
        if len(self.axes) == 2 and any(step.points[:, 2].any() for step in distinct.values()):
            raise InputError("its mesh is flat only at some times; read the last step alone, as last/NAME")
        coords = {key: self._coords(mesh_of(s.points, s.cells), on_cells) for key, s in distinct.items()}
        timed = zip(self.times, steps, strict=True)
        return np.stack([np.insert(coords[id(step)].astype(float), 0, t, 1) for t, step in timed])[None]
