"""The report on a state-space model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pyro_ops.data import Data, Records
from pyro_ops.data.screening import screened
from pyro_ops.errors import Caution
from pyro_ops.plots import records as plots
from pyro_ops.posterior import cautions
from pyro_ops.posterior.prediction import Prediction
from pyro_ops.posterior.records import RecordsPosterior
from pyro_ops.posterior.records_doubts import doubts_of_run
from pyro_ops.report import verdict
from pyro_ops.report.page import Finding, Picture, embedded, number, panel, write_page

_MAX_CHANNELS, _CLOSE_UP, _STRETCHES = 8, 300, 20
_LARGE_ERROR, _USELESS_ERROR = 0.3, 0.9  # of the outputs' spread
_SCORES = ("rmse", "r2", "nll", "crps", "coverage")


def _coverage(inside: np.ndarray, seen: np.ndarray, level: float, where: str) -> Finding:
    """Neighbouring errors move together, so the sample is of records, or of a few stretches of each."""
    pieces = -(-_STRETCHES // len(seen))
    counts = (
        np.concatenate([part.sum(1) for part in np.array_split(own, pieces, 1)]) for own in (inside, seen)
    )
    return verdict.coverage(next(counts), next(counts), level, where)


def _accuracy(name: str, scores: dict[str, Any], summary: dict[str, Any]) -> Iterator[Finding]:
    if scores["r2"] is not None:
        share = (1 - scores["r2"]) ** 0.5
        evidence = f"Its RMSE is {number(scores['rmse'])}, which is {verdict.percent(share)} of the spread."
        if share > _LARGE_ERROR:
            yield Finding(
                "fail" if share > _USELESS_ERROR else "caution", f"The error in {name} is large.", evidence
            )
        else:
            yield Finding("pass", f"The free run follows {name}.", evidence)
    if summary["state_space"]["width"] and "validation" in summary:
        own, linear = (
            summary["validation"]["channels"][name]["rmse"],
            summary["state_space"]["linear_rmse"][name],
        )
        claim = "The nonlinearity helps" if own < 0.9 * linear else "A linear model does as well"
        evidence = f"The held-out RMSE is {number(own)}, and the best linear model's {number(linear)}."
        yield Finding("pass", f"{claim} for {name}.", evidence)


def _finding(caution: Caution) -> Finding:
    claim, detail = (text[:1].upper() + text[1:] + "." for text in caution[1:])
    return Finding("fail" if caution.kind == "blow-up" else "caution", claim, detail)


def _pictures(data: Records, truth: np.ndarray, predicted: Prediction, channel: int) -> dict[str, Any]:
    """Of the record with the largest error."""
    fields = (predicted.mean, predicted.lower, predicted.upper)
    mean, lower, upper = (own.reshape(truth.shape)[..., channel] for own in fields)
    truth = truth[..., channel]
    sizes = np.where(np.isnan(truth), 0, np.nan_to_num(np.abs(mean - truth), nan=np.inf))
    record, worst = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
    whole = slice(int(data.lengths[record]))
    time, labels = (
        data.coords[record, whole, 0].numpy(),
        (data.coord_columns[0].label, data.output_columns[channel].label),
    )
    truth, mean, lower, upper, novelty = (
        own[record, whole] for own in (truth, mean, lower, upper, predicted.novelty)
    )
    begin = max(0, min(worst - _CLOSE_UP // 2, len(time) - _CLOSE_UP))
    near = slice(begin, begin + _CLOSE_UP)
    drawn = {
        "The free run around its largest error.": plots.free_run(
            time[near], truth[near], mean[near], (lower[near], upper[near]), labels, panel()
        ),
        "The error along the whole record.": plots.run_error(
            time, truth - mean, upper - mean, labels, panel()
        ),
        "The model is useful at frequencies where its error lies below the signal.": plots.spectra(
            truth, truth - mean, data.step, panel()
        ),
        "Above the dashed line, calibration does not cover the run.": plots.run_novelty(
            time, novelty, labels[0], panel()
        ),
    }
    pictures: list[Picture] = [embedded(ax, caption) for caption, ax in drawn.items()]
    which = f", in record {record if data.ids is None else data.ids[record]}, which has the largest error"
    return {"title": labels[1] + which * (len(data) > 1), "pictures": pictures}


def write_records_report(
    posterior: RecordsPosterior, data: Data, path: str | Path, level: float, title: str, progress: bool
) -> verdict.Verdict:
    model = posterior.model
    data = model.placed(screened(model.observed(data), model.scaling.outputs).to("cpu"))
    assert data.values is not None
    warm_up, truth = posterior.usual_warm_up(data), data.values.numpy().copy()
    moments = posterior.moments(data, warm_up, progress)
    predicted = Prediction(**posterior.intervals.fields(moments, level), novelty=moments.novelty.T)
    scores = posterior.intervals.scores(model.standard(data).outputs, moments, level, warm_up)
    truth[:, :warm_up] = np.nan
    inside = (predicted.lower.reshape(truth.shape) <= truth) & (truth <= predicted.upper.reshape(truth.shape))
    doubts = doubts_of_run(model, posterior.errors.noise, data, moments, warm_up)
    findings = list(map(_finding, [*doubts, *cautions.of_fit(posterior.summary)]))
    shown: list[dict[str, Any]] = []
    for channel, (name, own) in enumerate(scores["channels"].items()):
        if (seen := ~np.isnan(truth[..., channel])).any():
            findings += [
                _coverage(inside[..., channel], seen, level, f" of {name}"),
                *_accuracy(name, own, posterior.summary),
            ]
            shown += [_pictures(data, truth, predicted, channel)] if len(shown) < _MAX_CHANNELS else []
    headline, findings = verdict.ranked(findings)
    start = f"after {warm_up} outputs have set the state" if warm_up else "from rest"
    write_page(
        "records.html",
        path,
        title=title,
        subtitle=f"Order {model.order}, with {model.width} hidden units. The free run starts {start}.",
        headline=headline,
        findings=findings,
        channels=shown,
        columns=["", *_SCORES],
        rows=[[name, *(own[score] for score in _SCORES)] for name, own in scores["channels"].items()],
    )
    return headline
