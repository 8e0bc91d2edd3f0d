"""How a fit went, and how far its predictions can be trusted."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from pyro_ops.errors import InputError
from pyro_ops.metrics import ECE_BINS, reliability_bins
from pyro_ops.plots.style import BLUE, GREY, ORANGE, as_array, columns, legend_above, prepared, thinned

_LOSS_WINDOWS = 200


def loss(losses: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The objective at each step, as in `posterior.losses`, with its median over short windows."""
    (values,), ax = columns(losses=losses), prepared(ax, "step", "loss")
    steps = np.flatnonzero(np.isfinite(values))
    if not len(steps):
        raise InputError("there are no losses to plot; only a posterior from fit has them")
    ax.plot(steps + 1, values[steps], color=BLUE, alpha=0.25, linewidth=0.6, label="each step")
    windows = np.array_split(steps, min(_LOSS_WINDOWS, -(-len(steps) // 5)))
    medians = np.array([np.median(values[window]) for window in windows])
    ax.plot([window.mean() + 1 for window in windows], medians, color=BLUE, linewidth=1.5, label="median")
    # The first steps can be orders of magnitude above the rest, and the loss is often negative later.
    low, high = np.quantile(values[steps], [0, 0.95])
    if values[steps].max() > high + (high - low) > low:
        ax.set_ylim(low - 0.05 * (high - low), high + (high - low))
    legend_above(ax)
    return ax


def reliability(probs: ArrayLike, labels: ArrayLike, ax: Axes | None = None) -> Axes:
    """A classifier's accuracy in each bin of confidence. `probs` is `(examples, classes)`."""
    chances, (truth,) = as_array(probs), columns(labels=labels)
    if chances.ndim != 2 or len(chances) != len(truth) or not len(truth):
        raise InputError(
            f"probs has shape {chances.shape} and there are {len(truth)} labels;"
            " give (examples, classes) and one label for each example"
        )
    confidence, accuracy, counts = reliability_bins(chances, truth.astype(int))
    ax, filled = prepared(ax, "confidence", "accuracy"), counts > 0
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="ideal")
    ax.plot(confidence[filled], accuracy[filled], "o-", color=BLUE, markersize=4, label="accuracy")
    centres = (np.arange(ECE_BINS) + 0.5) / ECE_BINS
    ax.bar(centres, counts / counts.sum(), 0.9 / ECE_BINS, color=GREY, alpha=0.3, label="share of examples")
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    legend_above(ax)
    return ax


def novelty(novelty: ArrayLike, errors: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Each function's novelty: a histogram, or against its error where `errors` are given."""
    scores, *against = columns(novelty=novelty, **({} if errors is None else {"errors": errors}))
    ax = prepared(ax, "novelty", "error" if against else "functions")
    wide = scores.max(initial=0) > 10
    scores = scores.clip(min=0.01) if wide else scores
    groups = (("like training", BLUE, scores <= 1), ("novel", ORANGE, scores > 1))
    drawn = np.isin(np.arange(len(scores)), thinned(ax, len(scores))) if against else None
    reach = max(scores.max(initial=0), 1.1)
    edges = np.geomspace(scores.min(initial=0.9), reach, 41) if wide else np.linspace(0, reach, 41)
    for label, colour, members in groups:
        if drawn is None:
            ax.hist(scores[members], edges.tolist(), color=colour, alpha=0.8, label=label)
        else:
            x, y = scores[members & drawn], against[0][members & drawn]
            ax.plot(x, y, ".", color=colour, markersize=4, alpha=0.6, label=label)
    ax.axvline(1, color=GREY, linestyle="--", linewidth=1)
    if wide:
        ax.set_xscale("log")
    if against and 0 < 30 * np.nanmin(against[0], initial=np.inf) < np.nanmax(against[0], initial=0):
        ax.set_yscale("log")
    legend_above(ax)
    return ax
