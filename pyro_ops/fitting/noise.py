"""How much of the held-out error is noise: independent between neighbouring points or repeated runs."""

import math
from dataclasses import replace

import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.fitting.nugget import repeat_variance, white_share
from pyro_ops.fitting.state import FitState
from pyro_ops.fitting.svi import held_out_error, objective_for, parameter_groups, scale_limiter, step_loss
from pyro_ops.guides import GUIDES, MeanField
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import Latents, LocationScale
from pyro_ops.likelihoods.regression import FIELD, LEVEL
from pyro_ops.models import Surrogate
from pyro_ops.predictors import Predictor, moments_of, residuals
from pyro_ops.predictors.sampled import Field
from pyro_ops.training.loop import Trainer

Channels = Float[Tensor, " channels"]

# A likelihood needs some noise, so it is at least this share of a typical function's error. That is 1% of the
# variance.
MIN_NOISE = 0.1
_RESOLUTION = 1e-6  # in standard units; white error below it is single precision's, not the data's
_FIELD_STEPS = 600
_MAX_JUDGED, _MAX_PAIRED = 400, 5000


def judged(state: FitState) -> Data:
    """The validation functions.

    If there are none, some training ones, although their errors are too small.
    """
    return state.split.validation or state.split.train[:: -(-len(state.split.train) // _MAX_JUDGED)]


def errors_of(model: Surrogate, latents: Latents, data: Data) -> tuple[Field, Field]:
    """The residuals and their predicted standard deviation."""
    moments = moments_of(Predictor(model, latents), data)
    return residuals(model, data, moments.mean), moments.std


def typical_error(errors: Field) -> Channels:
    """The median of the functions' root-mean-square errors. The hardest function would dominate a mean."""
    points = (~errors.isnan()).sum(1).clamp(min=1)
    # The median of χ²/points (Wilson and Hilferty), so that few points do not understate plain noise.
    powers = errors.double().square().nanmean(1) / (1 - 2 / (9 * points)) ** 3
    return powers.nanmedian(0).values.nan_to_num(1.0).sqrt().clamp(min=1e-9)


def _level_change(scores: Field) -> Channels:
    """The change in log σ that gives error/σ unit variance."""
    return scores.square().nanmean((0, 1)).nan_to_num(1.0).clamp(1e-12, 1e12).log() / 2


def measure_noise(state: FitState) -> FitState:
    """Set the noise to the white part of the error. The smooth part is left for the weights."""
    if LEVEL not in state.model.priors():
        return state
    data = judged(state)
    errors = errors_of(state.model, state.guide.centre(), data)[0]
    power = typical_error(errors).square()
    repeats = repeat_variance(state.model, state.split.train)
    if data.points == 1:  # only the training functions have close neighbours
        paired = state.split.train[:_MAX_PAIRED]
        share = white_share(state.model, paired, errors_of(state.model, state.guide.centre(), paired)[0])
    else:
        share = white_share(state.model, data, errors)
    share = share.maximum(repeats / power).clamp(max=1)
    share = torch.where(share * power > _RESOLUTION**2, share, 0)
    state = fit_noise_field(state)
    model, centre = state.model, state.guide.centre()
    assert isinstance(model.likelihood, LocationScale)
    errors, std = errors_of(model, centre, data)
    scores = errors / std
    # Where all the error is noise, its plain variance is the better estimate.
    white = torch.where(share == 1, _level_change(scores).exp(), share.sqrt() * typical_error(scores))
    if data.points == 1:  # the held-out values may be few, and the noise is at least the training residuals'
        own = _level_change(torch.div(*errors_of(model, centre, paired))).exp()
        white = torch.where(share == 1, white.maximum(own), white)
    change = white.maximum(MIN_NOISE * typical_error(scores)).log()
    level = (centre[LEVEL][0].exp() + model.likelihood.floor).log() + change.float().to(model.device)
    standard_error = (2 * (~errors.isnan()).sum((0, 1)).clamp(min=1)).rsqrt().to(level)
    model.likelihood.pin_level(level, standard_error)
    state.guide.set_moments(LEVEL, level, standard_error)
    return state.noting(noise_share=dict(zip(data.channel_names, share.tolist(), strict=True)))


def fit_noise_field(state: FitState) -> FitState:
    """Fit σ(a, y) to the residuals of the finished mean, if a field was asked for or left open.

    Trained together, a varying σ would let the mean neglect the hard points.
    """
    wanted = state.model.noise_left_open or state.model.options.get("noise") == "field"
    if not wanted or FIELD in state.model.priors() or not isinstance(state.model.likelihood, LocationScale):
        return state
    model, (train, validation, _), run = state.model.with_noise("field"), state.split, state.run
    with isolated(run.seed, model.device):
        fixed, guide = state.guide.centre(), GUIDES[state.guide.kind](model)
        guide.load_state_dict(state.guide.state_dict(), strict=False)
        noise = MeanField(model, [LEVEL, FIELD], init_scale=1e-3)
    level = _level_change(errors_of(state.model, fixed, train)[0]).to(model.device)
    noise.set_moments(LEVEL, level, noise.moments(LEVEL)[1])
    given = poutine.condition(model, {name: value[0] for name, value in fixed.items() if name != LEVEL})

    def score() -> float:
        assert validation is not None
        latents = fixed | noise.centre()
        errors, std = errors_of(model, latents, validation)
        # The level is set on the held-out functions later, so only the field's shape is judged.
        latents[LEVEL] = latents[LEVEL] + _level_change(errors / std).to(model.device)
        return held_out_error(model, latents, validation, with_noise=True)

    steps = min(_FIELD_STEPS, math.ceil(state.schedule.steps / 5))
    schedule = replace(state.schedule, steps=steps, rate=3e-3, scale_rate=3e-3, checks=6, particles=1)
    schedule = replace(schedule, prior_weight=1.0, precondition=True)
    loss = step_loss(given, noise, objective_for(schedule, state.alpha))
    groups, limiter = parameter_groups(model, [noise], schedule), scale_limiter(model, noise, state.alpha)
    trainer = Trainer(
        "noise field", loss, groups, train, schedule, run, score if validation else None, limiter
    )
    trainer.train(state.seconds(0.1))
    for site in noise.sites:
        guide.set_moments(site, *noise.moments(site))
    return state.but(model=model, guide=guide)
