"""The input directions that the training set excites too weakly for their response to be learned.

Smooth training inputs have a few strong principal directions, and ever weaker ones after them. Held-out
functions are alike, so they say nothing about the weak ones; a rougher input excites them all.
"""

import bisect
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.fitting.noise import errors_of, judged
from pyro_ops.fitting.state import FitState
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.networks.branch import flattened

Rows = Float[Tensor, "functions sensors"]

_MAX_FUNCTIONS, _MAX_SENSORS = 1000, 4096
_UNNOTICED = 1.01  # a rise in the held-out error that is put down to chance
# A direction is weak below this share of the strongest one. If a stronger direction has no effect on the
# outputs, the data have shown that, and it is kept.
_WEAK = 0.03


def _rows(model: Linearisable, data: Data) -> Rows:
    return flattened(model.scaling(data.batch()).fields).double()


def _with_rows(model: Linearisable, data: Data, rows: Rows) -> Data:
    parts = rows.split([field[0].numel() for field in data.fields], 1)
    scalings: list[Any] = list(model.scaling.fields)
    triples = zip(scalings, parts, data.fields, strict=True)
    return data.replace(
        fields=tuple(units.restore(part.reshape(like.shape)) for units, part, like in triples)
    )


def drop_unlearned_inputs(state: FitState) -> FitState:
    """Find the weak directions whose removal leaves the held-out error as it was.

    The network's response to them only fits noise in the gradients, so it is set to zero where the
    architecture can do that. The true response is unknown, and the prior allows for it.
    """
    model, data, centre = state.model, judged(state), state.guide.centre()
    assert isinstance(model, Linearisable)
    rows = _rows(model, data)
    can_drop = type(model).projected is not Linearisable.projected
    if not can_drop or model.prior_scale is not None or rows.shape[1] > _MAX_SENSORS:
        return state
    _, strengths, axes = torch.linalg.svd(
        _rows(model, state.split.train[:_MAX_FUNCTIONS]), full_matrices=False
    )

    def error(inputs: Rows, model: Linearisable = model, centre: Latents = centre) -> float:
        errors = errors_of(model, centre, _with_rows(model, data, inputs))[0]
        return float(errors.square().nanmean(1).sqrt().nanmean())

    limit, strong = _UNNOTICED * error(rows), max(1, int((strengths > _WEAK * strengths[0]).sum()))
    counts = range(strong, len(axes))
    kept = strong + bisect.bisect(counts, False, key=lambda n: error(rows @ axes[:n].T @ axes[:n]) <= limit)
    if kept >= len(axes):
        return state
    projected, latents = model.projected(centre, axes[:kept].float())
    if error(rows, projected, latents) <= limit:
        model = projected
        for site in model.layout():
            state.guide.set_moments(site, latents[site][0])
    if model.forgets_unlearned_inputs():
        train, learned = state.split.train, axes[:kept]
        state = state.but(learned_part=_with_rows(model, train, _rows(model, train) @ learned.T @ learned))
    return state.but(model=model).noting(input_directions=kept)
