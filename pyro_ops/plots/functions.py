"""One predicted function: a line with its bands, maps, or prediction against truth."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from numpy.typing import ArrayLike

from pyro_ops.errors import InputError
from pyro_ops.plots.style import BLUE, GREY, INK, as_array, columns, legend_above, new_axes, prepared, thinned

_MAX_POINTS = 50_000


def band(
    coords: ArrayLike,
    mean: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    truth: ArrayLike | None = None,
    whole: tuple[ArrayLike, ArrayLike] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A function of one coordinate. Every array has a value for each point, in any order.

    `lower` and `upper` are the pointwise interval, and `whole` is `(band_lower, band_upper)`, which is
    left out if infinite. `truth` is NaN where it was not observed.
    """
    given = {"coords": coords, "mean": mean, "lower": lower, "upper": upper}
    given |= {} if truth is None else {"truth": truth}
    given |= {} if whole is None else {"band_lower": whole[0], "band_upper": whole[1]}
    flat = columns(**given)
    known = np.flatnonzero(~np.isnan(flat[0] + flat[1]))
    ax = prepared(ax, "coordinate", "output")
    known = known[thinned(ax, len(known), _MAX_POINTS)]
    order = known[flat[0][known].argsort()]
    line = {name: array[order] for name, array in zip(given, flat, strict=True)}
    x = line["coords"]
    shade: dict[str, Any] = {"color": BLUE, "linewidth": 0}
    if whole is not None and np.isfinite(line["band_upper"] - line["band_lower"]).all():
        ax.fill_between(x, line["band_lower"], line["band_upper"], alpha=0.12, label="band", **shade)
    ax.fill_between(x, line["lower"], line["upper"], alpha=0.28, label="interval", **shade)
    ax.plot(x, line["mean"], color=BLUE, linewidth=1.6, label="mean")
    if truth is not None:
        seen = ~np.isnan(line["truth"])
        size = 4 if seen.sum() <= 100 else 2
        ax.plot(x[seen], line["truth"][seen], ".", color=INK, markersize=size, label="truth")
    legend_above(ax)
    return ax


def maps(
    coords: ArrayLike,
    truth: ArrayLike,
    mean: ArrayLike,
    std: ArrayLike,
    *,
    axes: Sequence[Axes] | None = None,
) -> list[Axes]:
    """A function of two coordinates, on four axes: truth, mean, spread and error.

    `coords` is `(points, 2)` or `(rows, columns, 2)`. Points that fill a grid are drawn as cells.
    """
    places = as_array(coords)
    if places.shape[-1:] != (2,):
        raise InputError(f"maps need coordinates of shape (points, 2), not {places.shape}; try parity")
    if axes is not None and len(axes) != 4:
        raise InputError(f"maps draws on 4 axes, not {len(axes)}")
    flat = columns(coords=places[..., 0], second_coords=places[..., 1], truth=truth, mean=mean, std=std)
    known = ~np.isnan(flat[0] + flat[1] + flat[3])
    x, y, seen, centre, spread = (array[known] for array in flat)
    return draw_maps(
        lambda ax, values, colours: _painted(ax, x, y, values, colours), seen, centre, spread, axes
    )


def draw_maps(
    painter: Callable[[Axes, np.ndarray, dict[str, Any]], ScalarMappable],
    seen: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    axes: Sequence[Axes] | None,
) -> list[Axes]:
    error, both = centre - seen, np.concatenate([seen, centre])
    same_scale = {"cmap": "viridis", "vmin": np.nanmin(both), "vmax": np.nanmax(both)}
    reach = np.abs(np.nan_to_num(error)).max() or spread.max()
    panels: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "truth": (seen, same_scale),
        "mean": (centre, same_scale),
        "standard deviation": (spread, {"cmap": "magma", "vmin": 0}),
        "mean − truth": (error, {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}),
    }
    axes = new_axes(4) if axes is None else list(axes)
    for ax, (title, (values, colours)) in zip(axes, panels.items(), strict=True):
        prepared(ax, "coordinate 0", "coordinate 1").set_title(title, size="medium", loc="left")
        ax.set_facecolor("#dfe3e8")  # so that an unobserved point does not look like an error of zero
        bar = ax.figure.colorbar(painter(ax, values, colours), ax=ax, pad=0.03)
        bar.ax.tick_params(labelsize="small", color=GREY)
        bar.ax.set_frame_on(False)
    return axes


def _painted(
    ax: Axes,
    x: Float[np.ndarray, " points"],
    y: Float[np.ndarray, " points"],
    values: Float[np.ndarray, " points"],
    colours: dict[str, Any],
) -> ScalarMappable:
    (xs, column), (ys, row) = (np.unique(axis, return_inverse=True) for axis in (x, y))
    if min(len(xs), len(ys)) > 1 and len(xs) * len(ys) <= 2 * len(values):
        grid = np.full((len(ys), len(xs)), np.nan)
        grid[row, column] = values
        return ax.pcolormesh(xs, ys, grid, shading="nearest", rasterized=True, **colours)
    kept = thinned(ax, len(x), _MAX_POINTS)
    size = np.clip(20_000 / len(kept), 2, 60)
    return ax.scatter(x[kept], y[kept], size, values[kept], linewidths=0, rasterized=True, **colours)


def parity(
    truth: ArrayLike, mean: ArrayLike, lower: ArrayLike, upper: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Predictions and their intervals against the truth, for outputs that make no line or map."""
    flat = columns(truth=truth, mean=mean, lower=lower, upper=upper)
    ax, seen = prepared(ax, "truth", "prediction"), np.flatnonzero(~np.isnan(flat[0]))
    seen = seen[thinned(ax, len(seen))]
    observed, centre, low, high = (array[seen] for array in flat)
    ax.vlines(observed, low, high, color=BLUE, alpha=0.25, linewidth=1, label="interval")
    ax.plot(observed, centre, ".", color=BLUE, markersize=3, label="mean")
    ends = [observed.min(), observed.max()] if len(seen) else []
    ax.plot(ends, ends, "--", color=INK, linewidth=1, label="exact")
    legend_above(ax)
    return ax
