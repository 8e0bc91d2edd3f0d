"""The kernel model's posterior, which is known in closed form at each draw of its hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_ops.data import Batch
from pyro_ops.guides.base import Guide, centred_noise
from pyro_ops.likelihoods import Latents
from pyro_ops.models.architecture import Means
from pyro_ops.models.expansion import REMAINDER, Expansion, OnOneMesh
from pyro_ops.models.kernel import BRANCH
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors import Predictor
from pyro_ops.predictors.low_rank import LowRank, LowRankPredictor
from pyro_ops.predictors.sampled import Field


class Exact(Guide):
    """A mixture over draws of the kernels' hyperparameters. Given one, the training runs fix every latent but
    the remainder's, which keep their Gaussian, divided by α."""

    kind = "exact"
    scale: Tensor

    def __init__(self, model: Surrogate) -> None:
        super().__init__()
        assert isinstance(model, OnOneMesh)
        start, self.components = model.initial_values(), model.kernel_draws
        self.mixed = [*model.kernel_sites, BRANCH] if self.components else []  # with a value a component
        start |= {site: torch.stack([start[site]] * self.components) for site in self.mixed}
        self.locs = nn.ParameterDict({site: start[site] for site in model.priors()})
        self.register_buffer("scale", torch.ones_like(start[REMAINDER][:, :1, :1]))

    def mixture(self) -> Latents:
        """Every component's value of the sites that differ between them, and one value of the others."""
        return {
            site: loc.detach() if site in self.mixed else loc.detach()[None]
            for site, loc in self.locs.items()
        }

    def centre(self) -> Latents:
        """The first component. The mean of several would not pass through the training runs."""
        return {site: values[:1] for site, values in self.mixture().items()}

    def set_moments(self, site: str, loc: Tensor, scale: Tensor | None = None) -> None:
        self.locs[site].data.copy_(loc)

    def _unmixed(self, draws: int, generator: torch.Generator | None) -> Latents:
        centre = {site: loc for site, loc in self.centre().items() if site not in self.mixed}
        latents = {site: loc.expand(draws, *loc.shape[1:]) for site, loc in centre.items()}
        noise = centred_noise(draws, self.locs[REMAINDER], generator)
        return latents | {REMAINDER: latents[REMAINDER] + self.scale * noise}

    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        turns = torch.arange(draws, device=self.scale.device) % max(self.components, 1)
        return self._unmixed(draws, generator) | {
            site: self.locs[site].detach()[turns] for site in self.mixed
        }

    def predictor(self, model: Surrogate, draws: int, generator: torch.Generator | None = None) -> Predictor:
        assert isinstance(model, OnOneMesh)
        mixture = self.mixture()
        return _ClosedForm(
            model,
            self._unmixed(draws, generator),
            given=model.conditioned(mixture),
            shift=mixture[REMAINDER],
            scale=self.scale.flatten(),
        )

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        pyro.module(self.store_name, self)
        laws = {site: dist.Delta(loc, event_dim=loc.ndim) for site, loc in self.locs.items()}
        laws[REMAINDER] = dist.Normal(self.locs[REMAINDER], self.scale).to_event(3)
        if self.components:
            evenly = dist.Categorical(logits=self.scale.new_zeros(self.components))
            chosen = pyro.sample("kernel_draw", evenly, infer={"is_auxiliary": True})
            for site in self.mixed:
                laws[site] = dist.Delta(self.locs[site][chosen], event_dim=self.locs[site].ndim - 1)
        return {site: pyro.sample(site, law) for site, law in laws.items()}


@dataclass
class _ClosedForm(LowRankPredictor):
    """The Gaussian with the mixture's mean and variance. It runs the kernels and the read-out once for all
    draws of the remainder, and needs none for a variance."""

    model: OnOneMesh
    given: Any = field(kw_only=True)
    shift: Tensor = field(kw_only=True)  # the mean of the remainder's weights
    scale: Tensor = field(kw_only=True)
    exact_mean = True

    def tensors(self) -> list[Tensor]:
        return [*super().tensors(), *self.given.tensors()]

    def outputs(self, batch: Batch, at_once: int) -> Iterator[Means]:
        expansion = self._expansion(batch)
        for weights in self.latents[REMAINDER].split(at_once):
            yield expansion.mean + expansion.remainder(weights)

    def widened(self, batch: Batch, at_once: int) -> Iterator[Means]:
        """The mean comes from the same expansion, since running the kernels is nearly all the cost."""
        expansion = self._expansion(batch)
        widening = self.adjustment.widening.to(self.shift.device) if self.adjustment else 1.0
        centre = expansion.remainder(self.shift)
        for weights in self.latents[REMAINDER].split(at_once):
            yield expansion.mean + centre + widening * (expansion.remainder(weights) - centre)

    def low_rank(self, batch: Batch) -> list[LowRank]:
        mean, scale, modes, directions = self._expansion(batch)
        weights = self.latents[REMAINDER]
        if self.adjustment:
            widening = self.adjustment.widening.to(weights.device)
            weights = self.shift + widening[:, None, None] * (weights - self.shift)
        coefficients = torch.einsum("dcam,ca->cdm", weights, directions[..., 0])
        modes = modes if modes.ndim == 3 else modes[0]
        return list(map(LowRank, mean[0, 0].T, scale[0, 0].T, modes.unbind(1), coefficients))

    def mean(self, batch: Batch, at_once: int) -> Field:
        if self.shift.any():  # the guide was trained further
            return super().mean(batch, at_once)
        return (
            self.model.without_remainder(self.given, self.model.encode(batch))[0] * self.model.scaling.varies
        )

    def _mean_and_variance(self, batch: Batch, at_once: int) -> tuple[Field, Field]:
        expansion = self._expansion(batch)
        mean = expansion.mean + expansion.remainder(self.shift)
        return mean[0], (self.scale * expansion.scale[0]).square() * expansion.modes.square().sum(-1)

    def _expansion(self, batch: Batch) -> Expansion:
        expansion, varies = (
            self.model.expansion(self.given, self.model.encode(batch)),
            self.model.scaling.varies,
        )
        return expansion._replace(mean=expansion.mean * varies, scale=expansion.scale * varies)
