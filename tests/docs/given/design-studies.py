"""A solver's files: a table of designs, and a mesh for each."""

from pathlib import Path

import meshio
import numpy as np
import pandas as pd

import pyro_ops

generator = np.random.default_rng(0)
design, service = (
    pd.DataFrame(generator.random((rows, 2)), columns=["power", "position"]) for rows in (16, 5)
)
design.to_csv("design.csv", index=False)
service.to_csv("service.csv", index=False)
nodes = np.array([[x, y, 0.0] for y in (0, 1) for x in (0, 0.4, 1)])
cells = [("quad", [[0, 1, 4, 3], [1, 2, 5, 4]])]
Path("runs").mkdir()
for run, (power, position) in enumerate(design.to_numpy()):
    heat = 330 + 40 * power * np.exp(-((nodes[:, 0] - position) ** 2) - nodes[:, 1])
    meshio.write_points_cells(f"runs/run{run}.vtu", nodes, cells, {"T [K]": heat, "T": heat})
old_and_new = pyro_ops.read_data(inputs="design.csv", outputs="runs/*.vtu:T [K]")
data = old_and_new[:12]
