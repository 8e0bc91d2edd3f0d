"""Problems whose input is a shape: each run has a mesh of its own. They are solved by scikit-fem."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import bmat
from scipy.spatial import Delaunay
from tqdm.auto import tqdm

from pyro_ops.atomic import replacing
from pyro_ops.errors import InputError, require_choice, require_count
from pyro_ops.meshes.blocks import Block
from pyro_ops.meshes.cells import cells_of
from pyro_ops.meshes.placement import in_space
from pyro_ops.meshes.process import VtkProcess

Points = Float[np.ndarray, "nodes dim"]
Simplices = Int[np.ndarray, "cells corners"]
Outline = Callable[[np.ndarray], np.ndarray]  # a hole's radius at each angle about its centre
Holes = list[tuple[Float[np.ndarray, " 2"], Outline]]

_SIZES = {"train": 300, "test": 50, "shifted": 50}
_SPACING, _RIM_SPACING, _BLOCK_SPACING = 0.036, 0.02, 0.075
_BLOCK_HEIGHT, _POISSON = 0.4, 0.3
_GAP = 0.06  # the least material between two holes, or a hole and an edge


class Run(NamedTuple):
    points: Points
    cells: Simplices
    values: Float[np.ndarray, " nodes"]


def _void(random: np.random.Generator, shifted: bool) -> Holes:
    """One smooth hole, of radius 0.2 to 0.4. A shifted one has more lobes."""
    orders = np.arange(1, 7 if shifted else 5)
    weights, phases = (
        random.normal(size=len(orders)) / orders ** (0.5 if shifted else 1),
        random.random(len(orders)),
    )

    def radius(angles: np.ndarray) -> np.ndarray:
        return 0.3 + 0.1 * np.tanh(0.7 * np.cos(angles[:, None] * orders + 2 * np.pi * phases) @ weights)

    return [(np.full(2, 0.5), radius)]


def _ellipses(random: np.random.Generator, shifted: bool) -> Holes:
    """One to three, with half-axes of 0.08 to 0.16. A shifted shape has four."""
    count = 4 if shifted else int(random.integers(1, 4))
    while True:
        axes = random.uniform(0.08, 0.16, (count, 2))
        reach = axes.max(1, keepdims=True)
        centres = random.uniform(reach + _GAP, 1 - reach - _GAP, (count, 2))
        gaps = np.linalg.norm(centres[:, None] - centres, axis=2) - reach - reach.T
        if (gaps[np.triu_indices(count, 1)] > _GAP).all():
            break

    def ellipse(a: float, b: float, tilt: float) -> Outline:
        return lambda angles: a * b / np.hypot(b * np.cos(angles - tilt), a * np.sin(angles - tilt))

    return [
        (centre, ellipse(a, b, random.uniform(0, np.pi)))
        for centre, (a, b) in zip(centres, axes, strict=True)
    ]


def _clearance(points: Points, holes: Holes) -> Float[np.ndarray, " nodes"]:
    """How far outside the nearest hole, along its radius."""
    offsets = [(points - centre, radius) for centre, radius in holes]
    return np.min([np.hypot(*own.T) - radius(np.arctan2(*own.T[::-1])) for own, radius in offsets], 0)


def plate_mesh(holes: Holes, spacing: float, rim_spacing: float) -> tuple[Points, Simplices]:
    """The unit square less its holes, in triangles."""
    count = round(1 / spacing)
    inner = np.indices((count + 1, count + 1)).reshape(2, -1).T / count
    on_edge = ((inner == 0) | (inner == 1)).any(1)
    inner[~on_edge, 0] += (np.rint(inner[~on_edge, 1] * count) % 2 - 0.5) / (2 * count)
    parts = [inner[on_edge | (_clearance(inner, holes) > 0.6 * spacing)]]
    angles = np.linspace(0, 2 * np.pi, 721)
    for centre, radius in holes:
        curve = radius(angles) * np.exp(1j * angles)
        arc = np.r_[0, np.abs(np.diff(curve)).cumsum()]
        even = np.interp(np.linspace(0, arc[-1], round(arc[-1] / rim_spacing), endpoint=False), arc, angles)
        parts.append(centre + radius(even)[:, None] * np.column_stack([np.cos(even), np.sin(even)]))
    points, hole_of = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    triangles = Delaunay(points).simplices
    on_one_rim = (hole_of[triangles] == hole_of[triangles[:, :1]]).all(1) & (hole_of[triangles[:, 0]] > 0)
    return points, triangles[~(on_one_rim & (_clearance(points[triangles].mean(1), holes) < 0))]


def von_mises(points: Points, triangles: Simplices) -> Float[np.ndarray, " nodes"]:
    """In plane stress, clamped below and under a unit pull from above. The elements are quadratic."""
    import skfem

    mesh = skfem.MeshTri(np.ascontiguousarray(points.T), np.ascontiguousarray(triangles.T))
    element, shear, bulk = skfem.ElementTriP2(), 0.5 / (1 + _POISSON), _POISSON / (1 - _POISSON**2)
    basis = skfem.Basis(mesh, element, intorder=2)
    # By pairs of derivatives, which is several times quicker than a vector element's form.
    form = skfem.BilinearForm(lambda u, v, w: u.grad[w.j] * v.grad[w.i])
    dxx, dxy, dyy = (form.assemble(basis, i=i, j=j) for i, j in ((0, 0), (0, 1), (1, 1)))
    coupling, normal = bulk * dxy + shear * dxy.T, bulk + 2 * shear
    stiffness = bmat(
        [[normal * dxx + shear * dyy, coupling], [coupling.T, normal * dyy + shear * dxx]], "csr"
    )
    top = skfem.FacetBasis(mesh, element, facets=mesh.facets_satisfying(lambda x: x[1] > 1 - 1e-9))
    load = np.r_[basis.zeros(), skfem.LinearForm(lambda v, _: v).assemble(top)]
    clamped = basis.get_dofs(lambda x: x[1] < 1e-9).flatten()
    displacement = skfem.solve(*skfem.condense(stiffness, load, D=np.r_[clamped, basis.N + clamped]))
    corners = skfem.Basis(mesh, element, quadrature=(np.array([[0.0, 1, 0], [0, 0, 1]]), np.full(3, 1 / 6)))
    (xx, xy), (yx, yy) = (corners.interpolate(own).grad for own in displacement.reshape(2, -1))
    stresses = [bulk * (xx + yy) + 2 * shear * xx, bulk * (xx + yy) + 2 * shear * yy, shear * (xy + yx)]
    nodes = mesh.t.T.ravel()
    x, y, across = (np.bincount(nodes, own.ravel()) / np.bincount(nodes) for own in stresses)
    return np.sqrt(x**2 - x * y + y**2 + 3 * across**2)


def temperature(points: Points, tetrahedra: Simplices) -> Float[np.ndarray, " nodes"]:
    """Heat enters at a unit rate through the face x = 0, and every surface but that loses it to the air.

    The conductivity and the heat-transfer coefficient are 1.
    """
    import skfem
    from skfem.models.poisson import laplace, mass, unit_load

    mesh = skfem.MeshTet(np.ascontiguousarray(points.T), np.ascontiguousarray(tetrahedra.T))
    element, heated = skfem.ElementTetP1(), mesh.facets_satisfying(lambda x: x[0] < 1e-9)
    cooled = skfem.FacetBasis(mesh, element, facets=np.setdiff1d(mesh.boundary_facets(), heated))
    matrix = laplace.assemble(skfem.Basis(mesh, element, intorder=1)) + mass.assemble(cooled)
    return skfem.solve(matrix, unit_load.assemble(skfem.FacetBasis(mesh, element, facets=heated)))


def _plate(holes: Holes, fineness: float) -> Run:
    mesh = plate_mesh(holes, _SPACING / fineness**0.5, _RIM_SPACING / fineness**0.5)
    return Run(*mesh, von_mises(*mesh))


def _block(holes: Holes, fineness: float) -> Run:
    """The holes are drilled through it."""
    spacing = _BLOCK_SPACING / fineness ** (1 / 3)
    base, triangles = plate_mesh(holes, spacing, 0.6 * spacing)
    heights = np.linspace(0, _BLOCK_HEIGHT, round(_BLOCK_HEIGHT / spacing) + 1)
    points = np.column_stack([np.tile(base, (len(heights), 1)), heights.repeat(len(base))])
    # With their corners in order, neighbouring prisms cut their common face along the same diagonal.
    below = np.concatenate([np.sort(triangles, 1) + layer * len(base) for layer in range(len(heights) - 1)])
    prisms = np.hstack([below, below + len(base)])
    tetrahedra = np.concatenate([prisms[:, first : first + 4] for first in range(3)])
    inverted = np.linalg.det(points[tetrahedra[:, 1:]] - points[tetrahedra[:, :1]]) < 0
    tetrahedra[inverted] = tetrahedra[inverted][:, [1, 0, 2, 3]]
    return Run(points, tetrahedra, temperature(points, tetrahedra))


@dataclass(frozen=True)
class ShapeProblem:
    field: str  # its name in the files
    holes: Callable[[np.random.Generator, bool], Holes]
    solve: Callable[[Holes, float], Run]
    nodes: int  # about how many a mesh has by default
    splits = tuple(_SIZES)

    def sample(
        self, split: str, count: int | None = None, points: int | None = None, seed: int = 0
    ) -> Iterator[Run]:
        """`points` is about how many nodes a mesh has. The shapes do not depend on it."""
        require_choice(self.splits, split=split)
        require_count(10**6, points=points)
        if points is not None and points < self.nodes // 4:
            raise InputError(f"so few nodes cannot follow the holes; give --points {self.nodes // 4} or more")
        if not find_spec("skfem"):
            raise InputError(
                'this problem is solved by scikit-fem; run `pip install "pyro-operators[shapes]"`'
            )
        for number in range(count or _SIZES[split]):
            random = np.random.default_rng([seed, self.splits.index(split), number])
            yield self.solve(self.holes(random, split == "shifted"), (points or self.nodes) / self.nodes)

    def write(
        self, folder: Path, split: str, count: int | None = None, points: int | None = None, seed: int = 0
    ) -> int:
        """A .vtu file for each run. Returns their number."""
        paths = [folder / f"run{number}.vtu" for number in range(count or _SIZES[split])]
        if others := sorted(set(folder.glob("*.vtu")) - set(paths)):
            raise InputError(f"{others[0]} would be read as one of the new runs; choose an empty --out")
        runs = zip(self.sample(split, count, points, seed), paths, strict=True)
        with VtkProcess() as vtk:
            for run, path in tqdm(runs, split, len(paths), unit=" runs", delay=1, leave=False):
                mesh = {"0 triangle" if run.cells.shape[1] == 3 else "0 tetra": run.cells}
                text = vtk.call(
                    "vtu", Block(in_space(run.points), cells_of(mesh), {self.field: run.values}, {})
                )
                with replacing(path) as draft:
                    draft.write_text(text, encoding="ascii")
        return len(paths)


SHAPE_PROBLEMS = {
    "plate-void": ShapeProblem("stress", _void, _plate, 650),
    "plate-holes": ShapeProblem("stress", _ellipses, _plate, 850),
    "block-holes": ShapeProblem("temperature", _ellipses, _block, 1200),
}
