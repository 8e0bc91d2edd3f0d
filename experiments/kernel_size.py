"""The kernel model on a large mesh: the size of its file, and the time for one peak."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from record import record

import pyro_ops
from pyro_ops.decisions import reductions
from pyro_ops.posterior import packing

RUNS, TESTS = 32, 8
METHOD = f"""A hot spot whose place, width and strength are four parameters, in {RUNS} runs on nodes in a
random order, which is the worst for compression. The data's size is that of the results in single precision.
The model has `readout=False`. "Plain" stores every field as it is, and forms every draw at every node. Times
are CPU seconds, and the peak is the first prediction after loading. "Moved" is the root mean square, over
{TESTS} new runs, of the change that saving and loading makes to the mean and to `std`, in units of `std`."""


def hot_spot(parameters: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    x, y, width, power = parameters.T[..., None]
    squares = (nodes[:, 0] - 0.35 - 0.3 * x) ** 2 + (nodes[:, 1] - 0.35 - 0.3 * y) ** 2
    return (300 + 40 * (1 + power) * nodes[:, 0] / (1 + squares / (0.15 + 0.1 * width) ** 2)).astype(
        np.float32
    )


def timed(job: Callable, *arguments, **options) -> tuple:
    began = time.process_time()
    return job(*arguments, **options), time.process_time() - began


def measured(posterior: pyro_ops.Posterior, new: np.ndarray, before: pyro_ops.Prediction) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        row = {"save s": timed(posterior.save, path)[1], "file MB": path.stat().st_size / 1e6}
        loaded, row["load s"] = timed(pyro_ops.load, path)
    peak, row["peak s"] = timed(loaded.predict, new[:1], reduce="max")
    after = loaded.predict(new)
    row["peak"] = f"{peak.mean.item():.3f} ± {peak.std.item():.3f}"
    for name in ("mean", "std"):
        change = (getattr(after, name) - getattr(before, name)) / before.std
        row[f"{name} moved"] = float(np.sqrt(np.square(change).mean()))
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500_000)
    count = parser.parse_args().nodes
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    random = np.random.default_rng(0)
    nodes, design, new = random.random((count, 2)), random.random((RUNS, 4)), random.random((TESTS, 4))
    data = pyro_ops.Data(design, nodes, results := hot_spot(design, nodes))
    posterior = pyro_ops.fit(pyro_ops.KernelDeepONet(data, readout=False), data)
    before = posterior.predict(new)
    with (
        mock.patch.object(packing, "_LEAST_PACKED", np.inf),
        mock.patch.object(reductions, "_MAX_DRAWN_WHOLE", np.inf),
    ):
        rows = {"plain": measured(posterior, new, before)}
    rows["default"] = measured(posterior, new, before)
    table = [{"": name, "nodes": count, "data MB": results.nbytes / 1e6} | row for name, row in rows.items()]
    print(*table, sep="\n")
    record("128-kernel-size", "The kernel model on a large mesh", METHOD, table)
