"""Error bars where there is no solution to hold out: corrected solutions stand in for the real ones."""

from collections.abc import Iterator
from itertools import compress

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import Caution, few
from pyro_ops.fitting import stages
from pyro_ops.fitting.alpha import choose_alpha, measure_curvature, to_mean_field
from pyro_ops.fitting.error_model import widen_posterior
from pyro_ops.fitting.excitation import drop_unlearned_inputs
from pyro_ops.fitting.holdout import MIN_TO_SPLIT, Split
from pyro_ops.fitting.own_sites import ignored_sites
from pyro_ops.fitting.state import FitState, Stage
from pyro_ops.fitting.svi import latents_of
from pyro_ops.fitting.term_noise import at_misfits, white_noise
from pyro_ops.guides import GaussNewton, MeanField
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.physics.correction import Corrected, Field, corrected
from pyro_ops.physics.misfit import root_mean_square
from pyro_ops.physics.resolution import jumps

_MAX_JUDGED = 24  # training functions, where none is held out
_MAX_CORRECTED = 48  # of the validation functions, and of the calibration ones
_FLAT = 1e-3  # in standard units: the least spread that is ascribed to a solution
_LARGE = 0.1  # of the solution's spread: an error, an uncertainty or a jump of that size is warned of


def from_curvature(state: FitState) -> bool:
    return state.request.guide in (GaussNewton.kind, MeanField.kind)


def size_error_bars(state: FitState) -> FitState:
    """The usual stages, on held-out functions that have been given outputs."""
    given = state.split
    with isolated(state.run.seed, state.model.device), torch.no_grad():
        drawn = latents_of(state.guide, state.model, given.train)
        latents = {name: own.mean(0, keepdim=True) for name, own in drawn.items()}
        state = _with_outputs(state, latents).with_cautions(*_too_few_points(state, latents))
    assert state.split.validation is not None
    model = at_misfits(state.model, latents, given.train, state.split.validation, from_curvature(state))
    state = state.but(model=model)
    widths: list[Stage] = [drop_unlearned_inputs, measure_curvature, choose_alpha, widen_posterior]
    widths += [to_mean_field] if state.request.guide == MeanField.kind else []
    for stage in [*(widths if from_curvature(state) else []), stages.assemble, stages.calibrate]:
        state = stage(state)
    return state.but(split=given).with_cautions(*ignored_sites(state))


def _with_outputs(state: FitState, latents: Latents) -> FitState:
    """Fill in each held-out function's missing outputs with a draw of its solution, given its residuals."""
    model, (train, validation, calibration) = state.model, state.split
    assert isinstance(model, Linearisable)
    if not validation:
        # A correction finds the error of a training function too. Its outputs were fitted, so they would not.
        validation = train[:: -(-len(train) // _MAX_JUDGED)].without_outputs().with_gaps()
        claim = f"none of the {len(train)} input functions is held out"
        detail = f"so the error bars hold for those alone. For new inputs, give at least {MIN_TO_SPLIT}"
        state = state.with_cautions(Caution("few-functions", claim, detail))
    parts = [part for part in (validation, calibration) if part]
    unsolved = [part[_rows_to_fill(part)] for part in parts]
    if not any(unsolved):
        return state
    found = corrected(model, latents, unsolved, state.run.progress)
    errors, cautions = _errors(found, train.channel_names)
    outputs = model.scaling.outputs.restore(found.network + errors)
    outputs += torch.randn_like(outputs) * _output_noise(model, latents, train)
    filled = [_filled(*pair) for pair in zip(parts, outputs.split(list(map(len, unsolved))), strict=True)]
    sizes = root_mean_square(errors) * model.scaling.outputs.scale
    state = state.noting(estimated_error=dict(zip(train.channel_names, sizes.tolist(), strict=True)))
    split = Split(train, filled[0], filled[1] if calibration else None)
    return state.but(split=split).with_cautions(*cautions)


def _output_noise(model: Linearisable, latents: Latents, train: Data) -> Tensor:
    """The noise to add to an estimated solution, since the intervals are for a new, noisy observation."""
    if model.terms[0].measured:
        return white_noise(model, latents, train)
    noise = model.noise(latents, train[:1].batch())
    assert noise is not None
    return model.likelihood.noise_variance(noise).mean((0, 1, 2)).sqrt() * model.scaling.outputs.scale


def _rows_to_fill(data: Data) -> Int[Tensor, " unsolved"]:
    assert data.values is not None
    return data.values.isnan().all(1).any(1).nonzero()[:_MAX_CORRECTED, 0]


def _filled(data: Data, outputs: Float[Tensor, "unsolved points channels"]) -> Data:
    assert data.values is not None
    rows, values = _rows_to_fill(data), data.values.to(outputs, copy=True)
    values[rows] = torch.where(values[rows].isnan().all(1, keepdim=True), outputs, values[rows])
    values = values if data.padding is None else values.masked_fill(data.padding[..., None], torch.nan)
    return data.replace(values=values, keep_outliers=True).solved


def _too_few_points(state: FitState, latents: Latents) -> Iterator[Caution]:
    shares = jumps(state.model, latents, state.split.train[:_MAX_JUDGED].fields)
    if (largest := float(shares.max())) > _LARGE:
        claim = f"the solution jumps between the residuals' points, by up to {largest:.0%} of its spread"
        detail = "the equation is not tested there, so the error bars may be far too narrow. Give more points"
        yield Caution("too-few-points", claim, detail)


def _errors(found: Corrected, names: tuple[str, ...]) -> tuple[Field, list[Caution]]:
    """A draw of the true solution minus the network's, and any warnings about it."""
    spread = root_mean_square(found.network - found.network.mean((0, 1))).clamp(min=_FLAT)
    error, slack = (root_mean_square(part) / spread for part in (found.correction, found.slack))
    free, cautions = slack > error.clamp(min=_LARGE), []
    advice = "check that every boundary and initial condition is a term"
    if free.any():
        claim = f"the residuals do not determine {few(compress(names, free))}"
        cautions.append(Caution("undetermined", claim, f"so the intervals are wide; {advice}"))
    if (poor := ~free & (error > _LARGE)).any():
        claim = f"the error in {few(compress(names, poor))} is about {error[poor].max():.0%} of its spread"
        detail = f"the error bars may then be far too narrow. Train for more steps, and {advice}"
        cautions.append(Caution("unsolved", claim, detail))
    return found.correction + torch.where(free, found.slack, found.deviation), cautions
