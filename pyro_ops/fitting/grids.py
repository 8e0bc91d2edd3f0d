"""The stages of an FNO's fit."""

import torch

from pyro_ops.fitting.noise import judged
from pyro_ops.fitting.stages import size_error_bars, stages_for
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.isolation import isolated
from pyro_ops.models import FNO
from pyro_ops.predictors import each_draw, residuals

_DRAWS = 4
_NARROW_RANGE = 0.1  # a variance of log size that is too small to show the errors' growth


@stages_for.register
def _stages(model: FNO, request: Request) -> list[Stage]:
    stages = stages_for.dispatch(object)(model, request)
    place = stages.index(size_error_bars)
    return [*stages[:place], _first_order, size_error_bars, measure_typical_change, *stages[place + 1 :]]


def _first_order(state: FitState) -> FitState:
    """Clear the typical change, which a model that continues an earlier fit still holds."""
    assert isinstance(state.model, FNO)
    state.model.typical_change = None
    return state


def measure_typical_change(state: FitState) -> FitState:
    """How far a weight draw moves familiar functions, and how their errors grow with that.

    `FNO.expansion` says what these are for.
    """
    model, data = state.model, judged(state)
    assert isinstance(model, FNO)
    if model.anchor is None:
        return state
    with isolated(state.run.seed, model.device), torch.no_grad():
        outputs = each_draw(state.guide.predictor(model, _DRAWS), data)
    changes = (outputs - outputs.mean(0)).square().mean((2, 3)).sqrt()
    if not (typical := changes.median()) > 0:
        return state
    sizes = changes.square().mean(0).sqrt() / typical
    errors = residuals(model, data, outputs.mean(0)).square().nanmean((1, 2)).sqrt()
    logs = torch.stack([sizes.clamp(min=1), errors / sizes]).log()
    variance, covariance = logs[:, logs.isfinite().all(0)].cov(correction=0)[0].nan_to_num()
    # The regression's slope is shrunk towards 1, at which a change grows as its square.
    slope = ((covariance + _NARROW_RANGE) / (variance + _NARROW_RANGE)).clamp(0, 1)
    model.typical_change = typical.to(model.device)
    model.familiar_growth = torch.stack([sizes.max().clamp(min=1), slope]).to(model.device)
    return state
