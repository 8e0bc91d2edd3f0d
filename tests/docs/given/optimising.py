"""A table of a tube's designs and results."""

import numpy as np
import pandas as pd

import pyro_ops

diameter, wall = np.random.default_rng(0).uniform((30, 1), (80, 5), (12, 2)).T
table = {
    "diameter": diameter,
    "wall": wall,
    "mass": diameter * wall / 40,
    "stress": 1.5e6 / diameter**2 / wall,
}
pd.DataFrame(table).to_csv("tube.csv", index=False)
data = pyro_ops.read_data("tube.csv", inputs="0:2", outputs="2:")
