"""The α-VI paper's Tables 2, 3 and 4, and its figures. Run it again to continue."""

import argparse
from collections import defaultdict

import joblib
import numpy as np
import paper_figures as paper
from paper_figures import ALPHAS, COLUMNS, FREE, PAPER, ROWS, SLOW
from paper_runs import DRAWS, kept_runs, run_missing, splits_of
from record import record
from scipy import stats

from pyro_ops.problems import PROBLEMS
from pyro_ops.ridge import ridge

SET_UP = """Mean ± standard deviation over {seeds} seeds, each trained for {budget} on one core; a fit takes
{seconds:.0f} CPU seconds on average. {failed} of {runs} runs failed, and none was discarded. Each run is in
`experiments/results/60-paper-runs.csv`. Widths, depths and data sizes are those of the paper, with the
mean-field guide, the prior N(0, 1), a noise field and no calibration. "Slow" scales are `fit`'s, which stay
near their start (the median is {slow:.1e}). "Free" ones learn a hundred times faster, and grow until the
likelihood stops them (median {free:.1e}), as the objective asks. Our set-up differs in these ways: SOAP
on minibatches with one particle and the closed-form divergence, in place of 10,000 full-batch Adam steps with
25; SiLU, a linear path through the branch, and boundary and Fourier features in the trunk; standardised data;
the noise field fitted after the mean; 8% of the training functions held out to stop and to set the noise
level; a length scale of 0.5 for the two ODEs, which the paper does not state; 2,000 test functions for the
ODEs and 200 for the PDEs, with {draws} weight draws. The deterministic network is a point estimate under the
same prior. Least squares is ridge regression on the same training functions, but it is given their whole
grid."""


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
    for scales, method in ROWS:
        rows.append(row := {"scales": scales if method in ALPHAS else None, "α": method})
        for column in columns:
            ours, theirs = scores[column, scales, method], PAPER.get((column, method))
            spread = np.std(ours, ddof=1) if len(ours) > 1 else np.nan
            row[heading(column)] = cell(column, np.mean(ours), spread) if ours else "failed"
            row[f"{heading(column)}, paper"] = theirs and cell(column, *theirs)
    if baseline := {heading(column): linear[column] for column in columns if column in linear}:
        rows.append({"α": "least squares", **baseline})
    return rows


def within_seeds(values: np.ndarray, best: int) -> float:
    """The one-sided p of row `best` against row 0, when each column is a seed with an effect of its own."""
    residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
    others, seeds = len(values) - 1, values.shape[1]
    freedom = others * (seeds - 1)
    error = np.sqrt(2 / seeds * np.square(residuals).sum() / freedom)
    return min(1.0, others * float(stats.t.sf((values[0] - values[best]).mean() / error, freedom)))


def against_kl(column: tuple, scales: str, scores: dict) -> dict:
    """Dunnett's one-sided test, which allows for the best of ten α having been picked."""
    found = {alpha: scores[column, scales, alpha] for alpha in ALPHAS}
    transform = np.log if column[2] == "nmse" else np.asarray
    groups = {alpha: transform(values) for alpha, values in found.items() if len(values) > 1}
    row = {"scales": scales, "problem": column[0], "set": column[1], "metric": column[2].upper()}
    if (kl := groups.pop("1", None)) is None or not groups:
        return row
    best = min(groups, key=lambda alpha: groups[alpha].mean())
    chances = stats.dunnett(*groups.values(), control=kl, alternative="less", random_state=0).pvalue
    row |= {"best α ≠ 1": best, "its mean": np.mean(found[best]), "KL": np.mean(found["1"])}
    place = list(groups).index(best)
    row |= {"KL's spread": np.std(found["1"], ddof=1), "p": float(chances[place])}
    if len({len(values) for values in found.values()}) == 1:
        row["p, seed by seed"] = within_seeds(np.stack([kl, *groups.values()]), 1 + place)
    return row


def claim(rows: list[dict]) -> str:
    verdicts = []
    for scales in (SLOW, FREE):
        tested = [row for row in rows if "p" in row and row["scales"] == scales]
        if not tested:
            return "One seed cannot show whether α ≠ 1 beats KL."
        across, within = (
            [float(row["best α ≠ 1"]) for row in tested if row.get(p, 1) < 0.05 / len(tested)]
            for p in ("p", "p, seed by seed")
        )
        winners = f", with α from {min(within):g} to {max(within):g}" if within else ""
        verdicts.append(f"""**With {scales} scales, α ≠ 1 beats KL by more than the noise between seeds in
            {len(across) or "none"} of {len(tested)} comparisons, and seed by seed in
            {len(within) or "none"}{winners}.**""")
    return f"""{" ".join(verdicts)} p is from Dunnett's one-sided test of every α against α = 1, on NLL or log
    NMSE. A seed gives every α the same initial weights and batches, so the last column first removes each
    seed's own effect, and multiplies p by the number of α tried. Either must be below 0.05 after Bonferroni's
    correction for the {len(tested)} comparisons. The pictures are of the slow scales at the paper's best
    α."""


def shifted_note(scores: dict) -> str:
    errors = [column for column in paper.SHIFTED if column[2] == "nmse"]
    ratios = " and ".join(f"{np.mean(scores[c, SLOW, '1']) / PAPER[c, '1'][0]:.1f}" for c in errors)
    return f"""The same runs. At α = 1 with slow scales, our errors are {ratios} times the paper's:
    [the next table](#why-table-4-differs) says why. We use the standard rational-quadratic kernel. The
    default guide's error bars on these inputs are [above](#deeponet-unfamiliar-inputs)."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=joblib.cpu_count(), help="runs at once, one core each")
    limit = parser.add_mutually_exclusive_group()
    limit.add_argument("--steps", type=int, default=600, help="for each run")
    limit.add_argument("--seconds", type=float, help="of training for each run, in place of --steps")
    options = parser.parse_args()
    budget = {"max_seconds": options.seconds} if options.seconds else {"steps": options.steps}
    label = f"{options.seconds:g} s" if options.seconds else f"{options.steps} steps"

    tests = {name: splits_of(name) for name in paper.PROBLEMS}
    run_missing(tests, budget, label, options.seeds, options.jobs)
    runs, scores = kept_runs(label, options.seeds), defaultdict(list)
    finished = sorted((row for row in runs if not row["error"]), key=lambda row: int(row["seed"]))
    for row in finished:
        for column in COLUMNS:
            if column[0] == row["problem"]:
                scores[column, row["scales"], row["method"]].append(float(row[" ".join(column[1:])]))
    linear = {k: v for name in tests for k, v in least_squares(name, tests[name]).items()}

    facts = {"seeds": options.seeds, "budget": label, "runs": len(runs), "failed": len(runs) - len(finished)}
    facts |= {"seconds": np.mean([float(row["cpu_seconds"]) for row in finished]), "draws": DRAWS}
    for scales in (SLOW, FREE):
        sizes = [row["median_scale"] for row in finished if row["scales"] == scales]
        facts[scales] = np.median([float(size) for size in sizes if size])
    set_up = SET_UP.format(**facts)
    same = "The same runs. NLL is for one point, under a Gaussian with the predicted mean and variance."
    for name, title, method, columns in (
        ("60-paper-nmse", "Table 2: test NMSE", set_up, paper.NMSE),
        ("61-paper-nll", "Table 3: test NLL", same, paper.NLL),
        (
            "62-paper-shifted",
            "Table 4: advection-diffusion out of distribution",
            shifted_note(scores),
            paper.SHIFTED,
        ),
    ):
        paper.draw_scores(name, columns, scores)
        record(name, f"The α-VI paper's {title}", method, table(columns, scores, linear))
    paper.draw_divergence("63-paper-claim-divergence")
    rows = [against_kl(column, scales, scores) for scales in (SLOW, FREE) for column in COLUMNS]
    record("63-paper-claim", "Does α ≠ 1 beat KL?", claim(rows), rows)
    print(" ".join(claim(rows).split()))


if __name__ == "__main__":
    main()
