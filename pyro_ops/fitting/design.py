"""The stages that fit the kernel model: sample its hyperparameters, cross-validate, blend, and size α."""

from dataclasses import asdict, replace

from pyro_ops.decisions.reductions import RESOLUTION
from pyro_ops.decisions.space import fingerprints
from pyro_ops.errors import Caution, InputError
from pyro_ops.fitting import stages
from pyro_ops.fitting.holdout import MIN_TO_SPLIT, Split, hold_out, time_series
from pyro_ops.fitting.kernel_study import Study, sampled, with_readout
from pyro_ops.fitting.remainder import Sized, sized
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.models import KernelDeepONet
from pyro_ops.posterior.left_out import LeftOut
from pyro_ops.predictors import Moments, residuals
from pyro_ops.training.checkpoint import fingerprint

SVI_OPTIONS = ("batch", "particles", "prior_weight")  # of `fit`, which this model refuses
_TRAINING_OPTIONS = ("steps", "learning_rate", "max_seconds")
_RUNS_FOR_THE_POSTERIOR = 8  # the fewest on which the trust benchmark tests it


@stages.stages_for.register
def _stages(model: KernelDeepONet, request: Request) -> list[Stage]:
    if not isinstance(request.guide, str):
        return stages.stages_for.dispatch(object)(model, request)
    for name in sorted(request.schedule.keys() & set(SVI_OPTIONS)):
        raise InputError(
            f"the kernel model is solved exactly, so {name} does not apply;"
            " leave it out, or use --model read-out"
        )
    return [_fit]


def _split(state: FitState) -> FitState:
    """Nothing is held out unless the user asks, since cross-validation tests every run."""
    request, data = state.request, state.split.train
    parts = hold_out(data, request.validation or 0, False, len(data), request.split_seed)
    model = state.model.rebuilt(parts.train, blended=False).to(state.run.device)
    train, validation = parts.train.to(model.device), parts.validation and parts.validation.to(model.device)
    state = state.but(model=model, split=Split(train, validation, None))
    if checkpoint := state.run.checkpoint:
        settings = {"data": fingerprint(*parts[:2]), "seed": state.run.seed}
        checkpoint.open(settings | model.config() | asdict(state.schedule))
    return state


def _fit(state: FitState) -> FitState:
    whole, state = state.split.train, _split(state)
    study = sampled(state)
    if study.wants_readout(state.split.train):
        study = with_readout(state, study)
    else:
        state = state.ignoring("the kernels are solved, and no read-out is trained", *_TRAINING_OPTIONS)
    bars, names = sized(study, state.split.train, state.request.alpha), state.split.train.channel_names
    state = state.but(model=study.model, guide=bars.guide, losses=study.losses).noting(
        alpha=bars.alpha,
        alpha_chosen=not state.request.alpha,
        noise_share=dict(zip(names, bars.noise_share.tolist(), strict=True)),
        readout_share=dict(zip(names, study.model.share.tolist(), strict=True)),
        held_out_levels=len(study.design.levels_to_hold_out),
    )
    if not (study.design.levels_to_hold_out and len(study.runs.first) == len(state.split.train)):
        state = state.with_cautions(*time_series(whole))  # the rows of a sweep are alike too
    state = stages.assemble(
        _allow_for_few(state, len(study.runs.first)).with_cautions(*study.design.cautions)
    )
    moments = _cross_validated(state, study, bars)
    if state.request.calibrate and len(study.runs.first) >= MIN_TO_SPLIT:
        _calibrate(state, study, bars, moments)
    return _score(stages.score(state), study, moments)


def _allow_for_few(state: FitState, runs: int) -> FitState:
    if runs >= MIN_TO_SPLIT:
        return state
    if runs < _RUNS_FOR_THE_POSTERIOR or not state.model.scaling.varies.all():
        return stages.allow_for_few(state)
    detail = f"so the intervals rest on the prior. Give at least {MIN_TO_SPLIT}"
    return state.with_cautions(
        Caution("few-functions", f"{runs} runs are too few to test the fit on", detail)
    )


def _cross_validated(state: FitState, study: Study, bars: Sized) -> Moments:
    """Each training function's prediction without it."""
    mean = study.runs.results - study.errors.residuals
    noise = bars.noise.cpu() + (state.adjustment.constant if state.adjustment else 0)
    mean, variance = (part[study.runs.of_each].float().cpu() for part in (mean, bars.variance))
    return Moments(mean, variance, noise.float().expand_as(mean))


def _calibrate(state: FitState, study: Study, bars: Sized, moments: Moments) -> None:
    assert state.posterior is not None
    errors = residuals(study.model, state.split.train, moments.mean).abs().clamp(min=RESOLUTION / 2)
    first, shares = study.runs.first.cpu(), moments.aleatoric_variance / moments.std.square()
    state.posterior.calibrate_on_scores(
        (errors / moments.std)[first], bars.reductions, narrow=False, noise_share=shares[first]
    )


def _score(state: FitState, study: Study, moments: Moments) -> FitState:
    posterior, data, first = state.posterior, state.split.train, study.runs.first.cpu()
    assert posterior is not None
    prints = fingerprints(study.model, data[first].fields).float()
    left_out = LeftOut(prints, moments.mean[first], moments.epistemic_variance[first])
    posterior = posterior.with_parts(error_model=replace(posterior.error_model, left_out=left_out))
    scores = posterior.regression_scores(data, [(slice(None), moments)], 0.95)
    state = state.but(posterior=posterior).noting(cross_validation=scores)
    if state.split.validation:
        return state
    state = state.noting(validation=scores, cross_validated=True, ridge_nmse=None)
    return state.with_cautions(*stages.no_better_than_the_mean(scores))
