"""The stages of an FNO's fit."""

import torch

from pyro_ops.fitting.noise import judged
from pyro_ops.fitting.stages import size_error_bars, stages_for
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.isolation import isolated
from pyro_ops.models import FNO
from pyro_ops.predictors import each_draw

_DRAWS = 4


@stages_for.register
def _stages(model: FNO, request: Request) -> list[Stage]:
    stages = stages_for.dispatch(object)(model, request)
    place = stages.index(size_error_bars)
    return [*stages[:place], _first_order, size_error_bars, measure_typical_change, *stages[place + 1 :]]


def _first_order(state: FitState) -> FitState:
    """A model that continues an earlier fit still has that one's typical change."""
    assert isinstance(state.model, FNO)
    state.model.typical_change = None
    return state


def measure_typical_change(state: FitState) -> FitState:
    """How far a weight draw moves a familiar function. `FNO.expansion` says what that is for."""
    model = state.model
    assert isinstance(model, FNO)
    if model.anchor is not None:
        with isolated(state.run.seed, model.device), torch.no_grad():
            outputs = each_draw(state.guide.predictor(model, _DRAWS), judged(state))
        typical = (outputs - outputs.mean(0)).square().mean((2, 3)).sqrt().median()
        model.typical_change = typical.to(model.device) if typical > 0 else None
    return state
