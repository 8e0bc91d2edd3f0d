"""Whether some points are a mesh's nodes or its cells' centres, and which is which."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pyro_ops.meshes.cells import Mesh, cell_count, centres

_ROUNDING = 1e-5  # of the largest coordinate: a table of six digits has up to half of this


class Placement(NamedTuple):
    mesh: Mesh
    on_cells: bool
    points: Int[np.ndarray, "steps nodes_or_cells"]  # the point at each, for each time step


def by_position(mesh: Mesh, coords: Float[np.ndarray, "points dim"]) -> Placement | None:
    """The points may come in any order, and again for each time."""
    for on_cells, count in ((False, len(mesh["points"])), (True, cell_count(mesh))):
        for points, space in _steps(coords, count):
            wanted = centres(mesh) if on_cells else mesh["points"]
            orders: list[np.ndarray | None] = []
            for step in space:
                orders.append(
                    orders[0] if orders and np.array_equal(step, space[0]) else _order(wanted, step)
                )
                if orders[-1] is None:
                    break
            else:
                return Placement(mesh, on_cells, np.take_along_axis(points, np.array(orders), 1))
    return None


def by_number(
    mesh: Mesh, coords: Float[np.ndarray, "points dim"], shape: tuple[int, ...], cells_too: bool
) -> Placement | None:
    """For points of this `shape` that are known to follow the mesh's numbering, though they have moved."""
    for on_cells, count in ((False, len(mesh["points"])), (True, cell_count(mesh)))[: 1 + cells_too]:
        points = np.arange(len(coords))
        if len(coords) == count and not on_cells and coords.shape[1] <= 3:
            return Placement({**mesh, "points": in_space(coords)}, False, points[None])
        if len(coords) == count and on_cells:
            return Placement(mesh, True, points[None])
        if cells_too and len(shape) == 2 and count in shape:  # mesh × time
            return Placement(
                mesh, on_cells, points.reshape(shape) if shape[1] == count else points.reshape(shape).T
            )
    return None


def in_space(coords: Float[np.ndarray, "*points dim"]) -> Float[np.ndarray, "*points 3"]:
    return np.pad(coords, [*[(0, 0)] * (coords.ndim - 1), (0, 3 - coords.shape[-1])])


def _steps(
    coords: Float[np.ndarray, "points dim"], count: int
) -> Iterator[tuple[Int[np.ndarray, "steps count"], Float[np.ndarray, "steps count 3"]]]:
    """Each way to read the points as steps of `count`: their numbers, and their positions in space."""
    if len(coords) == count and coords.shape[1] <= 3:
        yield np.arange(count)[None], in_space(coords)[None]
    for axis in range(coords.shape[1]) if count and len(coords) % count == 0 and coords.shape[1] <= 4 else ():
        points = np.argsort(coords[:, axis], kind="stable").reshape(-1, count)
        if not np.ptp(coords[points, axis], axis=1).any() and (len(points) > 1 or coords.shape[1] > 3):
            yield points, in_space(np.delete(coords, axis, 1)[points])


def _order(wanted: Float[np.ndarray, "count 3"], given: Float[np.ndarray, "count 3"]) -> np.ndarray | None:
    """The given point at each wanted one, if they pair off."""
    from scipy.spatial import KDTree

    size, extent = np.abs(wanted).max(), np.ptp(wanted, axis=0).max()
    # A small mesh far from the origin is known no better than single precision allows.
    tolerance = min(_ROUNDING * size, max(100 * _ROUNDING * extent, np.finfo(np.float32).eps * size))
    if np.abs(given - wanted).max() <= tolerance:
        return np.arange(len(wanted))
    if not np.isfinite(tolerance):
        return None
    distances, nearest = KDTree(given).query(wanted, p=np.inf, distance_upper_bound=tolerance)
    return nearest if np.isfinite(distances).all() and len(np.unique(nearest)) == len(wanted) else None
