"""Intervals and bands from the errors on held-out functions, in units of the predicted spread."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

LEVEL = 0.95  # at which variances are sized
_MAX_RANKED = 10**6
_QUANTILES = 2001
_MIN_TO_NARROW = 8
_PARTS = 4


def gaussian_width(level: float) -> float:
    """How many standard deviations hold `level` of a Gaussian."""
    return float(torch.special.ndtri(torch.tensor((1 + level) / 2, dtype=torch.float64)))


def allowing_for(level: float, functions: int) -> float:
    """The share of a sample to cover so that `level` of new points are covered.

    A function's errors move together, so the sample's size is its functions, not its points.
    """
    return level ** (functions / (functions + 2))


def covering_quantile(
    values: Float[Tensor, "cells channels"], level: float, functions: int
) -> Float[Tensor, " channels"]:
    """The bound that a share `level` of new values stay below, judged from so many functions.

    NaN is left out.
    """
    ordered = values[:: -(-len(values) // _MAX_RANKED)].sort(0).values
    last = ((~ordered.isnan()).sum(0, keepdim=True) - 1).clamp(min=0)
    return ordered.gather(0, (allowing_for(level, functions) * last.double()).ceil().long())[0]


@dataclass
class Calibration:
    quantiles: Float[Tensor, "quantiles channels"]  # of |error|/std over points, evenly spaced from 0 to 1
    worst: Float[Tensor, " functions"]  # each function's largest |error|/std, in rising order
    points: Float[Tensor, ""]  # the most that a calibration function was observed at
    growth: Float[Tensor, ""] | None = None  # of the worst score with the points, as a power
    narrows: Bool[Tensor, ""] | None = None  # False: no interval is narrower than the Gaussian one
    unit: Float[Tensor, " channels"] | None = None  # the factor that a calibrated std already holds

    @classmethod
    def from_scores(
        cls, scores: Float[Tensor, "functions points channels"], narrow: bool = True
    ) -> "Calibration":
        """`scores` are |error|/std, and NaN where nothing was observed."""
        seen = ~scores.isnan()
        levels = torch.linspace(0, 1, _QUANTILES, dtype=torch.float64)
        columns = []
        for channel in scores.unbind(-1):
            ordered = channel[~channel.isnan()].sort().values
            gaussian = torch.special.ndtri((1 + levels) / 2).float()
            columns.append(ordered[(levels * (len(ordered) - 1)).ceil().long()] if len(ordered) else gaussian)
        worst = scores.nan_to_num(0).flatten(1).amax(1)[seen.flatten(1).any(1)]
        points = seen.any(-1).sum(1).max().float()
        return cls(
            torch.stack(columns, 1), worst.sort().values, points, _growth(scores), torch.tensor(narrow)
        )

    def pointwise_width(self, level: float) -> Float[Tensor, " channels"]:
        functions = len(self.worst)
        width, miss = covering_quantile(self.quantiles, level, functions), 1 - allowing_for(level, functions)
        # Beyond what the sample can resolve, the tail is taken to be at least Gaussian.
        if miss * functions * float(self.points) < 1 and self.unit is not None and level > LEVEL:
            width = width.maximum(gaussian_width(level) * self.factor())
        resolved = functions >= _MIN_TO_NARROW and miss * functions * float(self.points) >= 1
        narrows = resolved and (self.narrows is None or self.narrows)
        return width if narrows else width.clamp(min=gaussian_width(level))

    def factor(self) -> Float[Tensor, " channels"]:
        """The conformal factor: the 95% interval's width over the Gaussian one's."""
        return self.pointwise_width(LEVEL) / gaussian_width(LEVEL)

    def band_width(self, level: float, points: int = 1) -> float:
        """Split conformal: a new function lies wholly inside with probability at least `level`.

        More `points` than calibration saw give more chances to leave, so the band then grows with them.
        """
        rank = math.ceil(level * (len(self.worst) + 1) - 1e-9)
        width = float(self.worst[rank - 1]) if rank <= len(self.worst) else math.inf
        return width * max(1.0, points / float(self.points)) ** float(self.growth or 0)


def _growth(scores: Float[Tensor, "functions points channels"]) -> Float[Tensor, ""] | None:
    """The exponent g in: worst score ∝ points^g. It compares a random quarter of the points with all of them.

    The growth slows as points crowd together, so extending it errs on the wide side.
    """
    each = scores.nan_to_num(0).amax(-1)
    order = torch.randperm(each.shape[1], generator=torch.Generator().manual_seed(0))
    if len(order) < _PARTS:
        return None
    parts = torch.stack([part.amax(1) for part in each[:, order].tensor_split(_PARTS, 1)], 1)
    # Fourth powers, because the band is set by the worst few functions.
    powers = parts.double() ** 4
    return ((powers.amax(1).mean() / powers.mean()).log().nan_to_num() / 4 / math.log(_PARTS)).float()


def functions_needed(level: float) -> int:
    """The fewest calibration functions that give a finite band."""
    return math.ceil(level / (1 - level) - 1e-9)
