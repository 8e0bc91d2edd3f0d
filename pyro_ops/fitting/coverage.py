"""How well a guide's own 95% intervals cover some functions."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.guides import Guide
from pyro_ops.isolation import isolated
from pyro_ops.models import Surrogate
from pyro_ops.posterior.calibration import LEVEL, gaussian_width
from pyro_ops.posterior.error_model import covering_factor
from pyro_ops.predictors import Moments, moments_of, residuals

_MIN_DRAWS, _VALUES_DRAWN = 16, 2**18


class Trial(NamedTuple):
    discount: float  # α or, where that is given, one over the factor on the epistemic variance
    coverage: float
    nll: float
    gap: float  # the logarithm of the factor on the epistemic variance that would just cover
    gap_to_noise: float  # the same for the factor that would make it as small as the noise's
    falls_short: bool  # by more than chance


def guide_moments(model: Surrogate, guide: Guide, data: Data, draws: int) -> Moments:
    """The guide's own predictions. They use `draws` draws, or fewer if the data are large."""
    draws = min(draws, max(_MIN_DRAWS, _VALUES_DRAWN // (len(data) * data.points)))
    with isolated(0, model.device):
        return moments_of(guide.predictor(model, draws), data)


def trial_of(
    model: Surrogate,
    guide: Guide,
    data: Data,
    discount: float,
    widening: float,
    draws: int,
    channels: Bool[Tensor, " channels"],
) -> Trial:
    """Score the guide's intervals on `channels`, with its epistemic variance multiplied by `widening`."""
    moments = guide_moments(model, guide, data, draws)
    moments = moments._replace(epistemic_variance=widening * moments.epistemic_variance)
    errors = residuals(model, data, moments.mean).double()
    scores, seen = errors / moments.std, ~errors.isnan()
    inside = torch.where(seen, scores.abs() <= gaussian_width(LEVEL), torch.nan)[..., channels]
    # A function's errors move together, so the sample is of functions.
    each = inside.flatten(1).nanmean(1)
    each = each[~each.isnan()]
    coverage, chance = float(inside.nanmean()), float(each.std(correction=0)) / max(len(each) - 1, 1) ** 0.5
    nll = scores.square() / 2 + (moments.std * model.scaling.outputs.scale.cpu() * math.tau**0.5).log()

    shortfall = covering_factor(errors, moments.epistemic_variance, moments.aleatoric_variance)
    shortfall = shortfall.clamp(1e-6, 1e12)
    gap = float(shortfall[channels].log().mean())
    ratios = (moments.aleatoric_variance / moments.epistemic_variance.clamp(min=1e-30))[..., channels]
    return Trial(
        discount,
        coverage,
        float(nll.nanmean()),
        gap,
        float(ratios.median().log()),
        coverage + 2 * chance < LEVEL,
    )
