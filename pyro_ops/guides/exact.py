"""The kernel model's posterior, which is known in closed form."""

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
from pyro_ops.models.kernel import REMAINDER, Expansion, KernelDeepONet
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors import Predictor
from pyro_ops.predictors.sampled import Field


class Exact(Guide):
    """The training runs fix every latent but the remainder's, which keep their Gaussian, divided by α."""

    kind = "exact"
    scale: Tensor

    def __init__(self, model: Surrogate) -> None:
        super().__init__()
        start = model.initial_values()
        self.locs = nn.ParameterDict({site: start[site] for site in model.priors()})
        self.register_buffer("scale", torch.ones_like(start[REMAINDER][:, :1, :1]))

    def centre(self) -> Latents:
        return {site: loc.detach()[None] for site, loc in self.locs.items()}

    def set_moments(self, site: str, loc: Tensor, scale: Tensor | None = None) -> None:
        self.locs[site].data.copy_(loc)

    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        latents = {site: loc.expand(draws, *loc.shape[1:]) for site, loc in self.centre().items()}
        noise = centred_noise(draws, self.locs[REMAINDER], generator)
        return latents | {REMAINDER: latents[REMAINDER] + self.scale * noise}

    def predictor(self, model: Surrogate, draws: int, generator: torch.Generator | None = None) -> Predictor:
        assert isinstance(model, KernelDeepONet)
        return _ClosedForm(
            model, self.draw(draws, generator), centre=self.centre(), scale=self.scale.flatten()
        )

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        pyro.module(self.store_name, self)
        laws = {site: dist.Delta(loc, event_dim=loc.ndim) for site, loc in self.locs.items()}
        laws[REMAINDER] = dist.Normal(self.locs[REMAINDER], self.scale).to_event(3)
        return {site: pyro.sample(site, law) for site, law in laws.items()}


@dataclass
class _ClosedForm(Predictor):
    """Runs the kernels and the read-out once for all draws, and needs no draws for a variance."""

    model: KernelDeepONet
    centre: Latents = field(kw_only=True)
    scale: Tensor = field(kw_only=True)
    exact_mean = True

    def outputs(self, batch: Batch, at_once: int) -> Iterator[Means]:
        expansion = self._expansion(batch)
        for weights in self.latents[REMAINDER].split(at_once):
            yield expansion.mean + expansion.remainder(weights)

    def mean(self, batch: Batch, at_once: int) -> Field:
        if self.centre[REMAINDER].any():  # the guide was trained further
            return super().mean(batch, at_once)
        return (
            self.model.without_remainder(self.centre, self.model.encode(batch))[0] * self.model.scaling.varies
        )

    def _mean_and_variance(self, batch: Batch, at_once: int) -> tuple[Field, Field]:
        expansion = self._expansion(batch)
        mean = expansion.mean + expansion.remainder(self.centre[REMAINDER])
        return mean[0], (self.scale * expansion.scale[0]).square() * expansion.modes.square().sum(-1)

    def _expansion(self, batch: Batch) -> Expansion:
        expansion, varies = (
            self.model.expansion(self.centre, self.model.encode(batch)),
            self.model.scaling.varies,
        )
        return expansion._replace(mean=expansion.mean * varies, scale=expansion.scale * varies)
