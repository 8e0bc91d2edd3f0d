"""The α-VI paper's Tables 2, 3 and 4, and its figures. Run it again to continue."""

import argparse
from collections import defaultdict

import numpy as np
import paper_figures as paper
from paper_figures import ALPHAS, COLUMNS, METHODS, PAPER, POOLED
from paper_runs import PAIRS, all_rows
from record import record
from scipy import stats

SETTLING_ALPHAS, LONGER = ("0.5", "1", "3"), 4
SET_UP = """Lone, De and Nayek train a mean-field DeepONet at eleven values of α. This repeats their study,
and quotes their rows. It is not what `fit` does by default, which is to [train once and solve for the
variances](../error-bars.md#where-they-come-from). Figures are the mean ± standard deviation over {seeds}
seeds of {steps:,} steps, about {seconds:.0f} CPU seconds a fit. No run was left out, and each is in
`experiments/results/60-paper-runs.csv`. The networks are those of `--preset paper`, with the paper's data
sizes, the prior N(0, 1) and no calibration. To make {runs} fits affordable, the set-up differs in these ways:
SOAP on minibatches with one mirrored pair of draws and the closed-form divergence, in place of 10,000
full-batch Adam steps with 25 draws; one noise level in place of a field; and 2,000 test functions for the
ODEs and 200 for the PDEs, with {draws} weight draws. Each log scale is learned as its own term plus terms
that its row, column and layer share, because scales that learn alone stay far from their optimum. The
deterministic network is a point estimate under the same prior."""
SETTLING = """The first seed, at the study's length and at {longer} times that. At an optimum, the
likelihood's pull on all the log scales together equals the prior's push, so the balance is 1. Scales that are
still growing have a balance near 0. Coverage is of the 95% interval, with no calibration. The scales settle
long before the means, whose error keeps falling with more steps."""
NLL = "The same runs. NLL is for one point, under a Gaussian with the predicted mean and variance."
SHIFTED = """The same runs, with the standard rational-quadratic kernel. NMSE divides each function's error by
its own norm and averages; "pooled" divides all the error by all the norm. A solution decays to its spatial
mean, so the few whose mean is near zero dominate the first. The paper does not say which it reports. Its
figures here are no worse than its Table 2's for familiar inputs, which suggests the second. The default
guide's error bars on these inputs are [elsewhere](deeponet.md#unfamiliar-inputs)."""


def heading(column: tuple) -> str:
    problem, split, metric = column
    return (
        problem
        if split == "test"
        else f"{split.removeprefix('ood-')} {metric.upper().replace('POOLED_NMSE', 'pooled')}"
    )


def cell(column: tuple, mean: float, spread: float) -> str:
    return f"{mean:.2e} ± {spread:.1e}" if "nmse" in column[2] else f"{mean:.3f} ± {spread:.3f}"


def table(columns: list[tuple], scores: dict) -> list[dict]:
    rows = []
    for method in METHODS:
        ours = {
            heading(c): cell(c, np.mean(scores[c, method]), np.std(scores[c, method], ddof=1))
            for c in columns
        }
        rows.append({"from": "ours", "α": method, **ours})
    for method in METHODS:
        if quoted := {heading(c): cell(c, *PAPER[c, method]) for c in columns if (c, method) in PAPER}:
            rows.append({"from": "the paper", "α": method, **quoted})
    return rows


def against_kl(column: tuple, scores: dict) -> dict:
    """Paired t-tests over the seeds, for the best α and for the one that was best in the paper."""
    relative = column[2] == "nmse"
    values = {alpha: (np.log if relative else np.asarray)(scores[column, alpha]) for alpha in ALPHAS}
    kl = values.pop("1")
    chances = {
        alpha: float(stats.ttest_rel(own, kl, alternative="less").pvalue) for alpha, own in values.items()
    }

    def gain(alpha: str) -> str:
        difference = (values[alpha] - kl).mean()
        return f"× {np.exp(difference):.2f}" if relative else f"{difference:+.3f}"

    best = min(values, key=lambda alpha: values[alpha].mean())
    theirs = min((alpha for alpha in values if (column, alpha) in PAPER), key=lambda a: PAPER[column, a][0])
    level = 0.05 / len(values) / len(COLUMNS)
    row = {"problem": column[0], "set": column[1], "metric": column[2].upper()}
    row |= {"α that beat KL": ", ".join(alpha for alpha in values if chances[alpha] < level) or "none"}
    row |= {"α that lost": ", ".join(alpha for alpha in values if 1 - chances[alpha] < level) or "none"}
    row |= {"best α ≠ 1": best, "against KL": gain(best), "p": chances[best]}
    return row | {"the paper's best": theirs, "that against KL": gain(theirs), "its p": chances[theirs]}


def claim(rows: list[dict]) -> str:
    wins = sum(row["α that beat KL"] != "none" for row in rows)
    return f"""**Some α ≠ 1 beats KL in {wins or "none"} of {len(rows)} comparisons.** A seed gives every α
    the same initial weights, batches and draws, so each p is from a one-sided paired t-test over the seeds,
    on NLL or log NMSE. A win or a loss needs p under 0.05 after Bonferroni's correction for all
    {len(rows) * (len(ALPHAS) - 1)} tests. "Against KL" is the ratio of the NMSEs, or the difference of the
    NLLs. The pictures are of the first seed at α = 1, and of the divergence."""


def settling(runs: list[dict]) -> list[dict]:
    chosen = [row for row in runs if row["seed"] == "0" and row["method"] in SETTLING_ALPHAS]
    chosen.sort(
        key=lambda row: (paper.PROBLEMS.index(row["problem"]), float(row["method"]), int(row["steps"]))
    )
    figures = {"median scale": "median_scale", "balance": "balance", "NMSE": "test nmse", "NLL": "test nll"}
    figures["coverage"] = "test coverage"
    return [
        {"problem": row["problem"], "α": row["method"], "steps": int(row["steps"])}
        | {title: float(row[column]) for title, column in figures.items()}
        for row in chosen
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--steps", type=int, default=1500, help="for each run")
    options = parser.parse_args()
    wanted = [
        (name, options.steps, seed, METHODS) for seed in range(options.seeds) for name in paper.PROBLEMS
    ]
    longer = [(name, LONGER * options.steps, 0, SETTLING_ALPHAS) for name in paper.PROBLEMS]
    everything, scores = all_rows(wanted[:4] + longer + wanted[4:]), defaultdict(list)
    runs = [
        row for row in everything if int(row["steps"]) == options.steps and int(row["seed"]) < options.seeds
    ]
    for row in sorted(runs, key=lambda row: int(row["seed"])):
        for column in COLUMNS + POOLED:
            if column[0] == row["problem"]:
                scores[column, row["method"]].append(float(row[" ".join(column[1:])]))

    facts = vars(options) | {"runs": len(runs), "draws": 2 * PAIRS}
    facts["seconds"] = np.mean([float(row["cpu_seconds"]) for row in runs])
    for name, title, method, columns, undrawn in (
        ("60-paper-nmse", "Table 2: test NMSE", SET_UP.format(**facts), paper.NMSE, []),
        ("61-paper-nll", "Table 3: test NLL", NLL, paper.NLL, []),
        (
            "62-paper-shifted",
            "Table 4: advection-diffusion out of distribution",
            SHIFTED,
            paper.SHIFTED,
            POOLED,
        ),
    ):
        paper.draw_scores(name, columns, scores)
        record(name, title, method, table(columns + undrawn, scores))
    paper.draw_divergence("63-paper-claim-divergence")
    rows = [against_kl(column, scores) for column in COLUMNS]
    record("63-paper-claim", "Does α ≠ 1 beat KL?", claim(rows), rows)
    record(
        "64-paper-settling", "Has the guide settled?", SETTLING.format(longer=LONGER), settling(everything)
    )


if __name__ == "__main__":
    main()
