"""What a report adds for a design study: parity plots, sensitivities, and whether there are enough runs."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes

from pyro_ops.data import Data
from pyro_ops.data.columns import decode
from pyro_ops.decisions.reductions import REDUCTIONS
from pyro_ops.errors import printable
from pyro_ops.fitting.folds import DESIGN_CAUTIONS
from pyro_ops.models.choice import is_design_study
from pyro_ops.plots import parity
from pyro_ops.plots.style import BLUE, INK, ORANGE, legend_above, prepared
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.reduced import Correction
from pyro_ops.report.page import Finding, Picture, embedded, panel
from pyro_ops.report.verdict import MIN_FUNCTIONS, percent

_MAX_CHANNELS, _MAX_BARS, _MAX_RUNS = 4, 10, 2000
_SOBOL_RUNS = 256
_ENOUGH, _ROUGH = 0.1, 0.3  # the error, over the variation between runs
_MOSTLY_NOISE = 0.7
_WORDS = {"max": "maximum of ", "mean": "mean of "}


class Study(NamedTuple):
    finding: Finding | None
    basis: str  # how the runs of the parity plots were kept from the model
    parities: list[Picture]
    sensitivities: list[Picture]
    ranges: list[list[Any]]
    dependence: list[str]  # between the inputs, which the Sobol indices ignore


def study(posterior: Posterior, data: Data, level: float, progress: bool) -> Study | None:
    """None unless the model was fitted to a design study."""
    space, signature = posterior.domain.space, posterior.model.signature
    if space is None or not space.parameters or space.trained > _MAX_RUNS:
        return None
    if not (posterior.error_model.left_out or is_design_study(data[:200])):
        return None
    words = _WORDS if data.points > 1 else {"max": ""}
    labels = [printable(column.label) for column in signature.output_columns[:_MAX_CHANNELS]]
    inputs = [printable(column.label) for column in signature.flat_inputs]
    indices = {
        how: posterior.sensitivity(how, level=level, runs=_SOBOL_RUNS, progress=progress) for how in words
    }
    shown = [(channel, how, words[how] + label) for channel, label in enumerate(labels) for how in words]
    parities = (
        [_parity(posterior, level, *what) for what in shown]
        if posterior.for_reduction("max").error_model.reductions
        else []
    )
    bars = [
        _bars([*indices[how]["channels"].values()][channel], inputs, label) for channel, how, label in shown
    ]
    ranges = [
        [column.label, ", ".join(column.categories) or f"{low:.4g} to {high:.4g}"]
        for column, (low, high) in zip(signature.flat_inputs, space.ranges.T.tolist(), strict=True)
    ]
    return Study(
        next(enough_runs(posterior.summary, int(space.trained)), None),
        "Cross-validated" if posterior.for_reduction("max").error_model.left_out else "Held-out",
        [embedded(ax, f"Parity: {ax.get_xlabel()}") for ax in parities],
        [embedded(ax, ax.get_xlabel()) for ax in bars if len(inputs) > 1],
        ranges,
        indices["max"]["dependence"],
    )


def enough_runs(summary: dict[str, Any], runs: int) -> Iterator[Finding]:
    channels = summary.get("cross_validation", summary.get("validation", {})).get("channels", {})
    errors = {
        name: math.sqrt(max(1 - own["r2"], 0)) for name, own in channels.items() if own["r2"] is not None
    }
    if not errors:
        return
    noisy = {name for name in errors if summary.get("noise_share", {}).get(name, 0) > _MOSTLY_NOISE}
    name = max(errors, key=lambda name: (name not in noisy and errors[name] > _ENOUGH, errors[name]))
    evidence = (
        f"With {runs:,} runs, the error on a run that was left out is {percent(errors[name])} of the"
        f" variation between runs{f' ({name}, the hardest result)' * (len(errors) > 1)}."
    )
    added = max(5, runs // 2, MIN_FUNCTIONS - runs)
    more = f"Add about {added} more, which pyro-ops suggest can choose, and look again."
    if summary.get("held_out_levels"):
        evidence += " Whole levels were left out, so the error between the levels is usually smaller."
    if errors[name] <= _ROUGH and any(kind in DESIGN_CAUTIONS for kind, *_ in summary.get("cautions", ())):
        detail = "The design does not test the points between or away from its runs."
        yield Finding("caution", "The errors are small near the runs.", f"{evidence} {detail} {more}")
    elif errors[name] <= _ENOUGH:
        yield Finding("pass", "There are enough runs.", evidence)
    elif name in noisy and errors[name] < 0.9:
        yield Finding(
            "pass", "More runs would help little.", f"{evidence} Most of that is noise in the data."
        )
    elif errors[name] <= _ROUGH:
        yield Finding(
            "caution", "There are enough runs for trends, but not for close decisions.", f"{evidence} {more}"
        )
    else:
        yield Finding("fail", "There are not enough runs.", f"{evidence} {more}")


def _parity(posterior: Posterior, level: float, channel: int, how: str, label: str) -> Axes:
    own = posterior.for_reduction(how)
    errors, model = own.error_model.reductions, own.model
    assert errors is not None
    truth, mean, std = (part[REDUCTIONS.index(how)] for part in (errors.truth, errors.mean, errors.std))
    correction = Correction.of(errors, how, own.error_model.narrows)
    mean, half = mean + correction.bias * std, correction.widths(level).pointwise * std
    standard = torch.stack([truth, mean, mean - half, mean + half]).to(model.device)
    values = decode(model.scaling.outputs.restore(standard), model.signature.output_columns)
    ax = parity(*values[..., channel].numpy(force=True), ax=panel())
    if model.signature.output_columns[channel].log:
        ax.set(xscale="log", yscale="log")
    return prepared(ax, f"simulated {label}", f"predicted {label}")


def _bars(indices: dict[str, dict[str, Any]], inputs: list[str], label: str) -> Axes:
    total, first, limits = (
        np.array([*indices[key].values()]) for key in ("total", "first", "total_interval")
    )
    order = total.argsort(kind="stable")[-_MAX_BARS:]
    rows = np.arange(len(order))
    ax = prepared(panel(height=1.3 + 0.3 * len(rows)), f"share of the variance of the {label}", "")
    ax.barh(rows, total[order], 0.7, color=BLUE, alpha=0.75, label="total")
    ax.barh(rows, first[order], 0.3, color=ORANGE, label="first order")
    ax.hlines(rows + 0.25, *limits[order].T, color=INK, linewidth=1.2, label="interval")
    ax.set_yticks(rows, [inputs[place][:40] for place in order], parse_math=False, usetex=False)
    ax.set_xlim(0, 1)
    legend_above(ax)
    return ax
