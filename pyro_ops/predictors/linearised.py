"""The network's first-order expansion in its weights: f(w̄) + J · (w − w̄)."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.models.architecture import Means
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.predictors.sampled import Field, Predictor


@dataclass
class Linearised(Predictor):
    """For a Gaussian over the weights. The mean is exact, and the variance is that of J · deviation.

    Deviations are kept apart from the weights, beside which single precision would round them away.
    """

    model: Linearisable
    loc: Float[Tensor, " weights"] = field(kw_only=True)
    deviations: Float[Tensor, "draws weights"] = field(kw_only=True)

    def outputs(self, batch: Batch, at_once: int) -> Iterator[Means]:
        # Misfit is shaped as the weights' error is, so a whole function can carry it.
        widening = (1 + self.misfit.ratio.to(self.loc.device)).sqrt() if self.misfit else 1.0
        return (mean + widening * changes for mean, changes in self._expansions(batch, at_once))

    def _mean_and_variance(self, batch: Batch, at_once: int) -> tuple[Field, Field]:
        mean = squares = torch.zeros(())
        for own_mean, changes in self._expansions(batch, at_once):
            mean, squares = own_mean, squares + changes.square().sum(0)
        return mean, squares / self.draws

    def _expansions(self, batch: Batch, at_once: int) -> Iterator[tuple[Field, Means]]:
        model, encoded = self.model, self.model.encode(batch)
        assert model.anchor is not None
        drift: Tensor | float = 0.0
        if not torch.equal(self.loc, model.anchor):  # the guide was trained further
            drift = model.expansion(model.anchor, (self.loc - model.anchor)[None], encoded)[1][0]
        varies = 1.0 if model.classes else model.scaling.varies
        for deviations in self.deviations.split(at_once):
            value, changes = model.expansion(model.anchor, deviations, encoded)
            yield (value + drift) * varies, changes * varies
