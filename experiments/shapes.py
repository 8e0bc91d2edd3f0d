"""The shape model beside neuraloperator's FNO, which gets the same CPU time. The whole protocol is

python experiments/shapes.py
python experiments/shapes.py --problems plate-holes --runs 50 1000
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from record import RESULTS, ROOT, record, recorded
from shapes_peer import train_peer

import pyro_ops
from pyro_ops.problems import SHAPE_PROBLEMS

FINER, TESTS, OTHERS, COMPARED = 2.5, 50, 20, 300
METHOD = f"""Errors are the mean relative L2 error at the nodes of {TESTS} new meshes. The shape model has
its defaults; its time includes measuring the shapes, the error
bars and their calibration, and it holds some of the runs out. The peer trains on all of them for as long,
with AdamW and a falling rate, on the same error. It is neuraloperator's FNO on signed distances: 32
channels and 16² modes on a grid of 48², or 24 channels and 12 × 12 × 6 modes on 24 × 24 × 10, read back at
the nodes. It was not tuned. Coverage is of 95% intervals. `finer` is the error on {OTHERS} of the test
shapes, meshed and solved again with about {FINER} times the nodes, over the error on their usual meshes.
The {OTHERS} shifted shapes have four holes, or a void with more lobes; `flagged` is the share with a
novelty above 1. Each row is one seed. The peer is run only at {COMPARED} runs."""


def solved(folder: Path, name: str, split: str, count: int, points: int | None = None) -> pyro_ops.Data:
    problem, own = SHAPE_PROBLEMS[name], folder / name / f"{split}-{count}-{points or 'usual'}"
    if len(list(own.glob("*.vtu"))) < count:
        problem.write(own, split, count, points)
    return pyro_ops.read_data(outputs=f"{own}/*.vtu:{problem.field}")


def errors(mean: np.ndarray, data: pyro_ops.Data) -> np.ndarray:
    truth = data.outputs.numpy()
    return np.sqrt(np.nansum((mean - truth) ** 2, 1) / np.nansum(truth**2, 1))


def coverage(prediction: pyro_ops.Prediction, truth: np.ndarray) -> float:
    return float(((prediction.lower <= truth) & (truth <= prediction.upper))[~np.isnan(truth)].mean())


def draw(posterior: pyro_ops.Posterior, data: pyro_ops.Data, function: int, name: str) -> None:
    figure = Figure(figsize=(13, 3), layout="constrained")
    pyro_ops.plots.prediction(posterior, data, function, axes=figure.subplots(1, 4))
    figure.savefig(RESULTS / f"120-shapes-{name}.png", dpi=80)


def measure(folder: Path, name: str, runs: int) -> dict:
    train, test = solved(folder, name, "train", runs), solved(folder, name, "test", TESTS)
    finer = solved(folder, name, "test", OTHERS, round(FINER * SHAPE_PROBLEMS[name].nodes))
    shifted = solved(folder, name, "shifted", OTHERS)
    began = time.process_time()
    posterior = pyro_ops.fit(pyro_ops.ShapeOperator(train), train)
    seconds = time.process_time() - began
    posterior.save(folder / name / f"{runs}.safetensors")
    usual, peaks, unlike = (
        posterior.predict(test),
        posterior.predict(test, reduce="max"),
        posterior.predict(shifted),
    )
    own, truth = errors(usual.mean, test), test.outputs.numpy()
    row = {"problem": name, "runs": runs, "nodes": round(float((~np.isnan(truth)).sum(1).mean()))}
    row |= {"steps": posterior.summary["steps"], "CPU s": round(seconds)}
    rest = {
        "coverage": coverage(usual, truth),
        "peak coverage": coverage(peaks, np.nanmax(truth, 1)),
        "finer": float(errors(posterior.mean(finer), finer).mean() / own[:OTHERS].mean()),
        "test flagged": float((usual.novelty > 1).mean()),
        "shifted error": float(errors(unlike.mean, shifted).mean()),
        "shifted coverage": coverage(unlike, shifted.outputs.numpy()),
        "shifted flagged": float((unlike.novelty > 1).mean()),
    }
    row["error"] = float(own.mean())
    print(row | rest, flush=True)
    if runs == COMPARED:
        draw(posterior, test, int(own.argsort()[len(own) // 2]), name)
        peer, steps = train_peer(train, seconds)
        peer_error = float(errors(peer(test), test).mean())
        row |= {"peer's error": peer_error, "ratio": row["error"] / peer_error, "peer's steps": steps}
    return row | rest


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=SHAPE_PROBLEMS, default=list(SHAPE_PROBLEMS))
    parser.add_argument("--runs", nargs="+", type=int, default=[COMPARED])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for problem in arguments.problems:
        for count in arguments.runs:
            if any((row["problem"], row["runs"]) == (problem, count) for row in recorded("120-shapes")):
                continue
            found = measure(ROOT / "data" / "shapes", problem, count)
            record("120-shapes", "Against an FNO on signed distances", METHOD, [found], ("problem", "runs"))
