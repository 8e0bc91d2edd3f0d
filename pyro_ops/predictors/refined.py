"""An infinitely deep network's draws, with the same Brownian paths, under a finer solve."""

import copy
from collections.abc import Iterator
from numbers import Integral

import torch
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import Caution, InputError
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.paths.refinement import Refinement
from pyro_ops.paths.weight_path import WeightPath
from pyro_ops.predictors.blocks import each_draw, moments_of
from pyro_ops.predictors.linearised import Linearised
from pyro_ops.predictors.sampled import Predictor

_MAX_PIECES, _ADAPTIVE_PIECES = 64, 8
_MAX_INCREMENTS = 2**28
_COMPARED = 128  # functions
_MOVED_MEAN, _MOVED_STD, _MOVED_PROBABILITY = 0.5, 1.5, 0.02


def refinement_for(model: Surrogate, steps: int | str) -> Refinement:
    if not (isinstance(model, Linearisable) and model.flows()):
        raise InputError(f"a {model.kind} model solves no equation in depth; --refine is for the sde- models")
    if steps == "adaptive":
        return Refinement(_ADAPTIVE_PIECES, adaptive=True)
    if not (isinstance(steps, Integral) and 1 <= int(steps) <= _MAX_PIECES):
        raise InputError(f"--refine takes a whole number from 1 to {_MAX_PIECES} or adaptive, not {steps!r}")
    return Refinement(int(steps))


def refined(fitted: Predictor, refinement: Refinement, seed: int | None) -> Predictor:
    """`seed` draws the detail that the fitted motion leaves out. A point estimate has none."""
    model, pieces = copy.deepcopy(fitted.model), refinement.pieces
    assert isinstance(model, Linearisable) and isinstance(fitted.model, Linearisable)
    sites = {site: path.motion for site, path in model.weight_paths().items() if isinstance(path, WeightPath)}
    if pieces * sum(fitted.latents[site].numel() for site in sites) > _MAX_INCREMENTS:
        raise InputError(
            f"{fitted.draws} draws of {pieces} times as much noise would take over a gigabyte;"
            " give fewer --draws, or a smaller --refine"
        )
    for flow in model.flows().values():
        flow.refine(refinement)

    def straight(latents: Latents) -> Latents:
        return latents | {site: motion.divided(latents[site], pieces) for site, motion in sites.items()}

    def drawn(latents: Latents) -> Latents:
        finer = straight(latents)
        if seed is not None:
            for number, (site, motion) in enumerate(sites.items()):
                finer[site] += _centred(motion.bridges(latents[site], pieces, seed * len(sites) + number))
        return finer

    if model.anchor is not None:
        model.anchor = model.joined(straight(fitted.model.by_site(model.anchor[None])))[0]
    if not isinstance(fitted, Linearised):
        return Predictor(model, drawn(fitted.latents))
    loc = model.joined(straight(fitted.model.by_site(fitted.loc[None])))
    deviations = model.joined(drawn(fitted.model.by_site(fitted.deviations)))
    latents = fitted.latents | model.by_site(loc + deviations)
    return Linearised(model, latents, loc=loc[0], deviations=deviations)


def _centred(noise: Tensor) -> Tensor:
    """As the guides' own noise is, so that it moves no mean to first order."""
    draws = len(noise)
    return noise if draws == 1 else (noise - noise.mean(0)) * (draws / (draws - 1)) ** 0.5


def movement(fitted: Predictor, finer: Predictor, data: Data) -> Iterator[Caution]:
    """Whether the answer for some of `data` depends on the solver's steps."""
    some = data[:: -(-len(data) // _COMPARED)]
    if fitted.model.classes:
        before, after = (each_draw(own, some).softmax(-1).mean(0) for own in (fitted, finer))
        moved = float((after - before).abs().sum(-1).mean() / 2)
        changed = float((after.argmax(-1) != before.argmax(-1)).float().mean())
        claim = (
            f"the finer solve moves {moved:.0%} of the probability, and changes {changed:.0%} of the classes"
        )
        steady = moved <= _MOVED_PROBABILITY
    else:
        coarse, fine = moments_of(fitted, some), moments_of(finer, some)
        varies = coarse.std > 0
        shift = float(
            ((fine.mean - coarse.mean) / coarse.std)[varies].square().mean().sqrt().nan_to_num(torch.inf)
        )
        widening = float((fine.std / coarse.std)[varies].median())
        claim = f"the finer solve moves the mean by {shift:.2g} std, and multiplies std by {widening:.2g}"
        steady = not varies.any() or (shift <= _MOVED_MEAN and 1 / _MOVED_STD <= widening <= _MOVED_STD)
    if not steady:
        detail = "the model was fitted with its own steps, so prefer those, or fit with a larger --depth"
        yield Caution("solver", claim, detail)
