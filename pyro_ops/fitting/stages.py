"""The stages of SVI: all the latents under one noise level, then the noise field alone."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor, nn

from pyro_ops.data import Data
from pyro_ops.fitting.holdout import Split
from pyro_ops.fitting.spread import level_correction, scores
from pyro_ops.guides import Guide, MeanField, Point
from pyro_ops.isolation import isolated
from pyro_ops.models.noise import FIELD, LEVEL
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Latents, Surrogate
from pyro_ops.networks.part import size_of
from pyro_ops.objective import RenyiPriorELBO
from pyro_ops.posterior.moments import each_draw, moments_of, residuals
from pyro_ops.training.loop import Run, Trainer
from pyro_ops.training.soap import Group

_SCORING_DRAWS = 4
_FIELD_STEPS = 600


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
    for module in modules:
        matrices |= module.matrices() if isinstance(module, Guide) else {}
    for name, parameter in (pair for module in modules for pair in module.named_parameters()):
        if not parameter.requires_grad:
            continue
        *owners, site = name.removesuffix("_unconstrained").split(".")
        layout = matrices.get(name, matrices.get(site))
        if owners[-1:] == ["scales"]:
            group = Group(parameter, schedule.scale_rate or schedule.rate)
        elif not schedule.precondition:
            group = Group(parameter, schedule.rate)
        elif site == LEVEL:
            group = Group(parameter, schedule.level_rate)
        else:
            fits = layout is not None and parameter.shape == (size_of(layout),)
            group = Group(parameter, schedule.rate, layout if fits else None)
        groups[id(parameter)] = group
    return list(groups.values())


def held_out_error(model: Surrogate, latents: Latents, data: Data, with_noise: bool = False) -> float:
    """A classifier's NLL; for a regression, the log of the functions' mean error, or `with_noise` the NLL."""
    if model.classes:
        assert data.labels is not None
        log_probs = each_draw(model, latents, data).log_softmax(-1).logsumexp(0)
        return float(torch.nn.functional.nll_loss(log_probs, data.labels.cpu()))
    moments = moments_of(model, latents, data)
    errors = residuals(model, data, moments.mean).double().square()
    if not moments.mean.isfinite().all():
        return math.inf
    if with_noise:
        return float((errors / moments.std.square() / 2 + moments.std.log()).nanmean())
    # Squares would let one hard function choose an early, noisy step for all the others.
    return float((errors.nanmean(1).sqrt().nanmean(0) + 1e-8).log().nanmean())


def _latents_of(guide: Callable[..., Any], model: Surrogate, data: Data) -> Latents:
    if isinstance(guide, MeanField | Point):
        return guide.centre()
    if isinstance(guide, Guide):
        return guide.draw(_SCORING_DRAWS)
    traces = [poutine.trace(guide).get_trace(data).nodes for _ in range(_SCORING_DRAWS)]
    return {name: torch.stack([nodes[name]["value"] for nodes in traces]) for name in model.priors()}


def _scale_limiter(model: Surrogate, guide: nn.Module, alpha: float) -> Callable[[], None]:
    limits = []
    if alpha > 1:
        scales = {name: prior.stddev for name, prior in model.priors().items()}
        limits = [
            limit for part in guide.modules() if isinstance(part, MeanField) for limit in part.limits(scales)
        ]

    def constrain() -> None:
        for parameter, bound in limits:
            parameter.data.clamp_(max=bound)

    return constrain


def step_loss(model: Surrogate, program: Any, guide: Any, objective: Any) -> Callable[..., Float[Tensor, ""]]:
    """The loss of a training batch. `program` is the model, or the model under a handler."""
    # Calling a `PyroModule` goes through the parameter store, which only Pyro's own objectives read.
    direct = isinstance(guide, MeanField) and isinstance(objective, RenyiPriorELBO)

    def loss(*args: Any, **kwargs: Any) -> Float[Tensor, ""]:
        model.in_step = True
        try:
            return objective.differentiable_loss(program, guide.forward if direct else guide, *args, **kwargs)
        finally:
            model.in_step = False

    return loss


def train_latents(
    model: Surrogate,
    guide: nn.Module,
    split: Split,
    schedule: Schedule,
    objective: Any,
    run: Run,
    seconds: float | None,
) -> Float[np.ndarray, " steps"]:
    loss = step_loss(model, model, guide, objective)

    def score() -> float:
        assert split.validation is not None
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(run.seed)
            return held_out_error(model, _latents_of(guide, model, split.train), split.validation)

    groups = parameter_groups(model, [model, guide], schedule)
    limiter = _scale_limiter(model, guide, objective.alpha)
    limiter()
    trainer = Trainer(
        "fitting", loss, groups, split.train, schedule, run, score if split.validation else None, limiter
    )
    return trainer.train(seconds)


def train_noise_field(
    model: Surrogate,
    guide: Guide,
    split: Split,
    schedule: Schedule,
    alpha: float,
    run: Run,
    seconds: float | None,
) -> None:
    """Fit σ(a, y) to the residuals of the mean, which stays as it is."""
    with isolated(run.seed, model.device):
        fixed = guide.centre()
        noise = MeanField(model, [LEVEL, FIELD], init_scale=1e-3)
    errors = residuals(model, split.train, moments_of(model, fixed, split.train).mean)
    level = (errors.square().nanmean((0, 1)).nan_to_num(1.0).sqrt() + 1e-7).log().to(model.device)
    noise.set_moments(LEVEL, level, noise.moments(LEVEL)[1])
    given = poutine.condition(
        model, {name: value[0] for name, value in fixed.items() if name not in noise.sites}
    )

    def score() -> float:
        assert split.validation is not None
        latents = fixed | noise.centre()
        z = scores(model, moments_of(model, latents, split.validation), split.validation)
        # The level is set on the held-out functions later, so only the field's shape is judged.
        latents[LEVEL] = latents[LEVEL] + level_correction(z).to(model.device)
        return held_out_error(model, latents, split.validation, with_noise=True)

    steps = min(_FIELD_STEPS, math.ceil(schedule.steps / 5))
    schedule = replace(
        schedule,
        steps=steps,
        rate=3e-3,
        scale_rate=3e-3,
        checks=6,
        particles=1,
        prior_weight=1.0,
        precondition=True,
    )
    loss = step_loss(model, given, noise, objective_for(schedule, alpha))
    groups = parameter_groups(model, [noise], schedule)
    limiter = _scale_limiter(model, noise, alpha)
    Trainer(
        "noise field", loss, groups, split.train, schedule, run, score if split.validation else None, limiter
    ).train(seconds)
    for site in noise.sites:
        guide.set_moments(site, *noise.moments(site))
