"""Optimising under limits, against BoTorch. Each study is kept as it ends, so a second call continues."""

import argparse
import json
import time
import warnings
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
import torch
from botorch.utils.sampling import draw_sobol_samples
from optimise_peer import PROBLEMS, next_batch, solved
from record import RESULTS, record
from scipy import optimize

import pyro_ops

FIRST, BATCH, RUNS, TIMED_RUNS, TIMED_BATCH = 12, 9, 30, 50, 5
KEPT = RESULTS / "optimise-studies.jsonl"
REGRET = """BoTorch's own constrained test problems, none of which was used in development, on **{seeds}
seeds**. Both loops start from the same {first} Sobol runs, add two batches of {batch} within the problem's
bounds, and see the results untransformed. Ours is `fit` and `suggest` at their defaults. BoTorch's is its
closed-loop tutorial's: `SingleTaskGP` and `qLogExpectedImprovement` with 256 samples, optimised jointly from
10 of 512 starts. Regret is the best feasible result of the {runs} runs less the optimum, as a geometric mean
over seeds. A study with no feasible run counts as the worst feasible one of 2¹⁷ Sobol runs. "Plain" is our
regret when the last batch is chosen by plain expected improvement, with the 95% error bars and no further
power of the chance of meeting the limits, over our regret. The last row has geometric means of the ratios,
and totals."""
SAFE = """In the same {studies} studies, `best` is asked at 95% after each batch, and the solver checks its
design. "Better" counts the safe designs that beat every feasible run so far."""
SPEED = f"""`fit` on {TIMED_RUNS} Sobol runs, and then `suggest` for {TIMED_BATCH} more with the problem's
goal, in CPU seconds on one thread. Starting Python and importing torch are not counted."""


def sobol(problem, runs: int, seed: int) -> torch.Tensor:
    return draw_sobol_samples(problem.bounds, runs, 1, seed=seed)[:, 0]


def feasible_costs(problem, runs: torch.Tensor) -> list[float]:
    results = solved(problem, runs)
    return results[(results[:, 1:] <= 0).all(1), 0].tolist()


def least_cost(problem, runs: torch.Tensor) -> float | None:
    return min(feasible_costs(problem, runs), default=None)


def fitted(problem, runs: torch.Tensor) -> tuple[pyro_ops.Posterior, dict]:
    """The posterior, and the goal."""
    inputs = pd.DataFrame(runs.numpy(), columns=[*"uvwxyz"[: problem.dim]])
    names = ["cost", *"abcdef"[: problem.num_constraints]]
    data = pyro_ops.Data(inputs, outputs=pd.DataFrame(solved(problem, runs).numpy(), columns=names))
    bounds = dict(zip(inputs, problem.bounds.T.tolist(), strict=True))
    goal = {"minimise": "cost", "limits": [f"{name}<=0" for name in names[1:]], "bounds": bounds}
    return pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False), goal


def with_batch(runs: torch.Tensor, posterior: pyro_ops.Posterior, goal: dict) -> torch.Tensor:
    return torch.cat([runs, torch.tensor(posterior.suggest(BATCH, **goal).to_numpy(dtype=float))])


def checked(problem, runs: torch.Tensor, posterior: pyro_ops.Posterior, goal: dict) -> dict:
    if not (predicted := posterior.best(**goal)["predicted"]):
        return {"runs": len(runs), "called safe": False, "safe": False, "better": False}
    cost = least_cost(problem, torch.tensor([[*predicted["inputs"].values()]], dtype=torch.float64))
    better = cost is not None and cost < min(feasible_costs(problem, runs), default=np.inf)
    return {"runs": len(runs), "called safe": True, "safe": cost is not None, "better": better}


def study(problem, seed: int) -> dict:
    torch.manual_seed(seed)
    runs = theirs = sobol(problem, FIRST, seed)
    while len(theirs) < RUNS:
        theirs = torch.cat([theirs, next_batch(problem, theirs, BATCH)])
    (posterior, goal), checks = fitted(problem, runs), []
    while len(runs) < RUNS:
        if len(runs) + BATCH == RUNS:
            with (
                mock.patch("pyro_ops.decisions.optimising._CAUTION", 0),
                mock.patch("pyro_ops.posterior.forecasts._NARROWEST", 1),
            ):
                plain = with_batch(runs, posterior, goal)
        runs = with_batch(runs, posterior, goal)
        posterior, goal = fitted(problem, runs)
        checks.append(checked(problem, runs, posterior, goal))
    loops = {"ours": runs, "BoTorch": theirs, "plain": plain}
    shares = {name: len(feasible_costs(problem, own[FIRST:])) / (RUNS - FIRST) for name, own in loops.items()}
    return {name: least_cost(problem, own) for name, own in loops.items()} | {
        "shares": shares,
        "best": checks,
    }


def optimum(problem) -> float:
    if "Vessel" in type(problem).__name__:
        # BoTorch rounds the thicknesses in the cost alone, so designs can beat the optimum that it lists.
        # At each radius, the cheapest design is the thinnest and shortest that the constraints allow.
        radius = torch.linspace(10, 50, 10**6, dtype=torch.float64)
        length = (1296000 / (np.pi * radius**2) - 4 / 3 * radius).clamp(min=150)
        designs = torch.stack([0.0193 * radius, 0.00954 * radius, radius, length], 1)
        return problem.evaluate_true(designs[length <= 200]).min().item()
    if "Hartmann" not in type(problem).__name__:
        return problem.optimal_value
    # BoTorch lists the optimum without the constraint, which breaks it in three dimensions.
    inside = {"type": "ineq", "fun": lambda run: 1 - run @ run}
    start = problem.optimizers[0].numpy()
    return optimize.minimize(
        lambda run: problem.evaluate_true(torch.tensor(run)).item(),
        start,
        bounds=problem.bounds.T.numpy(),
        constraints=inside,
        tol=1e-10,
    ).fun


def geometric_mean(values) -> float:
    return float(np.exp(np.log([*values]).mean()))


def record_regrets(studies: list[dict], seeds: int) -> None:
    rows = []
    for name, problem in PROBLEMS.items():
        own, least = [row for row in studies if row["problem"] == name], optimum(problem)
        worst = max(feasible_costs(problem, sobol(problem, 2**17, 0)))
        regrets = {
            loop: np.array([worst if row[loop] is None else row[loop] for row in own]) - least
            for loop in ("ours", "BoTorch", "plain")
        }
        ours, theirs, plain = map(geometric_mean, regrets.values())
        row = {"problem": name, "ours": ours, "BoTorch": theirs, "ours over BoTorch": ours / theirs}
        row["seeds won"] = int((regrets["ours"] < regrets["BoTorch"]).sum())
        row["seeds lost"] = int((regrets["ours"] > regrets["BoTorch"]).sum())
        row |= {
            f"nothing feasible, {loop}": sum(r[loop] is None for r in own) for loop in ("ours", "BoTorch")
        }
        rows.append(row | {"plain": plain / ours})
    table = pd.DataFrame(rows)
    total = {column: int(table[column].sum()) for column in table.select_dtypes(int)}
    total |= {column: geometric_mean(table[column]) for column in ("ours over BoTorch", "plain")}
    method = REGRET.format(seeds=seeds, first=FIRST, batch=BATCH, runs=RUNS)
    record("140-optimise-regret", "Regret under limits", method, [*rows, {"problem": "all"} | total])


def record_safety(studies: list[dict]) -> None:
    checks = pd.DataFrame([check for row in studies for check in row["best"]])
    rows = [
        {"runs": runs, "asked": len(own)}
        | {column: int(own[column].sum()) for column in ("called safe", "safe", "better")}
        | {"share safe": own["safe"].sum() / own["called safe"].sum()}
        for runs, own in [*((int(runs), own) for runs, own in checks.groupby("runs")), ("all", checks)]
    ]
    record("141-optimise-safe", "Designs that `best` calls safe", SAFE.format(studies=len(studies)), rows)


def record_speed() -> None:
    rows = []
    fitted(problem := PROBLEMS["Hartmann 3"], sobol(problem, 4, 0))  # the first fit imports more of torch
    for name, problem in PROBLEMS.items():
        began = time.process_time()
        posterior, goal = fitted(problem, sobol(problem, TIMED_RUNS, 0))
        between = time.process_time()
        posterior.suggest(TIMED_BATCH, **goal)
        row = {"problem": name, "inputs": problem.dim, "results": 1 + problem.num_constraints}
        ended = time.process_time()
        rows.append(row | {"fit": between - began, "suggest": ended - between, "both": ended - began})
    record("142-optimise-speed", "One refit and suggestion", SPEED, rows)


def kept() -> list[dict]:
    return [*map(json.loads, KEPT.read_text(encoding="utf-8").splitlines())] if KEPT.exists() else []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"{__doc__} To start again, delete {KEPT.name}.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--speed", action="store_true", help="time a refit and a suggestion, and stop")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.speed:
        record_speed()
    for seed, name in product(range(0 if options.speed else options.seeds), PROBLEMS):
        if not any((row["problem"], row["seed"]) == (name, seed) for row in kept()):
            row = {"problem": name, "seed": seed} | study(PROBLEMS[name], seed)
            with KEPT.open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)
            print(f"{name}, seed {seed}: {time.process_time():.0f} CPU s so far", flush=True)
        if name == [*PROBLEMS][-1]:
            record_regrets(done := [row for row in kept() if row["seed"] <= seed], seed + 1)
            record_safety(done)
