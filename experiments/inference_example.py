"""The picture of docs/inference.md."""

from matplotlib.figure import Figure
from record import ROOT

import pyro_ops
from pyro_ops.plots.inference import fit, pairs

data = pyro_ops.read_data(inputs=f"{ROOT}/data/board.csv", outputs=f"{ROOT}/data/board/*.vtu:T")
posterior = pyro_ops.fit(pyro_ops.model_for(data), data, progress=False)
found = posterior.infer(ROOT / "data" / "board_readings.csv", noise=0.5)
print(found)
figure = Figure(figsize=(10, 4.6), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=(5, 4))
pairs(found, left)
fit(found, 0, right)
figure.savefig(ROOT / "docs" / "inference.png", dpi=100)
