"""A field drawn on the cells of the solver's own mesh."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from pyro_ops.data import Data
from pyro_ops.plots.style import GREY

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


def outer_triangles(mesh: Mapping[str, np.ndarray]) -> tuple[Triangles, Int[np.ndarray, " triangles"]]:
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


class Surface(NamedTuple):
    """A mesh as it lies on the page. A solid is seen from a corner."""

    page: Float[np.ndarray, "nodes 2"]
    triangles: Triangles  # the nearest last
    cells: Int[np.ndarray, " triangles"]
    axes: list[int] | None  # the two coordinates that are shown, if it is flat

    @classmethod
    def of(cls, function: Data, mesh: Mapping[str, np.ndarray] | None) -> "Surface | None":
        """For one function in the user's terms. None unless its points are the mesh's nodes or cells."""
        if not mesh or function.coords is None:
            return None
        nodes, cells = mesh["points"], sum(len(block) for name, block in mesh.items() if name != "points")
        if function.points == len(nodes):  # which may have moved
            nodes = function.coords.reshape(function.points, -1).numpy(force=True)
        triangles, owners = outer_triangles(mesh)
        if function.points not in (len(nodes), cells) or not len(triangles) or nodes.shape[1] not in (2, 3):
            return None
        extents = np.ptp(nodes, axis=0)
        if nodes.shape[1] == 3 and extents.min() > _FLAT * extents.max():
            seen = nodes @ _VIEW.T
            order = seen[triangles, 2].mean(1).argsort()
            return cls(seen[:, :2], triangles[order], owners[order], None)
        axes = sorted(np.argsort(-extents, kind="stable")[:2].tolist())
        return cls(nodes[:, axes], triangles, owners, axes)

    def paint(
        self, ax: Axes, values: Float[np.ndarray, " nodes_or_cells"], colours: dict[str, Any]
    ) -> ScalarMappable:
        drawn: dict[str, Any] = {"triangles": self.triangles, "rasterized": True} | colours
        x, y = self.page.T
        if len(values) == len(x):
            drawn["mask"] = np.isnan(values[self.triangles]).any(1)
            painted: ScalarMappable = ax.tripcolor(x, y, np.nan_to_num(values), shading="gouraud", **drawn)
        else:
            painted = ax.tripcolor(x, y, facecolors=values[self.cells], antialiased=False, **drawn)
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
        if max(extents := np.ptp(self.page, axis=0)) < 4 * min(extents):  # a thinner body is stretched
            ax.set_aspect("equal")
        if self.axes is None:
            ax.set_axis_off()
            for name, direction in zip("xyz", 21 * _VIEW[:2].T, strict=True):
                line = {"arrowstyle": "-", "color": GREY, "shrinkA": 0, "shrinkB": 0}
                ax.annotate(
                    name,
                    (0, 0),
                    direction,
                    "axes fraction",
                    "offset points",
                    line,
                    size="small",
                    ha="center",
                    va="center",
                )
        return painted
