"""Predictions on a mesh, read back by meshio where it can."""

import meshio
import numpy as np
import pytest

import pyro_ops
from pyro_ops import Data, ReliabilityWarning
from pyro_ops.data.files import read_coords
from pyro_ops.meshes.cells import Cells, cells_of, mesh_of
from pyro_ops.plots.fitted import surface_of
from pyro_ops.plots.mesh import outer_triangles

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]
same = np.testing.assert_allclose
random = np.random.default_rng(0)
MU, NEW = random.random((10, 2)), random.random((1, 2))
NODES = np.array([[x, y, z] for z in (0, 1) for y in (0, 1) for x in range(4)], float)
CUBE = np.array([0, 1, 5, 4, 8, 9, 13, 12])
SIDES = np.array([[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [2, 3, 7, 6], [0, 4, 7, 3], [1, 2, 6, 5]])
# A polyhedron, two wedges and another polyhedron, which fill a box of 3 × 1 × 1.
MIXED = Cells(
    np.array([42, 13, 13, 42], np.uint8),
    np.array([8, 6, 6, 8]),
    np.r_[CUBE, 1, 2, 6, 9, 10, 14, 1, 6, 5, 9, 14, 13, CUBE + 2],
    np.r_[CUBE[SIDES], CUBE[SIDES] + 2].ravel(),
    np.full(12, 4),
    np.repeat([0, 3], 6),
)
CENTRES = np.array([[0.5, 0.5, 0.5], [5 / 3, 1 / 3, 0.5], [4 / 3, 2 / 3, 0.5], [2.5, 0.5, 0.5]])
CUBES = {"points": NODES, "0 hexahedron": CUBE + np.arange(3)[:, None]}


def fitted(coords, outputs, mesh=CUBES):
    data = Data(MU, coords, outputs).replace(mesh=mesh)
    return pyro_ops.fit(
        pyro_ops.DeepONet(data, width=4, depth=1), data, guide="point", steps=2, progress=False
    )


def written(posterior, data):
    prediction = posterior.predict(data)
    prediction.save("p.vtu", posterior.model, data)
    return prediction


@pytest.fixture(scope="module")
def flow():
    return fitted(NODES, {"U": random.random((10, 16, 3)), "p": random.random((10, 16))})


def test_vectors_stay_vectors(flow):
    prediction, fields = written(flow, Data(NEW)), meshio.read("p.vtu").point_data
    same(fields["U_mean"], prediction.mean[0, :, :3])
    same(fields["U_upper"], prediction.upper[0, :, :3])
    same(fields["U1_std"], prediction.std[0, :, 1])
    same(fields["p_mean"], prediction.mean[0, :, 3])


def test_nodes_in_another_order_find_their_places(flow):
    order = random.permutation(16)
    data = Data(NEW, NODES[order])
    prediction, mesh = written(flow, data), meshio.read("p.vtu")
    same(mesh.points, NODES)
    same(mesh.cells_dict["hexahedron"], CUBES["0 hexahedron"])
    same(mesh.point_data["p_mean"][order], prediction.mean[0, :, 3])
    same(order[surface_of(flow, data).points], np.arange(16))


@pytest.mark.parametrize("count", [16, 3])
def test_as_many_other_points_are_not_put_on_the_mesh(flow, count):
    data = Data(NEW, points := random.random((count, 3)))
    with pytest.warns(ReliabilityWarning, match="neither the mesh's nodes"):
        written(flow, data)
    mesh = meshio.read("p.vtu")
    same(mesh.points, points, rtol=1e-6)
    assert list(mesh.cells_dict) == ["vertex"] and surface_of(flow, data) is None


def test_centres_go_on_the_cells(flow):
    prediction = written(flow, Data(NEW, [[[x, 0.5, 0.5] for x in (2.5, 1.5, 0.5)]]))
    same(meshio.read("p.vtu").cell_data["p_mean"][0], prediction.mean[0, ::-1, 3])


def test_a_moved_mesh_is_written_where_it_is(flow):
    written(flow, Data(NEW, 2 * NODES).replace(mesh=CUBES))
    mesh = meshio.read("p.vtu")
    same(mesh.points, 2 * NODES)
    assert list(mesh.cells_dict) == ["hexahedron"]


@pytest.mark.parametrize("time_first", [True, False])
def test_each_time_step_is_an_array(time_first):
    axes, shape = {"t": np.arange(5.0), "xyz": NODES}, (10, 5, 16) if time_first else (10, 16, 5)
    prediction = written(fitted(axes, random.random(shape)), Data(NEW))
    same(meshio.read("p.vtu").point_data["mean step 3"], prediction.mean[0].take(3, int(not time_first)))


def test_polyhedra_among_other_cells_pass_through_the_model_file():
    fitted(CENTRES, {'T <&"é': random.random((10, 4))}, mesh_of(NODES, MIXED)).save("model")
    prediction = written(pyro_ops.load("model"), Data(NEW))
    (found,) = read_coords('p.vtu:T <&"é_mean').values()
    same(found.values, prediction.mean[0])
    same(read_coords("p.vtu:centres")["centres"].values, CENTRES)
    for own, expected in zip(cells_of(found.mesh), MIXED, strict=True):
        same(own, expected)


def test_a_released_model_files_wedges_keep_their_turn():
    wedges = np.array([[1, 2, 6, 9, 10, 14]])
    written(fitted(NODES, random.random((10, 16)), {"points": NODES, "0 wedge": wedges}), Data(NEW))
    same(meshio.read("p.vtu").cells_dict["wedge"], wedges)


def test_only_the_outer_faces_of_mixed_cells_are_drawn():
    triangles, cells = outer_triangles(mesh_of(NODES, MIXED))
    sides = np.diff(NODES[triangles], axis=1)
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1) / 2
    same(np.bincount(cells, areas), [5, 2, 2, 5])
