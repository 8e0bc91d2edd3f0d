"""Rényi's divergence in the α-VI paper's scaling: D_α = log E_q[(q/p)^(α−1)] / (α(α−1)), and KL at α = 1."""

from functools import singledispatch

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor
from torch.distributions import Distribution, Independent, MultivariateNormal, Normal

from pyro_ops.errors import InputError


@singledispatch
def site_divergence(q: Distribution, p: Distribution, value: Tensor, alpha: float) -> Tensor | None:
    """D_α(q‖p) in q's batch shape, or None where only the joint Monte Carlo estimate is known.

    `value` is the draw from q. A new kind of guide distribution registers its own rule here.
    """
    return None


def log_mean_power(
    log_ratio: Float[Tensor, "draws ..."], power: float, weights: Tensor | None = None
) -> Float[Tensor, "..."]:
    """log mean exp(power · log_ratio) / power, accurate as the power goes to 0, where it is the mean."""
    weights = torch.ones_like(log_ratio) if weights is None else weights
    if power == 0:
        return (weights * log_ratio).mean(0)
    top = (power * log_ratio).detach().amax(0)
    excess = (weights * torch.expm1(power * log_ratio - top)).sum(0) / weights.sum(0)
    return (top + excess.log1p()) / power


def gaussian_divergence(
    variance_ratio: Float[Tensor, "..."], squared_shift: Float[Tensor, "..."] | float, alpha: float
) -> Float[Tensor, "..."]:
    """For each coordinate, from σq²/σp² and (μq − μp)²/σp². Written with log1p to be smooth at α = 1."""
    if alpha == 1:
        return 0.5 * (variance_ratio - 1 - variance_ratio.log() + squared_shift)
    excess = (alpha - 1) * (1 - variance_ratio)
    # Looking would make a GPU wait, so there it is left to Pyro's validation switch.
    if alpha > 1 and (excess.is_cpu or dist.is_validation_enabled()) and (excess <= -1).any():
        raise InputError(
            f"the Rényi divergence is infinite: at α = {alpha:g} a guide's scale must stay below"
            f" {(alpha / (alpha - 1)) ** 0.5:.3g} times the prior's, and one is"
            f" {float(variance_ratio.detach().max()) ** 0.5:.3g} times; lower α or the guide's initial"
            " scale, or widen the prior"
        )
    spread = -variance_ratio.log() - excess.log1p() / (alpha - 1)
    return spread / (2 * alpha) + squared_shift / (2 * (1 + excess))


def _unwrapped(distribution: Distribution) -> tuple[Distribution, int]:
    """The distribution under any `to_event`, and how many axes those took."""
    axes = 0
    while isinstance(distribution, Independent):
        axes += distribution.reinterpreted_batch_ndims
        distribution = distribution.base_dist
    return distribution, axes


def _cholesky(gaussian: Normal | MultivariateNormal) -> Tensor:
    return gaussian.scale.diag_embed() if isinstance(gaussian, Normal) else gaussian.scale_tril


@site_divergence.register
def _between_gaussians(
    q: Normal | MultivariateNormal | Independent, p: Distribution, value: Tensor, alpha: float
) -> Tensor | None:
    batch_rank = len(q.event_shape)
    guide, prior = _unwrapped(q)[0], _unwrapped(p)[0]
    if not isinstance(guide, Normal | MultivariateNormal) or not isinstance(
        prior, Normal | MultivariateNormal
    ):
        return None
    if isinstance(guide, Normal) and isinstance(prior, Normal):
        ratio, shift = guide.scale / prior.scale, (guide.loc - prior.loc) / prior.scale
        terms = gaussian_divergence(ratio.square(), shift.square(), alpha)
    else:
        root = torch.linalg.solve_triangular(_cholesky(prior), _cholesky(guide), upper=False)
        shift = torch.linalg.solve_triangular(
            _cholesky(prior), (guide.loc - prior.loc)[..., None], upper=False
        )
        ratio = root @ root.mT
        terms = gaussian_divergence(torch.linalg.eigvalsh(ratio), 0.0, alpha)
        blend = (
            alpha * torch.eye(ratio.shape[-1], device=ratio.device, dtype=ratio.dtype) + (1 - alpha) * ratio
        )
        terms = terms + 0.5 * (shift * torch.linalg.solve(blend, shift))[..., 0]
    return terms.sum(tuple(range(-batch_rank, 0))) if batch_rank else terms
