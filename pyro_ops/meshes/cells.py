"""A mesh as `Data` and model files hold it, and as VTK does.

A `Mesh` has its `points`, and a block `(cells, nodes)` for each kind of cell, under the key "NUMBER KIND".
If the blocks do not list the cells in the file's order, `order` has the number of each in the file. The faces
of polyhedra are in `faces`, end to end, with their `face_sizes` and the `face_cells` that they bound.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Mesh = Mapping[str, np.ndarray]
FACE_KEYS = ("faces", "face_sizes", "face_cells")
# Model files name VTK's types of cell as meshio does. Any other type is named by its number, as "vtk36".
_KINDS = {
    **{0: "empty", 1: "vertex", 3: "line", 5: "triangle", 6: "strip", 7: "polygon", 8: "pixel", 9: "quad"},
    **{10: "tetra", 12: "hexahedron", 13: "wedge", 14: "pyramid", 15: "penta_prism", 16: "hexa_prism"},
    **{21: "line3", 22: "triangle6", 23: "quad8", 24: "tetra10", 25: "hexahedron20", 26: "wedge15"},
    **{27: "pyramid13", 28: "quad9", 29: "hexahedron27", 30: "quad6", 31: "wedge12", 32: "wedge18"},
    **{33: "hexahedron24", 34: "triangle7", 35: "line4", 42: "polyhedron"},
    **{
        first + number: f"VTK_{basis}_{shape}"
        for first, basis in ((68, "LAGRANGE"), (75, "BEZIER"))
        for number, shape in enumerate(
            ("CURVE", "TRIANGLE", "QUADRILATERAL", "TETRAHEDRON", "HEXAHEDRON", "WEDGE", "PYRAMID")
        )
    },
}
_TYPES = {kind: number for number, kind in _KINDS.items()}
_WEDGE = [0, 2, 1, 3, 5, 4]  # model files have a wedge's triangles turning the other way from VTK's
# Pixels and voxels are quadrilaterals and hexahedra whose corners are listed in another order.
_STORED_AS = {8: (9, [0, 1, 3, 2]), 11: (12, [0, 1, 3, 2, 4, 5, 7, 6]), 13: (13, _WEDGE)}


class Cells(NamedTuple):
    """Cells in the file's order, with their nodes end to end."""

    types: Int[np.ndarray, " cells"]
    sizes: Int[np.ndarray, " cells"]
    nodes: Int[np.ndarray, " corners"]
    faces: Int[np.ndarray, " face_corners"]
    face_sizes: Int[np.ndarray, " faces"]
    face_cells: Int[np.ndarray, " faces"]


def rows_of(
    flat: Int[np.ndarray, " corners"], sizes: Int[np.ndarray, " items"], chosen: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, "rows size"]:
    """Some items of one size, from items that lie end to end."""
    return flat[(sizes.cumsum() - sizes)[chosen, None] + np.arange(sizes[chosen[0]])]


def mesh_of(points: Float[np.ndarray, "nodes 3"], cells: Cells) -> dict[str, np.ndarray]:
    mesh, members = {"points": points}, []
    kinds = cells.sizes.astype(np.int64) * 256 + cells.types
    for number, first in enumerate(np.sort(np.unique(kinds, return_index=True)[1])):
        members.append(np.flatnonzero(kinds == kinds[first]))
        stored, corners = _STORED_AS.get(int(cells.types[first]), (int(cells.types[first]), slice(None)))
        block = rows_of(cells.nodes, cells.sizes, members[-1])[:, corners]
        mesh[f"{number} {_KINDS.get(stored, f'vtk{stored}')}"] = block
    if members and (np.diff(order := np.concatenate(members)) != 1).any():
        mesh["order"] = order
    return mesh | {key: getattr(cells, key) for key in FACE_KEYS if len(cells.faces)}


def blocks(mesh: Mesh) -> Iterator[tuple[str, Int[np.ndarray, "cells nodes"], Int[np.ndarray, " cells"]]]:
    """Each block's kind, its cells, and their numbers in the file."""
    first = 0
    for key in sorted((key for key in mesh if " " in key), key=lambda key: int(key.split()[0])):
        numbers = first + np.arange(len(mesh[key]))
        yield key.split()[1], mesh[key], mesh["order"][numbers] if "order" in mesh else numbers
        first += len(numbers)


def cell_count(mesh: Mesh) -> int:
    return sum(len(block) for key, block in mesh.items() if " " in key)


def cells_of(mesh: Mesh) -> Cells:
    """The inverse of `mesh_of`."""
    types, sizes = np.zeros(cell_count(mesh), np.uint8), np.zeros(cell_count(mesh), np.int64)
    for kind, block, numbers in blocks(mesh):
        types[numbers] = _TYPES[kind] if kind in _TYPES else int(kind.removeprefix("vtk"))
        sizes[numbers] = block.shape[1]
    nodes, starts = np.zeros(sizes.sum(), np.int64), sizes.cumsum() - sizes
    for kind, block, numbers in blocks(mesh):
        nodes[starts[numbers, None] + np.arange(block.shape[1])] = (
            block[:, _WEDGE] if kind == "wedge" else block
        )
    return Cells(types, sizes, nodes, *(mesh.get(key, np.zeros(0, np.int64)) for key in FACE_KEYS))


def centres(mesh: Mesh) -> Float[np.ndarray, "cells dim"]:
    """The mean of each cell's nodes."""
    points = mesh["points"]
    found = np.zeros((cell_count(mesh), points.shape[1]), points.dtype if points.dtype.kind == "f" else float)
    for _, block, numbers in blocks(mesh):
        found[numbers] = points[block].mean(1) if block.size else np.nan
    return found


def same_cells(mesh: Mesh | None, other: Mesh | None) -> bool:
    """Whether they differ at most in where their nodes are."""
    if not mesh or not other or mesh.keys() != other.keys():
        return False
    return all(np.array_equal(mesh[key], other[key]) for key in mesh if key != "points")
