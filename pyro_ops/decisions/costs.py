"""The level of fidelity at which to make each run of a batch: the one that teaches the most for its cost.

What a run teaches is the share of the best level's variance at that design which its result would remove.
That is 1 at the best level, less any noise. At a cheaper one it is the square of the two levels' correlation,
which falls as that level's model improves. This is the factor in Huang and others' criterion (2006).
"""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyro_ops.data.fidelity import level_name
from pyro_ops.errors import InputError, few

_INDEPENDENT = 0.01  # of a run's variance, since a finite number of directions overstates every correlation


class Offer(NamedTuple):
    """The batch's designs, at one level."""

    cost: float
    # Unit vectors, whose inner products are the correlations between runs at any levels.
    directions: Float[Tensor, "runs channels directions"]
    noise: Float[Tensor, "runs channels"]  # its variance, over the model's
    is_new: Bool[Tensor, " runs"]


def checked_costs(costs: Mapping[str | float, float], levels: Sequence[str]) -> dict[str, float]:
    """`levels` ends with the best, which needs a cost. Any other that has none is not offered."""
    if not isinstance(costs, Mapping):
        raise InputError(f'costs must map levels to their costs, as in {{"{levels[-1]}": 10}}, not {costs!r}')
    named = {level_name(level): cost for level, cost in costs.items()}
    for level, cost in named.items():
        if level not in levels:
            raise InputError(f"a cost is given for {level}, but the levels are {few(levels, 10)}")
        if not isinstance(cost, Real) or not 0 < float(cost) < math.inf:
            raise InputError(f"the cost of a run at {level} must be a number above 0, not {cost!r}")
    if levels[-1] not in named or len(named) < 2:
        example = " ".join(f"--cost {level}={10**power}" for power, level in enumerate(levels))
        raise InputError(f"give the cost of {levels[-1]} and of at least one other level, as in {example}")
    return named


def best_value(offers: Sequence[Offer]) -> list[int]:
    """Which offer to take for each run, given the runs before it. The first offer is the best level's."""
    directions = torch.stack([offer.directions for offer in offers], 1).double()
    noises = torch.stack([offer.noise for offer in offers], 1).double() + _INDEPENDENT
    costs, chosen = torch.tensor([offer.cost for offer in offers]), []
    covariance = torch.eye(directions.shape[3]).double().repeat(directions.shape[2], 1, 1)
    for run, (own, noise) in enumerate(zip(directions, noises, strict=True)):
        pulls = torch.einsum("cab,ocb->oca", covariance, own)
        variances = (pulls * own).sum(2) + noise
        removed = ((pulls * own[0]).sum(2).square() / variances).mean(1)
        is_new = torch.stack([offer.is_new[run] for offer in offers])
        chosen.append(taken := int((removed * is_new / costs).argmax()))
        covariance -= pulls[taken, :, :, None] * pulls[taken, :, None] / variances[taken, :, None, None]
    return chosen
