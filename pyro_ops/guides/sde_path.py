"""The SDE-BNN guide: the prior's diffusion with a learned drift."""

from typing import Any

import pyro
import torch
from torch import Tensor, nn

from pyro_ops.errors import require_count
from pyro_ops.guides.base import Guide
from pyro_ops.guides.mean_field import MeanField
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.part import Matrices
from pyro_ops.paths.drift import Drift
from pyro_ops.paths.increments import ShiftedIncrements
from pyro_ops.paths.weight_path import WeightPath

# At α > 1 a guide learns to hide in the tail that few paths miss, so small networks get many.
_RENYI_INCREMENTS, _MIN_RENYI_PATHS, _MAX_RENYI_PATHS = 2**17, 8, 512


class _Steering(nn.Module):
    """One path's learned drift. It holds nothing of the model's, so a guide is saved by itself."""

    def __init__(self, path: WeightPath, rank: int | None, stretches: int | None) -> None:
        super().__init__()
        self.scale = float(path.scale)
        self.drift = Drift(path.site_matrices, path.window, stretches or path.stretches, rank or path.rank)
        self.weights = nn.Parameter(self.drift.initial_weights().to(path.zero.device))


class SDEPath(Guide):
    """dw = (−w + learned drift) dt + σ dB for each of a model's weight paths, starting at the prior.
    The model's other sites are mean-field.

    Args:
        rank: directions in which the drift can react to the noise so far. Left out, the model's.
        stretches: pieces of unit depth that each get a free vector of drift. Left out, the model's.
        renyi_paths: weight paths that estimate the divergence where α ≠ 1. They never run the network.
            Left out, from 8 for a large network to 512 for a small one.
        stick_the_landing: at α = 1, a gradient whose variance vanishes at the exact posterior.
    """

    kind = "sde-path"

    def __init__(
        self,
        model: Surrogate,
        *,
        rank: int | None = None,
        stretches: int | None = None,
        renyi_paths: int | None = None,
        stick_the_landing: bool = False,
    ) -> None:
        super().__init__()
        require_count(1024, rank=rank, stretches=stretches, renyi_paths=renyi_paths)
        self.rank, self.stretches = rank, stretches
        self.renyi_paths, self.stick_the_landing = renyi_paths, stick_the_landing
        paths = [module for module in model.modules() if isinstance(module, WeightPath)]
        self.paths = nn.ModuleDict({path.site: _Steering(path, rank, stretches) for path in paths})
        others = [site for site in model.priors() if site not in self.paths]
        self.mean_field = MeanField(model, sites=others) if others else None

    def config(self) -> dict[str, Any]:
        names = ("rank", "stretches", "renyi_paths", "stick_the_landing")
        return {name: getattr(self, name) for name in names}

    def matrices(self) -> dict[str, Matrices]:
        """The layers in each drift, by the name of its parameter."""
        return {f"paths.{site}.weights": self.increments(site).drift.matrices for site in self.paths}

    def increments(self, site: str) -> ShiftedIncrements:
        path: Any = self.paths[site]
        affordable = _RENYI_INCREMENTS // (len(path.drift.steps) * path.drift.state_size)
        count = self.renyi_paths or min(max(affordable, _MIN_RENYI_PATHS), _MAX_RENYI_PATHS)
        return ShiftedIncrements(path.drift, path.weights, path.scale, count, self.stick_the_landing)

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        pyro.module(self.store_name, self.paths)
        values = {site: pyro.sample(site, self.increments(site)) for site in self.paths}
        return values | (self.mean_field() if self.mean_field else {})

    @torch.no_grad()
    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        values = {site: self.increments(site).rsample((draws,), generator) for site in self.paths}
        return values | (self.mean_field.draw(draws, generator) if self.mean_field else {})
