"""The α-VI paper's Tables 2, 3 and 4, and its figures. Run it again to continue."""

import argparse
import csv
import time
import warnings
from collections import defaultdict

import joblib
import numpy as np
import paper_figures as paper
from paper_figures import ALPHAS, METHODS, PAPER, POINT
from record import COMMIT, RESULTS, record
from scipy.stats import dunnett
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.problems import PROBLEMS
from pyro_ops.ridge import ridge

RUNS = RESULTS / "60-paper-runs.csv"
COLUMNS = paper.NMSE + paper.NLL + paper.SHIFTED
SCORES = list(dict.fromkeys(f"{split} {metric}" for _, split, metric in COLUMNS))
FIELDS = ["problem", "method", "seed", "budget", "commit", "steps", "seconds", *SCORES, "error"]
TEST_FUNCTIONS = {1: 2000, 2: 200}  # by the number of coordinates
DRAWS = 8
SET_UP = """Mean ± standard deviation over {seeds} seeds, each trained for {budget} on one core; a run takes
{seconds:.0f} s on average. {failed} of {runs} runs failed, and none was discarded. Each run is in
`experiments/results/60-paper-runs.csv`. Widths, depths and data sizes are those of the paper, with the
mean-field guide, the prior N(0, 1), a noise field and no calibration. Our set-up differs in these ways: SOAP
on minibatches with one particle and the closed-form divergence, in place of 10,000 full-batch Adam steps with
25; SiLU, a linear path through the branch, and boundary and Fourier features in the trunk; standardised data;
the noise field fitted after the mean; 8% of the training functions held out to stop and to set the noise
level; a length scale of 0.5 for the two ODEs, which the paper does not state; 2,000 test functions for the
ODEs and 200 for the PDEs. The deterministic network is a point estimate under the same prior. Least squares
is ridge regression on the same training functions, but it is given their whole grid."""


def splits_of(name: str) -> dict[str, pyro_ops.Data]:
    problem = PROBLEMS[name]
    shifted = {split: problem.sample(split) for own, split, _ in paper.SHIFTED[::2] if own == name}
    return {"test": problem.sample("test", TEST_FUNCTIONS[problem.coords.shape[1]]), **shifted}


def run(name: str, method: str, seed: int, train, tests: dict, budget: dict) -> dict:
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    problem, began = PROBLEMS[name], time.monotonic()
    row = {"problem": name, "method": method, "seed": seed}
    sizes = {"width": problem.paper_width, "depth": problem.paper_depth, "latent": problem.paper_width}
    noise = "learned" if method == POINT else "field"
    model = pyro_ops.DeepONet(train, **sizes, periodic=problem.periodic, prior_scale=1.0, noise=noise)
    how = {"guide": "point"} if method == POINT else {"guide": "mean-field", "alpha": float(method)}
    how |= {"seed": seed, "split_seed": 0, "validation": 0.08, "calibrate": False, "progress": False}
    try:
        posterior = pyro_ops.fit(model, train, **how, **budget)
    except (pyro_ops.FitError, pyro_ops.InputError) as error:
        return row | {"error": f"{type(error).__name__}: {error}"}
    if posterior.summary["interrupted"]:
        raise KeyboardInterrupt
    for split, test in tests.items():
        scores = posterior.evaluate(test, draws=DRAWS)
        row |= {f"{split} {metric}": f"{scores[metric]:.5g}" for metric in ("nmse", "nll")}
    row |= {"steps": posterior.summary["steps"], "seconds": round(time.monotonic() - began, 1)}
    if seed == 0 and method == paper.papers_best(name)[0]:
        paper.draw_prediction(f"63-paper-claim-{name}", f"{name}, α = {method}", posterior, tests["test"])
    return row


def kept_runs(budget: str, seeds: int) -> list[dict]:
    with RUNS.open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["budget"] == budget and int(row["seed"]) < seeds]


def run_missing(tests: dict, budget: dict, label: str, seeds: int, jobs: int) -> None:
    if not RUNS.exists():
        RUNS.write_text(",".join(FIELDS) + "\n")
    done = {(row["problem"], row["method"], int(row["seed"])) for row in kept_runs(label, seeds)}
    wanted = [(name, method, seed) for seed in range(seeds) for name in tests for method in METHODS]
    train = {name: PROBLEMS[name].sample() for name in tests}
    tasks = [joblib.delayed(run)(*k, train[k[0]], tests[k[0]], budget) for k in wanted if k not in done]
    with joblib.parallel_config("loky", inner_max_num_threads=1), RUNS.open("a", encoding="utf-8") as file:
        writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
        rows = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(tasks)
        for row in tqdm(rows, "runs", len(wanted), initial=len(wanted) - len(tasks)):
            writer.writerow(row | {"budget": label, "commit": COMMIT})
            file.flush()


def least_squares(name: str, tests: dict) -> dict:
    problem = PROBLEMS[name]
    train = problem.sample(points=len(problem.coords))
    slopes, scores = ridge(train.inputs, train.outputs)[0], {}
    for split, test in tests.items():
        errors = test.inputs.double() @ slopes[:-1] + slopes[-1] - test.outputs
        scores[name, split, "nmse"] = float((errors.square().sum(1) / test.outputs.square().sum(1)).mean())
    return scores


def heading(column: tuple) -> str:
    problem, split, metric = column
    return problem if split == "test" else f"{split.removeprefix('ood-')} {metric.upper()}"


def cell(column: tuple, mean: float, spread: float) -> str:
    return f"{mean:.2e} ± {spread:.1e}" if column[2] == "nmse" else f"{mean:.3f} ± {spread:.3f}"


def table(columns: list[tuple], scores: dict, linear: dict) -> list[dict]:
    rows = []
    for method in METHODS:
        rows.append(row := {"α": method})
        for column in columns:
            ours, theirs = scores[column, method], PAPER.get((column, method))
            spread = np.std(ours, ddof=1) if len(ours) > 1 else np.nan
            row[heading(column)] = cell(column, np.mean(ours), spread) if ours else "failed"
            row[f"{heading(column)}, paper"] = theirs and cell(column, *theirs)
    if baseline := {heading(column): linear[column] for column in columns if column in linear}:
        rows.append({"α": "least squares", **baseline})
    return rows


def against_kl(column: tuple, scores: dict) -> dict:
    """Dunnett's one-sided test, which allows for the best of ten α having been picked."""
    scale = np.log if column[2] == "nmse" else np.asarray
    groups = {alpha: scale(scores[column, alpha]) for alpha in ALPHAS if len(scores[column, alpha]) > 1}
    row = {"problem": column[0], "set": column[1], "metric": column[2].upper()}
    if (kl := groups.pop("1", None)) is None or not groups:
        return row
    best = min(groups, key=lambda alpha: groups[alpha].mean())
    chances = dunnett(*groups.values(), control=kl, alternative="less", random_state=0).pvalue
    means = {
        "best α ≠ 1": best,
        "its mean": np.mean(scores[column, best]),
        "KL": np.mean(scores[column, "1"]),
    }
    spread = np.std(scores[column, "1"], ddof=1)
    return row | means | {"KL's spread": spread, "p": float(chances[list(groups).index(best)])}


def claim(rows: list[dict]) -> str:
    tested = [row for row in rows if "p" in row]
    if not tested:
        return "One seed cannot show whether α ≠ 1 beats KL."
    alone = sum(row["p"] < 0.05 for row in tested)
    firm = [f"{r['problem']} ({r['set']} {r['metric']})" for r in tested if r["p"] < 0.05 / len(tested)]
    verdict = f"holds here for {', '.join(firm)}" if firm else "does not survive the noise between seeds here"
    return f"""**The claim that α ≠ 1 beats KL {verdict}.** Of {len(tested)} comparisons, {alone} have p <
    0.05, and {len(firm)} remain after Bonferroni's correction. p is from Dunnett's one-sided test of
    every α against α = 1, on NLL or log NMSE. Few seeds can miss a small effect."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=joblib.cpu_count(), help="runs at once, one core each")
    limit = parser.add_mutually_exclusive_group()
    limit.add_argument("--steps", type=int, default=1200, help="for each run")
    limit.add_argument("--seconds", type=float, help="of training for each run, in place of --steps")
    options = parser.parse_args()
    budget = {"max_seconds": options.seconds} if options.seconds else {"steps": options.steps}
    label = f"{options.seconds:g} s" if options.seconds else f"{options.steps} steps"

    tests = {name: splits_of(name) for name in paper.PROBLEMS}
    run_missing(tests, budget, label, options.seeds, options.jobs)
    runs, scores = kept_runs(label, options.seeds), defaultdict(list)
    finished = [row for row in runs if not row["error"]]
    for row in finished:
        for column in COLUMNS:
            if column[0] == row["problem"]:
                scores[column, row["method"]].append(float(row[" ".join(column[1:])]))
    linear = {k: v for name in tests for k, v in least_squares(name, tests[name]).items()}

    seconds, failed = np.mean([float(row["seconds"]) for row in finished]), len(runs) - len(finished)
    set_up = SET_UP.format(seeds=options.seeds, budget=label, seconds=seconds, failed=failed, runs=len(runs))
    same = "The same runs. NLL is for one point, under a Gaussian with the predicted mean and variance."
    for name, title, method, columns in (
        ("60-paper-nmse", "Table 2: test NMSE", set_up, paper.NMSE),
        ("61-paper-nll", "Table 3: test NLL", same, paper.NLL),
        ("62-paper-shifted", "Table 4: advection-diffusion out of distribution", same, paper.SHIFTED),
    ):
        paper.draw_scores(name, columns, scores)
        record(name, f"The α-VI paper's {title}", method, table(columns, scores, linear))
    paper.draw_divergence("63-paper-claim-divergence")
    rows = [against_kl(column, scores) for column in COLUMNS]
    record("63-paper-claim", "Does α ≠ 1 beat KL?", claim(rows), rows)
    print(" ".join(claim(rows).split()))


if __name__ == "__main__":
    main()
