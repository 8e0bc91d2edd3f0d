"""Rényi's divergence in the α-VI paper's scaling: D_α = log E_q[(q/p)^(α−1)] / (α(α−1)), and KL at α = 1."""

from functools import singledispatch

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor
from torch.distributions import (
    Distribution,
    Independent,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Normal,
)

from pyro_ops.errors import InputError

Gaussian = Normal | MultivariateNormal | LowRankMultivariateNormal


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


def _blend_term(widening: Float[Tensor, "..."], alpha: float) -> Float[Tensor, "..."]:
    """log(1 + (1−α) w) / (1−α), for a variance of 1 + w times the prior's. log1p keeps it smooth at α = 1."""
    if alpha == 1:
        return widening
    excess = (1 - alpha) * widening
    # Looking would make a GPU wait, so there it is left to Pyro's validation switch.
    if alpha > 1 and (excess.is_cpu or dist.is_validation_enabled()) and (excess <= -1).any():
        raise InputError(
            f"the Rényi divergence is infinite: at α = {alpha:g} a guide's scale must stay below"
            f" {(alpha / (alpha - 1)) ** 0.5:.3g} times the prior's in every direction, and it does not;"
            " lower α or the guide's initial scale, or widen the prior"
        )
    return excess.log1p() / (1 - alpha)


def gaussian_divergence(
    variance_ratio: Float[Tensor, "..."], squared_shift: Float[Tensor, "..."] | float, alpha: float
) -> Float[Tensor, "..."]:
    """For each coordinate, from σq²/σp² and (μq − μp)²/σp²."""
    widening = variance_ratio - 1
    spread = _blend_term(widening, alpha) - variance_ratio.log()
    if alpha == 1:
        return 0.5 * (spread + squared_shift)
    return spread / (2 * alpha) + squared_shift / (2 * (1 + (1 - alpha) * widening))


def _identity(like: Float[Tensor, "... n n"]) -> Float[Tensor, "n n"]:
    return torch.eye(like.shape[-1], device=like.device, dtype=like.dtype)


def _inverse_form(matrix: Float[Tensor, "... n n"], vector: Float[Tensor, "... n"]) -> Float[Tensor, "..."]:
    return (vector[..., None, :] @ torch.linalg.solve(matrix, vector[..., None]))[..., 0, 0]


def _dense(
    root: Float[Tensor, "... n n"], shift: Float[Tensor, "... n"], alpha: float
) -> Float[Tensor, "..."]:
    """Of N(shift, R) from N(0, I), where R = root rootᵀ and root is triangular. With B = αI + (1−α)R,

    D_α = (log det B / (1−α) − log det R) / (2α) + shiftᵀ B⁻¹ shift / 2
    """
    widening = root @ root.mT - _identity(root)
    # The small eigenvalues of R are lost to rounding, but the triangle's diagonal keeps their product.
    log_determinant = 2 * root.diagonal(0, -2, -1).log().sum(-1)
    spread = _blend_term(torch.linalg.eigvalsh(widening).clamp(min=-1), alpha).sum(-1) - log_determinant
    return spread / (2 * alpha) + _inverse_form(_identity(root) + (1 - alpha) * widening, shift) / 2


def _low_rank(
    diagonal: Float[Tensor, "... n"],
    factor: Float[Tensor, "... n rank"],
    shift: Float[Tensor, "... n"],
    alpha: float,
) -> Float[Tensor, "..."]:
    """As `_dense`, for R = diag(diagonal) + factor factorᵀ, in O(n · rank²).

    B is diagonal plus low rank too. So the determinant lemma and Woodbury's identity leave the divergence of
    the diagonal part, and corrections from matrices of rank × rank.
    """
    of_diagonal = gaussian_divergence(diagonal, shift.square(), alpha).sum(-1)
    blended = factor / (1 + (1 - alpha) * (diagonal - 1))[..., None]
    gram = factor.mT @ blended
    capacitance = _identity(gram) + factor.mT @ (factor / diagonal[..., None])
    log_determinant = 2 * torch.linalg.cholesky(capacitance).diagonal(0, -2, -1).log().sum(-1)
    spread = _blend_term(torch.linalg.eigvalsh(gram), alpha).sum(-1) - log_determinant
    projected = (shift[..., None, :] @ blended)[..., 0, :]
    saved = (1 - alpha) * _inverse_form(_identity(gram) + (1 - alpha) * gram, projected)
    return of_diagonal + spread / (2 * alpha) - saved / 2


def unwrapped(distribution: Distribution) -> Distribution:
    """The distribution under any `to_event`."""
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    return distribution


def _unexpanded(tensor: Tensor, event_axes: int) -> Tensor:
    """Without the copies that a plate of particles makes, so that each matrix is factorised once."""
    strides = tensor.stride()[: tensor.ndim - event_axes]
    return tensor[tuple(slice(None if stride else 1) for stride in strides)]


def _cholesky(gaussian: Gaussian) -> Float[Tensor, "... n n"]:
    if isinstance(gaussian, Normal):
        return _unexpanded(gaussian.scale, 1).diag_embed()
    return _unexpanded(gaussian.scale_tril, 2)


@site_divergence.register
def _between_gaussians(
    q: Normal | MultivariateNormal | LowRankMultivariateNormal | Independent,
    p: Distribution,
    value: Tensor,
    alpha: float,
) -> Tensor | None:
    guide, prior, event_axes = unwrapped(q), unwrapped(p), len(q.event_shape)
    if not isinstance(guide, Gaussian) or not isinstance(prior, Normal | MultivariateNormal):
        return None
    if isinstance(guide, Normal) and isinstance(prior, Normal):
        ratio, shift = guide.scale / prior.scale, (guide.loc - prior.loc) / prior.scale
        terms = gaussian_divergence(ratio.square(), shift.square(), alpha)
        return terms.sum(tuple(range(-event_axes, 0))) if event_axes else terms
    shift = _unexpanded(guide.loc, 1) - _unexpanded(prior.loc, 1)
    if isinstance(guide, LowRankMultivariateNormal) and isinstance(prior, Normal):
        scale = _unexpanded(prior.scale, 1)
        diagonal, factor = _unexpanded(guide.cov_diag, 1), _unexpanded(guide.cov_factor, 2)
        terms = _low_rank(diagonal / scale.square(), factor / scale[..., None], shift / scale, alpha)
    else:
        whitening = _cholesky(prior)
        root = torch.linalg.solve_triangular(whitening, _cholesky(guide), upper=False)
        terms = _dense(
            root, torch.linalg.solve_triangular(whitening, shift[..., None], upper=False)[..., 0], alpha
        )
    terms = terms.expand(torch.broadcast_shapes(guide.mean.shape, prior.mean.shape)[:-1])
    return terms.sum(tuple(range(1 - event_axes, 0))) if event_axes > 1 else terms
