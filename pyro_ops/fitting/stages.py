"""The stages of a fit, in their order."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import singledispatch
from typing import Any

import torch

from pyro_ops.data import Data
from pyro_ops.data.dependence import dependence_of
from pyro_ops.errors import Caution, InputError, few
from pyro_ops.fitting.alpha import choose_alpha, measure_curvature, to_mean_field
from pyro_ops.fitting.baseline import ridge_nmse
from pyro_ops.fitting.classifier import choose_classifier_alpha
from pyro_ops.fitting.error_model import allow_for_few, widen_noise, widen_posterior
from pyro_ops.fitting.excitation import drop_unlearned_inputs
from pyro_ops.fitting.holdout import Split, doubts, hold_out, leaks
from pyro_ops.fitting.noise import fit_noise_field, measure_noise
from pyro_ops.fitting.own_sites import ignored_sites
from pyro_ops.fitting.path_guide import has_solvable_drift, keep_leading_curvature, to_sde_path
from pyro_ops.fitting.start import held_out_anew, unfitted
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.fitting.svi import train
from pyro_ops.guides import GaussNewton, MeanField, SDEPath
from pyro_ops.isolation import isolated
from pyro_ops.models import Surrogate
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.predictors import Predictor, each_draw
from pyro_ops.training.checkpoint import fingerprint

_SUMMARY_DRAWS = 16
_USELESS_R2 = 0.1
_MIN_FOR_R2 = 4  # functions


@singledispatch
def stages_for(model: Surrogate, request: Request) -> list[Stage]:
    """The usual stages of a fit. A model that is fitted in another way registers its own list."""
    return [split, check_network, train_network, size_error_bars, allow_for_few, assemble, calibrate, score]


def split(state: FitState) -> FitState:
    """Hold functions out, and build the model again, so that it takes no scale from them."""
    state, start = hold_functions_out(state), state.request.start
    return with_model(state, unfitted(start) if start else state.model.rebuilt(state.split.train))


def hold_functions_out(state: FitState, most: int | None = None) -> FitState:
    request, model, data = state.request, state.model, state.split.train
    most, calibrating = most or model.schedule(data).most_held_out, request.calibrate and not model.classes
    dependence = dependence_of(data)
    parts = hold_out(data, request.validation, calibrating, most, request.split_seed, dependence)
    if request.start:
        parts, cautions = held_out_anew(state, parts, calibrating)
        state = state.with_cautions(*cautions)
    if isinstance(request.validation, Data) or (request.start and dependence):
        state = state.with_cautions(*leaks(parts))
    if dependence:
        state = state.noting(dependence={"kind": dependence.kind, "independent": dependence.independent})
    return state.but(split=parts).with_cautions(*doubts(data, parts, dependence))


def with_model(state: FitState, model: Surrogate) -> FitState:
    """Put a new model and the data on the run's device, and open the checkpoint."""
    request, parts = state.request, state.split
    model.to(state.run.device)
    parts = Split(parts.train.to(model.device), *(part and part.to(model.device) for part in parts[1:]))
    model.share_coords_with(parts.train)
    state = state.but(model=model, split=parts)
    if checkpoint := state.run.checkpoint:
        settings = {"data": fingerprint(parts.train, parts.validation), "seed": state.run.seed}
        settings |= {
            "alpha": state.alpha,
            "guide": request.guide if isinstance(request.guide, str) else "own",
        }
        settings |= {"terms": [term.name for term in model.terms]} if request.residuals else {}
        checkpoint.open(settings | model.config() | asdict(state.schedule))
    return state


def _failure(state: FitState, linearised: bool) -> RuntimeError | None:
    """The error, if any, from running the network on several draws at once, as a prediction will."""
    model, data = state.model, state.split.train[:2]
    with isolated(0, model.device), torch.no_grad():
        latents = {name: torch.stack([value] * 2) for name, value in model.initial_values().items()}
        try:
            each_draw(Predictor(model, latents), data)
            if linearised and isinstance(model, Linearisable):
                weights = model.joined(latents)
                model.expansion(weights[0], weights, model.encode(data.batch()))
        except RuntimeError as error:
            return error
    return None


def check_network(state: FitState) -> FitState:
    """Refuse, before it is trained, a network whose error bars could not be computed afterwards."""
    guide = state.request.guide
    if guide != "point" and (error := _failure(state, guide == GaussNewton.kind)):
        other = "point" if _failure(state, False) else "mean-field"
        raise InputError(
            f"the network does not run under torch.func's vmap and jvp, which error bars need"
            f" ({str(error).splitlines()[0]}); replace that layer, or use guide={other!r}"
        ) from error
    return state


def train_network(state: FitState) -> FitState:
    """Train by SVI. If the curvature will set a path guide's drift, only the means need training."""
    request = state.request
    if request.guide == SDEPath.kind and has_solvable_drift(state.model) and not _failure(state, True):
        return train(state.but(request=replace(request, guide=GaussNewton.kind))).but(request=request)
    return train(state)


def size_error_bars(state: FitState) -> FitState:
    for stage in _error_bar_stages(state):
        state = stage(state)
    return state.with_cautions(*ignored_sites(state))


def _error_bar_stages(state: FitState) -> list[Stage]:
    guide, model = state.request.guide, state.model
    if model.classes:
        return [measure_curvature, choose_classifier_alpha] if guide == GaussNewton.kind else []
    from_curvature: list[Stage] = [drop_unlearned_inputs, measure_noise, measure_curvature, choose_alpha]
    if guide == GaussNewton.kind:
        return [*from_curvature, widen_posterior]
    if guide == SDEPath.kind and isinstance(state.guide, MeanField):
        return [*from_curvature[:-1], keep_leading_curvature, choose_alpha, to_sde_path, widen_posterior]
    if state.schedule.plain_svi or not isinstance(guide, str):
        return []
    if guide == MeanField.kind and GaussNewton.kind in model.guides and not _failure(state, True):
        return [*from_curvature, widen_posterior, to_mean_field]
    # The other guides' variances cannot represent a smooth error, so the noise has to.
    return [fit_noise_field, widen_noise]


def assemble(state: FitState) -> FitState:
    posterior = Posterior.from_guide(state.model, state.guide, state.split.train)
    posterior.losses = state.losses
    error_model = ErrorModel(state.adjustment, alpha_given=state.request.alpha is not None)
    return state.but(posterior=posterior.with_parts(error_model=error_model))


def calibrate(state: FitState) -> FitState:
    assert state.posterior is not None
    if not state.split.calibration:
        return state
    posterior = state.posterior.with_parts()
    posterior.calibrate(state.split.calibration)
    return state.but(posterior=posterior)


def score(state: FitState) -> FitState:
    train, validation, _ = state.split
    state = state.noting(functions={name: len(part or ()) for name, part in state.split._asdict().items()})
    if not validation:
        return state
    assert state.posterior is not None
    scores = state.posterior.evaluate(validation, draws=_SUMMARY_DRAWS)
    state = state.noting(validation=scores, ridge_nmse=ridge_nmse(state.model, train, validation))
    if state.model.classes:
        return state.with_cautions(*_no_better_than_the_frequencies(scores["brier"], train, validation))
    return state.with_cautions(*no_better_than_the_mean(scores))


def _no_better_than_the_frequencies(brier: float, train: Data, validation: Data) -> Iterator[Caution]:
    """Brier's skill score is to a classifier what R² is to a regression."""
    assert train.labels is not None and validation.labels is not None
    frequencies = torch.bincount(train.labels, minlength=int(validation.labels.max()) + 1) / len(train)
    blind = float(frequencies.square().sum() - 2 * frequencies[validation.labels].mean() + 1)
    if len(validation) >= _MIN_FOR_R2 and brier > (1 - _USELESS_R2) * blind:
        detail = (
            f"its Brier score on {len(validation)} held-out examples is {brier:.2g}, and theirs is"
            f" {blind:.2g}. Check that the inputs determine the labels and are in the same order, and that"
            " training was long enough"
        )
        yield Caution(
            "no-better-than-mean", "the classifier is no better than the classes' frequencies", detail
        )


def no_better_than_the_mean(scores: dict[str, Any]) -> Iterator[Caution]:
    known = {name: own["r2"] for name, own in scores.get("channels", {}).items() if own["r2"] is not None}
    if scores["functions"] >= _MIN_FOR_R2 and (poor := [name for name in known if known[name] < _USELESS_R2]):
        claim = f"the fit is no better than the mean for {few(poor)}"
        detail = (
            f"R² is {min(known.values()):.2g} on held-out functions. Check that the inputs determine the"
            " outputs and are in the same order, and that training was long enough"
        )
        yield Caution("no-better-than-mean", claim, detail)
