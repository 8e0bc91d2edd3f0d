"""A table of beams at two levels of fidelity, and one of new designs."""

import numpy as np
import pandas as pd

import pyro_ops

length, depth = np.random.default_rng(0).uniform((1, 0.1), (2, 0.2), (20, 2)).T
fine = np.arange(20) < 8
table = pd.DataFrame({"length": length, "depth": depth, "mesh": np.where(fine, "fine", "coarse")})
table[["length", "depth"]][:3].to_csv("new.csv", index=False)
table.assign(sag=(length / depth) ** 3 * np.where(fine, 1, 0.8)).to_csv("beams.csv", index=False)
data = pyro_ops.read_data("beams.csv", inputs="0:3", outputs="sag")
