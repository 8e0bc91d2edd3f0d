"""The shape model on two flows, with an inflow speed beside the mesh and a vector among the outputs."""

import argparse
import time
import warnings

import numpy as np
import skfem
from record import record
from scipy.sparse import bmat
from scipy.spatial import Delaunay
from skfem.models.poisson import laplace

import pyro_ops
from pyro_ops.data.labelled import Labelled
from pyro_ops.meshes.placement import in_space
from pyro_ops.meshes.run_mesh import RunMesh

RUNS, TESTS, STEPS = 150, 30, 800
METHOD = f"""Short fits of {STEPS} steps to {RUNS} runs, tested on {TESTS} more, with one seed and no peer.
The inflow speed is a parameter. `channel` is Stokes flow past an ellipse in a channel four times as
long as it is wide. `far field` is potential flow past a tilted ellipse in a domain about 40 times its size,
on a graded mesh. The errors are relative L2 errors at the nodes, and the coverage is of 95% intervals."""


def channel(random: np.random.Generator, speed: float) -> tuple[np.ndarray, ...]:
    centre, axes = complex(*random.uniform([0.7, 0.35], [2, 0.65])), random.uniform(0.08, 0.2, 2)
    tilt, circle = np.exp(1j * random.uniform(0, np.pi)), np.exp(2j * np.pi * np.arange(40) / 40)

    def radius(z: np.ndarray) -> np.ndarray:
        own = (z - centre) / tilt
        return np.hypot(own.real / axes[0], own.imag / axes[1])

    lattice = (np.linspace(0, 4, 51)[:, None] + 1j * np.linspace(0, 1, 14)).ravel()
    rim = tilt * (axes[0] * circle.real + 1j * axes[1] * circle.imag)
    z = np.r_[centre + rim, centre + 1.18 * rim, centre + 1.4 * rim, lattice[radius(lattice) > 1.6]]
    points = np.column_stack([z.real, z.imag])
    triangles = Delaunay(points).simplices
    triangles = triangles[(triangles >= len(rim)).any(1)]
    mesh = skfem.MeshTri(points.T.copy(), triangles.T.copy())
    basis = skfem.Basis(mesh, skfem.ElementTriP1())
    viscous, slope = laplace.assemble(basis), skfem.BilinearForm(lambda u, v, w: -u.grad[w.i] * v)
    dx, dy = (slope.assemble(basis, i=i) for i in (0, 1))
    # Brezzi and Pitkäranta's term lets the pressure be linear too.
    smoothing = skfem.BilinearForm(lambda u, v, w: -0.05 * w.h**2 * (u.grad * v.grad).sum(0)).assemble(basis)
    matrix = bmat([[viscous, None, dx.T], [None, viscous, dy.T], [dx, dy, smoothing]], "csr")
    fixed = mesh.boundary_nodes()
    fixed = fixed[(z.real[fixed] < 4) | np.isin(z.imag[fixed], (0, 1))]
    given = np.r_[4 * speed * z.imag * (1 - z.imag) * (z.real == 0), np.zeros(2 * len(z))]
    solved = skfem.solve(*skfem.condense(matrix, 0 * given, given, D=np.r_[fixed, len(z) + fixed]))
    return points, triangles, solved.reshape(3, -1).T


def far_field(random: np.random.Generator, speed: float) -> tuple[np.ndarray, ...]:
    """Joukowski's map of the flow past a circle."""
    flatness, tilt = random.uniform(0.1, 0.6), np.exp(1j * random.uniform(-0.5, 0.5))
    around, radii = random.integers(36, 44), np.geomspace(1, 40, 21)
    circle = (radii[:, None] * np.exp(2j * np.pi * np.arange(around) / around)).ravel()
    z = tilt * (circle + flatness / circle)
    velocity = (speed * (tilt - 1 / (tilt * circle**2)) / (tilt * (1 - flatness / circle**2))).conj()
    triangles = Delaunay(np.column_stack([circle.real, circle.imag])).simplices
    values = np.column_stack([velocity.real, velocity.imag, (speed**2 - abs(velocity) ** 2) / 2])
    return np.column_stack([z.real, z.imag]), triangles[(triangles >= around).any(1)], values


FLOWS = {"channel": channel, "far field": far_field}


def solved(name: str, count: int, seed: int) -> pyro_ops.Data:
    random = np.random.default_rng(seed)
    speeds = random.uniform(0.5, 2, count)
    points, cells, values = zip(*(FLOWS[name](random, speed) for speed in speeds), strict=True)
    meshes = [RunMesh({"points": in_space(p), "0 triangle": c}) for p, c in zip(points, cells, strict=True)]
    outputs = {"velocity": [own[:, :2] for own in values], "pressure": [own[:, 2] for own in values]}
    return pyro_ops.Data(
        {"speed": speeds[:, None]},
        Labelled(list(points), per_run=True, meshes=meshes),
        {name: Labelled(own, per_run=True) for name, own in outputs.items()},
    )


def measure(name: str) -> dict:
    train, test, began = solved(name, RUNS, 0), solved(name, TESTS, 1), time.process_time()
    posterior = pyro_ops.fit(pyro_ops.ShapeOperator(train), train, steps=STEPS, progress=False)
    row = {"flow": name, "CPU s": round(time.process_time() - began)}
    found, truth = posterior.predict(test), test.outputs.numpy()
    for field, some in (("velocity", slice(2)), ("pressure", slice(2, 3))):
        squares = (np.nansum(own[..., some] ** 2, (1, 2)) for own in (found.mean - truth, truth))
        row[f"{field} error"] = float(np.sqrt(np.divide(*squares)).mean())
    inside = (found.lower <= truth) & (truth <= found.upper)
    return row | {"coverage": float(inside[~np.isnan(truth)].mean()), "flagged": (found.novelty > 1).mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flows", nargs="+", choices=FLOWS, default=list(FLOWS))
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for flow in parser.parse_args().flows:
        record("123-shapes-flow", "Two flows", METHOD, [measure(flow)], ("flow",))
