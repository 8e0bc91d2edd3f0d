import numpy as np

sources, new_sources = np.split(np.random.default_rng(0).normal(size=(12, 100)), [10])
