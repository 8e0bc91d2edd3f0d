import numpy as np

generator = np.random.default_rng(0)
fields, values = generator.normal(size=(20, 8, 8)), generator.random(20)
later = np.tanh(fields) * values[:, None, None]
runs, parameters = generator.normal(size=(5, 6, 32)), generator.random((5, 1))
first_frames, their_parameters = runs[:2, 0], parameters[:2]
