"""The fits behind the α-VI paper's tables, kept in a CSV file as they finish."""

import csv
import functools
import time

import paper_figures as paper
import torch
from measure import held_out
from paper_guides import trained
from record import COMMIT, RESULTS
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.isolation import isolated
from pyro_ops.problems import PROBLEMS

RUNS = RESULTS / "60-paper-runs.csv"
SCORES = list(dict.fromkeys(f"{split} {metric}" for _, split, metric in paper.COLUMNS + paper.POOLED))
SCORES += ["test coverage", "ood-rough coverage", "ood-rational-quadratic coverage"]
FIELDS = ["problem", "steps", "seed", "method", "commit", "cpu_seconds", "median_scale", "balance", *SCORES]
PAIRS = 8
Run = tuple[str, int, int, tuple[str, ...]]  # the problem, the steps, the seed and the methods


@functools.cache
def data_of(name: str) -> tuple[pyro_ops.Data, dict[str, pyro_ops.Data]]:
    problem = PROBLEMS[name]
    shifted = {split: problem.sample(split) for own, split, _ in paper.SHIFTED[::2] if own == name}
    return problem.sample(), {"test": held_out(name), **shifted}


def measured(name: str, steps: int, seed: int, methods: tuple[str, ...]) -> list[dict]:
    (train, tests), began = data_of(name), time.process_time()
    guides = trained(PROBLEMS[name], train, list(methods), steps, seed)
    shared = {"problem": name, "steps": steps, "seed": seed, "commit": COMMIT}
    shared["cpu_seconds"] = round((time.process_time() - began) / len(methods), 1)
    with isolated(seed, torch.device("cpu")):
        balances = guides.balance(guides.model.observed(train))
    rows = []
    for method, scales, balance in zip(methods, guides.scales().detach(), balances, strict=True):
        rows.append(row := shared | {"method": method})
        if method != paper.POINT:
            row |= {"median_scale": f"{scales.median():.3g}", "balance": f"{balance:.3g}"}
        posterior = guides.posterior(method, train, PAIRS)
        for split, test in tests.items():
            found = {f"{split} {metric}": value for metric, value in posterior.evaluate(test).items()}
            row |= {column: f"{found[column]:.5g}" for column in SCORES if column in found}
        if (seed, method, methods) == (0, "1", paper.METHODS):
            paper.draw_prediction(f"63-paper-claim-{name}", f"{name}, α = {method}", posterior, tests["test"])
    return rows


def kept_rows() -> list[dict]:
    """Those that were measured at this commit."""
    lines = RUNS.read_text(encoding="utf-8").splitlines() if RUNS.exists() else []
    return [row for row in csv.DictReader(lines) if row["commit"] == COMMIT]


def all_rows(wanted: list[Run]) -> list[dict]:
    kept = kept_rows()
    done = {(row["problem"], int(row["steps"]), int(row["seed"])) for row in kept}
    with RUNS.open("w", encoding="utf-8") as file:
        writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(kept)
        file.flush()
        for run in tqdm([run for run in wanted if run[:3] not in done], "runs"):
            writer.writerows(measured(*run))
            file.flush()
    return kept_rows()
