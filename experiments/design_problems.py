"""Design studies with a finite-element solver, and the Gaussian process that is usually fitted to them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import skfem
from scipy.stats import qmc
from skfem.helpers import ddot, div, dot, grad, sym_grad
from skfem.models import laplace, mass, unit_load
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor, kernels


@dataclass
class Study:
    ranges: dict[str, tuple[float, float]]
    solve: Callable[..., tuple[skfem.Mesh, np.ndarray]]  # parameters to a mesh, and (nodes, channels) on it
    runs: int

    def design(self, runs: int, seed: int) -> np.ndarray:
        """Independent uniform runs."""
        unit = np.random.default_rng(seed).random((runs, len(self.ranges)))
        return qmc.scale(unit, *zip(*self.ranges.values(), strict=True))

    def simulate(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes, for each run if they move, and the results."""
        meshes, results = zip(*(self.solve(*row) for row in design), strict=True)
        nodes = np.stack([mesh.p.T for mesh in meshes])
        return nodes[0] if (nodes == nodes[0]).all() else nodes, np.stack(results)


def _plate(cells: int, hole: float = 0.0) -> skfem.Mesh:
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2)
    return mesh.remove_elements(mesh.elements_satisfying(lambda x: np.hypot(*(x - 0.5)) < hole))


SQUARE, HOLED = (skfem.Basis(_plate(24, hole), skfem.ElementTriP1()) for hole in (0, 0.18))
_CONDUCTION, _COOLING = laplace.assemble(SQUARE), mass.assemble(SQUARE)


def heat_source(x, y, radius, power, cooling):
    """A chip of some power, anywhere on a board that is cooled on its faces and held at 300 K on one edge."""

    @skfem.LinearForm
    def chip(v, w):
        return power * v * np.exp(-((w.x[0] - x) ** 2 + (w.x[1] - y) ** 2) / (2 * radius**2)) / radius**2

    held = SQUARE.get_dofs(lambda at: at[0] == 0)
    rise = skfem.solve(*skfem.condense(_CONDUCTION + cooling * _COOLING, chip.assemble(SQUARE), D=held))
    return SQUARE.mesh, 300 + rise[:, None]


_HOLE = HOLED.boundary(lambda x: np.hypot(*(x - 0.5)) < 0.3)
_DISPLACEMENT = HOLED.with_element(skfem.ElementVector(skfem.ElementTriP1()))
_STIFFNESS = skfem.BilinearForm(
    lambda u, v, _: 2 * ddot(sym_grad(u), sym_grad(v)) + div(u) * div(v)
).assemble(_DISPLACEMENT)


def thermoelastic_plate(conductivity, film, heating, wall, expansion):
    """A heated plate, clamped to a hot wall, with coolant in a hole: its temperature and its displacement."""
    matrix = conductivity * laplace.assemble(HOLED) + film * mass.assemble(_HOLE)
    held = HOLED.get_dofs(lambda x: x[0] == 0)
    rise = skfem.solve(
        *skfem.condense(matrix, heating * unit_load.assemble(HOLED), HOLED.zeros() + wall - 300, D=held)
    )
    swelling = skfem.LinearForm(lambda v, w: 4 * expansion * w.rise * div(v))
    load = swelling.assemble(_DISPLACEMENT, rise=HOLED.interpolate(rise))
    moved = skfem.solve(*skfem.condense(_STIFFNESS, load, D=_DISPLACEMENT.get_dofs(lambda x: x[0] == 0)))
    return HOLED.mesh, np.stack([300 + rise, np.hypot(*moved[_DISPLACEMENT.nodal_dofs])], 1)


def boundary_layer(diffusivity, angle):
    """A uniform source in a wind, between cold walls."""
    wind = np.array([np.cos(angle), np.sin(angle)])[:, None, None]
    carried = skfem.BilinearForm(lambda u, v, _: dot(wind, grad(u)) * v).assemble(SQUARE)
    system = skfem.condense(
        diffusivity * _CONDUCTION + carried, unit_load.assemble(SQUARE), D=SQUARE.get_dofs()
    )
    return SQUARE.mesh, skfem.solve(*system)[:, None]


def stretched_fin(length, film):
    """A tapered fin with a heat flux at its root. Its mesh stretches with its length."""
    x, y = (mesh := skfem.MeshTri.init_tensor(np.linspace(0, 1, 31), np.linspace(-0.5, 0.5, 11))).p
    basis = skfem.Basis(
        skfem.MeshTri(np.stack([length * x, y * (1 - 0.6 * x)]), mesh.t), skfem.ElementTriP1()
    )
    root, faces = basis.boundary(lambda at: at[0] == 0), basis.boundary(lambda at: at[0] > 0)
    rise = skfem.solve(laplace.assemble(basis) + film * mass.assemble(faces), 100 * unit_load.assemble(root))
    return basis.mesh, 300 + rise[:, None]


STUDIES = {
    "heat source": Study(
        {
            "x [m]": (0.2, 0.8),
            "y [m]": (0.2, 0.8),
            "radius [m]": (0.05, 0.12),
            "power [W]": (20, 60),
            "cooling [W/m2K]": (10, 60),
        },
        heat_source,
        40,
    ),
    "thermoelastic plate": Study(
        {
            "conductivity": (10, 60),
            "film": (20, 400),
            "heating": (1e3, 8e3),
            "wall": (320, 420),
            "expansion": (1e-5, 2.4e-5),
        },
        thermoelastic_plate,
        40,
    ),
    "boundary layer": Study({"diffusivity": (0.02, 0.3), "angle": (0, np.pi)}, boundary_layer, 60),
    "stretched fin": Study({"length": (1, 5), "film": (0.05, 2)}, stretched_fin, 60),
}


def peer(inputs: np.ndarray, outputs: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each channel, PCA to 25 modes and a Matérn-5/2 process for each, with a length scale an input."""
    inputs, new = ((x - inputs.mean(0)) / inputs.std(0) for x in (inputs, new))
    matern = kernels.Matern(np.ones(inputs.shape[1]), (1e-2, 1e3), nu=2.5)
    kernel = kernels.ConstantKernel() * matern + kernels.WhiteKernel(1e-4, (1e-10, 1))
    channels = []
    for values in np.moveaxis(outputs, -1, 0):
        pca = PCA(min(25, len(values) - 1, values.shape[1]), svd_solver="full").fit(values)
        with warnings.catch_warnings(action="ignore"):
            modes = [
                GaussianProcessRegressor(kernel, normalize_y=True).fit(inputs, mode).predict(new)
                for mode in pca.transform(values).T
            ]
        channels.append(pca.inverse_transform(np.stack(modes, 1)))
    return np.stack(channels, -1)
