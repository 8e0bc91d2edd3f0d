"""The four problems on grids: the default fit against neuraloperator's FNO, at equal CPU time."""

import argparse
import time
import warnings

import numpy as np
from measure import least_squares
from record import RESULTS, record

import pyro_ops
from pyro_ops.problems import GRID_PROBLEMS

SECONDS = 300
METHOD = f"""`fit(model_for(data), data)` with defaults, against neuraloperator 2.0's FNO (32 channels; 32
modes in 1-D and 16 in 2-D; AdamW at 5e-3 with linear decay, on the relative L2 error), which is trained for
{SECONDS} CPU seconds. Least squares is ridge regression. Ours is the whole fit, error bars included, and
holds some functions out. The peers train on all of them, and read Darcy's coefficient standardised, not as a
logarithm. Error is the relative L2 error of each test function, averaged; for Kuramoto–Sivashinsky, that of
one step. The shifted inputs are [larger or rougher](../grids.md#the-test-problems). Coverage is of the 95%
interval, and width is the median standard deviation over the median error. Roll-outs are 100 steps from the
first frames of the 50 test runs."""


def relative_errors(predicted, true, leading=1):
    norms = [np.linalg.norm(a.reshape(*a.shape[:leading], -1), axis=-1) for a in (predicted - true, true)]
    return (norms[0] / norms[1]).mean(0)


def horizon(predicted, runs):
    """The steps before the mean relative error first passes 10%."""
    return int(np.cumprod(relative_errors(predicted, runs[:, 1:], leading=2) < 0.1).sum())


def pairs(arrays):
    if "inputs" in arrays:
        return arrays["inputs"], arrays["outputs"]
    runs = arrays["outputs"]
    return tuple(frames.reshape(-1, *runs.shape[2:]) for frames in (runs[:, :-1], runs[:, 1:]))


def peer(train, test, shifted):
    from grids_peer import train_peer

    began = time.process_time()
    step, steps = train_peer(*pairs(train), SECONDS)
    cost = {"CPU seconds": round(time.process_time() - began), "steps": steps}
    return cost | scores_of(step, test, shifted)


def linear(train, test, shifted):
    return scores_of(least_squares(*pairs(train)), test, shifted)


def scores_of(step, test, shifted):
    row = {}
    for column, (inputs, outputs) in {"error": pairs(test), "shifted error": pairs(shifted)}.items():
        row[column] = float(relative_errors(step(inputs), outputs))
    if "inputs" not in test:
        frames = [test["outputs"][:, 0]]
        for _ in test["outputs"][0, 1:]:
            frames.append(step(frames[-1]))
        row["steps under 10%"] = horizon(np.stack(frames[1:], 1), test["outputs"])
    return row


def covered(prediction, true):
    return (prediction.lower <= true) & (true <= prediction.upper)


def width(std, errors):
    return float(np.median(std) / np.median(abs(errors)))


def ours(train, test, shifted):
    began, read = time.process_time(), pyro_ops.Data if "inputs" in train else pyro_ops.transitions
    data = read(**train)
    posterior = pyro_ops.fit(pyro_ops.model_for(data), data)
    row = {"CPU seconds": round(time.process_time() - began), "steps": posterior.summary["steps"]}
    for prefix, (inputs, outputs) in {"": pairs(test), "shifted ": pairs(shifted)}.items():
        prediction = posterior.predict(inputs)
        row[f"{prefix}error"] = float(relative_errors(prediction.mean, outputs))
        row[f"{prefix}coverage"] = float(covered(prediction, outputs).mean())
        row[f"{prefix}width"] = width(prediction.std, prediction.mean - outputs)
    if "inputs" not in test:
        runs = test["outputs"]
        result = posterior.rollout(runs[:, 0], runs.shape[1] - 1, progress=True)
        row["steps under 10%"] = horizon(result.mean, runs)
        row["worst step's coverage"] = float(covered(result, runs[:, 1:]).mean((0, 2)).min())
        row["width at step 20"] = width(result.std[:, 19], result.mean[:, 19] - runs[:, 20])
        pyro_ops.plots.rollout(result, runs[:, 1:])[0].figure.savefig(RESULTS / "15-grids.png", dpi=110)
    return row


CONTENDERS = {"neuraloperator": peer, "least-squares": linear, "ours": ours}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=GRID_PROBLEMS, default=list(GRID_PROBLEMS))
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for name in options.problems:
        sets = [GRID_PROBLEMS[name].sample(split) for split in GRID_PROBLEMS[name].splits]
        for contender in options.only:
            row = {"problem": name, "model": contender} | CONTENDERS[contender](*sets)
            print(row, flush=True)
            record("15-grids", "Beside neuraloperator", METHOD, [row], key=("problem", "model"))
