"""Every reason to doubt an inference, in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from pyro_ops.errors import Caution, few
from pyro_ops.inference.likelihood import Likelihood
from pyro_ops.inference.unknowns import Shares
from pyro_ops.posterior import cautions
from pyro_ops.posterior.domain import Domain

FAILURES = ("unexplained", "unconverged")  # the kinds under which the intervals cannot be used
_NOVEL_SHARE = 0.1
_MAX_NAMED = 12


def cautions_of(summary: dict[str, Any]) -> Iterator[Caution]:
    """The gravest first."""
    yield from _of_check(summary)
    if not summary["nuts"]["converged"]:
        claim = f"the chains have not converged ({diagnostics(summary)})"
        detail = (
            "the intervals may be wrong. If some inputs trade off exactly, give one of them with --known;"
            " otherwise take more --draws, or narrow the --bounds"
        )
        yield Caution("unconverged", claim, detail)
    yield from _of_shape(summary)
    if size := summary["discrepancy"]:
        claim = f"the discrepancy is {size['lower']:.2g} to {size['upper']:.2g} times the noise"
        detail = "a missing effect that resembles a change in an input still biases that input"
        yield Caution("discrepancy", claim, detail)
    if summary["surrogate_error"] > 1:
        claim = f"the surrogate's own error is {summary['surrogate_error']:.2g} times the readings' noise"
        detail = (
            "the intervals allow for it. More runs near the estimate would narrow them, and sharpen the check"
        )
        yield Caution("surrogate-error", claim, detail)


def diagnostics(summary: dict[str, Any]) -> str:
    found = summary["nuts"]
    rhat = "unknown" if found["max_rhat"] is None else f"{found['max_rhat']:.3f}"
    return f"R-hat {rhat}, ESS {found['min_ess']:.0f}, {found['divergences']} divergences"


def evidence(summary: dict[str, Any]) -> str:
    p_value = f"= {summary['p_value']:.2g}" if summary["p_value"] > 0.001 else "< 0.001"
    size = f"the residuals are {summary['misfit']:.3g} times their expected size"
    return f"{size} (p {p_value}, for their size, largest value and pattern together)"


def _of_check(summary: dict[str, Any]) -> Iterator[Caution]:
    if not summary["consistent"]:
        remedy = "" if summary["discrepancy"] else ". If the simulator lacks an effect, add --discrepancy"
        detail = (
            f"{evidence(summary)}, so do not use the intervals. Check the units, the noise, the known"
            f" inputs and the bounds{remedy}"
        )
        yield Caution("unexplained", "no values of the inputs explain the readings", detail)
    elif summary["spare_readings"] < 1:
        claim = "the fit uses up all the readings, so none is left to check it"
        yield Caution("unchecked", claim, "an effect that the simulator lacks would go unnoticed")


def _of_shape(summary: dict[str, Any]) -> Iterator[Caution]:
    if len(modes := summary["modes"]) > 1:
        ranges = {name: high - low for name, (low, high) in summary["bounds"].items()}
        name = max(ranges, key=lambda name: np.ptp([mode["mean"][name] for mode in modes]) / ranges[name])
        places = few(f"{mode['mean'][name]:.4g} ({mode['probability']:.0%})" for mode in modes)
        claim = f"{len(modes)} separate sets of inputs fit the readings, with {few([name])} near {places}"
        yield Caution(
            "several-modes", claim, "the mean may lie between them and fit nothing, so use each mode's own"
        )
    for name, side in summary["at_bound"].items():
        bound = summary["bounds"][name][side == "upper"]
        claim = f"{few([name])} presses against its {side} bound, {bound:.4g}"
        detail = "the truth may lie beyond, and the other inputs make up for it. Simulate a wider range"
        yield Caution("at-bound", claim, detail)
    if names := summary["undetermined"]:
        claim = f"the readings leave {few(names, _MAX_NAMED)} undetermined"
        yield Caution(
            "undetermined", claim, "over half of the prior's spread remains, so the bounds set the interval"
        )
    if pairs := summary["correlated"]:
        listed = few(f"{first} and {second}" for first, second, _ in pairs)
        claim = f"the readings fix a combination of {listed} much better than either alone"
        yield Caution("correlated", claim, "use the joint draws, not the separate intervals")


def beyond_training(likelihood: Likelihood, domain: Domain, positions: Shares) -> Iterator[Caution]:
    """Whether the surrogate was asked about points, or at these draws about inputs, unlike its runs."""
    unknowns, surrogate = likelihood.unknowns, likelihood.surrogate
    model, runs = surrogate.model, unknowns.runs(positions[:, : len(unknowns)], likelihood.readings)
    runs = runs.reshape(-1, runs.shape[-1])
    fields = model.signature.encode_inputs(torch.from_numpy(runs).to(model.device))
    data = surrogate.points.replace(fields=fields)
    yield from cautions.of_points(model, data)
    outside = (domain.novelty.excursions(model, data) > 1).any(1).double().mean()
    novel = (domain.novelty(model, data) > 1).double().mean()
    if (share := float(max(outside, novel))) > _NOVEL_SHARE:
        beyond = ((runs < unknowns.trained[0]) | (runs > unknowns.trained[1])).any(0)
        names = few(column.name for column, own in zip(unknowns.inputs, beyond, strict=True) if own)
        claim = f"{share:.0%} of the draws are unlike the training runs" + f", in {names}" * bool(names)
        yield Caution(
            "novel-inputs", claim, "the surrogate's error is not calibrated there, so simulate some of them"
        )
