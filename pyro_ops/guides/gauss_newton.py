"""Correlated weights around a fitted network, with the Gauss–Newton matrix as their curvature."""

import copy
import math
from typing import Any, ClassVar

import pyro
import torch
from jaxtyping import Float
from pyro.distributions import Delta, TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution, Normal

from pyro_ops.data import Data
from pyro_ops.errors import InputError, require_positive
from pyro_ops.guides.base import GaussianGuide, Guide, centred_noise
from pyro_ops.guides.curvature import MAX_DENSE_WEIGHTS, dense_curvature, kronecker_curvature
from pyro_ops.guides.eigenbasis import Eigenbasis
from pyro_ops.guides.mean_field import MeanField
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable, SiteLayout, by_site
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.objective.divergence import gaussian_divergence, site_divergence

_MAX_LEADING, _LEADING_ENTRIES = 128, 2**22  # 16 MB of a model file


class RotatedNormal(TorchDistribution):
    """A Gaussian with independent coordinates in an orthogonal basis."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Float[Tensor, " weights"],
        scale: Float[Tensor, " weights"],
        basis: Eigenbasis,
        batch_shape: tuple[int, ...] = (),
    ) -> None:
        self.loc, self.scale, self.basis = loc, scale, basis
        super().__init__(torch.Size(batch_shape), loc.shape, validate_args=False)

    def expand(self, batch_shape: tuple[int, ...], _instance: Any = None) -> "RotatedNormal":
        # Pyro's generic wrapper would hide the closed form of the divergence.
        return RotatedNormal(self.loc, self.scale, self.basis, batch_shape)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Float[Tensor, "*draws weights"]:
        noise = torch.randn(self.shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + self.basis(self.scale * noise, back=True)

    def log_prob(self, value: Float[Tensor, "*draws weights"]) -> Float[Tensor, "*draws"]:
        return Normal(0, self.scale).log_prob(self.basis(value - self.loc)).sum(-1)


@site_divergence.register
def _rotated_divergence(q: RotatedNormal, p: Distribution, value: Tensor, alpha: float) -> Tensor | None:
    """A prior with one scale in each rotated block looks the same in the guide's basis."""
    prior = getattr(p, "base_dist", None)
    if not isinstance(prior, Normal):
        return None
    if any((scales != scales[..., :1]).any() for scales in prior.scale.split(q.basis.sizes, -1)):
        return None
    ratio, shift = q.scale / prior.scale, q.basis(q.loc - prior.loc) / prior.scale
    return gaussian_divergence(ratio.double().square(), shift.double().square(), alpha).sum(-1)


def optimal_variance(
    curvature: Float[Tensor, " weights"], shift: Float[Tensor, " weights"], alpha: float
) -> Float[Tensor, " weights"]:
    """The s that minimises ½ · curvature · s + D_α(N(shift, s) ‖ N(0, 1)), for each eigendirection."""
    if alpha == 1:
        return 1 / (1 + curvature)
    low = torch.full_like(curvature, -80.0)
    high = torch.full_like(curvature, math.log(alpha / (alpha - 1)) if alpha > 1 else 20.0)
    for _ in range(45):
        middle = (low + high) / 2
        variance = middle.exp()
        blend = alpha + (1 - alpha) * variance
        rising = curvature + (1 / blend - 1 / variance) / alpha + (alpha - 1) * (shift / blend).square() > 0
        low, high = torch.where(rising, low, middle), torch.where(rising, middle, high)
    return low.exp()


class GaussNewton(GaussianGuide):
    """Made by `gauss_newton`. Its draws mean something only in the linearised model that comes with it.

    It is one Gaussian over all the network's sites, in units of its own, which a new σ does not change.
    """

    kind = "gauss-newton"
    loc: Float[Tensor, " weights"]
    scale: Float[Tensor, " weights"]  # in the eigenbasis
    stretch: Float[Tensor, " sites"]  # to the sites' present units: a path's shrinks as σ is raised
    latent_scales: Float[Tensor, " weights"] | None  # a hyperprior's, at its sites' medians: further units
    # These serve `solve`, and are not saved.
    curvature: Float[Tensor, " weights"]
    prior: Float[Tensor, " weights"]  # its standard deviations
    units: Float[Tensor, " sites"]

    def __init__(
        self, model: Surrogate, dense: bool = False, diagonal: bool = False, leading: int | None = None
    ) -> None:
        """`leading` directions are measured across all the weights. Left out, the model says if any are."""
        super().__init__()
        if not isinstance(model, Linearisable) or self.kind not in model.guides:
            raise InputError(
                f"the Gauss–Newton guide does not suit {model.kind}, which takes {', '.join(model.guides)}"
            )
        self.layout, self.dense, self.diagonal = model.layout(), dense, diagonal
        priors = model.priors()
        stds = [priors[site].stddev.flatten() for site in self.layout]
        # A rotation that mixes sites needs them in units in which their priors agree.
        stretch = torch.stack([std[0] if len(stds) > 1 else torch.ones_like(std[0]) for std in stds])
        prior = torch.cat([std / unit for std, unit in zip(stds, stretch, strict=True)])
        if dense:
            self.basis = Eigenbasis([SiteLayout([(len(prior), 1)])], MAX_DENSE_WEIGHTS)
        elif diagonal:
            self.basis = Eigenbasis(list(self.layout.values()), 0)
        else:
            if leading is None:
                leading = model.couples_layers * min(_MAX_LEADING, len(prior), _LEADING_ENTRIES // len(prior))
            self.basis = Eigenbasis(list(self.layout.values()), leading=leading)
        self.independent_layers = not (dense or self.basis.leading)
        self.register_buffer("loc", torch.zeros_like(prior))
        self.register_buffer("scale", torch.ones_like(prior))
        self.register_buffer("stretch", stretch, persistent=len(self.layout) > 1)
        self.register_buffer("latent_scales", torch.ones_like(prior) if model.hyperprior else None)
        self.register_buffer("curvature", torch.zeros_like(prior, dtype=torch.float64), persistent=False)
        self.register_buffer("prior", prior, persistent=False)
        self.register_buffer("units", stretch * model.site_units(), persistent=False)
        self.to(model.device)
        self.noise = MeanField(model, [name for name in priors if name not in self.layout])

    def config(self) -> dict[str, Any]:
        return {"dense": self.dense, "diagonal": self.diagonal, "leading": self.basis.leading}

    def by_site(self, weights: Float[Tensor, "*draws weights"], factors: Tensor | None = None) -> Latents:
        """Split flat weights by site, and scale each by its factor: by default, to the site's units."""
        if factors is None and self.latent_scales is not None:
            weights = weights * self.latent_scales
        pairs = zip(
            by_site(weights, self.layout).items(), self.stretch if factors is None else factors, strict=True
        )
        return {site: value * factor for (site, value), factor in pairs}

    def forward(self, *_: Any, **__: Any) -> dict[str, Tensor]:
        law = RotatedNormal(self.loc, self.scale, self.basis)
        if len(self.layout) == 1 and self.latent_scales is None:
            return {site: pyro.sample(site, law) for site in self.layout} | self.noise()
        values = self.by_site(pyro.sample("network", law, infer={"is_auxiliary": True}))
        units = self.by_site(torch.ones_like(self.loc))
        for site, layout in self.layout.items():
            batch_shape = values[site].shape[: -len(layout.shape)]
            jacobian = -units[site].log().sum().expand(batch_shape)
            values[site] = pyro.sample(site, Delta(values[site], jacobian, len(layout.shape)))
        return values | self.noise()

    def centre(self) -> Latents:
        return self.by_site(self.loc[None]) | self.noise.centre()

    def deviations(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        weights = self.basis(self.scale * centred_noise(draws, self.loc, generator), back=True)
        return self.by_site(weights) | self.noise.deviations(draws, generator)

    def empirical_bayes_prior(self, curvature_weight: float) -> Float[Tensor, " weights"]:
        """The prior scale of each block that maximises the marginal likelihood, at this weight of the
        curvature.
        """
        sizes = self.basis.sizes
        blocks = zip(self.loc.split(sizes), (curvature_weight * self.curvature).split(sizes), strict=True)
        return torch.cat([torch.full_like(loc, _empirical_bayes_scale(loc, own)) for loc, own in blocks])

    def suited_prior(self, model: Linearisable, curvature_weight: float) -> Float[Tensor, " weights"]:
        """The empirical Bayes prior, raised to the least that the model allows.

        Call it before any `solve`.
        """
        least = [block.max().expand_as(block) for block in model.least_prior().split(self.basis.sizes)]
        return self.empirical_bayes_prior(curvature_weight).maximum(torch.cat(least))

    def solve(self, model: Linearisable, alpha: float, prior_weight: float) -> None:
        """Give the linearised model `prior`, and set the scales to the optimum of `RenyiPriorELBO(alpha)`."""
        if model.prior_scale is None:
            model.set_prior(self.by_site(self.prior, self.units))
            self.stretch = self.units / model.site_units()
            model.anchor = model.joined(self.centre())[0]
        curvature, prior = self.curvature / max(prior_weight, 1e-12), self.prior.double()
        variance = optimal_variance(curvature * prior.square(), self.basis(self.loc) / prior, alpha)
        self.scale.copy_(prior * variance.sqrt())


def _empirical_bayes_scale(weights: Float[Tensor, " weights"], curvature: Float[Tensor, " weights"]) -> float:
    """The prior scale that maximises the Laplace approximation to the marginal likelihood (MacKay 1992)."""
    length, low, high = float(weights.square().sum()), math.log(1e-6), math.log(1e3)
    for _ in range(25):
        middle = (low + high) / 2
        variance = math.exp(2 * middle)
        determined = float((1 - 1 / (1 + variance * curvature)).sum())
        low, high = (low, middle) if variance * determined > length else (middle, high)
    # Where the data determine nothing, the marginal likelihood is flat, so the weights' norm caps the scale.
    return min(math.exp(high), max(length**0.5, 1e-6))


def gauss_newton(
    model: Linearisable,
    guide: Guide,
    data: Data,
    *,
    alpha: float = 1.0,
    prior_weight: float = 1.0,
    dense: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> tuple[Linearisable, GaussNewton]:
    """From a fitted mean-field or point guide: the model linearised at its means, and the Gaussian over
    the weights that is optimal for `RenyiPriorELBO(alpha)` there. The arguments are left unchanged.

    The curvature is Kronecker-factored by layer or, for a small network, `dense`.
    """
    require_positive(alpha=alpha)
    data = model.conform(data).to(model.device)
    with isolated(seed, model.device), torch.no_grad():
        result = GaussNewton(model, dense)
        model = linearise(model, guide, result, data, progress)
        if model.prior_scale is None:
            result.prior = result.suited_prior(model, 1 / max(prior_weight, 1e-12))
        result.solve(model, alpha, prior_weight)
    return model, result


def linearise(
    model: Linearisable, fitted: Guide, guide: GaussNewton, data: Data, progress: bool
) -> Linearisable:
    """Give `guide` the means of `fitted` and the curvature there. Returns the model expanded about them."""
    centre = fitted.centre()
    if hyperprior := model.hyperprior:
        assert guide.latent_scales is not None
        scales = hyperprior.evaluate({name: value[0] for name, value in centre.items()}, model.device)[1]
        by_site(guide.latent_scales, guide.layout)[hyperprior.site].copy_(scales)
    stretch = model.joined(guide.by_site(torch.ones_like(guide.loc)[None]))[0]
    guide.loc.copy_(model.joined(centre)[0] / stretch)
    for site in guide.noise.sites:
        loc = centre[site][0]
        scale = fitted.moments(site)[1] if isinstance(fitted, MeanField) else torch.full_like(loc, 1e-6)
        guide.noise.set_moments(site, loc, scale)
    if guide.dense:
        eigenvalues, vectors = torch.linalg.eigh(
            stretch[:, None] * dense_curvature(model, centre, data) * stretch
        )
        guide.basis.get_buffer("left0").copy_(vectors)
        guide.curvature.copy_(eigenvalues.clamp(min=0))
    else:
        guide.curvature.copy_(kronecker_curvature(model, centre, data, guide.basis, stretch, progress))
    model = copy.deepcopy(model)
    model.anchor = guide.loc * stretch
    return model
