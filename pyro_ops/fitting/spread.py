"""Sizing a fitted posterior's spread on the validation functions."""

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.guides import GaussNewton, Guide
from pyro_ops.models import DeepONet, Surrogate
from pyro_ops.models.noise import LEVEL
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.moments import Moments, moments_of, residuals

_ROUNDS = 5
_FEWEST_TO_NARROW = 4  # one or two easy functions must not make the model sure of itself
_OWNED = 0.9  # of the network's own error; the rest is left to σ(a, y), which knows where the error lies
# Errors that all move together overstate the curvature by a function's points. Where far more widening
# seems needed, the error is not the branch's, and intervals on unfamiliar inputs would be needlessly wide.
_MOST_TEMPERING_A_POINT, _FEWEST_POINTS = 5, 20
_NEIGHBOURS_SOUGHT = 512
_CLOSEST_SHARE = 0.2


def scores(model: Surrogate, moments: Moments, data: Data) -> Float[Tensor, "functions points channels"]:
    return residuals(model, data, moments.mean) / moments.std


def level_correction(z: Float[Tensor, "functions points channels"]) -> Float[Tensor, " channels"]:
    """The change in log spread that would give the scores unit variance."""
    return z.square().nanmean((0, 1)).nan_to_num(1.0).clamp(1e-6, 1e12).log() / 2


def smooth_share(model: Surrogate, z: Float[Tensor, "functions points channels"], data: Data) -> float:
    """How much of the error is the network's own, and not noise: its correlation between close points."""
    assert data.coords is not None
    if data.points < 2:
        return 0.0
    coords = model.scaling.coords(data.coords).cpu()
    asked = torch.arange(0, data.points, -(-data.points // _NEIGHBOURS_SOUGHT))
    gaps, neighbours = [], []
    for own in coords.view(-1, *coords.shape[-2:]):
        distances = torch.cdist(own[asked], own, compute_mode="donot_use_mm_for_euclid_dist")
        distances[torch.arange(len(asked)), asked] = torch.inf
        gap, neighbour = distances.min(1)
        gaps.append(gap)
        neighbours.append(neighbour)
    z = z / level_correction(z).exp()
    here = z[:, asked]
    there = z.gather(1, torch.stack(neighbours)[..., None].expand(here.shape))
    usable = (here * there).isfinite() & (model.scaling.varies.cpu() > 0)
    gap = torch.stack(gaps)[..., None].expand(here.shape)[usable]
    if len(gap) < 2:
        return 0.0
    close = gap <= 1.001 * gap.kthvalue(max(1, int(_CLOSEST_SHARE * len(gap)))).values
    here, there = here[usable][close], there[usable][close]
    correlation = 2 * (here * there).sum() / (here.square() + there.square()).sum()
    # Less its standard error, so that plain noise is not taken for the network's error.
    return float((correlation - (1 - correlation**2) / len(here) ** 0.5).nan_to_num().clamp(0, 1))


def set_spread(
    posterior: Posterior, guide: Guide, validation: Data, alpha: float, prior_weight: float
) -> None:
    """Set the noise level, since training residuals understate the error on new functions.

    A Gauss–Newton guide also takes on the part of that error which is smooth. The likelihood counts it as
    independent noise, which averages away, so the curvature claims to know the response even to input
    directions that the data barely excite. In truth that response is never learned, and its error grows
    with the input. So the branch is widened, most where it reads the input, until it accounts for that.
    """
    model, tempering, target = posterior.model, 1.0, None
    varies = model.scaling.varies.cpu() > 0
    most = _MOST_TEMPERING_A_POINT * max(validation.points, _FEWEST_POINTS)
    for rounds_left in reversed(range(_ROUNDS if isinstance(guide, GaussNewton) else 2)):
        latents = posterior.draw(16)
        moments = moments_of(model, latents, validation)
        z = scores(model, moments, validation)
        change = level_correction(z)
        if len(validation) < _FEWEST_TO_NARROW:
            change = change.clamp(min=0)
        if isinstance(guide, GaussNewton) and isinstance(model, DeepONet) and varies.any():
            target = _OWNED * smooth_share(model, z, validation) if target is None else target
            share = float((moments.epistemic_variance / moments.std.square())[..., varies].mean())
            share = min(max(share, 1e-6), 1 - 1e-6)
            wanted = tempering * target / (1 - target) * (1 - share) / share
            widening = min(max(wanted, 1.0), most) / tempering if rounds_left else 1.0
            # What the weights take on, the noise gives up.
            change -= 0.5 * torch.tensor(1 - share + share * widening).log()
            reach = model.input_reach()
            guide.curvature *= (reach * tempering).clamp(min=1) / (reach * tempering * widening).clamp(min=1)
            tempering *= widening
            guide.curvature /= (2 * change[varies].mean()).exp().item()
            guide.solve(model, alpha, prior_weight)
        guide.set_moments(LEVEL, latents[LEVEL].mean(0) + change.to(model.device))
