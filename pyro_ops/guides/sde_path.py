"""The SDE-BNN guide: the prior's diffusion with a learned drift."""

from typing import Any

import pyro
import torch
from pyro.distributions import Delta
from torch import Tensor, nn
from torch.distributions import transform_to

from pyro_ops.errors import require_count
from pyro_ops.guides.base import Guide, centred_noise
from pyro_ops.guides.mean_field import MeanField
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.part import Matrices
from pyro_ops.paths.drift import Drift
from pyro_ops.paths.increments import ShiftedIncrements
from pyro_ops.paths.narrowing import NarrowedNormal
from pyro_ops.paths.solvers import EULER
from pyro_ops.paths.weight_path import WeightPath

# At α > 1 a guide learns to hide in the tail that few paths miss, so small networks get many.
_RENYI_INCREMENTS, _MIN_RENYI_PATHS, _MAX_RENYI_PATHS = 2**17, 8, 512
_RANK = 16
_INITIAL_NORM = 0.1  # of a direction, which at zero would have no gradient


class _Steering(nn.Module):
    """One Euler path's learned drift. It holds nothing of the model's, so a guide is saved by itself."""

    def __init__(self, path: WeightPath, rank: int | None, stretches: int | None) -> None:
        super().__init__()
        self.scale = float(path.scale)
        self.drift = Drift(path.site_matrices, path.window, stretches or path.stretches, rank or path.rank)
        self.weights = nn.Parameter(self.drift.initial_weights().to(path.zero.device))


class _Narrowing(nn.Module):
    """One linear drift for paths with Legendre coefficients. It also reacts to the `coupled` sites."""

    def __init__(self, model: Surrogate, paths: list[WeightPath], coupled: list[str], rank: int) -> None:
        super().__init__()
        self.locs = nn.ParameterDict({path.site: nn.Parameter(path.initial_value()) for path in paths})
        self.ordinary = MeanField(model, sites=coupled) if coupled else None
        self.shapes = {site: model.priors()[site].event_shape for site in (*self.locs, *coupled)}
        size = sum(shape.numel() for shape in self.shapes.values())
        self.matrix = (rank, size)
        directions = _INITIAL_NORM / size**0.5 * torch.randn(rank * size, dtype=torch.float32)
        self.directions = nn.Parameter(directions.to(paths[0].zero.device))

    def law(self, stick_the_landing: bool = False) -> NarrowedNormal:
        moments = [(loc, torch.ones_like(loc)) for loc in self.locs.values()]
        if (own := self.ordinary) is not None:
            for site in own.sites:
                loc, raw = (getattr(part, f"{site}_unconstrained") for part in (own.locs, own.scales))
                moments.append((loc, transform_to(own.scale_constraint)(raw)))
        loc, scale = (torch.cat([part.flatten() for part in parts]) for parts in zip(*moments, strict=True))
        return NarrowedNormal(loc, scale, self.directions.view(self.matrix), stick_the_landing)

    def by_site(self, vectors: Tensor) -> Latents:
        pieces = vectors.split([shape.numel() for shape in self.shapes.values()], -1)
        return {
            site: piece.unflatten(-1, self.shapes[site])
            for site, piece in zip(self.shapes, pieces, strict=True)
        }

    @torch.no_grad()
    def take(self, locs: Latents, scales: Latents, directions: Latents) -> None:
        """Each by site, and the directions in units of the scales. A path's scale is always 1."""
        self.directions.copy_(torch.cat([directions[site].flatten(1) for site in self.shapes], 1).flatten())
        for site in self.shapes:
            if site in self.locs:
                self.locs[site].copy_(locs[site])
            elif self.ordinary is not None:
                self.ordinary.set_moments(site, locs[site], scales[site])


class SDEPath(Guide):
    """dw = (−w + learned drift) dt + σ dB for each of a model's weight paths, starting near the prior.

    The drift is linear in the path so far and in the head of an `SDENet` for vectors, so its divergence has a
    closed form. Under Euler's method it is a hypernetwork of the present weights. Other sites are mean-field.

    Args:
        rank: directions in which the drift can react to the noise so far. Left out, 16, or under Euler's
            method the model's.
        stretches: under Euler's method, pieces of unit depth that each get a free vector of drift. Left out,
            the model's.
        renyi_paths: under Euler's method, weight paths that estimate the divergence where α ≠ 1. They never
            run the network. Left out, from 8 for a large network to 512 for a small one.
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
        stepped, smooth = ([path for path in paths if (path.solver == EULER) == own] for own in (True, False))
        self.paths = nn.ModuleDict({path.site: _Steering(path, rank, stretches) for path in stepped})
        others = [site for site in model.priors() if all(site != path.site for path in paths)]
        couples = smooth and isinstance(model, Linearisable) and model.couples_layers and not model.hyperprior
        coupled = [site for site in others if couples and site in model.network_priors()]
        self.narrowing = _Narrowing(model, smooth, coupled, rank or _RANK) if smooth else None
        others = [site for site in others if site not in coupled]
        self.mean_field = MeanField(model, sites=others) if others else None

    def config(self) -> dict[str, Any]:
        names = ("rank", "stretches", "renyi_paths", "stick_the_landing")
        return {name: getattr(self, name) for name in names}

    def matrices(self) -> dict[str, Matrices]:
        """The layers in each drift, by the name of its parameter."""
        layers = {f"paths.{site}.weights": self.increments(site).drift.matrices for site in self.paths}
        return layers | ({"narrowing.directions": [self.narrowing.matrix]} if self.narrowing else {})

    def increments(self, site: str) -> ShiftedIncrements:
        path: Any = self.paths[site]
        affordable = _RENYI_INCREMENTS // (len(path.drift.steps) * path.drift.state_size)
        count = self.renyi_paths or min(max(affordable, _MIN_RENYI_PATHS), _MAX_RENYI_PATHS)
        return ShiftedIncrements(path.drift, path.weights, path.scale, count, self.stick_the_landing)

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        pyro.module(self.store_name, self.paths)
        values = {site: pyro.sample(site, self.increments(site)) for site in self.paths}
        if (own := self.narrowing) is not None:
            pyro.module(f"{self.store_name}.narrowing", own)
            joint = pyro.sample("network", own.law(self.stick_the_landing), infer={"is_auxiliary": True})
            for site, value in own.by_site(joint).items():
                values[site] = pyro.sample(site, Delta(value, event_dim=len(own.shapes[site])))
        return values | (self.mean_field() if self.mean_field else {})

    @torch.no_grad()
    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        values = {site: self.increments(site).rsample((draws,), generator) for site in self.paths}
        if (own := self.narrowing) is not None:
            noise = centred_noise(draws, own.directions.new_empty(sum(own.matrix)), generator)
            values |= own.by_site(own.law().from_noise(noise))
        return values | (self.mean_field.draw(draws, generator) if self.mean_field else {})
