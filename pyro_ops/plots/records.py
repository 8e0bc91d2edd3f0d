"""Pictures of one output of one record in time."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from scipy.signal import welch

from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, legend_above, prepared

Series = Float[np.ndarray, " times"]
_BINS, _SEGMENT = 800, 1024


def _envelope(time: Series, low: Series, high: Series) -> tuple[Series, Series, Series]:
    """The extremes of each of a few hundred stretches, so that a long record loses no peak."""
    begins = np.arange(0, len(time), -(-len(time) // _BINS))
    return time[begins], np.fmin.reduceat(low, begins), np.fmax.reduceat(high, begins)


def free_run(
    time: Series, truth: Series, mean: Series, ends: tuple[Series, Series], labels: tuple[str, str], ax: Axes
) -> Axes:
    ax = prepared(ax, *labels)
    ax.fill_between(time, *ends, color=BLUE, alpha=0.3, lw=0, label="interval")
    ax.plot(time, mean, color=BLUE, lw=1, label="free run")
    ax.plot(time, truth, ".", color=INK, ms=2, label="observed")
    legend_above(ax)
    return ax


def run_error(time: Series, error: Series, half_width: Series, labels: tuple[str, str], ax: Axes) -> Axes:
    ax = prepared(ax, labels[0], f"error in {labels[1]}")
    band = _envelope(time, -half_width, half_width)  # drawn on top, since a dense error would hide it
    ax.fill_between(*band, color=BLUE, alpha=0.35, lw=0, zorder=3, label="interval")
    times, low, high = _envelope(time, error, error)
    ax.plot(
        times.repeat(2), np.column_stack([low, high]).ravel(), color=INK, lw=0.4, alpha=0.7, label="error"
    )
    legend_above(ax)
    return ax


def run_novelty(time: Series, novelty: Series, label: str, ax: Axes) -> Axes:
    ax = prepared(ax, label, "novelty")
    times, _, highest = _envelope(time, novelty, novelty)
    ax.plot(times, np.minimum(highest, 1000), color=BLUE, lw=1, label="novelty")
    ax.axhline(1, color=ORANGE, ls="--", lw=1, label="the reach of training")
    ax.set_ylim(bottom=0)
    legend_above(ax)
    return ax


def spectra(truth: Series, error: Series, step: float | None, ax: Axes) -> Axes:
    """By Welch's method, with gaps bridged by straight lines."""
    ax = prepared(ax, "cycles in a unit of time" if step else "cycles a sample", "power spectral density")
    for name, values, colour in (("observed", truth, GREY), ("error", error, INK)):
        if len(seen := np.flatnonzero(np.isfinite(values))) > 1:
            filled = np.interp(np.arange(seen[0], seen[-1] + 1), seen, values[seen])
            frequencies, power = welch(filled, 1 / (step or 1), nperseg=min(_SEGMENT, len(filled) // 2 + 1))
            ax.semilogy(frequencies[1:], np.maximum(power[1:], 1e-300), color=colour, lw=1, label=name)
    legend_above(ax)
    return ax
