"""Figures drawn straight from a posterior and a data set."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from pyro_ops.data import Data, Signature
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, printable
from pyro_ops.plots.assessment import LEVELS, Assessment, Predicted, regression_data
from pyro_ops.plots.functions import band, draw_maps, maps, parity
from pyro_ops.plots.mesh import Surface
from pyro_ops.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    as_array,
    legend_above,
    new_axes,
    prepared,
    thinned,
)
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.mesh_file import placement_of

Coords = dict[str, Float[np.ndarray, " points"]]  # by axis label


@plain_torch()
def calibration(posterior: Posterior, data: Data, *, ax: Axes | None = None) -> Axes:
    """The share of the outputs in `data` that the pointwise interval holds, at each stated level."""
    data = regression_data(posterior, data)
    return draw_calibration(Assessment.of(posterior, data, posterior.predictor(calibrated=False), 0.95), ax)


@plain_torch()
def prediction(
    posterior: Posterior,
    data: Data,
    function: int = 0,
    *,
    channel: int | str = 0,
    level: float = 0.95,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """One function of `data` against its truth: on four axes in two dimensions, and otherwise on two."""
    data = regression_data(posterior, data)
    names = data.channel_names
    channel = names.index(channel) if channel in names else channel
    for name, index, size in (("function", function, len(data)), ("channel", channel, len(names))):
        if not (isinstance(index, Integral) and 0 <= int(index) < size):
            raise InputError(f"there is no {name} {index!r}; give a number from 0 to {size - 1}")
    own = data[int(function)]
    coords, surface = coords_of(own), surface_of(posterior, own)
    if axes is not None and len(axes) != panels(coords, surface):
        raise InputError(f"this prediction is drawn on {panels(coords, surface)} axes, not {len(axes)}")
    predicted = Predicted.of(posterior, own, posterior.predictor(calibrated=False), level)[0, :, int(channel)]
    axes = new_axes(panels(coords, surface)) if axes is None else list(axes)
    draw_prediction(coords, predicted, axes, data.output_columns[int(channel)].label, surface)
    return axes


def surface_of(posterior: Posterior, function: Data) -> Surface | None:
    found = placement_of(posterior.model, function)
    return found and Surface.of(found)


def coords_of(function: Data) -> Coords:
    """The columns of one function's coordinates, without any that never change."""
    function = Signature.restore(function)
    assert function.coords is not None
    points = as_array(function.coords).reshape(function.points, -1)
    own = points if function.padding is None else points[~function.padding[0].cpu().numpy()]
    labels = [column.label for column in function.coord_columns]
    if function.implied_grid or not labels or labels[0] in ("coords", "coords0"):
        labels = (
            [f"coordinate {axis}" for axis in range(points.shape[1])]
            if points.shape[1] > 1
            else ["coordinate"]
        )
    return {label: points[:, axis] for axis, label in enumerate(labels) if len(np.unique(own[:, axis])) > 1}


def panels(coords: Coords, surface: Surface | None = None) -> int:
    return 4 if surface or len(coords) == 2 else 2


def draw_prediction(
    coords: Coords, predicted: Predicted, axes: Sequence[Axes], name: str, surface: Surface | None = None
) -> None:
    """Draw one predicted function.

    Good error bars are too thin to see, so a second panel shows them alone.
    """
    truth, mean, half, whole = predicted.truth, predicted.mean, predicted.interval.T, predicted.band.T
    name = printable(name)
    if panels(coords, surface) == 4:
        if surface:
            draw_maps(surface.paint, truth, mean, predicted.std, axes)
        else:
            maps(np.stack([*coords.values()], -1), truth, mean, predicted.std, axes=axes)
        for ax in axes:
            prepared(ax, *[*coords, "", ""][:2])
            title = f"{name[:32]}\n{ax.get_title('left')}"
            ax.set_title(title, size="medium", loc="left", parse_math=False, usetex=False)
    elif len(coords) == 1:
        ((label, x),) = coords.items()
        for ax, origin, quantity in zip(axes, (0, mean), (name, f"{name} less its mean"), strict=True):
            centre = mean - origin
            limits = tuple(centre + whole)
            band(x, centre, centre + half[0], centre + half[1], truth=truth - origin, whole=limits, ax=ax)
            prepared(ax, label, quantity)
            if 0 < 100 * x.min() < 10 * np.median(x) < x.max():  # spaced over decades
                ax.set_xscale("log")
        if predicted.log.any():
            axes[0].set_yscale("log")
    else:
        parity(truth, mean, mean + half[0], mean + half[1], ax=axes[0])
        prepared(axes[0], f"true {name}", f"predicted {name}")
        if predicted.log.any():
            axes[0].set(xscale="log", yscale="log")
        ax, seen = (
            prepared(axes[1], f"predicted {name}", "difference from the mean"),
            np.flatnonzero(~np.isnan(truth)),
        )
        seen = seen[thinned(ax, len(seen))]
        ax.vlines(
            mean[seen], half[0, seen], half[1, seen], color=BLUE, alpha=0.25, linewidth=1, label="interval"
        )
        ax.plot(mean[seen], (truth - mean)[seen], ".", color=INK, markersize=3, label="truth")
        legend_above(ax)


def draw_calibration(assessment: Assessment, ax: Axes | None) -> Axes:
    ax = prepared(ax, "stated level", "share of outputs inside")
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="ideal")
    # The first is wider, so that it shows where the two coincide.
    for (name, coverage), colour, size in zip(
        assessment.curves.items(), (BLUE, ORANGE), (2, 1), strict=False
    ):
        ax.plot(LEVELS, coverage, "o-", color=colour, markersize=2.5 * size, linewidth=1.2 * size, label=name)
    ax.set(xlim=(0, 1.02), ylim=(0, 1.02))
    legend_above(ax)
    return ax
