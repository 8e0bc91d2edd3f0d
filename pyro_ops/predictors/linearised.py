"""The network's first-order expansion in its weights: f(w̄) + J · (w − w̄)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.likelihoods.base import Output
from pyro_ops.likelihoods.regression import FIELD, LEVEL
from pyro_ops.models.architecture import Means
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.predictors.sampled import Field, Predictor, slices

_PROBES, _NOISE_TOLERANCE = 16, 0.005
_COMBINATIONS = 128


@dataclass
class Linearised(Predictor):
    """For a Gaussian over the weights. The mean is exact, and the variance is that of J · deviation.

    Deviations are kept apart from the weights, beside which single precision would round them away.
    """

    model: Linearisable
    loc: Float[Tensor, " weights"] = field(kw_only=True)
    deviations: Float[Tensor, "draws weights"] = field(kw_only=True)
    exact_mean = True

    def mean(self, batch: Batch, at_once: int) -> Field:
        model, encoded = self.model, self.model.encode(batch)
        assert model.anchor is not None
        if torch.equal(self.loc, model.anchor):
            return (
                model.nonlinear_output(model.by_site(model.anchor[None]), encoded)[0] * model.scaling.varies
            )
        value, drift = model.expansion(model.anchor, (self.loc - model.anchor)[None], encoded)
        return (value + drift[0]) * model.scaling.varies

    def noise_variance(self, batch: Batch, at_once: int) -> Float[Tensor, "#functions #points channels"]:
        if FIELD not in self.latents:
            return super().noise_variance(batch, at_once)
        return self._noise_draws.noise_variance(batch, at_once)

    @cached_property
    def _noise_draws(self) -> Predictor:
        """A few draws of a noise field, which at every draw would cost more than all the rest.

        In pairs mirrored about the mean, the first order cancels. If log σ has a standard deviation s
        between draws, the relative error left in σ is then s² √(2 / pairs).
        """
        model, drawn = self.model, {site: self.latents[site] for site in (LEVEL, FIELD)}
        generator, shapes = (
            torch.Generator().manual_seed(0),
            (*model.signature.input_shapes, (model.signature.dim,)),
        )
        *fields, points = (
            torch.randn(_PROBES, *shape, generator=generator, dtype=torch.float32).to(model.device)
            for shape in shapes
        )
        first = {site: own[:_PROBES] for site, own in drawn.items()}
        noise = model.likelihood.noise(first, Batch(tuple(fields), points.tanh(), None))
        assert noise is not None
        needed = 2 * (float(noise.log().var(0, correction=0).max()) / _NOISE_TOLERANCE) ** 2
        if not 2 * needed + 2 < self.draws:
            return Predictor(model, drawn)
        pairs = int(needed) + 1
        mirrored = {
            site: torch.cat([own[:pairs], 2 * own.mean(0) - own[:pairs]]) for site, own in drawn.items()
        }
        return Predictor(model, mirrored)

    def outputs(self, batch: Batch, at_once: int) -> Iterator[Means]:
        return (mean + changes for mean, changes in self._expansions(batch, at_once))

    def widened(self, batch: Batch, at_once: int) -> Iterator[Means]:
        widening = self.adjustment.widening.to(self.loc.device) if self.adjustment else 1.0
        return (mean + widening * changes for mean, changes in self._expansions(batch, at_once))

    def resampled(self, outputs: Output) -> Output:
        """More draws, as random combinations of those in `outputs`.

        The outputs are linear in the deviations, so any combination of unit length is another Gaussian draw.
        The mean of a softmax needs more draws than the covariance of its logits does.
        """
        if not 1 < self.draws < _COMBINATIONS:
            return outputs
        generator, mean = torch.Generator().manual_seed(0), outputs.mean(0)
        noise = torch.randn(_COMBINATIONS, self.draws, generator=generator, dtype=outputs.dtype, device="cpu")
        # Orthogonal columns keep the draws' covariance exactly, and the mirrored pairs their mean.
        mixing = torch.linalg.qr(noise).Q * (_COMBINATIONS / self.draws) ** 0.5
        deviations = torch.tensordot(mixing, outputs - mean, 1)
        return mean + torch.cat([deviations, -deviations])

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
        for some in slices(len(self.deviations), at_once):
            value, changes = model.expansion(model.anchor, self.deviations[some], encoded)
            latents = {site: own[some] for site, own in self.latents.items()}
            if (added := model.discrepancy(latents, encoded)) is not None:
                changes = changes + added
            yield (value + drift) * varies, changes * varies
