"""Continuing from a fitted model, when more runs have arrived."""

import copy

import torch
from torch import nn

from pyro_ops.data import Data
from pyro_ops.data.dependence import copies
from pyro_ops.decisions.space import fingerprints
from pyro_ops.errors import Caution
from pyro_ops.fitting.holdout import Split, hold_out
from pyro_ops.fitting.state import FitState
from pyro_ops.guides import MeanField, Point
from pyro_ops.models import Surrogate
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.posterior import Posterior


def unfitted(start: Posterior) -> Surrogate:
    """The model as it was during training. It keeps its scales and basis, which its weights refer to."""
    noise = start.model.options.get("noise")
    if start.model.classes:
        model = copy.deepcopy(start.model)
    else:
        model = start.model.with_noise("learned" if noise is None else noise)
    if isinstance(model, Linearisable):
        model.reset_to_nonlinear()
    return model


def held_out_anew(state: FitState, usual: Split, calibrating: bool) -> tuple[Split, list[Caution]]:
    """As many functions as `usual` holds out, from among those that the earlier model did not train on."""
    start, data = state.request.start, state.split.train
    assert start is not None
    wanted = len(data) - len(usual.train)
    if isinstance(state.request.validation, Data) or not wanted:
        return usual, []
    # A streamed fit recorded only its sample, so it cannot say what it was trained on.
    space = None if start.summary.get("streamed") else start.domain.space
    unseen = None if space is None else ~space.trained_on(fingerprints(start.model, data.fields))
    if unseen is None or not unseen.any():
        claim = "the held-out functions may have trained the starting model"
        return usual, [Caution("leak", claim, "so the intervals may be too narrow; give --validation FILE")]
    pool = unseen.nonzero()[:, 0]
    groups = copies(*data[pool].fields)
    generator = torch.Generator().manual_seed(state.request.split_seed)
    places = torch.randperm(int(groups.max()) + 1, generator=generator)
    held = pool[places[groups] < max(1, wanted * len(places) // len(pool))]
    every = torch.arange(len(data))
    train = data[every[~torch.isin(every, held)]]
    return hold_out(train, data[held], calibrating, len(data), state.request.split_seed), []


def take_weights(guide: nn.Module, model: Surrogate, start: Posterior) -> None:
    if isinstance(guide, MeanField | Point):
        centre = start.predictors.guide.centre()
        if isinstance(model, Linearisable) and isinstance(start.model, Linearisable):
            changes = start.model.site_units().cpu() / model.site_units().cpu()
            centre |= {
                site: centre[site] * by for site, by in zip(model.layout(), changes.tolist(), strict=True)
            }
        for site in (*(model.hyperprior.start if model.hyperprior else ()), *model.network_priors()):
            guide.set_moments(site, centre[site][0].to(model.device))
    elif type(guide) is type(start.predictors.guide):
        guide.load_state_dict(start.predictors.guide.state_dict(), strict=False)
