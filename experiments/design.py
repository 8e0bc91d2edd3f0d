"""Design studies against PCA with a Gaussian process, and the decisions against the solver."""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from design_problems import STUDIES, Study, peer
from measure import least_squares
from record import record
from scipy import stats

import pyro_ops

ACCURACY = """`fit(model_for(data), data)` with defaults. The Gaussian process is scikit-learn's: for each
channel, PCA to 25 modes and a Matérn-5/2 process for each mode, with a length scale for each input. Least
squares is ridge regression on the standardised inputs. The first sets are finite-element problems
(`experiments/design_problems.py`), with uniform random designs and 400 test runs. The public ones are split
at random: airfoil pressure is from mathLab's Smithers (40 test runs), and reaction–diffusion (15) and cardiac
(350) are from the Alan Turing Institute's AutoEmulate. Each set is named with its runs × inputs. Error is the
RMSE over the test runs' variation about the training mean. Ours are {seeds}. Coverage is of the 95% interval:
of the field, of its maximum by `reduce="max"`, and of its maximum by the range of 400 `samples`."""
DECISIONS = """The same fits (seed 0) and first channel. The limit is the 85th percentile of the solver's
maximum over 2,000 random inputs, so the true probability on them is 0.15. The solver's total Sobol indices of
the maximum are SciPy's, from 512 × (inputs + 2) runs over the whole ranges, and the largest difference is
shown. Then 15 runs are added and the model is fitted again: the error after suggested runs, over its mean
after two sets of random ones."""
warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)


def fitted(inputs, coords, outputs, seed=0) -> pyro_ops.Posterior:
    data = pyro_ops.Data(inputs, coords, outputs, channels_last=coords is None)
    return pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, seed=seed, progress=False)


def rmse(mean, truth):
    return np.sqrt(np.square(mean.reshape(truth.shape) - truth).mean((0, 1)))


def inside(low, truth, high):
    held = (low.reshape(truth.shape) <= truth) & (truth <= high.reshape(truth.shape))
    return held.reshape(-1, truth.shape[-1]).mean(0)


def accuracy(name, inputs, coords, outputs, new, truth) -> pyro_ops.Posterior:
    scores, posteriors, peaks = [], [], truth.max(1)
    for seed in range(options.seeds):
        began = time.process_time()
        posteriors.append(posterior := fitted(inputs, coords, outputs, seed))
        seconds = time.process_time() - began
        field, peak = posterior.predict(new), posterior.predict(new, reduce="max", samples=400)
        low, high = np.quantile(peak.samples, [0.025, 0.975], 0)
        covered = [inside(field.lower, truth, field.upper), inside(peak.lower, peaks, peak.upper)]
        shares = [*posterior.summary["readout_share"].values()]
        scores.append(
            [rmse(field.mean, truth), *covered, inside(low, peaks, high), shares, [seconds] * len(shares)]
        )
    variation = rmse(outputs.mean(0) + 0 * truth, truth)
    scale = inputs.std(0)
    peers = {
        "Gaussian process": rmse(peer(inputs, outputs, new), truth) / variation,
        "least squares": rmse(least_squares(inputs / scale, outputs)(new / scale), truth) / variation,
    }
    rows = [
        {"set": f"{name}, {len(inputs)} × {inputs.shape[1]}", "channel": channel}
        | {"error": error / variation[channel]}
        | {column: float(errors[channel]) for column, errors in peers.items()}
        | dict(zip(["field", "maximum", "by samples", "read-out's share", "CPU seconds"], rest, strict=True))
        for channel, (error, *rest) in enumerate(np.mean(scores, 0).T)
    ]
    seeds = f"means over {options.seeds} seeds" if options.seeds > 1 else "from one seed"
    record(
        "16-design", "Beside a Gaussian process", ACCURACY.format(seeds=seeds), rows, key=("set", "channel")
    )
    return posteriors[0]


def decisions(name: str, study: Study, posterior: pyro_ops.Posterior, inputs, new, truth) -> None:
    def peaks(design):
        return study.simulate(design)[1][..., 0].max(1)

    def error_with(more):
        both = np.concatenate([inputs, more])
        return rmse(fitted(both, *study.simulate(both)).predict(new).mean, truth)[0]

    service = study.design(2000, seed=2)
    limit = np.quantile(peaks(service), 0.85)
    probability = posterior.predict(service, reduce="max", above=limit).probability[:, 0].mean()
    ranges = [stats.uniform(low, high - low) for low, high in study.ranges.values()]
    true = stats.sobol_indices(func=lambda x: peaks(x.T), n=512, dists=ranges, random_state=0).total_order
    found = np.array([*posterior.sensitivity("max")["total"].values()])
    at_random = np.mean([error_with(study.design(15, seed)) for seed in (3, 4)])
    row = {"set": f"{name}, {len(inputs)} runs", "probability": float(probability)}
    row |= {"Sobol error": float(np.abs(found - true).max())}
    row |= {"suggested over random": float(error_with(posterior.suggest(15).to_numpy()) / at_random)}
    record("17-design-decisions", "Decisions", DECISIONS, [row], key=("set",))


def public(folder: Path) -> Iterator[tuple]:
    def split(name, inputs, coords, outputs, runs, tests):
        order = np.random.default_rng(0).permutation(len(inputs))
        train, test = order[:runs], order[-tests:]
        return name, inputs[train], coords, outputs[train], inputs[test], outputs[test]

    def tables(name):
        return [
            np.loadtxt(folder / name / f"{part}.csv", delimiter=",", skiprows=1)
            for part in ("parameters", "outputs")
        ]

    inputs, nodes, pressure = (
        np.load(folder / "airfoil" / f"{name}.npy")
        for name in ("params", "coords_airfoil", "snapshots_p_airfoil")
    )
    yield split("airfoil", inputs, nodes.T, pressure[..., None], 60, 40)
    inputs, outputs = tables("reaction_diffusion")
    grid = np.indices((50, 50)).reshape(2, -1).T / 50
    yield split("reaction–diffusion", inputs, grid, outputs[..., None], 35, 15)
    inputs, outputs = tables("cardiac")
    yield split("cardiac", inputs, None, outputs[:, None], 100, 350)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds airfoil/, reaction_diffusion/ and cardiac/")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-decisions", action="store_true", help="measure the accuracy alone")
    options = parser.parse_args()
    for name, study in STUDIES.items():
        new = study.design(400, seed=1)
        truth = study.simulate(new)[1]
        for runs in (20, study.runs) if study.runs == 40 else (study.runs,):
            inputs = study.design(runs, seed=0)
            posterior = accuracy(name, inputs, *study.simulate(inputs), new, truth)
        if study.runs == 40 and not options.no_decisions:
            decisions(name, study, posterior, inputs, new, truth)
    for arguments in public(options.folder):
        accuracy(*arguments)
