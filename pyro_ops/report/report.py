"""`write_report`: one page that says how far a fitted model can be trusted."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pyro_ops import plots
from pyro_ops.atomic import require_writable
from pyro_ops.data import Data
from pyro_ops.data.columns import curves
from pyro_ops.data.screening import findings as without_failures
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError
from pyro_ops.models.fidelity import MultiFidelity
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.records import RecordsPosterior
from pyro_ops.report import bodies, verdict
from pyro_ops.report.optimum import optimum
from pyro_ops.report.page import Finding, embedded, panel, write_page
from pyro_ops.report.records import write_records_report
from pyro_ops.report.stepping import stepping
from pyro_ops.report.study import study

_MAX_COLUMNS = 8
_PREDICTIONS_CHECKED = 2000  # R-hat and ESS take about a millisecond each
_COUNTED = {"train": "for training", "solved": "with a solution"}
_MEANINGS = {
    "rmse": "Root-mean-square error, in the output’s units",
    "r2": "Share of the variation about the mean field that is predicted",
    "worst_point_r2": "The lowest R² at any one point",
    "nmse": "Squared error over squared norm, averaged over functions; outputs near zero inflate it",
    "pooled_nmse": "The same, with all functions pooled first",
    "accuracy": "Share of labels that are the likeliest class",
    "ece": "Mean gap between confidence and accuracy",
    "nll": "Negative log-likelihood of an output; lower is better",
    "crps": "Error of the whole predictive distribution, in the outputs’ units",
    "brier": "Squared error of the probabilities",
    "coverage": "Share of outputs inside the interval",
    "uncalibrated_coverage": "The same, for a Gaussian interval",
    "band_coverage": "Share of functions wholly inside the band",
    "entropy": "Mean uncertainty about the label, in nats",
    "mutual_information": "The part of it that comes from the weights",
    "novel_fraction": "Share of inputs unlike the training set",
}


@plain_torch()
def write_report(
    posterior: Posterior,
    data: Data,
    path: str | Path,
    *,
    level: float = 0.95,
    draws: int | None = None,
    goal: Mapping[str, Any] | None = None,
    title: str = "Surrogate report",
    progress: bool = False,
) -> verdict.Verdict:
    """Write a self-contained HTML page on how `posterior` does on `data`, and return its verdict.

    `data` needs outputs, and should have played no part in the fit, unless that was cross-validated.
    `goal` holds arguments of `Posterior.best`, and adds the best designs, the progress and the trade-offs.
    """
    require_writable(path)
    best = optimum(posterior, goal, level) if goal else None
    if isinstance(posterior, RecordsPosterior):
        return write_records_report(posterior, data, path, level, title, progress)
    whole, given, posterior = posterior, data, posterior.for_fields(data)
    model = posterior.model
    model.observed(data)
    data = model.at_best_level(data) if isinstance(model, MultiFidelity) else data
    placed, failures = without_failures(model.placed(data), model.scaling.outputs)
    for caution in failures:
        caution.warn()
    data = model.conform(placed)
    if not len(data):
        raise InputError("the data has no functions to report on; select at least one")
    novelty = posterior.domain.novelty(model, data)
    if model.classes:
        body = bodies.classification(posterior, data, novelty.numpy(), draws, progress)
    else:
        body = bodies.regression(posterior, data, novelty.numpy(), level, draws, progress, placed)
    design = None if model.classes else study(whole, data if whole is posterior else given, level, progress)
    of_inputs = verdict.inputs(novelty.numpy(), posterior.cautions_for(data, novelty, level))
    of_chains = _of_chains(posterior, data, progress)
    in_time = stepping(posterior, data, level, draws, progress)
    findings = [
        *of_chains,
        *verdict.failed_runs(failures),
        *in_time.findings,
        *([design.finding] if design and design.finding else []),
        *body.findings,
        *of_inputs,
        *verdict.levels(posterior.summary),
        *verdict.fitting(posterior.summary),
    ]
    headline, findings = verdict.ranked(findings)

    channels = body.scores.get("channels", {})
    shown = list(channels.items())[:_MAX_COLUMNS] if len(channels) > 1 else []
    loss = plots.loss(posterior.losses, ax=panel()) if np.isfinite(posterior.losses).any() else None
    alpha = plots.alpha(posterior, axes=[panel(), panel()]) if posterior.summary.get("alpha_trials") else []
    write_page(
        "report.html",
        path,
        title=title,
        subtitle=_subtitle(posterior, data),
        headline=headline,
        findings=findings,
        body=body,
        stepping=in_time,
        study=design,
        optimum=best,
        columns=["", f"All {len(channels)} channels", *(name for name, _ in shown)] if shown else [],
        scores=[
            [name, body.scores[name], *(own.get(name, "") for _, own in shown)]
            for name in _MEANINGS
            if name in body.scores
        ],
        meanings=_MEANINGS,
        loss=loss and embedded(loss, "Loss at each step"),
        alpha=[embedded(ax, f"{ax.get_ylabel()} against α") for ax in alpha],
        settings=_settings(posterior),
    )
    return headline


def _of_chains(posterior: Posterior, data: Data, progress: bool) -> Iterator[Finding]:
    if not posterior.chains:
        return
    from pyro_ops.posterior.arviz import convergence  # importing ArviZ takes seconds

    each = posterior.model.classes or data.points * posterior.model.signature.channels
    some = data[:: -(-len(data) * each // _PREDICTIONS_CHECKED)]
    checked = (
        "every prediction" if len(some) == len(data) else f"the predictions for {len(some):,} of the inputs"
    )
    diverging = posterior.sample_stats.get("diverging")
    share = 0.0 if diverging is None else float(diverging.float().mean())
    yield verdict.chains(posterior.chains, *convergence(posterior, some, progress=progress), share, checked)


def _subtitle(posterior: Posterior, data: Data) -> str:
    def listed(names: tuple[str, ...]) -> str:
        return ", ".join(names[:_MAX_COLUMNS]) + (", …" if len(names) > _MAX_COLUMNS else "")

    if posterior.model.classes:
        size = f"{len(data):,} examples of {posterior.model.classes} classes"
    elif data.points == 1:
        size = f"{len(data):,} examples"
    else:
        size = f"{len(data):,} functions at {'up to ' * (data.padding is not None)}{data.points:,} points"
    inputs: tuple[str, ...] = ()
    for name, columns in zip(data.input_names, data.input_columns, strict=True):
        inputs += (name,) if len(curves(columns)) == 1 < len(columns) else tuple(c.label for c in columns)
    return f"{listed(inputs)} → {listed(tuple(c.label for c in data.output_columns))} · {size}"


def _settings(posterior: Posterior) -> list[tuple[str, Any]]:
    summary = posterior.summary
    rows = {
        "Model": posterior.model.kind,
        "Guide": None if posterior.chains else summary["guide"],
        "Markov chains": posterior.chains or None,
        "Latent variables": sum(prior.event_shape.numel() for prior in posterior.model.priors().values()),
        "α": summary.get("alpha"),
        "Temperature": summary.get("temperature"),
        "Largest conformal factor": max(summary.get("conformal_factor", {}).values(), default=None),
        "Prior weight": summary.get("prior_weight"),
        "Steps": summary.get("steps"),
        "Seconds": summary.get("seconds"),
        "Seed": summary.get("seed"),
    }
    unit = "Examples" if posterior.model.classes else "Functions"
    rows |= {
        f"{unit} {_COUNTED.get(use, f'for {use}')}": size or None
        for use, size in summary.get("functions", {}).items()
    }
    return [(name, value) for name, value in rows.items() if value is not None]
