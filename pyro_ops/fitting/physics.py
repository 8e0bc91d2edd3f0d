"""The stages of a fit with residuals. docs/physics.md gives the method."""

import math
from dataclasses import replace

import numpy as np
import torch

from pyro_ops.data import Data
from pyro_ops.data.columns import encode
from pyro_ops.errors import InputError
from pyro_ops.fitting import stages
from pyro_ops.fitting.holdout import MIN_TO_SPLIT, Split
from pyro_ops.fitting.residual_bars import from_curvature, size_error_bars
from pyro_ops.fitting.start import unfitted
from pyro_ops.fitting.state import FitState, Stage
from pyro_ops.fitting.svi import train
from pyro_ops.fitting.term_noise import balanced
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.regression import FIELD
from pyro_ops.models import Surrogate
from pyro_ops.models.terms import sources
from pyro_ops.physics.binding import described, prepared, with_residuals
from pyro_ops.physics.derivatives import network_values
from pyro_ops.physics.misfit import misfits, root_mean_square, sample_of, samples
from pyro_ops.physics.residual import equations_of
from pyro_ops.physics.units import with_output_units

_FEW_SOLUTIONS = 4 * MIN_TO_SPLIT  # with fewer, too few would be held out to calibrate
# This many functions without solutions are held out to stop training, and twice as many to calibrate. Each
# costs one estimate of its error.
_HELD_OUT = 24
_PILOT_STEPS, _MAX_PILOTS = 300, 4
_ILL_SCALED = 3.0  # the factor by which a solution may differ from its standard unit


def stages_with_residuals() -> list[Stage]:
    return [hold_out_inputs, build, stages.check_network, run_pilots, train_on_terms, size_error_bars, score]


def hold_out_inputs(state: FitState) -> FitState:
    """Hold out functions with solutions if there are plenty, and otherwise ones without.

    Their residuals can test those, so a few known solutions are all kept for training.
    """
    data = state.split.train
    solved = data.has_outputs.cpu()
    plenty = solved.sum() >= min(_FEW_SOLUTIONS, len(data) / 2)
    if isinstance(state.request.validation, Data) or solved.all():
        return stages.hold_functions_out(state)
    pool = data.replace(ids=np.arange(len(data)))[(solved == plenty).nonzero()[:, 0]]
    pool = pool if plenty else pool.replace(values=None)
    parted = stages.hold_functions_out(
        state.but(split=Split(pool, None, None)), None if plenty else _HELD_OUT
    )
    kept = torch.as_tensor(parted.split.train.ids)
    held = [torch.as_tensor(part.ids) if part else None for part in parted.split[1:]]
    trained = (solved != plenty).index_fill(0, kept, True).nonzero()[:, 0]
    return parted.but(split=Split(data[trained], *(None if rows is None else data[rows] for rows in held)))


def build(state: FitState) -> FitState:
    request, data = state.request, state.split.train
    if request.start:
        model = with_residuals(unfitted(request.start), data, request.residuals)
    else:
        model = prepared(state.model, data, request.residuals)
    if FIELD in model.priors():
        raise InputError("a noise field cannot be fitted beside residuals; leave noise out, or give a number")
    return stages.with_model(state, model)


def _guide_for_means(model: Surrogate) -> str:
    """A guide that trains only the means.

    Under a hyperprior there is no point estimate, so the Gauss–Newton guide stands in: it trains with almost
    no spread.
    """
    return "gauss-newton" if model.hyperprior else "point"


def run_pilots(state: FitState) -> FitState:
    """Short fits show the solution's size, and each term's noise. They repeat until the units suit it."""
    model, data, start = state.model, state.split.train, state.request.start
    if start:
        return state.but(model=balanced(model, data, start.predictors.guide.centre(), trained=True))
    steps = {"steps": min(_PILOT_STEPS, math.ceil(state.schedule.steps / 2))}
    request = replace(
        state.request,
        guide=_guide_for_means(model),
        schedule=state.request.schedule | steps,
        max_seconds=None,
    )
    pilot = state.but(request=request, run=replace(state.run, checkpoint=None), split=Split(data, None, None))
    for number in range(_MAX_PILOTS):
        untrained = {name: value[None] for name, value in model.initial_values().items()}
        latents = train(pilot.but(model=balanced(model, data, untrained)), "pilot").guide.centre()
        rescaled = _rescaled(model, latents, data)
        if rescaled is None or number == _MAX_PILOTS - 1 or state.run.interrupt.received:
            break
        model = rescaled
    return state.but(model=balanced(model, data, latents, trained=True))


def _rescaled(model: Surrogate, latents: Latents, data: Data) -> Surrogate | None:
    """The model in the units of its solution at `latents`, unless it is nearly in those already."""
    widest = max(equations_of(model), key=lambda equation: len(equation.points))
    fields, points, _ = sample_of(widest.source(model, data)).batch()
    with torch.no_grad():
        values = network_values(model, latents, fields, points)
    units = model.scaling.outputs
    standard = units(encode(values, model.signature.output_columns)).double()
    spread, mean = torch.std_mean(standard.flatten(0, -2), 0, correction=0)
    suited = (spread.log().abs() < math.log(_ILL_SCALED)) & (mean.abs() < _ILL_SCALED)
    if (suited | ~(spread > 0)).all():
        return None
    return with_output_units(model, units.restore(mean), units.scale * torch.where(spread > 0, spread, 1))


def train_on_terms(state: FitState) -> FitState:
    """Train on all the terms, and keep the step with the least loss on the held-out functions."""
    model, (data, validation, _) = state.model, state.split
    counts = {term.name: term.seen(model, source).sum((0, 1)) for term, source in sources(model, data)}
    held = samples(model, validation) if validation else {}

    def loss(model: Surrogate, latents: Latents, _: Data) -> float:
        total = 0.0
        for name in held.keys() & counts.keys():
            term, source = held[name]
            noise = term.respond(model, latents, source[:1].batch())[1]
            assert noise is not None
            scores = root_mean_square(misfits(model, latents, term, source) / (noise * term.unit(model)))
            total += float((counts[name] * scores.square())[counts[name] > 0].nansum())
        return total or math.inf

    # The curvature gives the weights their spread afterwards, and until then it would only add noise.
    request = (
        replace(state.request, guide=_guide_for_means(model)) if from_curvature(state) else state.request
    )
    return train(state.but(request=request), error=loss).but(request=state.request)


def score(state: FitState) -> FitState:
    """Only real solutions are scored."""
    train, validation, _ = state.split
    counts = {name: len(part or ()) for name, part in state.split._asdict().items()}
    solved = Split(train, (validation.solved or None) if validation else None, None)
    scored = stages.score(state.but(split=solved)).but(split=state.split)
    return scored.noting(functions=counts | {"solved": len(train.solved)}, terms=described(state.model))
