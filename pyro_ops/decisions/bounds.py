"""The user's own ranges for some inputs, which may be wider or narrower than those of the runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool

from pyro_ops.data.columns import Column, Columns, place_of
from pyro_ops.decisions.values import Table
from pyro_ops.errors import InputError, few

_ROUNDING = 2e-7  # of single precision, in which a run on a bound may have been stored


@dataclass(frozen=True)
class Bounds:
    ends: dict[int, tuple[float, float]] = field(default_factory=dict)  # by the input's place

    @classmethod
    def of(cls, columns: Columns, given: Mapping[str, Any] | None) -> "Bounds":
        """Each input has a pair of numbers, or one number or category to hold it at."""
        if not isinstance(given, Mapping | None):
            raise InputError(f'bounds must map inputs to ranges, as in {{"width": (1, 5)}}, not {given!r}')
        ends = {}
        for name, own in (given or {}).items():
            if (place := place_of(name, columns)) is None:
                known = few((column.name for column in columns), 30)
                raise InputError(f"bounds are given for {name!r}, but the inputs are {known}")
            ends[place] = _ends(columns[place], own)
        return cls(ends)

    def hold(self, table: Table) -> Bool[np.ndarray, " runs"]:
        inside = np.ones(len(table), dtype=bool)
        for place, (low, high) in self.ends.items():
            own = table[:, place]
            inside &= np.abs(own.clip(low, high) - own) <= _ROUNDING * np.abs(own)
        return inside


def _ends(column: Column, given: Any) -> tuple[float, float]:
    """`given` may also be the command line's text, LOW:HIGH."""
    if column.categories:
        if not isinstance(given, str) or given not in column.categories:
            raise InputError(
                f"{column.name} can be held at one of {few(column.categories, 30)}, not {given!r}"
            )
        return (float(column.categories.index(given)),) * 2
    try:
        parts = np.array(given.split(":") if isinstance(given, str) else given, dtype=float)
        low, high = np.broadcast_to(parts, 2).tolist()
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low <= high < math.inf:
        raise InputError(
            f"the bounds of {column.name} must be a low and a high number, or one number to hold it at,"
            f" not {given!r}"
        )
    if column.log and low <= 0:
        raise InputError(f"the logarithm of {column.name} is fitted; give it bounds above 0")
    return low, high
