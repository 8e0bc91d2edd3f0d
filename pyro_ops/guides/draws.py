"""A posterior held as draws: a Markov chain's, or those of a guide that cannot be saved."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_ops.errors import require_count
from pyro_ops.guides.base import Guide
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate


class Draws(Guide):
    """Picks one of its stored draws at random. Chains lie one after another."""

    kind = "draws"

    def __init__(self, model: Surrogate, draws: int, chains: int = 0) -> None:
        """`chains` is 0 unless the draws come from MCMC."""
        super().__init__()
        require_count(draws=draws)
        self.draws, self.chains = draws, chains
        for name, prior in model.priors().items():
            self.register_buffer(
                name, torch.zeros(draws, *prior.event_shape, dtype=torch.float32, device=model.device)
            )

    @classmethod
    def holding(cls, model: Surrogate, latents: Latents, chains: int = 0) -> "Draws":
        guide = cls(model, len(next(iter(latents.values()))), chains)
        for name, stored in guide.named_buffers():
            stored.copy_(latents[name].detach().reshape(stored.shape))
        return guide

    def config(self) -> dict[str, Any]:
        return {"draws": self.draws, "chains": self.chains}

    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        """Evenly spaced, so that every chain takes part."""
        chosen = torch.arange(draws) * self.draws // draws
        return {name: stored[chosen] for name, stored in self.named_buffers()}

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        even = next(self.buffers()).new_zeros(self.draws)
        chosen = pyro.sample("draw", dist.Categorical(logits=even), infer={"is_auxiliary": True})
        return {
            name: pyro.sample(name, dist.Delta(stored[chosen], event_dim=stored.ndim - 1))
            for name, stored in self.named_buffers()
        }
