"""The values that one input can take: any in its range, whole numbers, regular steps, or a list.

A few repeated values mean different things in different designs. Someone who drew the load at random but gave
the bolts only four values had no others to give. Someone who drew a factorial design chose the levels, and
usually wants the next runs between them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from pyro_ops.data.columns import Column
from pyro_ops.decisions.digits import is_whole, last_place, to_digits
from pyro_ops.errors import InputError, few

MAX_GRID_LEVELS = 5  # a central composite design has five, and the other classical designs have fewer
_RUNS_A_LEVEL, _SEEN_ONCE = 3, 0.1  # the share of runs whose value is seen once estimates the unseen share
_MAX_LISTED = 12
_BY_CHANCE = 0.01
_DIGITS = 5  # of a continuous input, so that it can be typed
Samples = Float[np.ndarray, " runs"]
Table = Float[np.ndarray, "runs inputs"]


@dataclass(frozen=True)
class Values:
    """From `low` to `high`: continuous, or in steps from `low`, or only the `levels`."""

    column: Column
    low: float
    high: float
    step: float = 0.0
    levels: tuple[float, ...] = ()

    @property
    def count(self) -> float:
        if self.levels or self.low == self.high:
            return len(self.levels) or 1
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    @property
    def whole(self) -> bool:
        discrete = self.count < math.inf and not self.column.categories
        return discrete and is_whole(np.array(self.levels or (self.low, self.high, self.step)))

    def at(self, unit: Samples) -> Samples:
        """The values at points from 0 to 1: uniform, in the logarithm where that is fitted."""
        if self.levels or (self.step and not self.column.log):
            places = np.floor(unit * self.count).clip(max=self.count - 1)
            if self.levels:
                return np.array(self.levels)[places.astype(int)]
            return self.nearest(self.low + self.step * places)
        if self.column.log:
            return self.nearest(self.low * (self.high / self.low) ** unit)
        return self.nearest(self.low + (self.high - self.low) * unit)

    def nearest(self, values: Samples) -> Samples:
        if self.levels:
            levels = np.array(self.levels)
            return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
        if self.step:
            stepped = self.low + self.step * ((values - self.low) / self.step).round()
            values = stepped.round(-last_place(np.array([self.low, self.step])))
        else:
            sizes = np.minimum(np.abs(values), self.high - self.low).clip(min=1e-100)
            shift = _DIGITS - 1 - np.floor(np.log10(sizes))
            up, down = 10 ** shift.clip(min=0), 10 ** (-shift).clip(min=0)
            values = (values * up / down).round() * down / up
        return values.clip(self.low, self.high)

    def in_steps(self, step: float, seen: Samples) -> "Values":
        """The user's own step: from the lowest run if that reaches every run, and otherwise from zero."""
        if not step:
            return Values(self.column, self.low, self.high)
        places = (seen - self.low) / step
        start = self.low if np.allclose(places, places.round(), rtol=0, atol=1e-6) else 0.0
        first = math.ceil((self.low - start) / step - 1e-6)
        last = math.floor((self.high - start) / step + 1e-6)
        if first > last:
            raise InputError(
                f"{self.column.name} runs from {self.low:g} to {self.high:g}, which holds no multiple of"
                f" {step:g}; give a smaller step"
            )
        low, high = to_digits(start + step * np.array([first, last]), 13).tolist()
        return Values(self.column, low, high, step)

    def between(self, low: float, high: float) -> "Values":
        """Within the user's bounds. Steps continue beyond the runs, and a list can only lose levels."""
        if low == high:
            return Values(self.column, low, high, levels=(low,))
        if self.levels:
            kept = tuple(level for level in self.levels if low <= level <= high)
            found = Values(self.column, min(kept), max(kept), levels=kept) if kept else None
        elif self.step:
            first = math.ceil((low - self.low) / self.step - 1e-6)
            last = math.floor((high - self.low) / self.step + 1e-6)
            decimals = -last_place(np.array([self.low, self.step]))
            start, end = (self.low + self.step * np.array([first, last])).round(decimals).tolist()
            found = Values(self.column, start, end, self.step) if first <= last else None
        else:
            found = Values(self.column, low, high)
        if found is None:
            raise InputError(
                f"{self.column.name} is kept {self}, which leaves no value from {low:g} to {high:g};"
                " give it another --step"
            )
        return found

    def __str__(self) -> str:
        if self.levels:
            return f"at {few((f'{level:g}' for level in self.levels), _MAX_LISTED)}"
        return "whole" if self.step == 1 and self.whole else f"in steps of {self.step:g}"


def common_step(levels: Samples) -> float:
    """The largest step that reaches every level, or 0 if that is only the rounding of their last digit."""
    place = last_place(levels)
    digits = np.round(np.diff(levels) / 10.0**place)
    if digits.sum() < 2**53:
        multiple = math.gcd(*map(int, digits))
        # With a fixed number of significant digits, only the smallest values reach the last decimal place.
        telling = len(levels) - 1 if place == 0 else int((levels != levels.round(-place - 1)).sum())
        if telling * math.log(multiple) > -math.log(_BY_CHANCE):
            return float(f"{multiple}e{place}")
        if digits.sum() <= _MAX_LISTED:
            return float(f"1e{place}")
    return float(is_whole(levels))


def is_crossed(own: Samples, others: Table) -> bool:
    """Whether an input was stepped through its levels with the others held still, as in a grid or a sweep."""
    _, level, counts = np.unique(own, return_inverse=True, return_counts=True)
    if not others.shape[1]:
        return True
    _, setting, sizes = np.unique(others, axis=0, return_inverse=True, return_counts=True)
    # Most runs of a study of one factor at a time lie at the base level, and belong to other inputs' sweeps.
    swept = sizes[setting.ravel()][level != counts.argmax()] >= max(2, (counts > 1).sum())
    return bool(swept.sum() > len(swept) / 2)


def _is_scattered(own: Samples) -> bool:
    shares = np.unique(own, return_counts=True)[1] / len(own)
    return bool(1 / (shares @ shares) > MAX_GRID_LEVELS + 0.5)


def is_balanced(design: Table) -> bool:
    """Whether the levels are used as evenly as in a fractional, composite or simplex design."""
    counts = [np.unique(own, return_counts=True)[1].tolist() for own in design.T]
    return all(len({*own}) == 1 for own in counts) or all(own == counts[0] for own in counts)


def _is_consecutive(own: Samples) -> bool:
    return is_whole(own) and bool((np.diff(np.unique(own)) == 1).all())


def _is_coded(own: Samples, numbers: Table) -> bool:
    """Whether a grid's whole numbers stand for levels, as −1, 0, 1 do, or 1, 2, 3 given to every input."""
    if own.min() < 0:
        return _is_consecutive(own) or -own.min() == own.max() == 1
    alike = all(_is_consecutive(other) and other.min() == own.min() for other in numbers.T)
    return alike and (own.min() <= 1 or numbers.shape[1] == 1)


def inferred(
    whole_range: Values, own: Samples, others: Table, numbers: Table, balanced: bool
) -> tuple[Values, bool]:
    """What the runs show of an input's values, and whether its levels were taken for a grid's.

    `others` are the inputs that vary apart from this one, and `numbers` all that are not categories.
    """
    levels, counts = np.unique(own, return_counts=True)
    scattered = any(map(_is_scattered, others.T)) or (_is_scattered(own) and counts.max() == 1)
    on_grid = is_crossed(own, others) or (balanced and not scattered)
    if on_grid or not (scattered or len(levels) > 3):
        counted = is_whole(levels) and not (on_grid and _is_coded(own, numbers))
        return replace(whole_range, step=float(counted)), len(levels) < len(own)
    stepped = replace(whole_range, step=common_step(levels))
    repeated = len(levels) <= len(own) / _RUNS_A_LEVEL and (counts == 1).sum() <= _SEEN_ONCE * len(own)
    # Steps that the runs would have reached by now, had they been allowed, are left out.
    missing = (stepped.count - len(levels)) / stepped.count if stepped.step else 1.0
    if repeated and len(levels) <= _MAX_LISTED and (1 - missing) ** len(own) < _BY_CHANCE / len(levels):
        return replace(whole_range, levels=tuple(levels.tolist())), False
    if counts.max() == 1 and stepped.count < 2 * len(own):  # the strata of a Latin hypercube
        return replace(whole_range, step=float(is_whole(levels))), False
    return stepped, False
