"""The report's section on a model that steps through time."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pyro_ops import plots
from pyro_ops.data import Data
from pyro_ops.data.columns import decode
from pyro_ops.data.trajectories import steps_of_runs
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.prediction import laid_out
from pyro_ops.report.page import Finding, Picture, embedded, panel

_MAX_STEPS, _POINTS, _RUNS = 100, 2**11, (2, 20)  # rolled out; points are those of all the runs' frames
_SHORTFALL = 0.1


class Stepping(NamedTuple):
    pictures: list[Picture]
    note: str
    findings: list[Finding]


def stepping(posterior: Posterior, data: Data, level: float, draws: int | None, progress: bool) -> Stepping:
    """Empty unless `data` holds whole runs for a model that was fitted to some."""
    if data.runs is None or "climate" not in posterior.summary:
        return Stepping([], "", [])
    assert data.values is not None
    runs = sorted(steps_of_runs(data), key=len, reverse=True)
    runs = runs[: min(max(_POINTS // data.points, _RUNS[0]), _RUNS[1])]
    steps = min(len(runs[-1]), _MAX_STEPS)
    rows, model = torch.stack([run[:steps] for run in runs]), posterior.model
    with warnings.catch_warnings(action="ignore"):  # the page says the same
        result = posterior.rollout(data[rows[:, 0]], steps, level=level, draws=draws, progress=progress)
    truth = laid_out(model, data, decode(data.values[rows].cpu(), model.signature.output_columns)).real
    result = replace(result, **{name: part.real for name, part in vars(result).items() if part is not None})
    axes = plots.rollout(result, truth, level=level, axes=[panel(), panel()])

    coverage = ((result.lower <= truth) & (truth <= result.upper)).reshape(len(runs), steps, -1).mean((0, 2))
    evidence = (
        f"At worst, the {level:.0%} interval covers {coverage.min():.0%}, at step {coverage.argmin() + 1}."
    )
    findings = [
        Finding("fail", f"{c.claim.capitalize()}.", f"{c.detail.capitalize()}.") for c in result.cautions()
    ]
    if coverage.min() < level - _SHORTFALL:
        findings.append(Finding("caution", "A roll-out’s intervals are too narrow.", evidence))
    horizon = np.median(result.horizon)
    skill = "throughout" if np.isinf(horizon) else f"until step {horizon:.0f}"
    note = (
        f"{len(runs)} runs, each stepped {steps} times from its first frame. In the median run, the"
        f" prediction beats the long-run average {skill}. {evidence} The rest of this page is about a single"
        " step."
    )
    return Stepping([embedded(ax, f"{ax.get_ylabel()} against the step") for ax in axes], note, findings)
