import numpy as np

sources, new_sources = np.split(np.random.default_rng(0).normal(size=(4, 100)), [3])
