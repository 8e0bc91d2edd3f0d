"""Choosing α, which sets the width of the error bars, on held-out functions.

In the linearised network, the variance that minimises the objective is about 1/(α · curvature) in the
directions that the data decide. The likelihood counts every point as independent evidence, which a smooth
error is not, and α < 1 discounts it. The curvature is measured once, so each α costs one re-solve.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.fitting.coverage import Trial, trial_of
from pyro_ops.fitting.noise import errors_of, judged, typical_error
from pyro_ops.fitting.state import FitState
from pyro_ops.guides import GaussNewton, MeanField
from pyro_ops.guides.gauss_newton import linearise
from pyro_ops.isolation import isolated
from pyro_ops.models.linearisable import Linearisable

Attempt = Callable[
    [float], Trial
]  # re-solves the guide at a discount, and tries it on the held-out functions

_MIN_DISCOUNT, _MAX_TRIALS = 1e-9, 10
_TOLERANCE = math.log(1.1)  # in the variance
_USUAL_SLOPE, _SATURATED = 0.8, 0.3  # −d log variance / d log discount, which is 1 where the data decide
_USUAL_OVERCOUNT = 30  # points that share one smooth error
# The prior's scale over the evidence's. At a small α, the divergence holds a direction that the data barely
# touch well inside the prior. Layers that read no input get more, so that α alone decides their variance.
_MARGIN, _INNER_MARGIN = 3.0, 30.0
_NOISY = 0.1  # of a typical error's variance
_MAX_DENSE_WEIGHTS, _MAX_DENSE_ENTRIES = 300, 10**7  # of the Jacobian


def measure_curvature(state: FitState) -> FitState:
    """Linearise the network. A small one gets the exact Gauss–Newton matrix, and mean-field its diagonal."""
    model, train = state.model, state.learned_part or state.split.train
    assert isinstance(model, Linearisable) and train.values is not None
    size = sum(site.shape.numel() for site in model.layout().values())
    diagonal = state.request.guide == MeanField.kind
    dense = not diagonal and size <= _MAX_DENSE_WEIGHTS and size * train.values.numel() <= _MAX_DENSE_ENTRIES
    with isolated(state.run.seed, model.device), torch.no_grad():
        guide = GaussNewton(model, dense, diagonal)
        model = linearise(model, state.guide, guide, train, state.run.progress)
    guide.curvature *= state.trained_functions / len(train)  # a stream's sample stands for all of it
    return state.but(model=model, guide=guide)


def choose_alpha(state: FitState) -> FitState:
    """The largest α up to 1 whose 95% intervals cover the validation functions.

    A given α is kept, and the error model then divides the variance by a discount d. That would widen the
    prior too, so a fitted prior is narrowed by √d, and d is sought just as α would have been.
    """
    model, guide, held_out, schedule = state.model, state.guide, judged(state), state.schedule
    assert isinstance(model, Linearisable) and isinstance(guide, GaussNewton)
    given, fitted_prior = state.request.alpha, model.prior_scale is None
    if given and not fitted_prior:
        guide.solve(model, given, schedule.prior_weight)
        return state.noting(alpha=given, alpha_trials=None)
    errors, noise = errors_of(model, guide.centre(), held_out)
    shares, varies = typical_error(errors / noise).pow(-2).clamp(max=1), model.scaling.varies.cpu() > 0
    # One α serves all channels. A clean channel's would make a noisy one's intervals far too wide.
    channels = next(some for some in (varies & (shares > _NOISY), varies, ~varies) if some.any())
    noise_share = float(shares[channels].log().mean().exp())
    if fitted_prior:
        # The marginal likelihood is computed as if the noise were as large as the whole error, of which it
        # may be a tiny part.
        guide.prior = _MARGIN * guide.suited_prior(model, noise_share / max(schedule.prior_weight, 1e-12))
        if noise_share <= _NOISY:
            guide.prior = torch.where(_inner(model, guide), _INNER_MARGIN, 1) * guide.prior
        if state.learned_part:  # the other directions have no curvature, so nothing holds them inside
            reading = _flagged(guide, [not flag for flag in model.inner_matrices()])
            guide.prior = guide.prior / torch.where(reading, _MARGIN, 1)

    def solve(discount: float) -> None:
        prior = guide.prior
        guide.prior = prior * discount**0.5 if given else prior
        guide.solve(model, given or discount, schedule.prior_weight)
        guide.prior = prior

    with tqdm(desc="choosing α", disable=not state.run.progress, delay=2, leave=False) as bar:

        def attempt(discount: float) -> Trial:
            solve(discount)
            bar.update()
            widening = 1 / discount if given else 1.0
            return trial_of(model, guide, held_out, discount, widening, schedule.draws, channels)

        trials = _search(model, guide, attempt, noise_share)
        best, curve = trials[-1].discount, None
        if not given:  # a point on either side, so that the report's curves show what α does
            around = {_rounded(best / 10), _rounded(best * 10)} - {own.discount for own in trials}
            curve = sorted([own.discount, own.coverage, own.nll] for own in (*trials, *map(attempt, around)))
    solve(best)
    return state.noting(alpha=given or best, alpha_trials=curve)


def _rounded(discount: float) -> float:
    return float(f"{np.clip(discount, _MIN_DISCOUNT, 1):.3g}")


def _stepped(trial: Trial, slope: float) -> float:
    return _rounded(trial.discount * math.exp(-np.clip(trial.gap / np.clip(slope, _SATURATED, 1.5), -3, 3)))


def _flagged(guide: GaussNewton, flags: list[bool]) -> Bool[Tensor, " weights"]:
    """The weights of those of the leading matrices whose flag is set."""
    chosen = torch.zeros_like(guide.prior, dtype=torch.bool)
    if not guide.dense:
        for matrix, flag in zip(chosen.split(guide.basis.sizes), flags, strict=False):
            matrix.fill_(flag)
    return chosen


def _inner(model: Linearisable, guide: GaussNewton) -> Bool[Tensor, " weights"]:
    """Mark the weights of the layers that read no input.

    Only the other layers meet input directions that training never excited.
    """
    return _flagged(guide, model.inner_matrices())


def _narrow_prior(guide: GaussNewton, attempt: Attempt, trial: Trial, inner: Tensor) -> None:
    """Narrow a prior under which the intervals are too wide.

    Held-out functions say nothing about the prior that unfamiliar inputs need. So the layers that read the
    inputs keep theirs, if narrowing the other layers is enough.
    """
    wide, factor = guide.prior, math.exp(max(trial.gap, trial.gap_to_noise) / 2)
    guide.prior = torch.where(inner, factor, 1) * wide
    if not inner.any() or attempt(trial.discount).gap_to_noise < trial.gap_to_noise + _TOLERANCE:
        guide.prior = factor * wide


def _search(model: Linearisable, guide: GaussNewton, attempt: Attempt, noise_share: float) -> list[Trial]:
    """Search for α by the secant method on the logarithms.

    The prior's scale limits how far α can widen or narrow the intervals. Where α stops having an effect, a
    fitted prior is changed instead. Returns the trials under the final prior, with the chosen one last.
    """
    noisy = noise_share > _NOISY
    discount = 1.0 if noisy else _rounded(noise_share / _USUAL_OVERCOUNT)
    trials: list[Trial] = []
    for _ in range(_MAX_TRIALS):
        trials.append(last := attempt(discount))
        # If the noise sets the width, α stays at 1 unless the intervals miss by more than chance.
        too_narrow = last.gap > _TOLERANCE and (last.falls_short or not (noisy and discount == 1))
        too_wide = max(last.gap, last.gap_to_noise) < -_TOLERANCE
        if not (too_narrow or too_wide or (last.gap < -_TOLERANCE and discount < 1)):
            return trials
        slope = _USUAL_SLOPE
        if trials[1:]:
            slope = (last.gap - trials[-2].gap) / math.log(discount / trials[-2].discount)
        stuck = any(_stepped(last, slope) == trial.discount for trial in trials)
        if model.prior_scale is None and (slope < _SATURATED or stuck) and (too_narrow or too_wide):
            if too_narrow:
                guide.prior = 3 * guide.prior
            else:
                _narrow_prior(guide, attempt, last, _inner(model, guide))
            trials = []
        elif stuck:
            break
        else:
            discount = _stepped(last, slope)
    return sorted(trials or [attempt(discount)], key=lambda trial: -abs(trial.gap))


def to_mean_field(state: FitState) -> FitState:
    """Convert the diagonal Gauss–Newton guide to the equivalent `AutoNormal`."""
    with isolated(0, state.model.device):
        guide = MeanField(state.model)
    scales = state.guide.by_site(state.guide.scale)
    for site, loc in state.guide.by_site(state.guide.loc).items():
        guide.set_moments(site, loc, scales[site])
    for site in state.guide.noise.sites:
        guide.set_moments(site, *state.guide.noise.moments(site))
    return state.but(guide=guide)
