"""Plain findings from the scores. docs/diagnostics.md lists the thresholds."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import binom

from pyro_ops.console import digits_for
from pyro_ops.errors import Caution
from pyro_ops.metrics import converged, reliability_bins
from pyro_ops.plots.assessment import Assessment
from pyro_ops.report.page import Finding
from pyro_ops.ridge import does_as_well

_HEADLINES = {
    "fail": "Do not rely on this model for these inputs",
    "caution": "Use this model with care",
    "pass": "This model passes every check on these inputs",
}
MIN_FUNCTIONS = 20
_CHANCE = 0.025  # a shortfall less likely than this is not put down to the sample
_LARGE_ERROR, _USELESS_ERROR = 0.3, 0.9  # of the outputs' spread
_MAX_ECE = 0.05


class Verdict(str):
    """A report's headline, with the findings that stop it from passing."""

    reasons: list[Finding]


def ranked(findings: Iterable[Finding]) -> tuple[Verdict, list[Finding]]:
    """The headline, and the findings with the gravest first."""
    ordered = sorted(findings, key=lambda finding: list(_HEADLINES).index(finding.grade))
    headline = Verdict(_HEADLINES[ordered[0].grade])
    headline.reasons = [finding for finding in ordered if finding.grade == ordered[0].grade != "pass"]
    return headline, ordered


def _tolerance(level: float) -> float:
    """The shortfall of coverage that is tolerated: 0.02 at a level of 0.95."""
    return min(0.05, 0.4 * (1 - level))


def percent(share: float) -> str:
    return f"{100 * share:.{digits_for(share, 3)}g}%" if share < 10 else f"{share:,.0%}"


def coverage(
    covered: Float[np.ndarray, " functions"],
    observed: Float[np.ndarray, " functions"],
    level: float,
    where: str = "",
) -> Finding:
    covered, observed = covered[observed > 0], observed[observed > 0]
    share, functions = covered.sum() / observed.sum(), len(observed)
    # A function's errors move together, so the sample is of functions, not of points.
    spread = (
        math.sqrt(np.square(covered - share * observed).sum() * functions / max(functions - 1, 1))
        / observed.sum()
    )
    evidence = f"The {percent(level)} interval holds {percent(share)} of the outputs{where}."
    if share < level - _tolerance(level):
        if share + 2 * spread < level and functions > 1:
            return Finding("fail", "The intervals are too narrow.", evidence)
        return Finding(
            "caution",
            "The intervals may be too narrow.",
            f"{evidence} In a sample this small, that could be chance.",
        )
    if 1 - share < (1 - level) / 5:
        return Finding("pass", "The intervals hold, and are wider than they need be.", evidence)
    return Finding("pass", "The intervals hold.", evidence)


def regression(assessment: Assessment, scores: dict[str, Any], names: tuple[str, ...]) -> Iterator[Finding]:
    level, seen = scores["level"], assessment.observed.any(1)
    overall = coverage(assessment.covered.sum(1), assessment.observed.sum(1), level)
    shares = assessment.covered.sum(0) / np.where(
        assessment.observed.any(0), assessment.observed.sum(0), np.nan
    )
    worst = int(np.nanargmin(shares))
    own = coverage(assessment.covered[:, worst], assessment.observed[:, worst], level, f" of {names[worst]}")
    yield own if len(names) > 1 and own.grade != "pass" and ranked([own, overall])[1][0] is own else overall

    if (held := scores["band_coverage"]) is not None:
        evidence = f"{percent(held)} of the functions lie wholly inside the {percent(level)} band."
        if held >= level - 2.5 * _tolerance(level):
            yield Finding("pass", "The whole-function bands hold.", evidence)
        elif binom.cdf(round(held * seen.sum()), seen.sum(), level) < _CHANCE:
            yield Finding("fail", "The whole-function bands are too narrow.", evidence)
        else:
            yield Finding("caution", "The whole-function bands may be too narrow.", evidence)

    error = math.sqrt(np.square(assessment.errors[seen]).mean())
    evidence = f"The root-mean-square error is {percent(error)} of the outputs’ spread in training."
    if not error < _USELESS_ERROR:
        yield Finding(
            "fail", "The errors are about as large as the outputs’ own variation, or larger.", evidence
        )
    elif error > _LARGE_ERROR:
        yield Finding("caution", "The errors are large.", f"{evidence} Noise in the data counts towards it.")
    else:
        yield Finding("pass", "The predictions follow the outputs.", evidence)
    yield from _sample_size(int(seen.sum()))


def classification(
    probs: Float[np.ndarray, "functions classes"],
    labels: Int[np.ndarray, " functions"],
    scores: dict[str, Any],
) -> Iterator[Finding]:
    accuracy, commonest = scores["accuracy"], np.bincount(labels).max() / len(labels)
    evidence = (
        f"Accuracy is {percent(accuracy)}; always naming the commonest class gives {percent(commonest)}."
    )
    if accuracy > commonest or accuracy == 1:
        yield Finding("pass", "The classifier has learned something.", evidence)
    else:
        yield Finding(
            "fail" if commonest < 1 else "caution",
            "The classifier does no better than a constant guess.",
            evidence,
        )

    confidence, _, counts = reliability_bins(probs, labels)
    # Even perfect probabilities show some calibration error in a finite sample.
    by_chance = np.sqrt(counts * confidence * (1 - confidence)).sum() / len(labels)
    stated = probs.max(1).mean()
    evidence = (
        f"Mean confidence is {percent(stated)}, and the calibration error (ECE) is {scores['ece']:.3f}."
    )
    if scores["ece"] <= _MAX_ECE:
        yield Finding("pass", "The probabilities are calibrated.", evidence)
    elif scores["ece"] <= 2 * by_chance:
        yield Finding(
            "caution",
            "The probabilities may be miscalibrated.",
            f"{evidence} In a sample this small, that could be chance.",
        )
    elif stated > accuracy:
        yield Finding("fail", "The classifier is overconfident.", evidence)
    else:
        yield Finding("caution", "The classifier is underconfident.", evidence)
    yield from _sample_size(len(labels))


def _sample_size(functions: int) -> Iterator[Finding]:
    if functions < MIN_FUNCTIONS:
        yield Finding(
            "caution",
            "There is too little data to judge by.",
            f"Give at least {MIN_FUNCTIONS} runs with outputs, not {functions}.",
        )


def _as_finding(caution: Caution) -> Finding:
    claim, detail = (f"{text[0].upper()}{text[1:]}." for text in (caution.claim, caution.detail))
    return Finding("caution", claim, detail)


def inputs(novelty: Float[np.ndarray, " functions"], cautions: Iterable[Caution]) -> Iterator[Finding]:
    """`cautions` are what `predict` would warn of."""
    yield from map(_as_finding, cautions)
    if not (novelty > 1).any():
        yield Finding(
            "pass",
            "The inputs are like the training set.",
            f"The largest novelty is {novelty.max():.2f}; above 1 is novel.",
        )


def failed_runs(failures: Iterable[Caution]) -> Iterator[Finding]:
    for failure in failures:
        yield Finding("caution", "Some of these functions may be failed runs.", f"In this data, {failure}.")


def levels(summary: dict[str, Any]) -> Iterator[Finding]:
    if fidelity := summary.get("fidelity"):
        each = [
            f"{level} has {own['runs']:,} runs"
            + ("" if r2 is None else f" and R² {r2:.{digits_for(r2, 3)}g}")
            for level, own in fidelity["levels"].items()
            for r2 in [own["scores"]["r2"]]
        ]
        claim = f"This page counts only the runs where {fidelity['column']} is {fidelity['best']}."
        yield Finding("pass", claim, f"By cross-validation in the fit, {'; '.join(each)}.")


def fitting(summary: dict[str, Any]) -> Iterator[Finding]:
    # The report checks Markov chains itself.
    yield from (_as_finding(Caution(*own)) for own in summary.get("cautions", ()) if own[0] != "unconverged")
    ridge, network = summary.get("ridge_nmse"), summary.get("validation", {}).get("nmse")
    if ridge is not None and network is not None:
        evidence = f"On the validation functions its NMSE was {ridge:.3g}, and the network’s {network:.3g}."
        if does_as_well(ridge, network):
            yield Finding("caution", "Ridge regression does as well, so no network may be needed.", evidence)
        else:
            yield Finding("pass", "Ridge regression does worse.", evidence)
    if summary["guide"] == "point":
        yield Finding(
            "caution", "This is a point estimate.", "Its error bars hold no uncertainty about the weights."
        )


def chains(count: int, max_rhat: float, min_ess: float, diverging: float, checked: str) -> Finding:
    evidence = f"the smallest ESS is {min_ess:.0f}, and {percent(diverging)} of the transitions diverged."
    if count == 1:
        return Finding("caution", "One chain cannot show convergence.", f"Over {checked}, {evidence}")
    evidence = f"Over {checked}, the largest R-hat is {max_rhat:.3f}, {evidence}"
    if converged(max_rhat, min_ess, diverging):
        return Finding("pass", "The chains have converged.", evidence)
    return Finding("fail", "The chains have not converged.", evidence)
