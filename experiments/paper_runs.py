"""The fits behind the α-VI paper's tables, kept in a CSV file as they finish."""

import csv
import time
import warnings
from dataclasses import replace

import joblib
import paper_figures as paper
from measure import held_out
from paper_figures import FREE, POINT, SLOW
from record import COMMIT, RESULTS
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.problems import PROBLEMS

RUNS = RESULTS / "60-paper-runs.csv"
SCORES = list(dict.fromkeys(f"{split} {metric}" for _, split, metric in paper.COLUMNS + paper.POOLED))
FIELDS = ["problem", "scales", "method", "seed", "budget", "commit", "steps", "cpu_seconds", "median_scale"]
FIELDS += [*SCORES, "error"]
DRAWS = 8


class SlowScales(pyro_ops.DeepONet):
    """Without the Gauss–Newton guide among its own, `fit` leaves the mean-field scales as SVI does."""

    guides = ("mean-field", "point")


class FreeScales(SlowScales):
    """The guide's scales learn fast enough to reach their balance between the prior and the likelihood."""

    def schedule(self, data):
        return replace(super().schedule(data), scale_rate=0.1)


def splits_of(name: str) -> dict[str, pyro_ops.Data]:
    problem = PROBLEMS[name]
    shifted = {split: problem.sample(split) for own, split, _ in paper.SHIFTED[::2] if own == name}
    return {"test": held_out(name), **shifted}


def run(name: str, scales: str, method: str, seed: int, train, tests: dict, steps: int) -> dict:
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    problem, began = PROBLEMS[name], time.process_time()
    row = {"problem": name, "scales": scales, "method": method, "seed": seed}
    sizes = {"width": problem.paper_width, "depth": problem.paper_depth, "latent": problem.paper_width}
    noise = "learned" if method == POINT else "field"
    build = FreeScales if scales == FREE else SlowScales
    model = build(train, **sizes, periodic=problem.periodic, prior_scale=1.0, noise=noise)
    how = {"guide": "point"} if method == POINT else {"guide": "mean-field", "alpha": float(method)}
    how |= {"seed": seed, "split_seed": 0, "validation": 0.08, "calibrate": False, "progress": False}
    try:
        posterior = pyro_ops.fit(model, train, steps=steps, **how)
    except (pyro_ops.FitError, pyro_ops.InputError) as error:
        return row | {"error": f"{type(error).__name__}: {error}"}
    if posterior.summary["interrupted"]:
        raise KeyboardInterrupt
    row |= {"steps": posterior.summary["steps"], "cpu_seconds": round(time.process_time() - began, 1)}
    if method != POINT:
        row["median_scale"] = f"{posterior.guide.moments('weights')[1].median():.3g}"
    for split, test in tests.items():
        scores = posterior.evaluate(test, draws=DRAWS)
        found = {f"{split} {metric}": value for metric, value in scores.items()}
        row |= {column: f"{found[column]:.5g}" for column in SCORES if column in found}
    if (seed, scales, method) == (0, SLOW, "1"):
        paper.draw_prediction(f"63-paper-claim-{name}", f"{name}, α = {method}", posterior, tests["test"])
    return row


def kept_runs(wanted: list[tuple], steps: int) -> dict[tuple, dict]:
    """Those of `wanted` that were run at this commit."""
    lines = RUNS.read_text(encoding="utf-8").splitlines() if RUNS.exists() else []
    rows = [row for row in csv.DictReader(lines) if (row["commit"], row["budget"]) == (COMMIT, str(steps))]
    found = {(row["problem"], row["scales"], row["method"], int(row["seed"])): row for row in rows}
    return {key: found[key] for key in wanted if key in found}


def all_runs(tests: dict, alphas: list[str], steps: int, seeds: int, jobs: int) -> list[dict]:
    wanted = [(name, *row, seed) for seed in range(seeds) for name in tests for row in paper.variants(alphas)]
    done, train = kept_runs(wanted, steps), {name: PROBLEMS[name].sample() for name in tests}
    tasks = [joblib.delayed(run)(*k, train[k[0]], tests[k[0]], steps) for k in wanted if k not in done]
    with joblib.parallel_config("loky", inner_max_num_threads=1), RUNS.open("w", encoding="utf-8") as file:
        writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(done.values())
        file.flush()
        rows = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(tasks)
        for row in tqdm(rows, "runs", len(wanted), initial=len(done)):
            writer.writerow(row | {"budget": steps, "commit": COMMIT})
            file.flush()
    return list(kept_runs(wanted, steps).values())
