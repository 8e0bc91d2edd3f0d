"""The α-VI paper's Tables 2, 3 and 4, and its figures. Run it again to continue."""

import argparse
from collections import defaultdict

import joblib
import numpy as np
import paper_figures as paper
from paper_figures import ALPHAS, COLUMNS, FREE, PAPER, POINT, POOLED, SLOW
from paper_runs import DRAWS, all_runs, splits_of
from record import record
from scipy import stats

SET_UP = """Lone, De and Nayek train a mean-field DeepONet at each α. This repeats their study at {alphas} of
their eleven values (`--alphas` takes the others); their rows are quoted. It is not what `fit` does by
default, which is to [train once and solve for the variances](../error-bars.md#where-they-come-from).
Figures are the mean ± standard deviation over {seeds} seeds of {steps} steps, about {seconds:.0f} CPU
seconds a fit; {failed} of {runs} runs failed, and each is in `experiments/results/60-paper-runs.csv`. Widths,
depths and data sizes are the paper's, with the prior N(0, 1), a noise field and no calibration. "Slow" scales
learn at `fit`'s rate, and stay near their start (the median is {slow:.1e}). "Free" ones learn a hundred times
faster, and grow until the likelihood stops them (median {free:.1e}), as the objective asks. The set-up
differs in these ways: SOAP on minibatches with one particle and the closed-form divergence, in place of
10,000 full-batch Adam steps with 25; SiLU, a linear path through the branch, and boundary and Fourier
features in the trunk; standardised data; the noise field fitted after the mean; 8% of the training functions
held out to stop and to set the noise level; a length scale of 0.5 for the two ODEs, which the paper does not
state; 2,000 test functions for the ODEs and 200 for the PDEs, with {draws} weight draws. The deterministic
network is a point estimate under the same prior."""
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


def table(columns: list[tuple], scores: dict, alphas: list[str]) -> list[dict]:
    rows = []
    for scales, method in paper.variants(alphas):
        rows.append(row := {"from": "ours" if method == POINT else f"ours, {scales}", "α": method})
        for column in columns:
            ours = scores[column, scales, method]
            spread = np.std(ours, ddof=1) if len(ours) > 1 else np.nan
            row[heading(column)] = cell(column, np.mean(ours), spread) if ours else "failed"
    for method in [*alphas, POINT]:
        if quoted := {heading(c): cell(c, *PAPER[c, method]) for c in columns if (c, method) in PAPER}:
            rows.append({"from": "the paper", "α": method, **quoted})
    return rows


def within_seeds(values: np.ndarray, best: int) -> float:
    """The one-sided p of row `best` against row 0, when each column is a seed with an effect of its own."""
    residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
    others, seeds = len(values) - 1, values.shape[1]
    freedom = others * (seeds - 1)
    error = np.sqrt(2 / seeds * np.square(residuals).sum() / freedom)
    return min(1.0, others * float(stats.t.sf((values[0] - values[best]).mean() / error, freedom)))


def against_kl(column: tuple, scales: str, scores: dict, alphas: list[str]) -> dict:
    """Dunnett's one-sided test, which allows for the best α having been picked."""
    found = {alpha: scores[column, scales, alpha] for alpha in alphas}
    transform = np.log if column[2] == "nmse" else np.asarray
    groups = {alpha: transform(values) for alpha, values in found.items() if len(values) > 1}
    row = {"scales": scales, "problem": column[0], "set": column[1], "metric": column[2].upper()}
    if (kl := groups.pop("1", None)) is None or not groups:
        return row
    best = min(groups, key=lambda alpha: groups[alpha].mean())
    chances = stats.dunnett(*groups.values(), control=kl, alternative="less", random_state=0).pvalue
    place = list(groups).index(best)
    row |= {"best α ≠ 1": best, "p": float(chances[place])}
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
        winners = ", with α = " + " or ".join(f"{alpha:g}" for alpha in sorted(set(within))) if within else ""
        verdicts.append(f"""**With {scales} scales, α ≠ 1 beats KL by more than the noise between seeds in
            {len(across) or "none"} of {len(tested)} comparisons, and seed by seed in
            {len(within) or "none"}{winners}.**""")
    return f"""{" ".join(verdicts)} p is from Dunnett's one-sided test of every α against α = 1, on NLL or log
    NMSE. A seed gives every α the same initial weights and batches, so the last column first removes each
    seed's own effect, and multiplies p by the number of α tried. Either must be below 0.05 after Bonferroni's
    correction for the {len(tested)} comparisons. The pictures are of the slow scales at α = 1, and of
    the divergence."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alphas", nargs="+", choices=ALPHAS, default=list(ALPHAS), help="1 is always run")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=joblib.cpu_count(), help="runs at once, one core each")
    parser.add_argument("--steps", type=int, default=600, help="for each run")
    options = parser.parse_args()
    alphas = sorted({"1", *options.alphas}, key=float)

    tests = {name: splits_of(name) for name in paper.PROBLEMS}
    runs, scores = all_runs(tests, alphas, options.steps, options.seeds, options.jobs), defaultdict(list)
    finished = [row for row in runs if not row["error"]]
    for row in finished:
        for column in COLUMNS + POOLED:
            if column[0] == row["problem"]:
                scores[column, row["scales"], row["method"]].append(float(row[" ".join(column[1:])]))

    facts = vars(options) | {"alphas": len(alphas), "runs": len(runs), "failed": len(runs) - len(finished)}
    facts |= {"seconds": np.mean([float(row["cpu_seconds"]) for row in finished]), "draws": DRAWS}
    for scales in (SLOW, FREE):
        sizes = [row["median_scale"] for row in finished if row["scales"] == scales]
        facts[scales] = np.median([float(size) for size in sizes if size])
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
        record(name, title, method, table(columns + undrawn, scores, alphas))
    paper.draw_divergence("63-paper-claim-divergence")
    rows = [against_kl(column, scales, scores, alphas) for scales in (SLOW, FREE) for column in COLUMNS]
    record("63-paper-claim", "Does α ≠ 1 beat KL?", claim(rows), rows)
    print(" ".join(claim(rows).split()))


if __name__ == "__main__":
    main()
