"""How α was chosen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pyro_ops.errors import InputError
from pyro_ops.plots.style import BLUE, GREY, ORANGE, legend_above, new_axes, prepared
from pyro_ops.posterior import Posterior


def alpha(posterior: Posterior, *, axes: Sequence[Axes] | None = None) -> list[Axes]:
    """On two axes: the coverage and the NLL of the validation functions at each α that `fit` tried."""
    summary: dict[str, Any] = posterior.summary
    if not summary.get("alpha_trials"):
        raise InputError(
            "this fit did not choose its α; fit with the Gauss–Newton guide, and leave alpha out"
        )
    alphas, *curves = np.array(summary["alpha_trials"]).T
    axes = new_axes(2) if axes is None else list(axes)
    axes[0].axhline(0.95, color=GREY, linestyle="--", linewidth=1, label="stated level")
    for ax, curve, name in zip(axes, curves, ("coverage", "NLL"), strict=True):
        prepared(ax, "α", f"held-out {name}").set_xscale("log")
        ax.plot(alphas, curve, "o-", color=BLUE, markersize=4, linewidth=1.4, label="tried")
        ax.axvline(summary["alpha"], color=ORANGE, linewidth=1, label=f"chosen: {summary['alpha']:g}")
        legend_above(ax)
    return axes
