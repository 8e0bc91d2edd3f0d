"""The parts of a report that differ between a regression and a classifier."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from tqdm.auto import tqdm

from pyro_ops import plots
from pyro_ops.data import Data, Signature
from pyro_ops.decisions.space import fingerprints
from pyro_ops.metrics import classification_scores
from pyro_ops.plots.assessment import Assessment, Predicted
from pyro_ops.plots.fitted import Coords, coords_of, draw_calibration, draw_prediction, panels, surface_of
from pyro_ops.plots.mesh import Surface
from pyro_ops.plots.style import as_array
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.prediction import class_prediction
from pyro_ops.predictors import logit_draws, moment_blocks
from pyro_ops.report import verdict
from pyro_ops.report.page import Finding, Picture, embedded, panel

_MAX_CHANNELS, _MAX_TARGETS, _MAX_EXAMPLES = 4, 8, 2000
_CAVEAT = "This holds for inputs like these, and only if these were not used in fitting."


class View(NamedTuple):
    heading: str
    detail: str
    coords: Coords
    predicted: Predicted
    name: str  # of the quantity
    surface: Surface | None = None


class Example(NamedTuple):
    heading: str
    detail: str
    pictures: list[Picture]


@dataclass
class Body:
    scores: dict[str, Any]
    findings: list[Finding]
    calibration: Picture
    calibration_caption: str
    novelty: Picture
    note: str  # on how the predictions shown were chosen
    caveat: str = _CAVEAT
    examples: list[Example] = field(default_factory=list)
    cases: list[list[Any]] = field(default_factory=list)  # a table, its column names first


def _best_median_worst(errors: Float[np.ndarray, " functions"]) -> dict[int, str]:
    """Fewer than three where there are fewer functions."""
    known = np.flatnonzero(~np.isnan(errors))
    order = known[errors[known].argsort(kind="stable")].tolist()
    return {order[0]: "Best"} | {order[len(order) // 2]: "Median"} | {order[-1]: "Worst"}


def regression(
    posterior: Posterior,
    data: Data,
    novelty: Float[np.ndarray, " functions"],
    level: float,
    draws: int | None,
    progress: bool,
    placed: Data,
) -> Body:
    """`placed` is `data` with each function's nodes where they really are."""
    predictor, names = posterior.predictor(draws, calibrated=False), data.channel_names
    left_out = (
        posterior.error_model.left_out.count(posterior.model, data) if posterior.error_model.left_out else 0
    )
    if posterior.error_model.left_out and left_out:
        predictor = posterior.error_model.left_out.in_place_of(predictor)
    predict = partial(Predicted.of, posterior, predictor=predictor, level=level)
    assessment = Assessment.of(posterior, data, predictor, level, progress)
    scores = posterior.regression_scores(data, moment_blocks(predictor, data, progress), level)
    scores["novel_fraction"] = float((novelty > 1).mean())
    if data.points == 1 or (data.implied_grid and data.points <= _MAX_TARGETS):
        views, notes = _across_functions(data, predict)
    else:
        views, notes = _ranked_functions(posterior, data, placed, predict, assessment.errors, novelty)
    if any(panels(view.coords, view.surface) != 4 for view in views):
        notes.append(f"The interval should hold {verdict.percent(level)} of the points.")
    if scores["band_coverage"] is None:
        notes.append("The whole-function band is infinite, and is not drawn.")
    elif any(len(view.coords) == 1 for view in views):
        notes.append("The band should hold that share of whole functions.")
    against_error = plots.novelty(novelty, assessment.errors, ax=panel())
    against_error.set_ylabel("error / outputs’ spread")
    return Body(
        scores,
        list(verdict.regression(assessment, scores, names)),
        embedded(draw_calibration(assessment, panel()), "Coverage against the stated level"),
        "Below the diagonal, the intervals are too narrow; above it, wider than they need be.",
        embedded(against_error, "Each function’s error against its novelty"),
        " ".join(notes),
        caveat=_caveat(posterior, data, left_out),
        examples=[
            _drawn(view) for view in tqdm(views, desc="drawing", disable=not progress, delay=2, leave=False)
        ],
    )


def _caveat(posterior: Posterior, data: Data, left_out: int) -> str:
    space = posterior.domain.space
    trained = int(space.trained_on(fingerprints(posterior.model, data.fields)).sum()) if space else 0
    share = "All" if trained == len(data) else f"{trained:,} of"
    which = f"{share} these {len(data):,} functions trained the model"
    if left_out:
        return (
            f"{which}. For those, this page shows cross-validated predictions, made without them. The"
            " intervals were sized on the same errors, so only new runs can test them."
        )
    return f"{which}, so this page flatters it; report on new ones." if trained else _CAVEAT


def _ranked_functions(
    posterior: Posterior,
    data: Data,
    placed: Data,
    predict: Callable[[Data], Predicted],
    errors: Float[np.ndarray, " functions"],
    novelty: Float[np.ndarray, " functions"],
) -> tuple[list[View], list[str]]:
    views, names = [], data.channel_names
    for function, rank in _best_median_worst(errors).items():
        predicted, coords = predict(data[function]), coords_of(placed[function])
        surface = surface_of(posterior, placed[function])
        error = verdict.percent(errors[function]) + " over all channels" * (len(names) > 1)
        known_as = function if data.ids is None else data.ids[function]
        detail = f"function {known_as} · error {error} · novelty {novelty[function]:.2f}"
        for channel, name in enumerate(names[:_MAX_CHANNELS]):
            heading = f"{rank}: {name}" if len(names) > 1 else rank
            views.append(
                View(
                    heading,
                    detail,
                    coords,
                    predicted[0, :, channel],
                    data.output_columns[channel].label,
                    surface,
                )
            )
    notes = [
        f"Ranked among all {len(data):,} functions by root-mean-square error, as a share of the outputs’"
        " spread in training, and numbered from 0."
    ]
    if len(names) > _MAX_CHANNELS:
        notes.append(f"The first {_MAX_CHANNELS} of {len(names)} channels are drawn.")
    return views, notes


def _across_functions(data: Data, predict: Callable[[Data], Predicted]) -> tuple[list[View], list[str]]:
    """Draw each output against the inputs, since a few numbers for each function do not make a curve."""
    some = data[:: -(-len(data) // _MAX_EXAMPLES)]
    given = Signature.restore(some)
    one_feature = sum(field[0].numel() for field in given.fields) == 1 and len(some) > 1
    coords = {given.input_columns[0][0].label: as_array(given.fields[0]).ravel()} if one_feature else {}
    predicted, targets = predict(some), list(product(enumerate(data.channel_names), range(data.points)))
    views = [
        View(
            name,
            f"column {point}" if data.points > 1 else "",
            coords,
            predicted[:, point, channel],
            data.output_columns[channel].label,
        )
        for (channel, name), point in targets[:_MAX_TARGETS]
    ]
    notes = [
        f"Drawn for {'all' if len(some) == len(data) else f'{len(some):,} of the'} {len(data):,} inputs."
    ]
    if len(targets) > _MAX_TARGETS:
        notes.append(f"The first {_MAX_TARGETS} of {len(targets)} outputs are drawn.")
    return views, notes


def _drawn(view: View) -> Example:
    mapped = panels(view.coords, view.surface) == 4
    shown = (
        ("truth", "mean", "standard deviation", "error")
        if mapped
        else ("prediction and truth", "error and interval")
    )
    axes = [panel(3.0, 2.8) if mapped else panel(height=2.9) for _ in shown]
    draw_prediction(view.coords, view.predicted, axes, view.name, view.surface)
    pictures = [embedded(ax, f"{view.heading}: {what}") for ax, what in zip(axes, shown, strict=True)]
    return Example(view.heading, view.detail, pictures)


def classification(
    posterior: Posterior,
    data: Data,
    novelty: Float[np.ndarray, " functions"],
    draws: int | None,
    progress: bool,
) -> Body:
    assert data.labels is not None
    logits = logit_draws(posterior.predictor(draws), data, progress)
    predicted, labels = class_prediction(logits, torch.from_numpy(novelty), None), data.labels.cpu().numpy()
    probs = predicted.probs
    scores = classification_scores(probs, labels) | {"novel_fraction": float((novelty > 1).mean())}
    scores |= {name: float(getattr(predicted, name).mean()) for name in ("entropy", "mutual_information")}
    right = probs[np.arange(len(labels)), labels]
    cases: list[list[Any]] = [
        ["", "Example", "Label", "Its probability", "Predicted", "Its probability", "Novelty"]
    ]
    cases += [
        [
            rank,
            str(row),
            int(labels[row]),
            right[row],
            int(probs[row].argmax()),
            probs[row].max(),
            float(novelty[row]),
        ]
        for row, rank in _best_median_worst(-right).items()
    ]
    histogram = plots.novelty(novelty, ax=panel())
    histogram.set_ylabel("examples")
    return Body(
        scores,
        list(verdict.classification(probs, labels, scores)),
        embedded(plots.reliability(probs, labels, panel()), "Reliability diagram"),
        "Below the diagonal, the classifier is overconfident; above it, underconfident.",
        embedded(histogram, "Histogram of novelty"),
        f"Ranked among all {len(data):,} examples by the probability of the true label, and numbered from 0.",
        cases=cases,
    )
