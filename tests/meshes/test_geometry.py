"""Sizes, normals and boundary integrals, against their values on paper."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import ConvexHull, Delaunay

from pyro_ops import InputError
from pyro_ops.meshes.geometry import geometry_of
from pyro_ops.meshes.moments import Boundary
from pyro_ops.meshes.run_mesh import distinct_names

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])


def bricks(cells):
    """Unit hexahedra that share no node, as the pieces of a file do not."""
    points = (np.array(cells)[:, None] + CORNERS).reshape(-1, 3).astype(float)
    return {"points": points, "0 hexahedron": np.arange(len(points)).reshape(-1, 8)}


def ring(layers):
    return bricks(
        [cell for cell in itertools.product(range(3), range(3), range(layers)) if cell[:2] != (1, 1)]
    )


def enclosed(facets):
    """By the divergence theorem, which holds only if every normal points outwards."""
    return (facets.corners.mean(1) * facets.normals).sum(1) @ facets.sizes / facets.corners.shape[-1]


@pytest.mark.parametrize(("layers", "kind", "size", "boundary"), [(2, "solid", 16, 48), (1, "plane", 8, 16)])
def test_a_ring_of_bricks(layers, kind, size, boundary):
    found = geometry_of(ring(layers))
    (facets,) = found.boundaries
    assert (found.kind, found.euler_characteristic) == (kind, 0)
    assert [found.cell_sizes.sum(), found.node_sizes.sum(), enclosed(facets)] == pytest.approx([size] * 3)
    assert facets.sizes.sum() == pytest.approx(boundary)


def test_a_closed_surface_faces_outwards_however_it_was_saved():
    points = np.random.default_rng(0).normal(size=(200, 3))
    hull = ConvexHull(points / np.linalg.norm(points, axis=1, keepdims=True))  # its triangles turn either way
    found = geometry_of({"points": hull.points + 5, "0 triangle": hull.simplices})
    surface, rim = found.boundaries
    assert (found.kind, found.euler_characteristic, len(rim.sizes)) == ("surface", 2, 0)
    assert enclosed(surface) == pytest.approx(hull.volume)
    assert not Boundary(rim, [0.1]).features(hull.points).any()


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("nodes", [2, 5])
def test_the_integrals_over_a_flat_wall(dim, nodes):
    if dim == 2:
        points = np.indices((nodes, nodes)).reshape(2, -1).T / (nodes - 1)
        mesh = {"points": np.pad(points, [(0, 0), (0, 1)]), "0 triangle": Delaunay(points).simplices}
    else:
        mesh = bricks(list(itertools.product(range(nodes), repeat=3)))
        mesh["points"] /= nodes
    (facets,) = geometry_of(mesh).boundaries
    found = Boundary(facets, [0.1]).features(np.array([[0.1, 0.5, 0.5][:dim]]))[0]
    # The wall x = 0 is one width away. Along it the offsets have unit variance.
    towards, second = -np.eye(dim)[0], np.eye(dim)[np.triu_indices(dim)]
    moments = np.exp(-0.5) * np.r_[1, towards, towards, second, np.outer(towards, towards).ravel()]
    np.testing.assert_allclose(found, np.r_[1, np.exp(-1), moments], atol=0.06)


def test_lines_are_refused():
    with pytest.raises(InputError, match="only points or lines"):
        geometry_of({"points": np.eye(3), "0 line": np.array([[0, 1], [1, 2]])})


def test_runs_in_folders_are_named_by_their_folders():
    assert distinct_names([Path("runs/a/result.vtu"), Path("runs/b/result.vtu")]) == ["a", "b"]
