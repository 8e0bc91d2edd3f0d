"""The standard deviation of each reading, from the ways in which a user may state it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from pyro_ops.data.columns import Column, Columns
from pyro_ops.errors import InputError
from pyro_ops.inference.names import by_position, position_of
from pyro_ops.inference.table import numbers_in

# A number, a share of the reading as in "2%", or the name of a column; for all results, or for each by name.
Noise = float | str | Mapping[str, float | str]


def for_each_result(noise: Noise, results: Columns) -> dict[int, Any]:
    if isinstance(noise, Mapping):
        return by_position(noise, results, "noise", "results")
    return dict.fromkeys(range(len(results)), noise)


def column_named(stated: Any, header: list[Column]) -> Column | None:
    position = position_of(stated, header) if isinstance(stated, str) else None
    return None if position is None else header[position]


def noise_of(
    stated: Any, values: Float[np.ndarray, " rows"], result: Column, table: dict[Column, np.ndarray]
) -> Float[np.ndarray, " rows"]:
    """For one column of readings, in which NaN is a gap."""
    if np.isnan(values).all():
        return values
    if stated is None:
        raise InputError(f"{result.name} has readings but no noise; add --noise {result.bare_name}=SIGMA")
    if column := column_named(stated, list(table)):
        sizes = numbers_in(table[column], column.name, gaps=True)
    else:
        try:
            size = float(str(stated).removesuffix("%"))
        except ValueError:
            size = math.nan
        if not 0 < size < math.inf:
            raise InputError(
                f"the noise cannot be {stated!r}; give a standard deviation above 0, a share of the reading"
                " such as 2%, or the name of a column of the readings"
            )
        sizes = size / 100 * np.abs(values) if str(stated).endswith("%") else np.full(len(values), size)
    if (unusable := ~np.isnan(values) & ~(sizes > 0)).any():
        row = int(unusable.argmax())
        raise InputError(
            f"row {row + 1} has a noise of {sizes[row]:g} in {result.name}; give every reading one above 0"
        )
    return sizes
