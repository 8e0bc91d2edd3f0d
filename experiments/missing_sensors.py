"""Coverage and width with sensors missing: python experiments/missing_sensors.py [PROBLEM…]"""

import sys
import warnings

import numpy as np
from record import record

import pyro_ops
from pyro_ops import Data
from pyro_ops.problems import GRID_PROBLEMS, PROBLEMS

STEPS, FUNCTIONS, TEST_FUNCTIONS = 400, 600, 200
SHARES = (0.0, 0.5, 0.95)
METHOD = f"""Each reading of each function is missing independently, with the stated chance. A fit has
{STEPS} steps and {FUNCTIONS} functions, and is tested on {TEST_FUNCTIONS} new ones. Error is relative L2.
Width is the root mean square of `std` over that of the error, so 1 is ideal. The peak's coverage is that of
`reduce="max"`. "Interpolated" is the coverage of the same model on inputs whose gaps were filled linearly,
along the flattened sensors. The method was developed on the antiderivative alone. Darcy has a grid of 16 ×
16 and Burgers one of 64, both with an FNO."""


def arrays(name: str, split: str, functions: int) -> tuple:
    if name in GRID_PROBLEMS:
        drawn = GRID_PROBLEMS[name].sample(split, functions, 16 if name == "darcy" else 64)
        return drawn["inputs"], None, drawn["outputs"]
    problem = PROBLEMS[name]
    data = problem.sample(split, functions, len(problem.coords))
    some = np.sort(np.random.default_rng(0).permutation(data.points)[:200])
    return data.inputs.numpy(), data.coords.numpy()[some], data.outputs.numpy()[:, some]


def with_gaps(inputs: np.ndarray, share: float, seed: int) -> np.ndarray:
    return np.where(np.random.default_rng(seed).random(inputs.shape) < share, np.nan, inputs)


def interpolated(inputs: np.ndarray, mean: float) -> np.ndarray:
    rows, places = inputs.reshape(len(inputs), -1).copy(), np.arange(inputs[0].size)
    for row in rows:
        read = ~np.isnan(row)
        row[:] = np.interp(places, places[read], row[read]) if read.any() else mean
    return rows.reshape(inputs.shape)


def coverage(prediction: pyro_ops.Prediction, truth: np.ndarray) -> float:
    return float(((prediction.lower <= truth) & (truth <= prediction.upper)).mean())


def rows_for(name: str, training_share: float) -> list[dict]:
    inputs, coords, outputs = arrays(name, "train", FUNCTIONS)
    data = Data(with_gaps(inputs, training_share, 1), coords, outputs, missing_sensors=True)
    model = pyro_ops.FNO(data) if name in GRID_PROBLEMS else pyro_ops.DeepONet(data)
    posterior = pyro_ops.fit(model, data, steps=STEPS, progress=False)
    (new, _, truth), rows = arrays(name, "test", TEST_FUNCTIONS), []
    for share in SHARES:
        asked = with_gaps(new, share, 2)
        prediction, peak = posterior.predict(asked), posterior.predict(asked, reduce="max")
        error = np.linalg.norm(prediction.mean - truth)
        row = {"problem": name, "missing in training": training_share, "missing in prediction": share}
        row |= {"error": float(error / np.linalg.norm(truth)), "coverage": coverage(prediction, truth)}
        row["width"] = float(np.linalg.norm(prediction.std) / error)
        row["peak's coverage"] = coverage(peak, truth.reshape(len(truth), -1).max(1))
        if share and not training_share:
            row["interpolated"] = coverage(posterior.predict(interpolated(asked, inputs.mean())), truth)
        rows.append(row)
    return rows


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for name in sys.argv[1:] or (
        "antiderivative",
        "swinging-pendulum",
        "diffusion-reaction",
        "burgers",
        "darcy",
    ):
        for training_share in SHARES:
            rows = rows_for(name, training_share)
            print(*rows, sep="\n", flush=True)
            key = ("problem", "missing in training", "missing in prediction")
            record("57-missing-sensors", "Missing sensors", METHOD, rows, key)
