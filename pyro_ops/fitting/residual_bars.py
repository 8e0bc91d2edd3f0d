"""Error bars where there is no solution to hold out: corrected solutions stand in for the real ones."""

from collections.abc import Iterator

import torch
from jaxtyping import Float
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
from pyro_ops.physics.correction import Corrected, corrected
from pyro_ops.physics.misfit import root_mean_square

_MAX_JUDGED = 24  # training functions, where none is held out
_LARGE = 0.1  # of the solution's spread. A correction of that size is no longer a first-order one


def from_curvature(state: FitState) -> bool:
    return state.request.guide in (GaussNewton.kind, MeanField.kind)


def size_error_bars(state: FitState) -> FitState:
    """The usual stages, on held-out functions that have been given outputs."""
    given = state.split
    with isolated(state.run.seed, state.model.device), torch.no_grad():
        drawn = latents_of(state.guide, state.model, given.train)
        latents = {name: own.mean(0, keepdim=True) for name, own in drawn.items()}
        state = _with_outputs(state, latents)
    assert state.split.validation is not None
    model = at_misfits(state.model, latents, given.train, state.split.validation, from_curvature(state))
    state = state.but(model=model)
    widths: list[Stage] = [drop_unlearned_inputs, measure_curvature, choose_alpha, widen_posterior]
    widths += [to_mean_field] if state.request.guide == MeanField.kind else []
    for stage in [*(widths if from_curvature(state) else []), stages.assemble, stages.calibrate]:
        state = stage(state)
    return state.but(split=given).doubting(*ignored_sites(state))


def _with_outputs(state: FitState, latents: Latents) -> FitState:
    """Each held-out function that has no outputs gets a draw of them, given its own residuals."""
    model, (train, validation, calibration) = state.model, state.split
    assert isinstance(model, Linearisable)
    if not validation:
        # A correction finds the error of a training function too. Its outputs were fitted, so they would not.
        validation = train[:: -(-len(train) // _MAX_JUDGED)].without_outputs().with_gaps()
        claim = f"none of the {len(train)} input functions is held out"
        detail = f"so the error bars hold for those alone. For new inputs, give at least {MIN_TO_SPLIT}"
        state = state.doubting(Caution("few-functions", claim, detail))
    parts = [part for part in (validation, calibration) if part]
    unsolved = [part[(~part.has_outputs).nonzero()[:, 0]] for part in parts]
    if not any(unsolved):
        return state
    found = corrected(model, latents, unsolved, state.run.progress)
    outputs = model.scaling.outputs.restore(sum(found))
    outputs += torch.randn_like(outputs) * _output_noise(model, latents, train)
    filled = [_filled(*pair) for pair in zip(parts, outputs.split(list(map(len, unsolved))), strict=True)]
    errors = root_mean_square(found.correction + found.deviation) * model.scaling.outputs.scale
    state = state.noting(estimated_error=dict(zip(train.channel_names, errors.tolist(), strict=True)))
    split = Split(train, filled[0], filled[1] if calibration else None)
    return state.but(split=split).doubting(*_doubts(found, train.channel_names))


def _output_noise(model: Linearisable, latents: Latents, train: Data) -> Tensor:
    """The intervals are for a new observation, so a stand-in for one must be as noisy."""
    if model.terms[0].measured:
        return white_noise(model, latents, train)
    noise = model.noise(latents, train[:1].batch())
    assert noise is not None
    return model.likelihood.noise_variance(noise).mean((0, 1, 2)).sqrt() * model.scaling.outputs.scale


def _filled(data: Data, outputs: Float[Tensor, "unsolved points channels"]) -> Data:
    assert data.values is not None
    values = data.values.double().index_put((~data.has_outputs,), outputs)
    values = values if data.padding is None else values.masked_fill(data.padding[..., None], torch.nan)
    return data.replace(values=values, keep_outliers=True)


def _doubts(found: Corrected, names: list[str]) -> Iterator[Caution]:
    spread = root_mean_square(found.network - found.network.mean((0, 1))).clamp(min=1e-3)
    for kind, part, claim, advice in (
        (
            "undetermined",
            found.deviation,
            "the residuals leave {} uncertain by {:.0%} of its spread",
            "check that every boundary and initial condition is a term, and give more points or more steps",
        ),
        (
            "unsolved",
            found.correction,
            "{} misses the equation's solution by about {:.0%} of its spread",
            "at that size the error bars are rough. Train for more steps, or give some solutions",
        ),
    ):
        shares = (root_mean_square(part) / spread).tolist()
        if poor := [name for name, share in zip(names, shares, strict=True) if share > _LARGE]:
            yield Caution(kind, claim.format(few(poor), max(shares)), advice)
            return
