"""The network's error for one input function, estimated from its residuals alone.

A small residual need not mean a small error, and their ratio depends on the equation. So the equation
is solved for the error. With the weights moved by V c, for many random directions V, the residuals of one
function become r + A c to first order. They are fitted by Bayesian least squares,

    c ~ N(0, s² I),    r + A c ~ N(0, σ² I),

where s and σ maximise the marginal likelihood, and s at least lets the solution move by its own size. A
network that has to serve only one function fits it far better, so the move of the solution is nearly its
error. Whatever the residuals do not determine keeps its prior variance. Moving the weights, and not some
other basis, keeps what the network has built in, such as a period or a boundary condition.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import vmap
from tqdm.auto import tqdm

from pyro_ops.data import Batch, Data
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.networks.part import Weights
from pyro_ops.networks.tangents import jvp
from pyro_ops.physics.derivatives import Points
from pyro_ops.physics.misfit import sample_of
from pyro_ops.physics.residual import Equation, equations_of

Field = Float[Tensor, "functions points channels"]

_DIRECTIONS, _POINTS = 512, 2048  # the points are each equation's
_DIRECTIONS_AT_ONCE, _POINTS_AT_ONCE, _FUNCTIONS_AT_ONCE = 32, 512, 80
_RIDGES = torch.logspace(-14, 0, 57, dtype=torch.float64)  # of the trace of AᵀA, where A has single precision


class Corrected(NamedTuple):
    """In standard units, at the data's points."""

    network: Field
    correction: Field  # its posterior mean
    deviation: Field  # one draw about that mean
    slack: Field  # a random move that changes the residuals by no more than they are already wrong


def residual_changes(
    model: Linearisable, equation: Equation, latents: Latents, directions: Weights, batch: Batch
) -> tuple[Float[Tensor, "functions values"], Float[Tensor, "functions directions values"]]:
    """r and Aᵀ, in units of the equation's noise."""

    def residuals(weights: Float[Tensor, " weights"]) -> Tensor:
        return equation.respond(model, latents | model.by_site(weights[None]), batch)[0][0].flatten(1)

    along: Callable[..., tuple[Tensor, Tensor]] = partial(jvp, residuals, (model.joined(latents)[0],))
    values, changes = vmap(along, chunk_size=_DIRECTIONS_AT_ONCE)((directions,))
    return values[0], changes.transpose(0, 1)


def _pieces(model: Linearisable) -> Iterator[tuple[Equation, Points, float]]:
    """Some of each equation's points, a few at a time, and how many points each stands for."""
    for equation in equations_of(model):
        chosen = equation.points[torch.randperm(len(equation.points))[:_POINTS]].to(model.device)
        for points in chosen.split(_POINTS_AT_ONCE):
            yield equation, points, len(equation.points) / len(chosen)


def _normal_equations(
    model: Linearisable, latents: Latents, directions: Weights, inputs: tuple[Tensor, ...], progress: bool
) -> tuple[Float[Tensor, "functions columns columns"], int]:
    """[A r]ᵀ [A r] for each function, and the number of rows."""
    size, rows = len(directions) + 1, 0
    products = directions.new_zeros(len(inputs[0]), size, size, dtype=torch.float64)
    pieces = tqdm(list(_pieces(model)), desc="estimating the error", disable=not progress, leave=False)
    for equation, points, weight in pieces:
        values, changes = residual_changes(model, equation, latents, directions, Batch(inputs, points, None))
        for product, own_changes, own_values in zip(products, changes, values, strict=True):
            columns = torch.cat([own_changes, own_values[None]]).double()
            product.addmm_(columns, columns.T, alpha=weight)
        rows += values.shape[1]
    return products, rows


def _solved(
    product: Float[Tensor, "columns columns"], rows: int, least_variance: float
) -> Float[Tensor, "3 directions"]:
    """The coefficients c of the correction, the deviation and the slack of a `Corrected`.

    The ridge is σ²/s².
    """
    powers, axes = torch.linalg.eigh(product[:-1, :-1])
    powers, along, squares = powers.clamp(min=0), product[-1, :-1] @ axes, product[-1, -1]
    ridges = _RIDGES.to(powers) * powers.sum().clamp(min=1e-100)
    noises = (squares - (along.square() / (powers + ridges[:, None])).sum(1)).clamp(min=0) / rows
    deviances = rows * noises.log() + (powers / ridges[:, None]).log1p().sum(1)
    best = deviances.masked_fill(noises < ridges * least_variance, torch.inf).argmin()
    precisions, noise = powers + ridges[best], noises[best].maximum(ridges[best] * least_variance)
    # A free direction is only approximated by V, so against a tiny σ it would seem to be determined.
    slack = (powers * rows / squares.clamp(min=1e-100) + 1 / least_variance).rsqrt()
    deviations = torch.randn_like(along) * torch.stack([(noise / precisions).sqrt(), slack])
    return torch.cat([-along[None] / precisions, deviations]) @ axes.T


@torch.no_grad()
def corrected(
    model: Linearisable, latents: Latents, parts: Sequence[Data], progress: bool = False
) -> Corrected:
    """For all the functions of conformed `parts`, on the model's device. It draws from torch's generator."""
    weights, parts = model.joined(latents)[0], [part for part in parts if part]
    directions = torch.randn(min(_DIRECTIONS, 2 * len(weights)), len(weights)).to(weights)
    sample = model.encode(sample_of(parts[0], _DIRECTIONS_AT_ONCE, _POINTS_AT_ONCE).batch())
    moves = model.expansion(weights, directions[:_DIRECTIONS_AT_ONCE], sample)[1]
    least_variance = 1 / (len(directions) * float(moves.square().mean()))
    functions, fields = [part[row : row + 1] for part in parts for row in range(len(part))], []
    for start in range(0, len(functions), _FUNCTIONS_AT_ONCE):
        some = functions[start : start + _FUNCTIONS_AT_ONCE]
        inputs = tuple(map(torch.cat, zip(*(function.fields for function in some), strict=True)))
        products, rows = _normal_equations(model, latents, directions, inputs, progress)
        for function, product in zip(some, products, strict=True):
            steps = (_solved(product, rows, least_variance) @ directions.double()).float()
            value, changes = model.expansion(weights, steps, model.encode(function.batch()))
            fields.append(torch.cat([value[None], changes]))
    network, correction, deviation, slack = torch.cat(fields, 1) * model.scaling.varies
    # A large s serves the rough directions, and would make a free one larger than any solution.
    deviation = deviation / deviation.square().mean(1, keepdim=True).sqrt().clamp(min=1)
    return Corrected(network, correction, deviation, slack)
