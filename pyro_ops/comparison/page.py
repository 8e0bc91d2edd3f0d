"""The comparison as a page, and the findings that the command prints."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from pyro_ops.comparison.distances import Draws, Predictions
from pyro_ops.data import Data
from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, legend_above, prepared, thinned
from pyro_ops.posterior import Posterior
from pyro_ops.report import verdict
from pyro_ops.report.page import Finding, embedded, panel, write_page

COLUMNS = {
    "mean_gap": ("Mean gap", "Root-mean-square difference of the means, in NUTS’s standard deviations"),
    "spread_ratio": ("Spread ratio", "Median of the standard deviation over NUTS’s; under 1 is too sure"),
    "spread_gap": ("Spread gap", "Mean absolute logarithm of that ratio"),
    "wasserstein": (
        "Wasserstein",
        "Mean distance between the two distributions, in NUTS’s standard deviations",
    ),
    "nuts_coverage": ("Holds NUTS", "Share of NUTS’s draws inside the method’s 95% interval"),
    "coverage": ("Holds outputs", "Share of the outputs inside the 95% interval, noise included"),
    "seconds": ("Seconds", "On the clock"),
    "cpu_seconds": ("CPU seconds", "Over all processes"),
}
_SETTINGS = ("kind", "latents", "width", "depth", "latent", "components", "cut", "prior_scale", "noise")


def label(row: dict[str, Any]) -> str:
    if row["guide"] == "nuts":
        return "NUTS, half against half"
    if row["objective"] == "RenyiELBO":
        return f"RenyiELBO, α = {row['alpha']:g}"
    names = {"mean-field": "Mean-field", "gauss-newton": "Gauss–Newton", "sde-path": "SDE path"}
    if row["objective"] == "fit":
        return f"The default fit, α = {row['alpha']:g}"
    return f"{names[row['guide']]}, α = {row['alpha']:g}"


def findings(summary: dict[str, Any]) -> Iterator[Finding]:
    """Convergence comes first, since nothing else means much without it."""
    found = summary["nuts"]
    diverging = found["divergences"] / (found["chains"] * found["draws"])
    yield verdict.chains(
        found["chains"], found["max_rhat"] or math.inf, found["min_ess"], diverging, "every prediction"
    )
    guides = [
        row for name, row in summary["methods"].items() if name != "nuts" and row["spread_gap"] is not None
    ]
    if not (found["converged"] and guides):
        return
    overall, in_spread = (min(guides, key=lambda row: row[key]) for key in ("wasserstein", "spread_gap"))
    closest = {"overall": overall} | ({} if in_spread is overall else {"in spread": in_spread})
    for quality, best in closest.items():
        yield Finding(
            "pass" if best["nuts_coverage"] >= 0.9 else "caution",
            f"Closest to NUTS {quality}: {label(best)}.",
            f"Its spread is {best['spread_ratio']:.2f} times NUTS’s, and its 95% intervals hold"
            f" {verdict.percent(best['nuts_coverage'])} of NUTS’s draws.",
        )


def spreads(draws: Draws, reference: Draws, ax: Axes) -> Axes:
    """Each prediction's standard deviation against the one under NUTS."""
    ax = prepared(ax, "spread under NUTS", "spread under the guide")
    x, y = reference.std(0).numpy(), draws.std(0).numpy()
    x, y = x[(x > 0) & (y > 0)], y[(x > 0) & (y > 0)]
    if len(x):
        shown, ends = thinned(ax, len(x), 1000), (min(x.min(), y.min()), max(x.max(), y.max()))
        ax.loglog(ends, ends, color=GREY, linewidth=1)
        ax.scatter(x[shown], y[shown], s=6, color=BLUE, alpha=0.5, linewidths=0)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ends[1] < 100 * ends[0] else (1,)))
            axis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    return ax


def _marginal(draws: np.ndarray, reference: np.ndarray, ax: Axes) -> Axes:
    ax = prepared(ax, "prediction", "density")
    bins = np.histogram_bin_edges(np.concatenate([draws, reference]), 40).tolist()
    ax.hist(reference, bins, density=True, color=GREY, alpha=0.6, label="NUTS")
    ax.hist(draws, bins, density=True, histtype="step", color=BLUE, linewidth=1.5, label="guide")
    ax.locator_params(axis="x", nbins=4)
    legend_above(ax)
    return ax


def _traces(draws: np.ndarray, chains: int, ax: Axes) -> Axes:
    ax = prepared(ax, "draw", "prediction")
    ax.set_prop_cycle(color=[BLUE, ORANGE, GREY, INK])
    for chain in np.array_split(draws, chains):
        ax.plot(chain, linewidth=0.5, alpha=0.8)
    return ax


def write_comparison(
    path: Path, summary: dict[str, Any], posteriors: dict[str, Posterior], data: Data
) -> None:
    reference, chains = Predictions.of(posteriors["nuts"], data).flat(data), summary["nuts"]["chains"]
    spread = reference.std(0).nan_to_num()
    typical = int(spread.argsort()[len(spread) // 2])
    means = np.stack([chain.mean(0) for chain in np.array_split(reference.numpy(), chains)])
    disputed = int((np.ptp(means, axis=0) / spread.clamp(min=1e-300).numpy()).argmax())
    guides = {}
    for name, row in summary["methods"].items():
        if name != "nuts":
            own = Predictions.of(posteriors[name], data).flat(data)
            marginal = _marginal(own[:, typical].numpy(), reference[:, typical].numpy(), panel(4.8, 2.8))
            guides[label(row)] = [
                embedded(spreads(own, reference, panel(4.8, 2.8)), "The guide’s spread against NUTS’s"),
                embedded(marginal, "One prediction under the guide and under NUTS"),
            ]
    verdicts, functions = list(findings(summary)), summary["functions"]
    where = f"{functions['compared']:,} held-out" if functions["held_out"] else "those same"
    columns = [column for column in COLUMNS if summary["methods"]["nuts"][column] is not None]
    write_page(
        "compare.html",
        path,
        title="Guides against NUTS",
        subtitle=f"Fitted to {functions['train']:,} functions, and compared on {where} functions",
        headline="NUTS is a sound reference here"
        if summary["nuts"]["converged"]
        else "NUTS has not converged: do not rely on these distances",
        findings=verdicts,
        columns=[COLUMNS[column] for column in columns],
        rows=[[label(row), *(row[column] for column in columns)] for row in summary["methods"].values()],
        guides=guides,
        traces=embedded(_traces(reference[:, disputed].numpy(), chains, panel()), "Each chain’s draws"),
        settings=[
            (name, summary["model"][name]) for name in _SETTINGS if summary["model"].get(name) is not None
        ]
        + [(name, summary["nuts"][name]) for name in ("chains", "draws")],
    )
