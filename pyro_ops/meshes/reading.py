"""From VTK's data objects to arrays, which are checked because its readers take a file at its word."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkUnsignedCharArray
from vtkmodules.vtkCommonDataModel import vtkCompositeDataSet, vtkGenericCell
from vtkmodules.vtkFiltersCore import vtkAppendFilter

from pyro_ops.errors import InputError, few
from pyro_ops.meshes.blocks import Block, Fields, Step, joined
from pyro_ops.meshes.cells import Cells
from pyro_ops.meshes.ensight import require_whole
from pyro_ops.meshes.formats import EXODUS, is_openfoam
from pyro_ops.meshes.readers import Source, source_of, strictly

_POLYHEDRON = 42
_FIXED_SIZES = (1, 3, 5, *range(8, 17), *range(21, 36))  # the types of cell that have a set number of nodes


def last_step(path: Path) -> Step:
    source = source_of(path)
    return _step(path, source, source.times[-1] if source.times else None)


def history(
    path: Path, block: str, on_cells: bool, name: str | None
) -> tuple[list[Block], Float[np.ndarray, "times places *components"] | None]:
    """One block at every time, without its fields, and one of those fields. A mesh at rest is sent once."""
    source, meshes, values = source_of(path), list[Block](), []
    for time in source.times:
        found = _step(path, source, time).blocks.get(block)
        fields = {} if found is None else found.on_cells if on_cells else found.on_nodes
        if found is None or (name is not None and name not in fields):
            raise InputError(f"it has no {few([name or block])} at time {time:g}; save that at every step")
        values += [] if name is None else [fields[name]]
        found = found._replace(on_nodes={}, on_cells={})
        if meshes and (len(found.points), len(found.cells.types)) != (
            len(meshes[0].points),
            len(meshes[0].cells.types),
        ):
            raise InputError(
                f"its mesh changes size at time {time:g}; read the last step alone, as last/NAME"
            )
        same = meshes and all(
            map(np.array_equal, (found.points, *found.cells), (meshes[-1].points, *meshes[-1].cells))
        )
        meshes.append(meshes[-1] if same else found)
    return meshes, np.stack(values) if values else None


def _step(path: Path, source: Source, time: float | None) -> Step:
    whole = source.load(time)
    leaves = [(name, leaf) for name, leaf in _leaves(whole) if leaf.GetNumberOfPoints()]
    if not leaves:
        raise ValueError("it has no nodes")
    with strictly():
        blocks = [(name, _block(leaf, source.matrices)) for name, leaf in leaves]
    if path.suffix.lower() == ".case":
        step = 0 if time is None else source.times.index(time)
        require_whole(path, [block for _, block in blocks], step, len(source.times))
    # OpenFOAM's patches have values of their own, on the faces of cells that are counted already.
    main = [block for name, block in blocks if name == "internalMesh" or not is_openfoam(path)]
    found = {"": joined(main)}
    if len(blocks) > 1 and path.suffix.lower() not in EXODUS:
        for name in dict.fromkeys(name for name, _ in blocks if name):
            if not (is_openfoam(path) and name == "internalMesh"):
                found[name] = joined([block for own, block in blocks if own == name])
    constants = _fields(leaves[0][1].GetFieldData()) | _fields(whole.GetFieldData())
    constants.pop("CasePath", None)  # text that VTK adds to an OpenFOAM case
    return Step(found, constants, source.times)


def _leaves(data: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The data sets in a tree of blocks, each under the nearest name above it."""
    if data is None:
        return
    if data.IsA("vtkDataObjectTree"):
        for number in range(data.GetNumberOfChildren()):
            own = data.GetChildMetaData(number).Get(vtkCompositeDataSet.NAME())
            named = isinstance(own, str) and not data.IsA("vtkPartitionedDataSet")
            yield from _leaves(data.GetChild(number), (named and own.strip()) or name)
    elif data.IsA("vtkDataSet"):
        yield name, data


def _block(data: Any, matrices: tuple[str, ...]) -> Block:
    _require_sound(data)
    grid = data
    if not data.IsA("vtkUnstructuredGrid"):
        convert = vtkAppendFilter()
        if not data.IsA("vtkPointSet"):  # whose nodes are computed, by default in single precision
            convert.SetOutputPointsPrecision(convert.DOUBLE_PRECISION)
        convert.AddInputData(data)
        convert.Update()
        grid = convert.GetOutput()
    if grid.GetCellGhostArray() is not None:
        # A piece of a parallel run repeats some of its neighbours' cells, often with stale values.
        whole, grid = grid, grid.NewInstance()
        grid.DeepCopy(whole)
        grid.RemoveGhostCells()
    points, cells = np.array(vtk_to_numpy(grid.GetPoints().GetData())), _cells(grid)
    on_nodes, on_cells = (_fields(own, matrices) for own in (grid.GetPointData(), grid.GetCellData()))
    return Block(points, cells, on_nodes, on_cells)


def _require_sound(data: Any) -> None:
    nodes = data.GetNumberOfPoints()
    for own, count in ((data.GetPointData(), nodes), (data.GetCellData(), data.GetNumberOfCells())):
        for array in map(own.GetAbstractArray, range(own.GetNumberOfArrays())):
            if array.GetNumberOfTuples() != count:
                raise ValueError(f"{array.GetName()} has {array.GetNumberOfTuples()} values, not {count}")
    lists: tuple[Any, ...] = ()
    if data.IsA("vtkUnstructuredGrid"):
        lists = (data.GetCells(), data.GetPolyhedronFaces())
    elif data.IsA("vtkPolyData"):
        lists = (data.GetVerts(), data.GetLines(), data.GetPolys(), data.GetStrips())
    for sizes, corners in map(_end_to_end, lists):
        if (sizes < 0).any() or sizes.sum() != len(corners) or ((corners < 0) | (corners >= nodes)).any():
            raise ValueError("its cells name nodes that it lacks")


def _end_to_end(items: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sizes and the contents of a `vtkCellArray`'s items."""
    if items is None or not items.GetNumberOfCells():
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    offsets, contents = (vtk_to_numpy(a) for a in (items.GetOffsetsArray(), items.GetConnectivityArray()))
    return np.diff(offsets).astype(np.int64), np.array(contents, np.int64)


def _cells(grid: Any) -> Cells:
    sizes, nodes = _end_to_end(grid.GetCells())
    types = np.array(vtk_to_numpy(grid.GetCellTypes()) if len(sizes) else (), np.uint8)
    if len(types) != len(sizes):
        raise ValueError(f"it gives the types of {len(types)} cells, not {len(sizes)}")
    for kind in np.unique(types).tolist():
        cell = vtkGenericCell()
        cell.SetCellType(kind)
        if kind in _FIXED_SIZES and (sizes[types == kind] != cell.GetNumberOfPoints()).any():
            raise ValueError(f"a cell of type {kind} has the wrong number of nodes")
    counts, used = _end_to_end(grid.GetPolyhedronFaceLocations())
    if (types == _POLYHEDRON).any() and (len(counts) != len(types) or not counts[types == _POLYHEDRON].all()):
        raise ValueError("a polyhedron has no faces")
    # Neighbours may share a face, which each then gets a copy of.
    face_sizes, faces = _end_to_end(grid.GetPolyhedronFaces())
    starts, face_sizes = (face_sizes.cumsum() - face_sizes)[used], face_sizes[used]
    faces = faces[
        np.arange(face_sizes.sum()) + np.repeat(starts - (face_sizes.cumsum() - face_sizes), face_sizes)
    ]
    return Cells(types, sizes, nodes, faces, face_sizes, np.repeat(np.arange(len(counts)), counts))


def _fields(arrays: Any, matrices: tuple[str, ...] = ()) -> Fields:
    """The arrays of numbers, without VTK's own marks."""
    found = {}
    for array in map(arrays.GetAbstractArray, range(arrays.GetNumberOfArrays())):
        name = array.GetName()
        name = name.decode(errors="replace") if isinstance(name, bytes) else name
        if not name or name == "vtkGhostType" or not (array.IsNumeric() and array.GetNumberOfTuples()):
            continue
        if array.IsA("vtkBitArray"):
            bits, array = array, vtkUnsignedCharArray()
            array.DeepCopy(bits)
        values = np.array(vtk_to_numpy(array))
        found[name] = values.reshape(-1, 3, 3) if name in matrices and values.shape[1:] == (9,) else values
    return found
