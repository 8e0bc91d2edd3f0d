"""Whether the columns of a table of results are the samples of one curve, or unlike quantities."""

import re

import numpy as np
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data.columns import curves
from pyro_ops.data.labelled import Labelled, doubt

_MOST_CHANNELS = 128  # for columns whose names could be a curve's
_FEW = 32  # among more columns, one jump is likelier a shock than another quantity
_RUNS_COMPARED = 1000
_COUNTED = re.compile(r"\D*[^\d\s=@]\s?\d+[\])]?")  # P5 or response_fn_1, but not `400 nm` or `t=1`


def has_channels(name: str, array: Labelled, on_grid: bool) -> bool:
    """Whether each column of results is a channel, and not a sample of a curve.

    With `on_grid` the user has described the points of a curve, so numbered columns are one.
    """
    columns, groups = array.columns, curves(array.columns)
    if len(groups) > 1 and len(columns) > max(_MOST_CHANNELS, 4 * len(groups)):
        doubt(f"{name} is read as one curve; to scale each on its own, repeat --outputs FILE:STEM for each")
        return False
    if len(groups) != 1 or len(columns) == 1 or on_grid:
        return len(groups) > 1
    if len({column.unit for column in columns} - {""}) > 1:
        return True
    counted = len(columns) <= _MOST_CHANNELS and all(_COUNTED.fullmatch(c.bare_name) for c in columns)
    if counted and array.values.ndim == 2 and are_unlike(array.values):
        doubt(
            f"{columns[0].name} to {columns[-1].name} are too unlike to be one curve, so each is scaled and "
            "scored on its own; if they are one, pass --one-curve"
        )
        return True
    return False


def are_unlike(values: Float[Tensor, "runs columns"]) -> bool:
    """Whether one scale would hide some columns' errors, and the columns do not change as a curve does.

    A curve may span many decades too, but its neighbouring samples rise and fall together between runs.
    """
    table = values[:_RUNS_COMPARED].abs() if values.is_complex() else values[:_RUNS_COMPARED]
    table = table.cpu().double()
    spreads = (table - table.nanmedian(0).values).abs().nanmedian(0).values.numpy()
    varies = spreads > 0
    # Rounding error, such as that of sin(π), is not a quantity.
    above_rounding = spreads > 1e-12 * np.nanmax(spreads, initial=0)
    varies = above_rounding if above_rounding.sum() > 2 else varies
    # A longer curve often starts from next to nothing, or dies away.
    if len(inner := np.flatnonzero(varies)) > 8:
        varies[inner[[0, -1]]] = spreads[inner[[0, -1]]] >= spreads[inner[[1, -2]]]
    decades = np.log10(spreads[varies])
    if len(table) < 4 or len(decades) < 2 or np.ptp(decades) < 1:
        return False
    varying = table.numpy()[:, varies]
    related = np.abs(np.diag(np.corrcoef(varying.argsort(0).argsort(0).T), 1)) > 0.8
    steps = np.diff(np.log10(np.nanmedian(np.abs(varying), 0)))  # in decades of size
    if len(steps) > 2 and related.mean() >= 0.5 and (len(steps) >= _FEW or _is_gradual(steps)):
        return False
    jumps = np.maximum(np.abs(steps), np.abs(np.diff(decades)))
    lone_jump = len(steps) < _FEW and ((jumps > 1) & ~related | (np.abs(steps) > 2)).any()
    return bool(lone_jump or np.median(jumps) > 0.5)


def _is_gradual(steps: Float[np.ndarray, " neighbours"]) -> bool:
    """Whether the columns' sizes have at most one peak, and no sudden hundredfold jump."""
    directions = np.sign(steps[np.abs(steps) > 0.3])
    beside = np.pad(np.abs(steps), 1)
    sudden = (np.abs(steps) > 2) & (np.abs(steps) > 4 * np.maximum(beside[:-2], beside[2:]))
    return not ((np.diff(directions) > 0).any() or sudden.any())
