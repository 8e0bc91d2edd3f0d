"""The faces of a mesh's cells. A flat cell is its own face."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Int

from pyro_ops.meshes.cells import Mesh, blocks, rows_of

# Each kind of cell's faces, by its corners in VTK's order. A cell of higher order lists its corners first.
_FACES = {
    "triangle": ["012"],
    "quad": ["0123"],
    "pixel": ["0132"],
    "tetra": ["013", "123", "023", "012"],
    "pyramid": ["0123", "014", "124", "234", "034"],
    "wedge": ["012", "345", "0143", "1254", "0253"],
    "hexahedron": ["0123", "4567", "0154", "1265", "2376", "0374"],
    "penta_prism": ["01234", "56789", "0165", "1276", "2387", "3498", "4059"],
    "hexa_prism": ["012345", "6789ab", "0176", "1287", "2398", "34a9", "45ba", "506b"],
}


def faces_of(mesh: Mesh) -> Iterator[tuple[Int[np.ndarray, "faces corners"], Int[np.ndarray, " faces"]]]:
    """Faces with the same number of corners, and the cell of each."""
    for kind, cells, numbers in blocks(mesh):
        # VTK_LAGRANGE_TETRAHEDRON and tetra10 are both drawn as a tetra.
        shape = kind.lower().removeprefix("vtk_lagrange_").removeprefix("vtk_bezier_")
        faces: list[Any] = next((faces for name, faces in _FACES.items() if shape.startswith(name)), [])
        faces = [[int(corner, 16) for corner in face] for face in faces]
        if kind == "polygon":
            faces = [slice(None)]
        elif kind == "strip":
            faces = [slice(first, first + 3) for first in range(cells.shape[1] - 2)]
        yield from ((cells[:, face], numbers) for face in faces)
    for size in np.unique(mesh.get("face_sizes", ())):
        chosen = np.flatnonzero(mesh["face_sizes"] == size)
        yield rows_of(mesh["faces"], mesh["face_sizes"], chosen), mesh["face_cells"][chosen]
