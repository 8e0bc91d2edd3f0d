"""How the cost of predicting on a mesh grows with its nodes. It uses the model that shapes.py leaves."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from record import ROOT, record

import pyro_ops
from pyro_ops.problems.shapes import Run, ShapeProblem, plate_mesh

METHOD = """CPU seconds for one plate with a round hole, meshed ever more finely, with the model of
plate-holes from 300 runs. `measuring` finds the boundary and each node's features, once for a mesh."""


def unsolved(holes: list, nodes: float) -> Run:
    points, triangles = plate_mesh(holes, nodes**-0.5, 0.6 * nodes**-0.5)
    return Run(points, triangles, np.zeros(len(points)))


def seconds(call, *arguments) -> float:
    began = time.process_time()
    call(*arguments)
    return time.process_time() - began


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    posterior, rows = pyro_ops.load(ROOT / "data" / "shapes" / "plate-holes" / "300.safetensors"), []
    hole = [(np.full(2, 0.5), lambda angles: np.full_like(angles, 0.12))]
    for nodes in (1000, 10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            ShapeProblem("stress", lambda *_: hole, unsolved, 1).write(Path(folder), "test", 1, nodes)
            data = pyro_ops.read_data(coords=f"{folder}/*.vtu", need_outputs=False)
        row = {"nodes": data.points, "measuring": seconds(posterior.model.conform, data)}
        if not rows:
            posterior.predict(data)  # the first call draws the weights
        row |= {"mean": seconds(posterior.mean, data), "with error bars": seconds(posterior.predict, data)}
        rows.append(row | {"predicted peak": float(posterior.mean(data).max())})
    record("121-shapes-cost", "Cost against the number of nodes", METHOD, rows)
