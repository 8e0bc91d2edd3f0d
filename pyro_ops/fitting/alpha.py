"""Choosing α, which sets the width of the error bars, on held-out functions.

In the linearised network, the variance that minimises the objective is about 1/(α · curvature) in the
directions that the data decide. The likelihood counts every point as independent evidence, which a smooth
error is not, and α < 1 discounts it. The curvature is measured once, so each α costs one re-solve.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.fitting.noise import errors_of, judged, typical_error
from pyro_ops.fitting.state import FitState
from pyro_ops.guides import GaussNewton, MeanField
from pyro_ops.guides.gauss_newton import linearise
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.models.architecture import WEIGHTS, Architecture
from pyro_ops.posterior.calibration import allowing_for, gaussian_width
from pyro_ops.predictors import Misfit, Moments, moments_of, residuals
from pyro_ops.predictors.sampled import Field

_LEVEL = 0.95
_DRAWS = 16
_MIN_ALPHA, _MAX_TRIALS = 1e-9, 10
_MAX_OVERCOUNT = 300
_SATURATED = 0.3  # d log variance / d log α, which is 1 where the data decide
_TOLERANCE = 1.1  # in the variance
_MAX_DENSE_WEIGHTS, _MAX_DENSE_ENTRIES = 300, 10**7  # of the Jacobian
_PRIOR_MARGIN = 2.0


class Trial(NamedTuple):
    alpha: float
    coverage: float
    nll: float
    shortfall: Float[Tensor, " channels"]  # the factor on the epistemic variance that would cover enough
    significant: bool  # whether the coverage falls short by more than chance


def measure_curvature(state: FitState) -> FitState:
    """Linearise the network. A small one gets the exact Gauss–Newton matrix, and mean-field its diagonal."""
    model, train = state.model, state.split.train
    assert isinstance(model, Architecture) and train.values is not None
    size, diagonal = model.network.size, state.request.guide == MeanField.kind
    dense = not diagonal and size <= _MAX_DENSE_WEIGHTS and size * train.values.numel() <= _MAX_DENSE_ENTRIES
    with isolated(state.run.seed, model.device), torch.no_grad():
        guide = GaussNewton(model, dense, diagonal)
        model = linearise(model, state.guide, guide, train, state.run.progress)
    return state.but(model=model, guide=guide)


def choose_alpha(state: FitState) -> FitState:
    """The largest α up to 1 whose 95% intervals cover the validation functions. A given α is kept."""
    model, guide, data, prior_weight = state.model, state.guide, judged(state), state.schedule.prior_weight
    assert isinstance(model, Architecture) and isinstance(guide, GaussNewton)
    errors, noise = errors_of(model, guide.centre(), data)
    # The noise's variance over a typical error's: the evidence must be weighed at the error's size.
    discount = float((-2 * typical_error(errors / noise).log())[_varying(model)].mean().exp().clamp(max=1))
    if model.prior_scale is None:
        model.prior_scales = guide.evident_prior(discount / max(prior_weight, 1e-12))

    with tqdm(desc="choosing α", disable=not state.run.progress, delay=2, leave=False) as bar:

        def attempt(alpha: float) -> Trial:
            guide.solve(model, alpha, prior_weight)
            bar.update()
            return _trial(model, guide, data, alpha)

        if given := state.request.alpha:
            trials = [_at_given_alpha(model, attempt, given, discount)]
        else:
            trials = _search(model, attempt, 1.0 if discount > 0.1 else float(f"{discount / 30:.3g}"))
        best = trials[-1]
        # A point on either side, so that the report's curves show what α does.
        around = {best.alpha / 10, min(10 * best.alpha, 1.0)} - {trial.alpha for trial in trials}
        trials += [] if given else [attempt(float(f"{alpha:.3g}")) for alpha in sorted(around)]
    guide.solve(model, best.alpha, prior_weight)
    curve = sorted([trial.alpha, trial.coverage, trial.nll] for trial in trials)
    state = state.noting(alpha=best.alpha, alpha_trials=None if given else curve)
    if best.significant and LEVEL in model.priors() and (given or _gap(best, _varying(model)) > 0.5):
        ratio = (best.shortfall.float() - 1).clamp(min=0)
        state = state.but(misfit=Misfit(ratio, 0 * ratio))
        state = state.noting(misfit_share=float((ratio / (1 + ratio)).max()))
    return state


def _search(model: Architecture, attempt: Callable[[float], Trial], alpha: float) -> list[Trial]:
    """The secant method on the logarithms. Returns the trials under the final prior, the chosen one last.

    As α falls, each variance tends to a limit that the prior's scale sets. So where α stops helping, a
    fitted prior is widened instead.
    """
    channels, trials, slope = _varying(model), [], 0.8
    if model.prior_scale is None:
        model.prior_scales = _PRIOR_MARGIN * model.prior_scales
    for _ in range(_MAX_TRIALS):
        trials.append(last := attempt(alpha))
        gap = _gap(last, channels)
        if (alpha == 1 and not (last.significant and gap > 0)) or abs(gap) < math.log(_TOLERANCE):
            return trials
        if len(trials) > 1:
            slope = (gap - _gap(trials[-2], channels)) / math.log(alpha / trials[-2].alpha)
        if slope < _SATURATED and gap > 0 and model.prior_scale is None:
            model.prior_scales, trials, slope = 3 * model.prior_scales, [], 0.8
            continue
        step = np.clip(gap / np.clip(slope, _SATURATED, 1.5), -3, 3)
        alpha = float(f"{np.clip(alpha * math.exp(-step), _MIN_ALPHA, 1):.3g}")
        if any(alpha == trial.alpha for trial in trials):
            break
    return sorted(trials or [attempt(alpha)], key=lambda trial: -abs(_gap(trial, channels)))


def _at_given_alpha(
    model: Architecture, attempt: Callable[[float], Trial], alpha: float, discount: float
) -> Trial:
    """The misfit will multiply the variance of every direction, the prior's too. So a fitted prior is
    narrowed by as much, or unfamiliar inputs would get intervals a hundred times too wide."""
    evident, shortfall = model.prior_scales, max(alpha / discount, 1.0)
    for _ in range(3):
        if model.prior_scale is None:
            model.prior_scales = evident / shortfall**0.5
        trial = attempt(alpha)
        if model.prior_scale is not None or not trial.significant or discount > 0.5:
            break
        shortfall = min(max(math.exp(_gap(trial, _varying(model))), 1.0), _MAX_OVERCOUNT * alpha / discount)
    return trial


def to_mean_field(state: FitState) -> FitState:
    """The diagonal Gauss–Newton guide as the `AutoNormal` that it is."""
    with isolated(0, state.model.device):
        guide = MeanField(state.model)
    guide.set_moments(WEIGHTS, state.guide.loc, state.guide.scale)
    for site in state.guide.noise.sites:
        guide.set_moments(site, *state.guide.noise.moments(site))
    return state.but(guide=guide)


def _varying(model: Architecture) -> Tensor:
    varies = model.scaling.varies.cpu() > 0
    return varies if varies.any() else ~varies


def _gap(trial: Trial, channels: Tensor) -> float:
    return float(trial.shortfall[channels].log().mean())


def _trial(model: Architecture, guide: GaussNewton, data: Data, alpha: float) -> Trial:
    with isolated(0, model.device):
        moments = moments_of(guide.predictor(model, _DRAWS), data)
    errors = residuals(model, data, moments.mean).double()
    scores, seen = errors / moments.std, ~errors.isnan()
    inside = torch.where(seen, scores.abs() <= gaussian_width(_LEVEL), torch.nan)
    each = inside.flatten(1).nanmean(1)[seen.flatten(1).any(1)]
    # A function's errors move together, so the sample is of functions.
    chance = float(each.std(correction=0)) / max(len(each) - 1, 1) ** 0.5
    nll = scores.square() / 2 + (moments.std * model.scaling.outputs.scale.cpu() * math.tau**0.5).log()
    shortfall = _shortfall(errors, moments, allowing_for(_LEVEL, len(each)))
    coverage = float(inside.nanmean())
    return Trial(alpha, coverage, float(nll.nanmean()), shortfall, coverage + 2 * chance < _LEVEL)


def _shortfall(errors: Field, moments: Moments, share: float) -> Float[Tensor, " channels"]:
    needed = (errors / gaussian_width(_LEVEL)).square() - moments.aleatoric_variance
    factors = (needed / moments.epistemic_variance.double().clamp(min=1e-40)).flatten(0, 1)
    thinned = factors[:: -(-len(factors) // 10**6)]
    return thinned.nanquantile(share, 0).nan_to_num(1.0).clamp(1e-6, 1e12)
