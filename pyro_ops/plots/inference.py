"""An inference's pictures: the joint posterior of the unknown inputs, and the fit to the readings."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from pyro_ops.inference.result import Inference
from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, legend_above, prepared

MAX_PAIRED = 8
_MAX_MARKERS, _MAX_BARS = 1500, 60


def pairs(inference: Inference, figure: Figure | SubFigure) -> None:
    """Of the inputs that the readings narrow most. A dashed line is a bound of the prior."""
    spread, bounds = inference.summary["remaining_spread"], inference.summary["bounds"]
    shown = sorted(spread, key=spread.get)[:MAX_PAIRED]
    columns = [column for column in inference.unknowns.columns if column.name in shown]
    draws = [inference.draws[column.name].ravel() for column in columns]
    some = slice(None, None, 1 + len(draws[0]) // _MAX_MARKERS)
    grid = figure.subplots(len(columns), len(columns), squeeze=False, sharex="col")
    for (row, place), ax in np.ndenumerate(grid):
        if place > row:
            ax.set_visible(False)
            continue
        left, bottom = place == 0 < row, row == len(columns) - 1
        prepared(ax, columns[place].label * bottom, columns[row].label * left)
        ax.xaxis.set_major_locator(MaxNLocator(3))
        if place < row:
            ax.scatter(draws[place][some], draws[row][some], s=4, color=BLUE, alpha=0.3, linewidths=0)
            ax.yaxis.set_major_locator(MaxNLocator(3))
            ax.tick_params(labelleft=left)
            continue
        ax.hist(draws[row], 30, color=BLUE, alpha=0.75)
        ax.set(xlim=ax.get_xlim(), yticks=[])
        ax.spines["left"].set_visible(False)
        for bound in bounds[columns[row].name]:
            ax.axvline(bound, color=ORANGE, linestyle="--", linewidth=1)


def fit(inference: Inference, result: int, figure: Figure | SubFigure) -> None:
    """One result's readings beside the model's values, and below them the differences."""
    readings, level = inference.readings, inference.summary["level"]
    own, label = readings.result == result, inference.results[result].label
    along, xlabel = _abscissa(inference, own)
    values, predictions = readings.values[own], inference.fit.predictions[:, own]
    mean, width = predictions.mean(0), ndtri((1 + level) / 2)
    std = np.sqrt(predictions.var(0) + inference.fit.surrogate_std[own] ** 2)
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    prepared(above, "", label)
    prepared(below, xlabel, "reading − model")
    thickness, size = (4, 4) if len(values) <= _MAX_BARS else (1, 1.5)
    above.errorbar(
        along,
        mean,
        width * std,
        fmt="_",
        markersize=3 * size,  # wider than the reading, which would hide a short bar
        color=BLUE,
        elinewidth=thickness,
        alpha=0.6,
        label=f"model, {level:.0%}",
    )
    allowed = width * inference.fit.error_std[own]
    below.vlines(along, -allowed, allowed, color=GREY, linewidth=thickness, alpha=0.4)
    below.axhline(0, color=GREY, linewidth=1)
    for ax, heights in ((above, values), (below, values - mean)):
        ax.plot(along, heights, "o", color=INK, markersize=size, label="reading", zorder=3)
    if along.dtype.kind == "i":
        below.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_above(above)


def single_readings(inference: Inference, ax: Axes) -> None:
    """Where each result was read once: every difference, in its own standard deviations."""
    readings, width = inference.readings, ndtri((1 + inference.summary["level"]) / 2)
    differences = (readings.values - inference.fit.predictions.mean(0)) / inference.fit.error_std
    places = np.arange(len(differences))
    prepared(ax, "reading − model, in standard deviations", "")
    ax.hlines(places, -width, width, color=GREY, linewidth=6, alpha=0.4)
    ax.plot(differences, places, "o", color=INK, markersize=4)
    ax.set_yticks(places, [inference.results[n].label for n in readings.result], parse_math=False)
    ax.set_ylim(len(places) - 0.5, -0.5)


def _abscissa(inference: Inference, own: np.ndarray) -> tuple[np.ndarray, str]:
    """The one coordinate or known input that varies, if there is just one, and otherwise the row."""
    readings = inference.readings
    conditions = readings.conditions[own][:, 0 if inference.coordinates else readings.coords.shape[1] :]
    columns = (*inference.coordinates, *(inference.unknowns.inputs[n] for n in readings.known_inputs))
    varying = np.flatnonzero(np.ptp(conditions, axis=0))
    if len(varying) == 1 and not columns[varying[0]].categories:
        return conditions[:, varying[0]], columns[varying[0]].label
    return readings.row[own] + 1, "row of the readings"
