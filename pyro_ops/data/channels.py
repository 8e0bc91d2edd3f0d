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
    """Named results are a channel each, unless they are the samples of a curve, or of a few long ones.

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
    table = table.double()
    spreads = (table - table.nanmedian(0).values).abs().nanmedian(0).values.numpy()
    varies = spreads > 0
    # Rounding error, such as that of sin(π), is not a quantity.
    above_rounding = spreads > 1e-12 * np.nanmax(spreads, initial=0)
    varies = above_rounding if above_rounding.sum() > 2 else varies
    decades = np.log10(spreads[varies])
    if len(table) < 4 or len(decades) < 2 or np.ptp(decades) < 1:
        return False
    ranks = table.numpy()[:, varies].argsort(0).argsort(0)
    related, steps = np.abs(np.corrcoef(ranks.T).diagonal(1)) > 0.8, np.diff(decades)
    if len(decades) <= _FEW and ((np.abs(steps) > 1) & ~related).any():
        return True
    one_peak = not (np.diff(np.sign(steps)) > 0).any()
    return bool(np.median(np.abs(steps)) > 0.5 and not (len(steps) > 2 and one_peak and related.mean() > 0.7))
