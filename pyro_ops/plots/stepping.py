"""How a roll-out's error and coverage change with the step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError
from pyro_ops.plots.style import BLUE, GREY, ORANGE, as_array, legend_above, new_axes, prepared
from pyro_ops.posterior.rollout import Rollout


@plain_torch()
def rollout(
    result: Rollout, truth: Any, *, level: float = 0.95, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """On two axes: the error beside the predicted one, and the coverage. `truth` is shaped as the mean."""
    truth = as_array(truth)
    if truth.shape != result.mean.shape:
        raise InputError(f"truth has shape {truth.shape}, and the roll-out {result.mean.shape}; drop frame 0")
    steps, others = np.arange(1, truth.shape[1] + 1), (0, *range(2, truth.ndim))
    climate = truth.var((0, 1)).mean() ** 0.5
    axes = new_axes(2) if axes is None else list(axes)
    prepared(axes[0], "step", "root mean square").set_yscale("log")
    for values, colour, label in ((result.mean - truth, BLUE, "error"), (result.std, ORANGE, "predicted")):
        axes[0].plot(steps, np.square(values).mean(others) ** 0.5, color=colour, linewidth=1.4, label=label)
    axes[0].axhline(climate, color=GREY, linestyle="--", linewidth=1, label="climate")
    inside = (result.lower <= truth) & (truth <= result.upper)
    prepared(axes[1], "step", "coverage").set_ylim(min(0.7, inside.mean(others).min() - 0.02), 1.01)
    axes[1].plot(steps, inside.mean(others), color=BLUE, linewidth=1.4, label="covered")
    axes[1].axhline(level, color=GREY, linestyle="--", linewidth=1, label="stated level")
    for ax in axes:
        legend_above(ax)
    return axes
