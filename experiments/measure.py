"""A timed `pyro-ops fit`, and the linear baseline."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import pyro_ops
from pyro_ops.data import write
from pyro_ops.ridge import ridge

TEST_FUNCTIONS = {1: 2000, 2: 200}  # by the number of coordinates
# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""
warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)


def held_out(name: str, seed: int = 0) -> pyro_ops.Data:
    problem = pyro_ops.problems.PROBLEMS[name]
    return problem.sample("test", TEST_FUNCTIONS[problem.coords.shape[1]], seed=seed)


def least_squares(inputs, outputs) -> Callable:
    """Ridge regression, with the penalty of least leave-one-out error, as a map on arrays."""

    def rows(array):
        return torch.as_tensor(array).double().flatten(1)

    slopes = ridge(rows(inputs), rows(outputs))[0]
    return lambda new: (rows(new) @ slopes[:-1] + slopes[-1]).view(-1, *outputs.shape[1:]).numpy()


def nmse(predicted, true) -> float:
    predicted, true = (np.asarray(array, float).reshape(len(true), -1) for array in (predicted, true))
    return float((np.square(predicted - true).sum(1) / np.square(true).sum(1)).mean())


def timed_fit(*arguments: object) -> tuple[pyro_ops.Posterior, dict]:
    """Run the whole command in a process of its own. Returns its model, and its time and peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.safetensors"
        command = [sys.executable, "-m", "pyro_ops", "fit", *map(str, arguments), "--out", str(model)]
        used = subprocess.run([sys.executable, "-c", _LAUNCHER, *command], check=True, stdout=subprocess.PIPE)
        seconds, peak = map(float, used.stdout.split())
        cost = {"CPU seconds": round(seconds), "peak GB": round(peak / 2**20, 2)}
        return pyro_ops.load(model), cost


def fit_problem(
    problem: str | pyro_ops.problems.Problem, *options: object, seed: int = 0
) -> tuple[pyro_ops.Posterior, dict]:
    if isinstance(problem, str):
        problem = pyro_ops.problems.PROBLEMS[problem]
    periodic = [f"--periodic={axis}:{period}" for axis, period in problem.periodic.items()]
    with tempfile.TemporaryDirectory() as folder:
        write(train := Path(folder) / "train.npz", problem.sample("train", seed=seed))
        return timed_fit(train, *periodic, *options)
