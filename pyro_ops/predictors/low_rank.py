"""Draws that are a mean plus a few modes, which can be reduced without forming each one at every point."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.predictors.sampled import Predictor

_CELLS = 2**20  # draws times points, which stay in the cache


class LowRank(NamedTuple):
    """One channel of one function. A draw is mean + scale · (modes @ its coefficients). NaN in the mean
    marks a point that is left out."""

    mean: Float[Tensor, " points"]
    scale: Float[Tensor, " points"]
    modes: Float[Tensor, "points modes"]
    coefficients: Float[Tensor, "draws modes"]

    def means(self) -> Float[Tensor, " draws"]:
        weights = self.scale.masked_fill(self.mean.isnan(), 0) / (~self.mean.isnan()).sum()
        return self.mean.nanmean() + self.coefficients @ (weights @ self.modes)

    def maxima(self) -> Float[Tensor, " draws"]:
        """Cauchy and Schwarz's inequality rules most points out, so this is exact."""
        reach = self.scale.abs() * self.modes.norm(dim=1) * self.coefficients.norm(dim=1).max()
        floor = (self.mean - reach).nan_to_num(-torch.inf).max()
        contenders = (self.mean + reach >= floor).nonzero()[:, 0]
        if not len(contenders):
            return torch.full_like(self.coefficients[:, 0], torch.nan)
        peaks = [
            torch.addmm(
                self.mean[some], self.coefficients, (self.scale[some, None] * self.modes[some]).T
            ).amax(1)
            for some in contenders.split(max(1, _CELLS // len(self.coefficients)))
        ]
        return torch.stack(peaks).amax(0)

    def reduced(self, how: str) -> Float[Tensor, " draws"]:
        if how == "min":
            return -self._replace(mean=-self.mean, scale=-self.scale).maxima()
        return self.maxima() if how == "max" else self.means()


class LowRankPredictor(Predictor, ABC):
    @abstractmethod
    def low_rank(self, batch: Batch) -> list[LowRank]:
        """Each channel's `widened` draws, for a batch of one function."""
