"""Predictions as fields on a mesh."""

from itertools import count, takewhile
from pathlib import Path

import numpy as np
import torch
from tqdm.auto import tqdm

from pyro_ops.atomic import replacing
from pyro_ops.data import Data
from pyro_ops.data.columns import Columns
from pyro_ops.errors import Caution, InputError, printable
from pyro_ops.meshes.blocks import Block
from pyro_ops.meshes.cells import cells_of
from pyro_ops.meshes.placement import Placement, by_number, by_position, in_space
from pyro_ops.meshes.process import VtkProcess
from pyro_ops.meshes.run_mesh import distinct_names
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior.tables import Arrays, functions_and_points, named_fields

_VECTOR_SIZES = (2, 3, 4, 6, 9)  # with those of tensors, symmetric or not, in two dimensions and three


def placement_of(model: Surrogate, data: Data) -> Placement | None:
    """Where the first function's points lie on the data's mesh, or else on the training mesh."""
    mesh, coords = data.mesh or model.signature.mesh, _coords(model, data)
    if (
        data.meshes is not None
        and coords is not None
        and data.coords is not None
        and data.coords.ndim == 3
        and (found := by_position(data.meshes[0].mesh, coords))
    ):
        return found
    if not mesh or coords is None:
        return None
    if found := by_position(mesh, coords):
        return found
    # The outputs came in the mesh's order, wherever their coordinates put them. But moved centres do not
    # say where the nodes are, so cells are known by their numbers only at the training points.
    own, given = model.default_coords, data.coords
    trained = own is not None and given is not None and torch.equal(given.cpu().float(), own.cpu().float())
    if trained or data.mesh or getattr(model, "moving", False):
        return by_number(mesh, coords, data.point_shape, cells_too=trained)
    return None


def _coords(model: Surrogate, data: Data) -> np.ndarray | None:
    """The first function's, in the user's terms and without padding."""
    if (coords := model.signature.restore(data).coords) is None:
        return None
    coords = coords[0] if coords.ndim == 3 else coords
    return (coords if data.padding is None else coords[~data.padding[0]]).numpy(force=True)


def write_mesh(path: Path, arrays: Arrays, model: Surrogate, data: Data) -> None:
    """A `*` in the file's name stands for each function's own, and each then gets a file."""
    parts = [(path, arrays, data)]
    if "*" in path.name:
        if data.rows is not None:
            raise InputError("the rows of a table have no mesh each; write these predictions as .npz or .csv")
        paths = _paths(path, data)
        parts = [(own, _of_function(arrays, number), data[number]) for number, own in enumerate(paths)]
    with VtkProcess() as vtk:
        for own, *part in tqdm(parts, "writing", unit=" files", delay=2, leave=False):
            text = vtk.call("vtu", _block(model, *part))
            with replacing(own) as draft:
                draft.write_text(text, encoding="ascii")


def _paths(pattern: Path, data: Data) -> list[Path]:
    """Named as the meshes' files were, or else numbered. None of those files is replaced."""
    sources = [] if data.meshes is None else [own.path for own in data.meshes if own.path]
    names = distinct_names(sources) if sources else list(map(str, range(len(data))))
    paths = [pattern.with_name(pattern.name.replace("*", name)) for name in names]
    read = {source.resolve() for source in sources}
    if lost := [path for path in paths if path.resolve() in read]:
        raise InputError(f"{lost[0]} is one of the meshes read, and would be lost; choose another --out")
    return paths


def _of_function(arrays: Arrays, number: int) -> Arrays:
    return {name: array.take([number], int(name == "samples")) for name, array in arrays.items()}


def _block(model: Surrogate, arrays: Arrays, data: Data) -> Block:
    """An array for each field and function, and for each time of mesh × time."""
    channels = model.signature.output_columns
    fields = {} if "probs" in arrays else named_fields(arrays, channels)
    coords, (functions, points) = _coords(model, data), functions_and_points(data)
    if not fields or coords is None or len(next(iter(fields.values()))) < len(functions):
        raise InputError("a .vtu file holds a value at each point; write these predictions as .npz or .csv")
    if data.coords is not None and data.coords.ndim == 3 and len(data) > 1:
        raise InputError(
            'each function has its own points, so each needs a .vtu file; give --out "DIR/*.vtu", or'
            " choose one with --select"
        )
    mesh, on_cells, steps = placement_of(model, data) or _vertices(model, data, coords)
    real, named = functions >= 0, {}
    for name, values in (_vectors(arrays, channels) | fields).items():
        laid_out = np.empty((len(data), data.points, *values.shape[1:]), values.dtype)
        laid_out[functions[real], points[real]] = values[real]
        for function, step in np.ndindex(len(data), len(steps)):
            label = name + f" run {function if data.ids is None else data.ids[function]}" * (len(data) > 1)
            named[printable(label + f" step {step}" * (len(steps) > 1))] = laid_out[function, steps[step]]
    return Block(mesh["points"], cells_of(mesh), {} if on_cells else named, named if on_cells else {})


def _vertices(model: Surrogate, data: Data, coords: np.ndarray) -> Placement:
    """Points that are on no mesh stand alone."""
    if coords.shape[1] > 3:
        raise InputError(f"a .vtu file has 3 coordinates, not {coords.shape[1]}; write .npz or .csv")
    if data.mesh or model.signature.packed_mesh:
        claim = "these points are neither the mesh's nodes nor its cells' centres, so they are written alone"
        Caution("off-mesh", claim, "for a mesh, give --coords MESH.vtu:points or MESH.vtu:centres").warn()
    numbers = np.arange(len(coords))
    return Placement({"points": in_space(coords), "0 vertex": numbers[:, None]}, False, numbers[None])


def _vectors(arrays: Arrays, channels: Columns) -> Arrays:
    """The channels U0, U1 and U2, which an array `U` was split into, as the components of one field."""
    fields = list(named_fields(arrays, channels).values())
    each = len(fields) // len(channels)  # the mean, the standard deviation and so on
    numbers, found = {channel.name: number for number, channel in enumerate(channels)}, {}
    for first in channels:
        if not first.name.endswith("0") or first.in_header:
            continue
        whole = first._replace(name=first.name[:-1])
        own = list(takewhile(numbers.__contains__, (f"{whole.name}{axis}" for axis in count())))
        for kind, name in enumerate(named_fields(arrays, (whole,)) if len(own) in _VECTOR_SIZES else ()):
            found[name] = np.stack([fields[numbers[part] * each + kind] for part in own], -1)
    return found
