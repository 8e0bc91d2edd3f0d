"""The decimal digits that numbers were written with."""

from decimal import Decimal

import numpy as np
from jaxtyping import Float

_DOUBLE_DIGITS, _SINGLE_ERROR = 13, 2e-7


def to_digits(values: Float[np.ndarray, " runs"], digits: int) -> Float[np.ndarray, " runs"]:
    """Rounded to that many significant digits."""
    return np.array([float(f"{value:.{digits}g}") for value in values])


def is_whole(values: Float[np.ndarray, " runs"]) -> bool:
    """Above 2⁵³ every double is a whole number, which then says nothing."""
    return bool((values == values.round()).all() and np.abs(values).max() < 2**53)


def as_written(values: Float[np.ndarray, " runs"]) -> Float[np.ndarray, " runs"]:
    """Without the errors of binary arithmetic: 0.1 + 0.2 and single precision's 0.3 both become 0.3."""
    tidy = to_digits(values, _DOUBLE_DIGITS)
    tidy[np.abs(tidy) < 1e-15 * np.median(np.abs(tidy))] = 0
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    if not is_whole(tidy) and np.allclose(single, values, rtol=1e-14, atol=0):
        return single.astype(str).astype(float)
    return tidy


def _places(values: Float[np.ndarray, " runs"]) -> Float[np.ndarray, "2 nonzero"]:
    """The powers of ten of each value's first and last digits."""
    decimals = [Decimal(repr(value)).normalize() for value in values.tolist() if value]
    return np.array([(each.adjusted(), each.as_tuple().exponent) for each in decimals]).reshape(-1, 2).T


def last_place(values: Float[np.ndarray, " runs"]) -> int:
    """The power of ten of the last decimal place in use, which is 0 for whole numbers."""
    return int(_places(values)[1].min(initial=0))


def rounding_errors(values: Float[np.ndarray, " runs"]) -> Float[np.ndarray, " runs"]:
    """The most that each can be off by, whether the file fixed its decimal places or significant digits."""
    first, last = _places(values)
    places = np.full(len(values), float(last.min(initial=0)))
    places[values != 0] = np.maximum(first - (first - last).max(initial=0), last.min(initial=0))
    return np.maximum(10**places / 2, _SINGLE_ERROR * np.abs(values))


def shortest_between(low: float, high: float) -> float:
    """The number with the fewest significant digits."""
    if low <= 0 <= high:
        return 0.0
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if low <= value <= high)
