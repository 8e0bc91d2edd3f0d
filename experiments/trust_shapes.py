"""The trust benchmark for the shape model: do the error bars hold on shapes and physics drawn at random?"""

import argparse
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from record import record, recorded
from trust_networks import EXPLAINING, FAILS_BELOW, MISSED_BELOW, command_line, trained_once, warned

import pyro_ops
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.layout import ONLY_MESHES
from pyro_ops.meshes.run_mesh import RunMesh
from pyro_ops.problems.shapes import plate_mesh, von_mises

NAME, TESTED, SHIFTED, STEPS, EACH = "127-trust-shapes", 40, 12, 300, 2
SMALL = {"width": 16, "depth": 2, "modes": 24}
KINDS = ("conduction", "stress", "with a load", "on cells", "noisy", "uneven meshes", "curved surface")
METHOD = f"""Plates of about 150 nodes with one or two elliptical holes, drawn with their physics and their
number of runs by `experiments/trust_shapes.py`, from seed {{seed}}. Fits are short: {STEPS} steps, at a width
of 16, a depth of 2 and 24 modes. The curved surface is the plate rolled into an arc. Each study is scored on
{TESTED} new shapes, on {SHIFTED} with 2.5 times the nodes ("finer"), and on {SHIFTED} with three holes
("shifted"). The columns are as in [the networks' benchmark](trust-networks.md); "peak" is the coverage of the
maximum, and a band is left out where it is infinite. The last row has the means, but the medians of width and
error."""


class Study(NamedTuple):
    kind: str
    runs: int
    radii: tuple[float, float]
    screening: float  # how quickly the heat is lost
    noise: float  # over the field's spread

    @classmethod
    def drawn(cls, random: Generator, kind: str) -> "Study":
        radius, noise = random.uniform(0.11, 0.15), random.uniform(0.03, 0.2) * (kind == "noisy")
        return cls(
            kind, int(random.choice([30, 60, 100])), (0.6 * radius, radius), 10 ** random.uniform(0, 2), noise
        )

    def holes(self, random: Generator, count: int) -> list:
        while True:
            centres, axes = random.uniform(0.22, 0.78, (count, 2)), random.uniform(*self.radii, (count, 2))
            apart = np.linalg.norm(centres[:, None] - centres, axis=2)[np.triu_indices(count, 1)]
            if (apart > 2 * self.radii[1] + 0.08).all():
                break
        return [
            (centre, lambda angles, a=a, b=b: a * b / np.hypot(b * np.cos(angles), a * np.sin(angles)))
            for centre, (a, b) in zip(centres, axes, strict=True)
        ]

    def heat(self, points: np.ndarray, triangles: np.ndarray, source: float) -> np.ndarray:
        """The holes are held cold, and the source grows along x at the given rate."""
        import skfem
        from skfem.models.poisson import laplace, mass

        basis = skfem.Basis(skfem.MeshTri(points.T.copy(), triangles.T.copy()), skfem.ElementTriP1())
        rims = basis.mesh.boundary_nodes()
        rims = rims[(abs(points[rims] - 0.5) < 0.499).all(1)]
        masses = mass.assemble(basis)
        matrix, load = (
            laplace.assemble(basis) + self.screening * masses,
            masses @ np.exp(source * points[:, 0]),
        )
        return skfem.solve(*skfem.condense(matrix, load, D=rims))

    def run(self, random: Generator, fineness: float, holes: int | None) -> tuple:
        spacing = 0.1 / (fineness * (random.uniform(0.7, 2) if self.kind == "uneven meshes" else 1)) ** 0.5
        points, triangles = plate_mesh(
            self.holes(random, holes or random.integers(1, 3)), spacing, 0.45 * spacing
        )
        source = random.uniform(-1, 1) * (self.kind == "with a load")
        field = (
            von_mises(points, triangles) if self.kind == "stress" else self.heat(points, triangles, source)
        )
        field = field + self.noise * field.std() * random.normal(size=len(field))
        nodes = np.pad(points, [(0, 0), (0, 1)])
        if self.kind == "curved surface":
            points = nodes = np.column_stack([np.sin(points[:, 0]), points[:, 1], np.cos(points[:, 0])])
        if self.kind == "on cells":
            points, field = points[triangles].mean(1), field[triangles].mean(1)
        return RunMesh({"points": nodes, "0 triangle": triangles}), points, field, source

    def data(
        self, random: Generator, count: int, fineness: float = 1, holes: int | None = None
    ) -> pyro_ops.Data:
        runs = [self.run(random, fineness, holes) for _ in range(count)]
        meshes, points, fields, sources = map(list, zip(*runs, strict=True))
        inputs = {"source" if self.kind == "with a load" else ONLY_MESHES: np.array(sources)[:, None]}
        return pyro_ops.Data(
            inputs, Labelled(points, per_run=True, meshes=meshes), Labelled(fields, per_run=True)
        )


def scores(posterior: pyro_ops.Posterior, data: pyro_ops.Data) -> dict:
    (field, kinds), truth = warned(posterior.predict, data), data.outputs.numpy()
    real, errors, flagged = ~np.isnan(truth), abs(field.mean - truth), field.novelty > 1
    each = ((field.lower <= truth) & (truth <= field.upper)).sum(1) / real.sum(1)
    in_band = (((field.band_lower <= truth) & (truth <= field.band_upper)) | ~real).all(1)
    explained = bool((kinds | {kind for kind, *_ in posterior.summary["cautions"]}) & EXPLAINING)
    return {
        "coverage": float(each.mean()),
        "band": float(in_band.mean()) if np.isfinite(field.band_upper[real]).all() else None,
        "width": float(np.median(field.std[real]) / np.median(errors[real])),
        "error": float(np.sqrt(np.nanmean(errors**2)) / np.nanstd(truth)),
        "silent failures": float(each.mean() < FAILS_BELOW and not explained),
        "flagged": float(flagged.mean()),
        "missed silently": float(((each < MISSED_BELOW) & ~flagged).mean()),
    }


def assessed(seed: int, kind: str, number: int) -> dict:
    random = np.random.default_rng([seed, KINDS.index(kind), number])
    study = Study.drawn(random, kind)
    data, new = study.data(random, study.runs), study.data(random, TESTED)
    posterior = warned(
        pyro_ops.fit, pyro_ops.ShapeOperator(data, **SMALL), data, steps=STEPS, progress=False
    )[0]
    row = {"kind": kind, "study": number, "runs": study.runs} | scores(posterior, new)
    del row["missed silently"]
    peak, truth = warned(posterior.predict, new, reduce="max")[0], np.nanmax(new.outputs.numpy(), 1)
    row["peak"] = float(((peak.lower <= truth) & (truth <= peak.upper)).mean())
    row["finer coverage"] = scores(posterior, study.data(random, SHIFTED, fineness=2.5))["coverage"]
    shifted = scores(posterior, study.data(random, SHIFTED, holes=3))
    return row | {f"shifted {name}": shifted[name] for name in ("coverage", "flagged", "missed silently")}


def run(seed: int, cache: str | None = None) -> dict:
    """Fit, score and record each study that is not recorded yet. Returns the row that pools them."""

    def keep(row: dict) -> None:
        record(NAME, "The trust benchmark: shapes", METHOD.format(seed=seed), [row], ("kind", "study"))

    done, rows = {(row["kind"], row["study"]): row for row in recorded(NAME)}, []
    for kind, number in ((kind, number) for kind in KINDS for number in range(EACH)):
        if not (row := done.get((kind, number))):
            with trained_once(cache):
                keep(row := assessed(seed, kind, number))
        rows.append(row)
    pooled: dict = {"kind": "all", "study": None}
    for name in (name for name in rows[0] if name not in ("kind", "study", "runs", "run")):
        values = [row[name] for row in rows if row[name] is not None]
        pooled[name] = (
            float((np.median if name in ("width", "error") else np.mean)(values)) if values else None
        )
    keep(pooled)
    return pooled


if __name__ == "__main__":
    given = command_line(argparse.ArgumentParser(description=__doc__))
    print(run(given.seed, given.cache))
