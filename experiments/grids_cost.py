"""What large grids cost, for both models; and how close an FNO's step is to the machine's matrix rate."""

import math
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from record import record

import pyro_ops
from pyro_ops.problems.spectral import random_field

FUNCTIONS, STEPS, PREDICTED = 25, 20, 2
SCALING = f"""`fit` at α = 0.001 with {STEPS} steps on {FUNCTIONS} random fields u ↦ tanh u, most of
whose time is the error bars'; then `predict` for {PREDICTED} fields with 16 draws. On 64³ only the
prediction is timed, under an untrained mean-field guide. Times are CPU seconds on one thread, on a
shared machine. Each row is a process of its own, and its peak memory includes about 0.4 GB for Python
and torch."""
RATE = """The median CPU time of a training step in `fit`, with the optimiser and Pyro. The arithmetic is the
network's matrix products alone, forwards and backwards; the machine's rate is that of a product of two
1,024 × 1,024 matrices in single precision, in the same process."""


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


def rate(side, dim):
    data, stamps, matrix = fields(side, dim, 32), [], torch.randn(1024, 1024)

    class Timed(pyro_ops.FNO):
        def forward(self, *arguments, **options):
            stamps.append(time.process_time())
            return super().forward(*arguments, **options)

    model = Timed(data)
    pyro_ops.fit(model, data, guide="mean-field", steps=100, validation=0, progress=False)
    step = float(np.median(np.diff(stamps)))
    ours = 6 * model.network.cost * model.schedule(data).batch / step / 1e9
    machine = (
        2 * math.prod([1024] * 3) / np.median([seconds(lambda: matrix @ matrix)[1] for _ in range(9)]) / 1e9
    )
    row = {"grid": " × ".join([str(side)] * dim), "ms a step": 1e3 * step, "GFLOP/s": ours}
    return row | {"machine's": float(machine), "share": float(ours / machine)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    record("17-grids-rate", "An FNO's step against the matrix rate", RATE, [rate(128, 1), rate(32, 2)])
    for name in ("DeepONet", "FNO"):
        for side, dim in ((40, 2), (128, 2), (32, 3), (64, 3)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                row = pool.submit(cost, name, side, dim).result()
            print(row, flush=True)
            record("16-grids-scaling", "Large grids", SCALING, [row], key=("model", "grid"))
