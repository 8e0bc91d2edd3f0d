"""The noise of each term, which is its weight."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import FitError
from pyro_ops.fitting.noise import MIN_NOISE, errors_of, typical_error
from pyro_ops.fitting.nugget import white_share
from pyro_ops.isolation import seeded
from pyro_ops.likelihoods import Latents
from pyro_ops.models import Surrogate
from pyro_ops.models.terms import sources
from pyro_ops.physics.binding import RESOLUTION
from pyro_ops.physics.misfit import misfits, root_mean_square, samples
from pyro_ops.physics.residual import Equation, equations_of

Levels = dict[str, Float[Tensor, " channels"]]  # by the term's name, in the user's units

_NUDGE, _NUDGES = 1e-3, 4
_UNTRAINED_GAIN = 0.01  # the share of an untrained network's misfit that a short fit is asked to leave
_PAIRED_FUNCTIONS = 64


def with_levels(model: Surrogate, levels: Levels) -> Surrogate:
    """A copy with those noise levels, where the user gave none. Outputs without one are taken as exact."""
    solutions, equations = model.terms[0], equations_of(model)
    least = RESOLUTION * model.scaling.outputs.scale
    if solutions.measured:
        model = model.with_noise(torch.fmax(levels.get(solutions.name, least), least).tolist())
    else:
        model = model.copied()
    model.terms = (solutions, *(_with_level(own, levels) for own in equations))
    return model


def _with_level(equation: Equation, levels: Levels) -> Equation:
    if not equation.measured:
        return equation
    if not (level := levels[equation.name]).isfinite().all():
        raise FitError(
            f"the residual {equation.name} is not finite for the network's solution; multiply the equation"
            " through by its denominators, and take no root or logarithm of what may be negative"
        )
    return replace(equation, noise=level.cpu().clamp(min=1e-100))


def white_noise(model: Surrogate, latents: Latents, data: Data) -> Float[Tensor, " channels"]:
    """The part of the known solutions' error that is independent between neighbouring points."""
    if not data.solved:
        return torch.zeros_like(model.scaling.outputs.scale)
    solved = data.solved[:: -(-len(data.solved) // _PAIRED_FUNCTIONS)]
    errors = errors_of(model, latents, solved)[0]
    standard = white_share(model, solved, errors).sqrt() * root_mean_square(errors).nan_to_num()
    return standard.to(model.device) * model.scaling.outputs.scale


def balanced(model: Surrogate, data: Data, latents: Latents, trained: bool = False) -> Surrogate:
    """A copy with the noise levels for training, measured at `latents`.

    Each term's own misfit will not do for its level: a term that u = 0 satisfies would get ever more weight,
    and pull the solution to zero. So a level is ρ g √(n / N). The sensitivity g is how far a random nudge of
    the weights moves the term, which makes its units irrelevant. ρ is the misfit in units of g, over all the
    terms. The last factor makes a term of n values count as N do, however many points it was given.
    """
    # The network may have been trained under a fixed noise, where this model learns one.
    latents = {
        name: own[None].to(model.device) for name, own in model.likelihood.initial_values().items()
    } | latents
    with seeded(0, model.device):
        nudged = {name: own.expand(_NUDGES, *own.shape[1:]) for name, own in latents.items()}
        nudged = {name: own + _NUDGE * torch.randn_like(own) for name, own in nudged.items()}
    counts = {term.name: term.seen(model, source).sum((0, 1)) for term, source in sources(model, data)}
    sensitivities, ratios, given = {}, [], []
    for name, (term, source) in samples(model, data).items():
        errors = misfits(model, latents, term, source)
        sensitivities[name] = root_mean_square(misfits(model, nudged, term, source) - errors)
        if isinstance(term, Equation) or not trained:  # what is left of the outputs may be their noise
            ratios.append(root_mean_square(errors) / sensitivities[name])
        given += [] if term.measured else [int(counts[name].sum())]
    ratio = root_mean_square(torch.cat(ratios)[:, None]) * (1 if trained else _UNTRAINED_GAIN)
    levels = {name: ratio * own for name, own in sensitivities.items()}
    if trained and (name := model.terms[0].name) in levels:
        levels[name] = levels[name].hypot(white_noise(model, latents, data))
    # N is the size of a term whose noise was given, if there is one. It is at least the number of weights, so
    # that the terms outweigh the prior.
    each = min(given, default=sum(int(own.sum()) for own in counts.values()))
    each = max(each, sum(own.numel() for own in latents.values()))
    return with_levels(model, {name: own * (counts[name] / each).sqrt() for name, own in levels.items()})


def at_misfits(
    model: Surrogate, latents: Latents, train: Data, held_out: Data, white_only: bool
) -> Surrogate:
    """A copy with the noise levels of a trained network. `held_out` has outputs, real or estimated.

    An equation's is its root mean square residual. The outputs' is their error, or `white_only` their
    noise, where the weights' posterior is to stand for the smooth part of the error.
    """
    solutions, levels = model.terms[0].name, {}
    for name, (term, source) in samples(model, held_out).items():
        levels[name] = root_mean_square(misfits(model, latents, term, source))
        if isinstance(term, Equation):  # one that the network meets by construction leaves no misfit
            levels[name] = levels[name].maximum(RESOLUTION * term.unit(model))
    if white_only:
        error = typical_error(errors_of(model, latents, held_out)[0]).to(model.device)
        levels[solutions] = (MIN_NOISE * error * model.scaling.outputs.scale).maximum(
            white_noise(model, latents, train)
        )
    return with_levels(model, levels)
