"""A field drawn on the cells of the solver's own mesh."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from pyro_ops.meshes.cells import Mesh
from pyro_ops.meshes.faces import faces_of
from pyro_ops.meshes.placement import Placement
from pyro_ops.plots.style import GREY

Triangles = Int[np.ndarray, "triangles 3"]
_FLAT = 1e-6  # of a mesh's length
_VIEW = np.array([[0.82, 0.57, 0.0], [-0.26, 0.37, 0.89], [0.51, -0.73, 0.45]])  # right, up, towards the eye


def outer_triangles(mesh: Mesh) -> tuple[Triangles, Int[np.ndarray, " triangles"]]:
    """The triangles that can be seen from outside, and the number of the cell that each belongs to."""
    triangles, owners, faces = [np.zeros((0, 3), int)], [np.zeros(0, int)], list(faces_of(mesh))
    face_counts = np.bincount(np.concatenate([*owners, *(cells for _, cells in faces)]))
    for size in {polygons.shape[1] for polygons, _ in faces}:
        alike = (face for face in faces if face[0].shape[1] == size)
        polygons, cells = map(np.concatenate, zip(*alike, strict=True))
        # A face that two solid cells share is inside. A shell on a solid's face is not.
        _, once, counts = np.unique(np.sort(polygons, 1), axis=0, return_index=True, return_counts=True)
        outer = np.union1d(once[counts == 1], np.flatnonzero(face_counts[cells] == 1))
        for corner in range(1, size - 1):
            triangles.append(polygons[outer][:, [0, corner, corner + 1]])
            owners.append(cells[outer])
    return np.concatenate(triangles), np.concatenate(owners)


class Surface(NamedTuple):
    """A mesh as it lies on the page. A solid is seen from a corner."""

    page: Float[np.ndarray, "nodes 2"]
    triangles: Triangles  # the nearest last
    points: Int[np.ndarray, " nodes_or_triangles"]  # the point whose value each has
    on_cells: bool
    axes: list[int] | None  # the two coordinates that are shown, if it is flat

    @classmethod
    def of(cls, placement: Placement) -> "Surface | None":
        """None if the mesh has no faces, or the values run through time."""
        mesh, on_cells, (points, *later_steps) = placement
        nodes, (triangles, cells) = mesh["points"], outer_triangles(mesh)
        if later_steps or not len(triangles):
            return None
        extents = np.ptp(nodes, axis=0)
        if extents.min() > _FLAT * extents.max():
            seen = nodes @ _VIEW.T
            order = seen[triangles, 2].mean(1).argsort()
            page, triangles, cells, axes = seen[:, :2], triangles[order], cells[order], None
        else:
            axes = sorted(np.argsort(-extents, kind="stable")[:2].tolist())
            page = nodes[:, axes]
        return cls(page, triangles, points[cells] if on_cells else points, on_cells, axes)

    def paint(
        self, ax: Axes, values: Float[np.ndarray, " points"], colours: dict[str, Any]
    ) -> ScalarMappable:
        drawn: dict[str, Any] = {"triangles": self.triangles, "rasterized": True} | colours
        (x, y), values = self.page.T, values[self.points]
        if not self.on_cells:
            drawn["mask"] = np.isnan(values[self.triangles]).any(1)
            painted: ScalarMappable = ax.tripcolor(x, y, np.nan_to_num(values), shading="gouraud", **drawn)
        else:
            painted = ax.tripcolor(x, y, facecolors=values, antialiased=False, **drawn)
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
