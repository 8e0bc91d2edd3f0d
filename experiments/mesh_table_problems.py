"""Design studies that have a table of parameters and a mesh of its own for each run."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import meshio
import numpy as np
import pandas

import pyro_ops
from pyro_ops.problems.shapes import plate_mesh, von_mises

SPACING, RIM_SPACING = 0.065, 0.025


def mesh_of(centre: float, width: float, height: float) -> tuple[np.ndarray, np.ndarray]:
    def radius(angles: np.ndarray) -> np.ndarray:
        return width * height / np.hypot(height * np.cos(angles), width * np.sin(angles))

    return plate_mesh([(np.array([centre, 0.5]), radius)], SPACING, RIM_SPACING)


def pulled(centre: float, width: float, height: float, load: float) -> tuple[np.ndarray, ...]:
    points, triangles = mesh_of(centre, width, height)
    return points, triangles, load * von_mises(points, triangles)


def heated(centre: float, width: float, height: float, source: float) -> tuple[np.ndarray, ...]:
    """A source that moves along the top of the plate, whose faces lose heat to the air."""
    import skfem
    from skfem.models.poisson import laplace, mass

    points, triangles = mesh_of(centre, width, height)
    basis = skfem.Basis(skfem.MeshTri(points.T.copy(), triangles.T.copy()), skfem.ElementTriP1())
    form = skfem.LinearForm(lambda v, w: v * np.exp(-((w.x[0] - source) ** 2 + (w.x[1] - 0.87) ** 2) / 0.01))
    matrix = laplace.assemble(basis) + 20 * mass.assemble(basis)
    return points, triangles, 1e4 * skfem.solve(matrix, form.assemble(basis))


class Study(NamedTuple):
    ranges: dict[str, tuple[float, float]]
    solve: Callable[..., tuple[np.ndarray, ...]]

    def read(self, folder: Path, runs: int, seed: int) -> pyro_ops.Data:
        """Uniform random runs, solved and written as a user's would be, unless `folder` has them."""
        if not (table := folder / "design.csv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            design = np.random.default_rng(seed).uniform(*np.transpose([*self.ranges.values()]), (runs, 4))
            for number, row in enumerate(design):
                points, triangles, field = self.solve(*row)
                mesh = meshio.Mesh(np.pad(points, [(0, 0), (0, 1)]), [("triangle", triangles)], {"u": field})
                mesh.write(folder / f"run{number}.vtu")
            pandas.DataFrame(design, columns=list(self.ranges)).to_csv(table, index=False)
        return pyro_ops.read_data(inputs=table, outputs=f"{folder}/*.vtu:u")


HOLE = {"centre": (0.36, 0.64), "width": (0.1, 0.24), "height": (0.1, 0.24)}
STUDIES = {
    "pulled plate": Study(HOLE | {"load": (80, 120)}, pulled),
    "heated plate": Study(HOLE | {"source": (0.15, 0.85)}, heated),
}
