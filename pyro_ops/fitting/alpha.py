"""Choosing α, which sets the width of the error bars, on held-out functions.

In the linearised network, the variance that minimises the objective is about 1/(α · curvature) in the
directions that the data decide. The likelihood counts every point as independent evidence, which a smooth
error is not, and α < 1 discounts it. The curvature is measured once, so each α costs one re-solve.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.fitting.coverage import Trial, trial_of
from pyro_ops.fitting.noise import errors_of, judged, typical_error
from pyro_ops.fitting.state import FitState
from pyro_ops.guides import GaussNewton, MeanField
from pyro_ops.guides.gauss_newton import linearise
from pyro_ops.isolation import isolated
from pyro_ops.models.linearisable import Linearisable

Attempt = Callable[..., Trial]  # re-solves the guide at an α, and tries it on the held-out or other functions

_MIN_ALPHA, _MAX_TRIALS = 1e-9, 10
_TOLERANCE = math.log(1.1)  # in the variance
_USUAL_SLOPE, _SATURATED = 0.8, 0.3  # −d log variance / d log α, which is 1 where the data decide
_USUAL_OVERCOUNT, _MAX_OVERCOUNT = 30, 300  # points that share one smooth error
_MIN_MARGIN, _MAX_MARGIN = 3.0, 30.0
_INNER_MARGIN = 30.0
_NOISY = 0.1  # of a typical error's variance
_MAX_DENSE_WEIGHTS, _MAX_DENSE_ENTRIES = 300, 10**7  # of the Jacobian


def measure_curvature(state: FitState) -> FitState:
    """Linearise the network. A small one gets the exact Gauss–Newton matrix, and mean-field its diagonal."""
    model, train = state.model, state.split.train
    assert isinstance(model, Linearisable) and train.values is not None
    size = sum(site.shape.numel() for site in model.layout().values())
    diagonal = state.request.guide == MeanField.kind
    dense = not diagonal and size <= _MAX_DENSE_WEIGHTS and size * train.values.numel() <= _MAX_DENSE_ENTRIES
    with isolated(state.run.seed, model.device), torch.no_grad():
        guide = GaussNewton(model, dense, diagonal)
        model = linearise(model, state.guide, guide, train, state.run.progress)
    return state.but(model=model, guide=guide)


def choose_alpha(state: FitState) -> FitState:
    """The largest α up to 1 whose 95% intervals cover the validation functions. A given α is kept."""
    model, guide, held_out, schedule = state.model, state.guide, judged(state), state.schedule
    assert isinstance(model, Linearisable) and isinstance(guide, GaussNewton)
    errors, noise = errors_of(model, guide.centre(), held_out)
    shares, varies = typical_error(errors / noise).pow(-2).clamp(max=1), model.scaling.varies.cpu() > 0
    # One α serves all channels. A clean channel's would make a noisy one's intervals far too wide.
    channels = next(some for some in (varies & (shares > _NOISY), varies, ~varies) if some.any())
    noise_share = float(shares[channels].log().mean().exp())
    if model.prior_scale is None:
        # The evidence is weighed at the size of the whole error, of which the noise may be a sliver.
        guide.prior = guide.suited_prior(model, noise_share / max(schedule.prior_weight, 1e-12))

    with tqdm(desc="choosing α", disable=not state.run.progress, delay=2, leave=False) as bar:

        def attempt(alpha: float, data: Data = held_out) -> Trial:
            guide.solve(model, alpha, schedule.prior_weight)
            bar.update()
            return trial_of(model, guide, data, alpha, schedule.draws, channels)

        if given := state.request.alpha:
            best, curve = _at_given_alpha(model, guide, attempt, given, noise_share, state.probe), None
        else:
            if model.prior_scale is None and not guide.dense and noise_share <= _NOISY:
                _free_inner_layers(model, guide)
            trials = _search(model, guide, attempt, noise_share, state.probe)
            best = trials[-1]
            # A point on either side, so that the report's curves show what α does.
            around = {_rounded(best.alpha / 10), _rounded(best.alpha * 10)} - {own.alpha for own in trials}
            curve = sorted([own.alpha, own.coverage, own.nll] for own in (*trials, *map(attempt, around)))
    guide.solve(model, best.alpha, schedule.prior_weight)
    return state.noting(alpha=best.alpha, alpha_trials=curve)


def _rounded(alpha: float) -> float:
    return float(f"{np.clip(alpha, _MIN_ALPHA, 1):.3g}")


def _stepped(trial: Trial, slope: float = _USUAL_SLOPE) -> float:
    return _rounded(trial.alpha * math.exp(-np.clip(trial.gap / np.clip(slope, _SATURATED, 1.5), -3, 3)))


def _free_inner_layers(model: Linearisable, guide: GaussNewton) -> None:
    """Only the layers that read the inputs meet directions that training never excited, so only they need
    the prior to bound them. In the others it would keep α from widening the nonlinear part."""
    for matrix, inner in zip(guide.prior.split(guide.basis.sizes), model.inner_matrices(), strict=False):
        matrix *= _INNER_MARGIN if inner else 1


def _margin(probe_gap: float) -> float:
    """How much wider than the evidence's the prior is made: by as much as the probe's intervals fall short.

    Some margin is always needed, since at a small α the divergence holds a direction that the data barely
    touch well inside the prior.
    """
    return float(np.clip(math.exp(probe_gap / 2), _MIN_MARGIN, _MAX_MARGIN))


def _search(
    model: Linearisable, guide: GaussNewton, attempt: Attempt, noise_share: float, probe: Data | None
) -> list[Trial]:
    """The secant method on the logarithms. Returns the trials under the final prior, the chosen one last.

    The prior's scale bounds what α can do either way. So where α stops helping, a fitted prior moves instead.
    """
    noisy, fitted_prior = noise_share > _NOISY, model.prior_scale is None
    alpha = 1.0 if noisy else _rounded(noise_share / _USUAL_OVERCOUNT)
    if fitted_prior:
        alpha = _stepped(attempt(alpha)) if probe and not noisy else alpha
        guide.prior = _margin(attempt(alpha, probe).gap if probe else 0) * guide.prior
    trials: list[Trial] = []
    for _ in range(_MAX_TRIALS):
        trials.append(last := attempt(alpha))
        if abs(last.gap) < _TOLERANCE or (noisy and alpha == 1 and not (last.falls_short and last.gap > 0)):
            return trials
        slope = (
            (last.gap - trials[-2].gap) / math.log(alpha / trials[-2].alpha) if trials[1:] else _USUAL_SLOPE
        )
        stuck = any(_stepped(last, slope) == trial.alpha for trial in trials)
        if fitted_prior and (slope < _SATURATED or stuck) and not (noisy and last.gap < 0):
            factor = 3 if last.gap > 0 else math.exp(last.gap / 2)
            guide.prior, trials = factor * guide.prior, []
        elif stuck:
            break
        else:
            alpha = _stepped(last, slope)
    return sorted(trials or [attempt(alpha)], key=lambda trial: -abs(trial.gap))


def _at_given_alpha(
    model: Linearisable,
    guide: GaussNewton,
    attempt: Attempt,
    alpha: float,
    noise_share: float,
    probe: Data | None,
) -> Trial:
    """The error model will multiply the variance of every direction, the prior's too. So a fitted prior is
    narrowed by as much, or unfamiliar inputs would get intervals a hundred times too wide."""
    if model.prior_scale is not None:
        return attempt(alpha)
    evident, shortfall = guide.prior, max(alpha / noise_share, 1.0)
    for _ in range(3):
        guide.prior = evident / shortfall**0.5
        trial = attempt(alpha)
        if not trial.falls_short:
            return trial
        shortfall = float(np.clip(math.exp(trial.gap), 1, max(_MAX_OVERCOUNT * alpha / noise_share, 1)))
    if probe:
        guide.prior = _margin(attempt(alpha, probe).gap - trial.gap) / _MIN_MARGIN * guide.prior
        return attempt(alpha)
    return trial


def to_mean_field(state: FitState) -> FitState:
    """The diagonal Gauss–Newton guide as the `AutoNormal` that it is."""
    with isolated(0, state.model.device):
        guide = MeanField(state.model)
    scales = state.guide.by_site(state.guide.scale)
    for site, loc in state.guide.by_site(state.guide.loc).items():
        guide.set_moments(site, loc, scales[site])
    for site in state.guide.noise.sites:
        guide.set_moments(site, *state.guide.noise.moments(site))
    return state.but(guide=guide)
