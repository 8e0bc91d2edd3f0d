import numpy as np
import pandas as pd
from scipy.signal import lfilter

for name, seed in (("rig", 0), ("new", 1)):
    load = np.random.default_rng(seed).normal(size=200)
    response = lfilter([0, 0.4], [1, -1.4, 0.7], np.tanh(load))
    table = pd.DataFrame({"time": np.arange(200) / 100, "force": load, "displacement": response})
    table.to_csv(f"{name}.csv", index=False)

loads = [np.random.default_rng(length).normal(size=length) for length in range(30, 42)]
parameters = np.linspace(1, 2, 12)
responses = [gain * lfilter([0, 1], [1, -0.7], load) for load, gain in zip(loads, parameters, strict=True)]
