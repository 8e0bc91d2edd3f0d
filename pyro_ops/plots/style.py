"""The look that all figures share. It is set on each axes, so matplotlib's settings stay the user's."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes

from pyro_ops.errors import InputError

BLUE, ORANGE, GREY, INK = "#2563a8", "#d9600f", "#8a929c", "#1d2530"


def new_axes(count: int) -> list[Axes]:
    from matplotlib import pyplot  # only here, because a report must not start a backend

    size = (5.0, 3.4) if count == 1 else (3.4 * count, 3.0)
    return list(pyplot.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0])


def prepared(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = new_axes(1)[0] if ax is None else ax
    ax.set_xlabel(xlabel, parse_math=False, usetex=False)
    ax.set_ylabel(ylabel, parse_math=False, usetex=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(GREY)
    ax.tick_params(color=GREY, labelsize="small")
    return ax


def legend_above(ax: Axes) -> None:
    """Outside the axes, where it can hide no data."""
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.0, "borderaxespad": 0.1}
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize="small", **spacing)
    ax.yaxis.get_offset_text().set_horizontalalignment("right")  # a factor such as 1e-5 starts there too


def as_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values, dtype=float)


def columns(**arrays: Any) -> list[np.ndarray]:
    """Each array flattened, once it is known that they are all of one size."""
    flat = {name: as_array(array).ravel() for name, array in arrays.items()}
    if len({len(array) for array in flat.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(array)}" for name, array in flat.items())
        raise InputError(f"the arrays to plot differ in size ({sizes}); give one value for each point")
    return list(flat.values())


def thinned(ax: Axes, size: int, most: int = 3000) -> np.ndarray:
    """Which of `size` markers to draw. If not all, the axes say so."""
    if size <= most:
        return np.arange(size)
    note = f"{most:,} of {size:,} drawn"
    ax.text(0.99, 0.01, note, transform=ax.transAxes, ha="right", va="bottom", size="x-small")
    return np.random.default_rng(0).choice(size, most, replace=False)
