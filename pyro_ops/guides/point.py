"""A point estimate: the deterministic network."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_ops.errors import InputError
from pyro_ops.guides.base import Guide
from pyro_ops.models.surrogate import Surrogate


class Point(Guide):
    """One value for every latent. The prior acts as weight decay, and there is no epistemic spread."""

    kind = "point"

    def __init__(self, model: Surrogate) -> None:
        super().__init__()
        if model.hyperprior and model.hyperprior.start:
            raise InputError(
                "a prior with latent scales has no point estimate, since its density grows without bound as"
                " the weights and their scales shrink together; use another guide, or leave out the prior"
            )
        start = model.initial_values()
        self.locs = nn.ParameterDict({name: start[name] for name in model.priors()})

    def centre(self) -> dict[str, Tensor]:
        return {name: loc.detach()[None].clone() for name, loc in self.locs.items()}

    def set_moments(self, site: str, loc: Tensor, scale: Tensor | None = None) -> None:
        self.locs[site].data.copy_(loc)

    def draw(self, draws: int, generator: torch.Generator | None = None) -> dict[str, Tensor]:
        return {name: loc.expand(draws, *loc.shape[1:]) for name, loc in self.centre().items()}

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        pyro.module(self.store_name, self)
        return {
            name: pyro.sample(name, dist.Delta(loc, event_dim=loc.ndim)) for name, loc in self.locs.items()
        }
