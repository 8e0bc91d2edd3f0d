"""What a mesh says about its shape: the size of each cell, the boundary and the topology."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from pyro_ops.errors import InputError
from pyro_ops.meshes.cells import Mesh, blocks, cell_count, centres
from pyro_ops.meshes.faces import faces_of

Points = Float[np.ndarray, "points dim"]
Triangles = Int[np.ndarray, "triangles 3"]
_FLAT = 1e-6  # of a mesh's length
_FACES_AT_ONCE = 2**18


class Facets(NamedTuple):
    """Line segments or triangles."""

    corners: Float[np.ndarray, "facets corners dim"]
    normals: Float[np.ndarray, "facets dim"]  # of unit length, and pointing out of the material
    sizes: Float[np.ndarray, " facets"]  # lengths or areas


class Geometry(NamedTuple):
    kind: str  # "plane", "solid" or "surface"
    axes: tuple[int, ...]  # those that it extends along. A plane mesh has two
    boundaries: tuple[Facets, ...]  # a surface has two: itself, and its rim
    cell_sizes: Float[np.ndarray, " cells"]  # areas or volumes; 0 for a cell of lower dimension
    node_sizes: Float[np.ndarray, " nodes"]  # each one's share of its cells
    euler_characteristic: int  # of a plane mesh or a surface, or of a solid's skin


def geometry_of(mesh: Mesh) -> Geometry:
    """Nodes at one position count as one, so the seams between a file's pieces are no boundary.

    A solid that is one cell thick, as finite-volume solvers make of a plane problem, is a plane mesh.
    """
    if not np.isfinite(mesh["points"]).all():
        raise InputError("some of its nodes are not at finite positions; mesh it again")
    points, merged = np.unique(mesh["points"].astype(float), axis=0, return_inverse=True)
    faces = [(merged.ravel()[polygons], cells) for polygons, cells in faces_of(mesh)]
    if not faces:
        raise InputError("it has only points or lines, which enclose no shape; give its cells or its surface")
    count, extents = cell_count(mesh), np.ptp(points, axis=0)
    is_solid = np.bincount(np.concatenate([cells for _, cells in faces]), minlength=count) > 1
    for kind, _, numbers in blocks(mesh):
        is_solid[numbers] &= kind != "strip"
    axes = np.flatnonzero(extents > _FLAT * extents.max())
    if is_solid.any():
        faces = [(polygons[is_solid[cells]], cells[is_solid[cells]]) for polygons, cells in faces]
        middles, (triangles, owners) = centres(mesh), _fanned(_unshared(faces))
        sizes = _volumes(points, *_fanned(faces), middles)
        heights = (points - points.min(0)) / extents.clip(min=_FLAT * extents.max())
        thin = np.flatnonzero((np.minimum(heights, 1 - heights) < _FLAT).all(0))
        if len(thin) == 1:
            triangles = triangles[(heights[triangles, thin[0]] < 0.5).all(1)]
            sizes, axes = sizes / extents[thin[0]], np.delete(np.arange(3), thin[0])
    else:
        triangles, owners = _fanned(faces)
        sizes = np.bincount(owners, _facets(points[triangles]).sizes, count)
    if len(axes) < 2 or not sizes.sum() > 0:
        raise InputError("its cells have no area or volume; mesh it again")
    if len(axes) == 2:
        kind, boundaries = "plane", [_rim(points[:, axes], triangles)]
    elif is_solid.any():
        skin = _facets(points[triangles])
        outwards = np.sign(((skin.corners.mean(1) - middles[owners]) * skin.normals).sum(1, keepdims=True))
        kind, boundaries = "solid", [skin._replace(normals=outwards * skin.normals)]
    else:
        kind, boundaries = "surface", [_oriented(points, triangles), _rim(points, triangles)]
    node_sizes = np.zeros(len(mesh["points"]))
    for _, block, numbers in blocks(mesh):
        shares = np.repeat(sizes[numbers] / max(block.shape[1], 1), block.shape[1])
        node_sizes += np.bincount(block.ravel(), shares, len(node_sizes))
    euler = len(np.unique(triangles)) - len(np.unique(_keys(_edges(triangles)))) + len(triangles)
    return Geometry(kind, tuple(axes.tolist()), tuple(boundaries), sizes, node_sizes, euler)


def _keys(items: Int[np.ndarray, "items corners"]) -> Int[np.ndarray, " items"]:
    """A hash of each item's set of corners. Sorting these is many times quicker than sorting rows."""
    factors = np.random.default_rng(0).integers(2**64, size=items.shape[1], dtype=np.uint64)
    return np.sort(items, 1).astype(np.uint64) @ factors


def _alone(items: Int[np.ndarray, "items corners"]) -> Bool[np.ndarray, " items"]:
    _, which, counts = np.unique(_keys(items), return_inverse=True, return_counts=True)
    return counts[which] == 1


def _unshared(faces: list[tuple[np.ndarray, np.ndarray]]) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for size in sorted({polygons.shape[1] for polygons, _ in faces}):
        polygons, cells = map(np.concatenate, zip(*(f for f in faces if f[0].shape[1] == size), strict=True))
        alone = _alone(polygons)
        found.append((polygons[alone], cells[alone]))
    return found


def _fanned(faces: list[tuple[np.ndarray, np.ndarray]]) -> tuple[Triangles, Int[np.ndarray, " triangles"]]:
    """The faces as triangles, and the cell of each. A collapsed cell's empty triangles are left out."""
    parts = [(own[:, [0, n, n + 1]], cells) for own, cells in faces for n in range(1, own.shape[1] - 1)]
    triangles, cells = map(np.concatenate, zip(*parts, strict=True))
    proper = (triangles != np.roll(triangles, 1, 1)).all(1)
    return triangles[proper], cells[proper]


def _volumes(points: Points, triangles: Triangles, cells: np.ndarray, middles: Points) -> np.ndarray:
    """Each cell is the tetrahedra between its centre and its faces."""
    volumes = np.zeros(len(middles))
    for start in range(0, len(cells), _FACES_AT_ONCE):
        some = slice(start, start + _FACES_AT_ONCE)
        a, b, c = points[triangles[some].T] - middles[cells[some]]
        volumes += np.bincount(cells[some], np.abs((np.cross(a, b) * c).sum(1)) / 6, len(volumes))
    return volumes


def _unit(vectors: Points) -> Points:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=np.finfo(float).tiny)


def _facets(corners: Float[np.ndarray, "triangles 3 3"]) -> Facets:
    doubled = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return Facets(corners, _unit(doubled), np.linalg.norm(doubled, axis=1) / 2)


def _edges(triangles: Triangles) -> Int[np.ndarray, "edges 2"]:
    return triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)


def _rim(points: Points, triangles: Triangles) -> Facets:
    """The edges that only one triangle has. Their normals lie in its plane."""
    edges = _edges(triangles)
    alone = _alone(edges)
    ends, opposite = points[edges[alone]], points[triangles[:, [2, 0, 1]].ravel()[alone]]
    along, away = _unit(ends[:, 1] - ends[:, 0]), ends[:, 0] - opposite
    normals = _unit(away - along * (away * along).sum(1, keepdims=True))
    return Facets(ends, normals, np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1))


def _oriented(points: Points, triangles: Triangles) -> Facets:
    """Neighbours face the same way: outwards on a closed part, and on an open one as most of it was saved."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges, count, facets = _edges(triangles), len(triangles), _facets(points[triangles])
    order = (keys := _keys(edges)).argsort()
    shared = np.flatnonzero(keys[order][1:] == keys[order][:-1])
    one, other = order[shared], order[shared + 1]
    # The graph has each triangle's front and back. Two that agree run along their edge in opposite ways.
    turned = count * (edges[one, 0] == edges[other, 0])
    links = np.r_[one // 3, one // 3 + count], np.r_[other // 3 + turned, other // 3 + count - turned]
    sides = connected_components(coo_array((np.ones(len(links[0])), links), (2 * count,) * 2), False)[1]
    front, back = sides.reshape(2, -1)
    signs, parts = np.where(front <= back, 1, -1), np.minimum(front, back)
    is_open = np.bincount(parts, _alone(edges).reshape(-1, 3).any(1)) > 0
    flux = ((facets.corners.mean(1) - points.mean(0)) * facets.normals).sum(1)
    votes = np.bincount(parts, signs * facets.sizes * np.where(is_open[parts], 1, flux))
    return facets._replace(normals=facets.normals * np.where(votes[parts] < 0, -signs, signs)[:, None])
