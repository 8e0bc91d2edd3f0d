"""Independent Gaussians: the α-VI paper's guide."""

from collections.abc import Collection
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoNormal, init_to_value
from pyro.nn import PyroModule
from torch import Tensor
from torch.distributions import biject_to, transform_to

from pyro_ops.guides.base import GaussianGuide, Guide, centred_noise
from pyro_ops.isolation import unique_name
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate

_INITIAL_SCALE = 1e-5
_INITIAL_HYPER_SCALE = 0.1  # a hyperprior's sites do not enter the network, so their noise is harmless


class _Priors:
    """Some of a model's sample sites, as a model that needs no data."""

    def __init__(self, model: Surrogate, sites: list[str]) -> None:
        self.priors = {name: prior for name, prior in model.priors().items() if name in sites}

    def __call__(self, *_: Any, **__: Any) -> None:
        for name, prior in self.priors.items():
            pyro.sample(name, prior)


class MeanField(AutoNormal, GaussianGuide):
    """An `AutoNormal` that starts where a network can learn, and shares no parameter with any other.

    Its means start at the network's initial weights, and its scales are tiny. A hyperprior's site is
    Gaussian before the transform to its support, so a positive one is log-normal.
    """

    kind = "mean-field"
    locs: PyroModule
    scales: PyroModule

    def __init__(
        self, model: Surrogate, sites: Collection[str] | None = None, init_scale: float = _INITIAL_SCALE
    ) -> None:
        names = [name for name in model.priors() if sites is None or name in sites]
        start = init_to_value(values=model.initial_values())
        AutoNormal.__init__(self, _Priors(model, names), init_loc_fn=start, init_scale=float(init_scale))
        self.sites = names
        self._pyro_name = unique_name("AutoNormal")
        AutoNormal._setup_prototype(self)
        laws = model.hyperprior.laws(model.device) if model.hyperprior else {}
        self.transforms = {site: biject_to(law.support) for site, law in laws.items() if site in names}
        for site in self.transforms:
            loc, scale = self.moments(site)
            self.set_moments(site, loc, torch.full_like(scale, _INITIAL_HYPER_SCALE))

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        """Sample each site directly. `AutoNormal`'s auxiliary sites would only cost time."""
        locs, scales = self.locs, self.scales
        laws = {site: dist.Normal(getattr(locs, site), getattr(scales, site)) for site in self.sites}
        laws = {site: law.to_event(law.loc.ndim) for site, law in laws.items()}
        for site, transform in self.transforms.items():
            laws[site] = dist.TransformedDistribution(laws[site], transform.with_cache())
        return {site: pyro.sample(site, law) for site, law in laws.items()}

    def config(self) -> dict[str, Any]:
        return {"sites": self.sites}

    def moments(self, site: str) -> tuple[Tensor, Tensor]:
        """A site's median, and its standard deviation before any transform."""
        # The constrained attributes would go through Pyro's store while another thread calls the guide.
        loc, raw = (getattr(part, f"{site}_unconstrained").detach() for part in (self.locs, self.scales))
        loc = self.transforms[site](loc) if site in self.transforms else loc
        return loc, transform_to(self.scale_constraint)(raw)

    def set_moments(self, site: str, loc: Tensor, scale: Tensor | None = None) -> None:
        loc = self.transforms[site].inv(loc) if site in self.transforms else loc
        setattr(self.locs, site, loc.clone())
        if scale is not None:
            setattr(self.scales, site, scale.clone())

    def deviations(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        scales = {site: self.moments(site)[1] for site in self.sites}
        steps = {site: scale * centred_noise(draws, scale, generator) for site, scale in scales.items()}
        for site, transform in self.transforms.items():
            median = self.moments(site)[0]
            steps[site] = transform(transform.inv(median) + steps[site]) - median
        return steps

    def centre(self) -> Latents:
        return {site: self.moments(site)[0][None].clone() for site in self.sites}

    def limits(self, prior_scales: dict[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each scale's raw parameter, with the bound at which it equals the prior's. Below that the
        divergence is finite for every α."""
        raw = biject_to(self.scale_constraint).inv
        return [
            (getattr(self.scales, f"{site}_unconstrained"), raw(prior_scales[site]))
            for site in self.sites
            if site in prior_scales
        ]

    def __getstate__(self) -> dict[str, Any]:
        # `AutoGuide`'s own method would remove the model from the guide being copied.
        return Guide.__getstate__(self) | {"plates": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._pyro_name = unique_name("AutoNormal")
        self.locs._pyro_name, self.scales._pyro_name = f"{self._pyro_name}.locs", f"{self._pyro_name}.scales"


def mean_field(model: Surrogate, init_scale: float = _INITIAL_SCALE) -> MeanField:
    """A well-initialised `AutoNormal` for one of this library's models."""
    return MeanField(model, init_scale=init_scale)
