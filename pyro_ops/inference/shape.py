"""What a mean and an interval would hide: modes, ridges, and mass against a bound."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pyro_ops.inference.modes import modes_of

_UNDETERMINED = 0.5  # of the prior's standard deviation
_CORRELATED = 0.9
# A flat posterior has 7% of its mass within a quarter of a standard deviation of each bound. A Gaussian has
# 5% there if its centre is about 1.3 standard deviations inside, and 12% if its centre is on the bound.
_NEAR, _PRESSING, _PRESSING_IF_UNDETERMINED = 0.25, 0.05, 0.11


class Shape(NamedTuple):
    modes: list[Int[np.ndarray, " own"]]  # the draws in each
    spread: Float[np.ndarray, " unknowns"]  # the standard deviation within a mode, over the prior's
    undetermined: list[int]
    correlated: list[tuple[int, int, float]]
    at_bound: dict[int, int]  # 0 for the lower one, and 1 for the upper


def shape_of(shares: Float[np.ndarray, "draws unknowns"]) -> Shape:
    """From draws as shares of each prior's range."""
    modes = modes_of(shares)
    within = np.vstack([shares[own] - shares[own].mean(0) for own in modes])
    std = within.std(0) + 1e-300
    spread = std * np.sqrt(12)
    correlation = np.triu((within / std).T @ (within / std) / len(within), 1)
    pairs = np.argwhere(np.abs(correlation) > _CORRELATED).tolist()
    near = np.stack([shares < _NEAR * std, 1 - shares < _NEAR * std]).mean(1)
    pressing = near.max(0) > np.where(spread > _UNDETERMINED, _PRESSING_IF_UNDETERMINED, _PRESSING)
    return Shape(
        modes,
        spread,
        np.flatnonzero(spread > _UNDETERMINED).tolist(),
        [(first, second, float(correlation[first, second])) for first, second in pairs],
        {int(n): int(near[:, n].argmax()) for n in np.flatnonzero(pressing)},
    )
