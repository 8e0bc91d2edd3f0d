"""Stochastic variational inference for a model's latents."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor, nn

from pyro_ops.data import Data
from pyro_ops.fitting.holdout import Split
from pyro_ops.fitting.start import take_weights
from pyro_ops.fitting.state import FitState
from pyro_ops.fitting.streaming import trainer_for
from pyro_ops.guides import GUIDES, GaussNewton, Guide, MeanField, Point
from pyro_ops.guides.foreign import adopt
from pyro_ops.isolation import isolated, seeded
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.regression import FIELD, LEVEL
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.part import size_of
from pyro_ops.objective import RenyiPriorELBO
from pyro_ops.paths.weight_path import WeightsInDepth
from pyro_ops.predictors import Predictor, each_draw, moments_of, residuals
from pyro_ops.threads import values_computed
from pyro_ops.training.loop import Run, Trainer
from pyro_ops.training.soap import Group

Error = Callable[[Surrogate, Latents, Data], float]  # on held-out functions

ESTIMATING_PARTICLES = 8  # for a divergence that may have no closed form
_SCORING_DRAWS = 4
_QUIET_SCALE_RATE = 1e-3
_HYPER_RATE = 0.03  # in the logarithm of a scale
_PASSES_OVER_WEIGHTS = 10


def train(state: FitState, name: str = "fitting", error: Error | None = None) -> FitState:
    """Run SVI. The Gauss–Newton guide is trained as a mean-field one, and a noise field as a single level."""
    model, choice, schedule = state.model, state.request.guide, state.schedule
    if isinstance(choice, str):
        if FIELD in model.priors() and not schedule.plain_svi:
            model = model.with_noise("learned")
        if choice == GaussNewton.kind and isinstance(model, Linearisable) and not model.classes:
            model.free_paths()
            # The curvature sets the scales afterwards, and until then they only add noise.
            schedule = replace(
                schedule, scale_rate=min(schedule.scale_rate or schedule.rate, _QUIET_SCALE_RATE)
            )
        guide: nn.Module = GUIDES[MeanField.kind if choice == GaussNewton.kind else choice](model)
    else:
        guide = adopt(choice, model, state.split.train)
    if isinstance(guide, Point):
        state = state.ignoring("every draw of a point guide is the same", "particles")
    if state.request.start:
        take_weights(guide, model, state.request.start)
    objective = objective_for(*_suited_to_hyperprior(state, schedule))
    # The rest of the time is the noise field's.
    seconds = state.seconds(1.0 if model.classes or schedule.plain_svi else 0.85)
    # An untrained classifier has no confident mistakes, so on a few held-out labels it often scores best.
    score_start = not model.classes or state.request.start is not None
    loop = trainer_for(state)
    losses = train_latents(
        model, guide, state.split, schedule, objective, state.run, seconds, name, error, loop, score_start
    )
    return state.but(model=model, guide=guide, losses=losses)


def _suited_to_hyperprior(state: FitState, schedule: Schedule) -> tuple[Schedule, float]:
    """The schedule and α of training. Dependent sites have no closed-form divergence where α ≠ 1."""
    request = state.request
    if not state.model.hyperprior or state.alpha == 1:
        return schedule, state.alpha
    if request.guide == GaussNewton.kind:  # which is solved for α afterwards
        return schedule, 1.0
    particles = (
        schedule.particles if request.gives("particles") else max(schedule.particles, ESTIMATING_PARTICLES)
    )
    return replace(schedule, particles=particles), state.alpha


def objective_for(schedule: Schedule, alpha: float) -> RenyiPriorELBO:
    return RenyiPriorELBO(
        alpha,
        schedule.particles,
        prior_weight=schedule.prior_weight,
        monte_carlo=schedule.monte_carlo,
        max_plate_nesting=2,
        vectorize_particles=True,
    )


def parameter_groups(model: Surrogate, modules: list[nn.Module], schedule: Schedule) -> list[Group]:
    matrices, groups = model.matrices(), {}
    factors = {path.site: path.rate_factor for path in model.modules() if isinstance(path, WeightsInDepth)}
    for module in modules:
        matrices |= module.matrices() if isinstance(module, Guide) else {}
    for name, parameter in (pair for module in modules for pair in module.named_parameters()):
        if not parameter.requires_grad:
            continue
        *owners, site = name.removesuffix("_unconstrained").split(".")
        layout = matrices.get(name, matrices.get(site))
        rate = schedule.rate * (factors.get(site, 1.0) if owners[-1:] == ["locs"] else 1.0)
        if model.hyperprior and site in model.hyperprior.start:
            group = Group(parameter, _HYPER_RATE)
        elif owners[-1:] == ["scales"]:
            group = Group(parameter, schedule.scale_rate or schedule.rate)
        elif not schedule.precondition:
            group = Group(parameter, rate)
        elif site == LEVEL:
            group = Group(parameter, schedule.level_rate)
        else:
            fits = layout is not None and parameter.shape[-1:] == (size_of(layout),)
            steps = parameter.shape[:-1].numel()  # a path holds the layers once for each
            layers = layout * steps if layout and fits else None
            group = Group(parameter, rate, layers, orthogonalise=schedule.orthogonalise)
        groups[id(parameter)] = group
    return list(groups.values())


def held_out_error(model: Surrogate, latents: Latents, data: Data, with_noise: bool = False) -> float:
    """A classifier's NLL; for a regression, the log of the functions' mean error, or `with_noise` the NLL."""
    if model.classes:
        assert data.labels is not None
        log_probs = each_draw(Predictor(model, latents), data).log_softmax(-1).logsumexp(0)
        return float(torch.nn.functional.nll_loss(log_probs, data.labels.cpu()))
    moments = moments_of(Predictor(model, latents), data)
    errors = residuals(model, data, moments.mean).double().square()
    if not moments.mean.isfinite().all():
        return math.inf
    if with_noise:
        return float((errors / moments.std.square() / 2 + moments.std.log()).nanmean())
    # With squared errors, one hard function could select an early, noisy step for all the others.
    return float((errors.nanmean(1).sqrt().nanmean(0) + 1e-8).log().nanmean())


def latents_of(guide: Callable[..., Any], model: Surrogate, data: Data) -> Latents:
    if isinstance(guide, MeanField | Point):
        return guide.centre()
    if isinstance(guide, Guide):
        return guide.draw(_SCORING_DRAWS)
    traces = [poutine.trace(guide).get_trace(data).nodes for _ in range(_SCORING_DRAWS)]
    return {name: torch.stack([nodes[name]["value"] for nodes in traces]) for name in model.priors()}


def scale_limiter(model: Surrogate, guide: nn.Module, alpha: float) -> Callable[[], None]:
    limits = []
    if alpha > 1:
        hyper = model.hyperprior.start if model.hyperprior else ()
        scales = {name: prior.stddev for name, prior in model.priors().items() if name not in hyper}
        limits = [
            limit for part in guide.modules() if isinstance(part, MeanField) for limit in part.limits(scales)
        ]

    def constrain() -> None:
        for parameter, bound in limits:
            parameter.data.clamp_(max=bound)

    return constrain


def step_loss(model: Any, guide: Any, objective: Any) -> Callable[..., Float[Tensor, ""]]:
    """The loss of a training batch."""
    # Calling a `PyroModule` goes through the parameter store, which only Pyro's own objectives read.
    direct = isinstance(guide, MeanField) and isinstance(objective, RenyiPriorELBO)
    return partial(objective.differentiable_loss, model, guide.forward if direct else guide)


def values_in_a_step(model: Surrogate, data: Data, schedule: Schedule) -> int:
    """About how many numbers a training step computes, forwards and in the optimiser."""
    batch = data[: schedule.batch].batch(points=slice(schedule.point_batch))
    with isolated(0, model.device), torch.no_grad():
        latents = {name: value[None] for name, value in model.initial_values().items()}
        forwards = values_computed(lambda: model.respond(latents, batch))
    weights = sum(tensor.numel() for tensor in (*latents.values(), *model.parameters()))
    return schedule.particles * forwards + _PASSES_OVER_WEIGHTS * weights


def train_latents(
    model: Surrogate,
    guide: nn.Module,
    split: Split,
    schedule: Schedule,
    objective: Any,
    run: Run,
    seconds: float | None,
    name: str = "fitting",
    error: Error | None = None,
    loop: Callable[..., Trainer] = Trainer,
    score_start: bool = True,
) -> Float[np.ndarray, " steps"]:
    loss = step_loss(model, guide, objective)

    def score() -> float:
        assert split.validation is not None
        with torch.no_grad(), seeded(run.seed, model.device):
            return (error or held_out_error)(model, latents_of(guide, model, split.train), split.validation)

    if run.threads.ceiling > 1 and model.device.type == "cpu":
        run.threads.suit(values_in_a_step(model, split.train, schedule))
    # A user's own layers were initialised before `fit` set the seed.
    run.processes.broadcast([*model.parameters(), *model.buffers()])
    groups = parameter_groups(model, [model, guide], schedule)
    limiter = scale_limiter(model, guide, objective.alpha)
    limiter()
    trainer = loop(
        name, loss, groups, split.train, schedule, run, score if split.validation else None, limiter
    )
    model.training = True  # its own flag alone: a user's module stays in evaluation mode
    try:
        return trainer.train(seconds, score_start)
    finally:
        model.training = False
