"""Times predictions with whichever pyro_ops is on the path, for speed_cost.py, which runs it on two versions.

python speed_calls.py FOLDER prints JSON. The first run leaves its model and inputs in FOLDER for the next.
"""

import json
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import pyro_ops
from pyro_ops.problems import PROBLEMS

FUNCTIONS = 500
# Functions, points, and whether with intervals.
CASES = [(1, 100, True), (1, 100, False), (FUNCTIONS, 10_000, True), (FUNCTIONS, 10_000, False)]
_SECONDS = 2.0


def milliseconds(call, inputs: np.ndarray, coords: np.ndarray, moved: bool) -> float:
    """The median CPU time of a call. The points are either the same each time, or have never been seen."""
    generator, times = np.random.default_rng(0), []
    while sum(times) < _SECONDS:
        points = coords * generator.uniform(0.99, 1) if moved else coords
        began = time.process_time()
        call(inputs, points)
        times.append(time.process_time() - began)
    return 1e3 * statistics.median(times)


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    problem, model, inputs = (
        PROBLEMS["diffusion-reaction"],
        folder / "model.safetensors",
        folder / "inputs.npy",
    )
    if not model.exists():
        train = problem.sample()
        pyro_ops.fit(pyro_ops.DeepONet(train), train, steps=50, progress=False).save(model)
        np.save(inputs, problem.sample("test", FUNCTIONS, points=1).inputs)
    posterior, found = pyro_ops.load(model), []
    for functions, points, intervals in CASES:
        asked = np.load(inputs)[:functions], np.asarray(problem.coords)[:: len(problem.coords) // points]
        if not (intervals or hasattr(posterior, "mean")):
            found.append(found[-1])  # the release's only way to a mean is `predict`
            continue
        call = posterior.predict if intervals else posterior.mean
        call(*asked)
        found.append([milliseconds(call, *asked, moved) for moved in (False, True)])
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
