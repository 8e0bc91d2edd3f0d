import numpy as np
import pytest

from pyro_ops.problems import SHAPE_PROBLEMS
from pyro_ops.problems.shapes import plate_mesh, von_mises


def test_a_round_hole_concentrates_stress_as_in_howlands_strip():
    holes = [(np.array([0.5, 0.5]), lambda angles: np.full_like(angles, 0.05))]
    points, triangles = plate_mesh(holes, 0.02, 0.008)
    stress, near = von_mises(points, triangles), np.hypot(*(points - 0.5).T) < 0.06
    assert stress[near].max() == pytest.approx(3.03, rel=0.1)
    assert stress[points[:, 1] == 1].mean() == pytest.approx(1, rel=0.02)


def test_the_block_loses_the_heat_that_enters_it():
    from pyro_ops.meshes.geometry import geometry_of

    (run,) = SHAPE_PROBLEMS["block-holes"].sample("shifted", 1, 400)
    found = geometry_of({"points": run.points, "0 tetra": run.cells})
    (skin,) = found.boundaries
    at = {tuple(point): value for point, value in zip(run.points, run.values, strict=True)}
    means = np.array([[at[tuple(corner)] for corner in face] for face in skin.corners]).mean(1)
    assert (means * skin.sizes)[skin.corners[..., 0].any(1)].sum() == pytest.approx(0.4)
    assert found.euler_characteristic == 2 - 2 * 4


@pytest.mark.parametrize("name", ["plate-void", "plate-holes"])
def test_a_finer_mesh_is_of_the_same_shape(name):
    coarse, fine = (next(SHAPE_PROBLEMS[name].sample("test", 1, points)) for points in (400, 1000))
    areas = [abs(np.linalg.det(np.diff(run.points[run.cells], axis=1))).sum() / 2 for run in (coarse, fine)]
    assert areas[0] == pytest.approx(areas[1], rel=0.005) and areas[0] < 0.98
    assert len(fine.points) > 2 * len(coarse.points)
