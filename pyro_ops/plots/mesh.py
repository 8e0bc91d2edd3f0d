"""A field drawn on the cells of the solver's own mesh."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

Triangles = Int[np.ndarray, "triangles 3"]
# Each kind of cell's faces, by its corners in VTK's order. A cell of higher order lists its corners first.
_FACES = {
    "triangle": ["012"],
    "quad": ["0123"],
    "tetra": ["013", "123", "023", "012"],
    "pyramid": ["0123", "014", "124", "234", "034"],
    "wedge": ["012", "345", "0143", "1254", "0253"],
    "hexahedron": ["0123", "4567", "0154", "1265", "2376", "0374"],
}
_FLAT = 1e-6  # of a mesh's length
_VIEW = np.array([[0.82, 0.57, 0.0], [-0.26, 0.37, 0.89], [0.51, -0.73, 0.45]])  # right, up, towards the eye


def surface(mesh: Mapping[str, np.ndarray]) -> tuple[Triangles, Int[np.ndarray, " triangles"]]:
    """The triangles that can be seen from outside, and the number of the cell that each belongs to."""
    triangles, owners, first = [np.zeros((0, 3), int)], [np.zeros(0, int)], 0
    blocks = sorted((int(key.split()[0]), key.split()[1]) for key in mesh if key.split()[0].isdigit())
    for number, kind in blocks:
        cells, faces = mesh[f"{number} {kind}"], _FACES.get(kind.rstrip("0123456789"), [])
        for size in {len(face) for face in faces}:
            polygons = np.concatenate([cells[:, list(map(int, face))] for face in faces if len(face) == size])
            # A face that two solid cells share is inside.
            _, once, counts = np.unique(np.sort(polygons, 1), axis=0, return_index=True, return_counts=True)
            outer = once[counts == 1]
            for corner in range(1, size - 1):
                triangles.append(polygons[outer][:, [0, corner, corner + 1]])
                owners.append(first + outer % len(cells))
        first += len(cells)
    return np.concatenate(triangles), np.concatenate(owners)


def projected(nodes: Float[np.ndarray, "nodes dim"]) -> tuple[np.ndarray, np.ndarray, list[int] | None]:
    """The nodes on the page, their heights above it, and the axes shown. A solid is seen from a corner."""
    extents = np.ptp(nodes, axis=0)
    if nodes.shape[1] == 3 and extents.min() > _FLAT * extents.max():
        seen = nodes @ _VIEW.T
        return seen[:, :2], seen[:, 2], None
    axes = sorted(np.argsort(-extents, kind="stable")[:2].tolist())
    return nodes[:, axes], np.zeros(len(nodes)), axes


def paint(
    ax: Axes,
    nodes: Float[np.ndarray, "nodes dim"],
    faces: tuple[Triangles, np.ndarray],
    values: Float[np.ndarray, " nodes_or_cells"],
    colours: dict[str, Any],
) -> ScalarMappable:
    page, heights, axes = projected(nodes)
    order = heights[faces[0]].mean(1).argsort(kind="stable")  # the nearest last
    triangles, owners = (part[order] for part in faces)
    drawn: dict[str, Any] = {"triangles": triangles, "rasterized": True} | colours
    x, y = page.T
    if len(values) == len(nodes):
        drawn["mask"] = np.isnan(values[triangles]).any(1)
        painted: ScalarMappable = ax.tripcolor(x, y, np.nan_to_num(values), shading="gouraud", **drawn)
    else:
        painted = ax.tripcolor(x, y, facecolors=values[owners], antialiased=False, **drawn)
    ax.margins(0)
    if np.ptp(page, axis=0).max() < 8 * np.ptp(page, axis=0).min():  # a thinner body is stretched
        ax.set_aspect("equal")
    if axes is None:
        ax.set_axis_off()
    return painted
