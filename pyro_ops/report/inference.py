"""The files that `infer` writes."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pyro_ops.atomic import replacing
from pyro_ops.inference.findings import FAILURES, diagnostics, evidence
from pyro_ops.inference.result import Inference
from pyro_ops.plots import inference as plots
from pyro_ops.report.page import Finding, Picture, embedded, panel, write_page
from pyro_ops.spreadsheet import write_csv

_MAX_RESULTS_DRAWN = 12
_HEADLINES = {
    "fail": "Do not use these estimates",
    "caution": "The readings can be explained, with cautions",
    "pass": "The readings can be explained, and they determine the inputs",
}


def write_inference(inference: Inference, folder: str | Path) -> None:
    """Write summary.json, report.html, ArviZ's posterior.nc, and draws.csv, which `predict` can read."""
    folder = Path(folder)
    with replacing(folder / "summary.json") as draft:
        draft.write_text(json.dumps(inference.summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    write_csv(folder / "draws.csv", _draws(inference))
    with replacing(folder / "posterior.nc") as draft:
        inference.to_arviz().to_netcdf(str(draft))
    summary, verdict = inference.summary, findings(inference)
    results = np.unique(inference.readings.result)
    read_once, drawn = len(results) == summary["readings"], results[:_MAX_RESULTS_DRAWN]
    write_page(
        "inference.html",
        folder / "report.html",
        title="Inputs inferred from readings",
        subtitle=f"{summary['readings']:,} readings, {len(inference.draws)} unknown inputs",
        headline=_HEADLINES[verdict[0].grade],
        findings=verdict,
        tables=tables(summary),
        pairs=_pairs(inference),
        all_paired=len(inference.draws) <= plots.MAX_PAIRED,
        fits=[_single_readings(inference)] if read_once else [_fit(inference, result) for result in drawn],
        undrawn=0 if read_once else len(results) - len(drawn),
    )


def findings(inference: Inference) -> list[Finding]:
    """The cautions, gravest first, and then the checks that were passed."""

    def sentence(text: str) -> str:
        named = text.startswith(tuple(f"{name} " for name in inference.draws))
        return f"{text if named else text[0].upper() + text[1:]}."

    summary, cautions = inference.summary, inference.cautions
    found = [
        Finding("fail" if kind in FAILURES else "caution", sentence(claim), sentence(detail))
        for kind, claim, detail in sorted(cautions, key=lambda caution: caution.kind not in FAILURES)
    ]
    if not {"unexplained", "unchecked"} & {caution.kind for caution in cautions}:
        allowed = ", given a discrepancy" if summary["discrepancy"] else ""
        found.append(Finding("pass", f"The readings can be explained{allowed}.", sentence(evidence(summary))))
    if summary["nuts"]["converged"]:
        found.append(Finding("pass", "The chains agree.", f"{diagnostics(summary)}."))
    return found


def tables(summary: dict[str, Any]) -> dict[str, list[list[str]]]:
    """The estimates, each table under its title and with a header. Several modes also get one each."""

    def rows(estimates: dict[str, Any]) -> list[list[str]]:
        found = [["", "mean", f"{100 * summary['level']:g}% interval"]]
        for name, mean in estimates["mean"].items():
            low, high = estimates["lower"][name], estimates["upper"][name]
            # Enough digits to show two of the interval's width.
            digits = 2 + math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))) if high > low else 4
            digits = max(digits, 4)
            found.append([name, f"{mean:.{digits}g}", f"{low:.{digits}g} to {high:.{digits}g}"])
        return found

    header, *body = rows(summary)
    whole = [[*header, "prior", "spread left"]]
    for row, (name, (low, high)) in zip(body, summary["bounds"].items(), strict=True):
        note = ", undetermined" * (name in summary["undetermined"]) + ", at a bound" * (
            name in summary["at_bound"]
        )
        whole.append(
            [*row, f"{low:.4g} to {high:.4g}", f"{min(summary['remaining_spread'][name], 1):.0%}{note}"]
        )
    if len(summary["modes"]) == 1:
        return {"Estimates": whole}
    modes = enumerate(summary["modes"], 1)
    return {"All modes together": whole} | {
        f"Mode {n}, with probability {m['probability']:.2f}": rows(m) for n, m in modes
    }


def _draws(inference: Inference) -> dict[str, Any]:
    """Every input but those that differ between the tests."""
    unknowns, readings = inference.unknowns, inference.readings
    shares = inference.chains.shares.reshape(-1, inference.chains.shares.shape[-1])[:, : len(unknowns)]
    runs, shared = (
        unknowns.runs(shares, readings)[:, 0],
        np.ptp(unknowns.runs(shares[:1], readings)[0], axis=0) == 0,
    )
    return {
        column.name: np.array(column.categories)[values.astype(int)] if column.categories else values
        for column, values, kept in zip(unknowns.inputs, runs.T, shared, strict=True)
        if kept
    }


def _pairs(inference: Inference) -> Picture:
    side = 1.6 * min(len(inference.draws), plots.MAX_PAIRED) + 1.6
    figure = Figure(figsize=(side, 0.85 * side), layout="constrained")
    plots.pairs(inference, figure)
    return embedded(figure.axes[0], "The posterior of each unknown input, and of each pair of them")


def _single_readings(inference: Inference) -> Picture:
    ax = panel(height=1 + 0.3 * len(inference.readings.values))
    plots.single_readings(inference, ax)
    return embedded(ax, "Each reading less the model's value")


def _fit(inference: Inference, result: int) -> Picture:
    figure = Figure(figsize=(4.8, 4.2), layout="constrained")
    plots.fit(inference, result, figure)
    return embedded(
        figure.axes[0], f"The readings of {inference.results[result].name}, and the model's values"
    )
