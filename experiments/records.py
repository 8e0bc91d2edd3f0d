"""Records in time: default fits on public benchmarks and ground motions, beside an LSTM and NARX.

Every run is kept as it ends, and the summary is made from all that are kept.
Set RECORDS_RESUME=1 to skip those.
sysidentpy asks for an older NumPy than constraints.txt has, so install it with pip's `--no-deps`.
"""

import argparse
import os
import time
import tracemalloc
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from record import RESULTS, ROOT, record, rows_of
from records_data import BENCHMARKS, Benchmark, Records
from records_peers import LSTM_STEPS, lstm, narx
from trust_networks import warned

import pyro_ops

RUNS, SUMMARY, LONG = "131-records-runs", "130-records", "132-records-long"
PROTOCOL = """The splits are those of the nonlinear system identification benchmarks: Silverbox (Wigren and
Schoukens 2013), Bouc–Wen (Noël and Schoukens 2016; training data by Forgione and Piga), cascaded tanks
(Schoukens, Mattsson, Wigren and Noël) and EMPS (Janot, Gautier and Brunot 2019). The error is the RMSE of a
free run, after the first 50 outputs (20 for EMPS) have set the state, and those are not scored. The ground
motions are 300 simulated records of a hysteretic oscillator (`records_data.shaken`), tested from rest on
200 new ones, with the error relative to the outputs' root mean square. So is that of the five masses
(`records_data.frame`), a simulated system of order 10 with three outputs, 100,000 samples and 1% of noise.
Coverage is of the 95% interval. `seeds` is how many were run."""
METHODS = f"""The state-space model has its defaults. The LSTM has 48 units and {LSTM_STEPS:,} steps of Adam,
and a linear layer sets its state from the warm-up. NARX is sysidentpy's FROLS, for single records, with
the best of 18 sizes by a free run on part of the training record. A peer with no error blew up."""


def state_space(benchmark: Benchmark, seed: int):
    data = pyro_ops.records(*benchmark.train)
    posterior = pyro_ops.fit(pyro_ops.StateSpace(data), data, seed=seed, progress=False)

    def predict(test: Records):
        return posterior.predict(pyro_ops.records(*test), warm_up=benchmark.warm_up)

    predict.posterior = posterior
    return predict


MODELS = {"state-space": state_space, "lstm": lstm, "narx": narx}


def scored(benchmark: Benchmark, test: Records, predicted) -> dict:
    seen = ~np.isnan(test.outputs)
    seen[:, : benchmark.warm_up] = False
    mean, truth = (
        (predicted if isinstance(predicted, np.ndarray) else predicted.mean)[seen],
        test.outputs[seen],
    )
    per_unit = 100 / np.sqrt(np.mean(truth**2)) if benchmark.unit == "%" else benchmark.per_unit
    with np.errstate(all="ignore"):
        error = float(per_unit * np.sqrt(np.mean((mean - truth) ** 2)))
    row = {"unit": benchmark.unit, "error": error if np.isfinite(error) else None}
    if not isinstance(predicted, np.ndarray):
        row["coverage"] = float(np.mean((predicted.lower[seen] <= truth) & (truth <= predicted.upper[seen])))
        row["novel"] = float(np.mean(predicted.novelty[seen.reshape(*seen.shape[:2], -1).any(-1)] > 1))
    return row


def peak_coverage(posterior, test: Records) -> float:
    peak, truth = posterior.predict(pyro_ops.records(*test), reduce="absmax"), np.nanmax(abs(test.outputs), 1)
    return float(np.mean((peak.lower <= truth) & (truth <= peak.upper)))


def long_record(posterior, benchmark: Benchmark) -> None:
    load, rows = np.resize(benchmark.train.inputs, 10**6), []
    for what, options in (("mean only", {"mean_only": True}), ("with intervals", {})):
        began = time.process_time()
        posterior.predict(load, **options)
        rows.append({"prediction": what, "samples": len(load), "CPU s": time.process_time() - began})
    for draws in (64, 1024):
        tracemalloc.start()
        posterior.predict(load[:50_000], reduce="absmax", draws=draws)
        rows.append({"prediction": f"peak from {draws} draws", "samples": 50_000})
        rows[-1]["NumPy's peak MB"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    record(LONG, "A long record", "The Silverbox model, on its training input repeated.", rows)


def picture(test: Records, predicted) -> None:
    from matplotlib.figure import Figure

    from pyro_ops.plots import records as plots

    figure = Figure(figsize=(10.5, 3), layout="constrained")
    axes, labels = figure.subplots(1, 3), ("time (s)", "output (mV)")
    fields = (test.outputs, predicted.mean, predicted.lower, predicted.upper)
    truth, mean, lower, upper = (1e3 * own[0] for own in fields)
    seconds, end = np.arange(len(truth)) / 610.35, slice(-600, -480)
    plots.free_run(seconds[end], truth[end], mean[end], (lower[end], upper[end]), labels, axes[0])
    plots.run_error(seconds[50:], (truth - mean)[50:], (upper - mean)[50:], labels, axes[1])
    plots.run_novelty(seconds, predicted.novelty[0], labels[0], axes[2])
    figure.savefig(RESULTS / f"{SUMMARY}.png", dpi=110)


def summarise() -> None:
    groups: dict[tuple, list[dict]] = {}
    for row in rows_of(RUNS):
        groups.setdefault((row["set"], row["test"], row["unit"], row["model"]), []).append(row)
    rows = []
    for key, runs in sorted(groups.items()):
        errors = [np.inf if run["error"] is None else run["error"] for run in runs]
        row = dict(zip(("set", "test", "unit", "model"), key, strict=True)) | {"seeds": len(runs)}
        for name, error in (("median error", np.median(errors)), ("worst error", max(errors))):
            row[name] = float(error) if np.isfinite(error) else None
        if coverages := [run["coverage"] for run in runs if "coverage" in run]:
            row |= {"median coverage": float(np.median(coverages)), "least coverage": min(coverages)}
        rows.append(row | {"CPU s": float(np.median([run["CPU s"] for run in runs]))})
    record(SUMMARY, "Free runs on six sets of records", f"{PROTOCOL} {METHODS}", rows)


def measured(name: str, benchmark: Benchmark, model: str, seed: int) -> list[dict]:
    began = time.process_time()
    predict, rows = MODELS[model](benchmark, seed), []
    seconds, posterior = time.process_time() - began, getattr(predict, "posterior", None)
    for label, test in benchmark.tests.items():
        predicted, kinds = warned(predict, test)
        row = {"set": name, "test": label, "model": model, "seed": seed}
        row |= scored(benchmark, test, predicted) | {"CPU s": seconds}
        if posterior:
            row |= {"order": posterior.model.order, "width": posterior.model.width}
            row |= {"peak coverage": peak_coverage(posterior, test)} if len(test.inputs) > 1 else {}
            row["warnings"] = ", ".join(sorted(kinds))
            if (label, seed) == ("arrow", 0):
                picture(test, predicted)
                long_record(posterior, benchmark)
        print(row, flush=True)
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--sets", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    read = cache(lambda name: BENCHMARKS[name](options.data))
    for seed, name, model in product(options.seeds, options.sets, options.models):
        kept = {(row["set"], row["model"], row["seed"]) for row in rows_of(RUNS)}
        if os.environ.get("RECORDS_RESUME") and (name, model, seed) in kept:
            continue
        train = read(name).train
        if model != "state-space" and train.outputs.ndim > 2:
            continue
        if model == "narx" and (seed or len(train.inputs) > 1):  # it has no seed
            continue
        method = """The runs behind the first table. `novel` is the share of samples with novelty above 1, and
        the peak is each record's largest absolute response."""
        record(
            RUNS,
            "Each run",
            method,
            measured(name, read(name), model, seed),
            key=("set", "test", "model", "seed"),
        )
        summarise()


if __name__ == "__main__":
    main()
