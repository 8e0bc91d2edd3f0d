"""What large grids cost, for both models."""

import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from record import record

import pyro_ops
from pyro_ops.problems.spectral import random_field

FUNCTIONS, STEPS, PREDICTED = 25, 20, 2
SCALING = f"""`fit` at α = 0.001 with {STEPS} steps on {FUNCTIONS} random fields u ↦ tanh u, most of whose
time is the error bars'; then `predict` for {PREDICTED} fields with 16 draws. On 64³ only the prediction is
timed, under an untrained mean-field guide. Times are CPU seconds. Each row is a process of its own, and its
peak memory includes about 0.4 GB for Python and torch."""


def fields(side, dim, functions=FUNCTIONS):
    inputs = random_field(np.random.default_rng(0), functions, side, dim, 7, 3).astype(np.float32)
    return pyro_ops.Data(inputs, outputs=np.tanh(inputs))


def seconds(work):
    began = time.process_time()
    result = work()
    return result, time.process_time() - began


def cost(name, side, dim):
    warnings.simplefilter("ignore")
    fitted = side**dim <= 32**3
    data, row = fields(side, dim, FUNCTIONS if fitted else 8), {}
    model = getattr(pyro_ops, name)(data)
    if fitted:
        posterior, row["fit"] = seconds(
            lambda: pyro_ops.fit(model, data, alpha=1e-3, steps=STEPS, progress=False)
        )
    else:
        posterior = pyro_ops.Posterior.from_guide(model, pyro_ops.guides.mean_field(model), data)
    row["predict"] = seconds(lambda: posterior.predict(data[:PREDICTED], draws=16))[1]
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"model": name, "grid": " × ".join([str(side)] * dim), "points": side**dim} | row


if __name__ == "__main__":
    for name in ("DeepONet", "FNO"):
        for side, dim in ((40, 2), (128, 2), (32, 3), (64, 3)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                row = pool.submit(cost, name, side, dim).result()
            print(row, flush=True)
            record("18-grids-scaling", "Large grids", SCALING, [row], key=("model", "grid"))
