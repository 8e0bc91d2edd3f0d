"""The Gauss–Newton matrix JᵀFJ of a fitted network, summed over its terms, as eigenvectors and values."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import vmap
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.data.dataset import EVERYTHING, Selection
from pyro_ops.errors import InputError
from pyro_ops.guides.eigenbasis import Eigenbasis
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.models.terms import Term, sources
from pyro_ops.networks.tangents import jvp

MAX_DENSE_WEIGHTS = 5000
_AXIS_PROBES, _PROBES = 40, 120  # each probe gives a factor many rows, but an eigenvalue one number
_PROBE_OBSERVATIONS, _MAX_PROBE_POINTS = 1024, 2**14

_RESOLVED = 1e-11  # of the largest eigenvalue, by gradients in single precision


def _whitened_outputs(
    model: Linearisable,
    term: Term,
    centre: Latents,
    source: Data,
    functions: Selection,
    points: Selection = EVERYTHING,
) -> Callable[[Float[Tensor, " weights"]], Float[Tensor, " observations"]]:
    """A term's whitened functional, zero where nothing was observed, as a function of the weights."""
    seen, batch = term.seen(model, source, functions), source.batch(functions, points)
    seen = seen if points is EVERYTHING else seen[:, points]

    def outputs(weights: Tensor) -> Tensor:
        response = term.respond(model, centre | model.by_site(weights[None]), batch)
        return (term.likelihood(model).whiten(*response) * seen).flatten()

    return outputs


def _probes(
    model: Linearisable, term: Term, centre: Latents, source: Data, count: int, label: str | None
) -> Iterator[tuple[Float[Tensor, " weights"], float]]:
    """About `count` gradients g, each with a weight w. The sum of w g gᵀ estimates the term's matrix."""
    total = len(source)
    source = source[:: -(-total // (model.schedule(source).max_probed or total))]
    kept = min(source.points, term.max_probed_points or source.points)
    cells = model.classes or kept
    size = min(
        len(source), max(term.probed_functions, _PROBE_OBSERVATIONS // cells), -(-_MAX_PROBE_POINTS // cells)
    )
    # Whole passes over the data, so that each function counts the same.
    parts = min(_PROBES, -(-len(source) // size))
    passes = -(-count // parts)
    orders = (torch.randperm(len(source), device=model.device) for _ in range(passes))
    batches = [batch for order in orders for batch in order.tensor_split(parts)]
    for functions in tqdm(batches, desc=label, disable=not label, mininterval=1, leave=False):
        weights = model.joined(centre)[0].detach().requires_grad_()
        points: Selection = EVERYTHING
        if kept < source.points:
            points = torch.randperm(source.points, device=model.device)[:kept]
        with torch.enable_grad():
            outputs = _whitened_outputs(model, term, centre, source, functions, points)(weights)
            signs = torch.randint_like(outputs, 2) * 2 - 1
            (gradient,) = torch.autograd.grad(outputs, weights, signs)
        yield gradient, total / len(source) / passes * (source.points / kept)


def kronecker_curvature(
    model: Linearisable,
    centre: Latents,
    data: Data,
    basis: Eigenbasis,
    stretch: Float[Tensor, " weights"],
    progress: bool,
) -> Float[Tensor, " weights"]:
    """Turn `basis` to the Kronecker factors' eigenvectors, and return the exact-in-expectation diagonal
    there (EKFAC; George et al. 2018). A unit of each coordinate is `stretch` of its site's.

    The gradient of the whitened outputs' sum, under random signs, has the Gauss–Newton matrix as its
    covariance. That needs no hooks, so it serves convolutions and users' modules alike.
    """

    def probes(label: str, count: int) -> Iterator[Tensor]:
        for term, source in sources(model, data):
            for gradient, weight in _probes(model, term, centre, source, count, label if progress else None):
                yield gradient * stretch * weight**0.5

    if basis.leading:
        directions, rest = _leading_directions(probes("curvature's axes", 2 * basis.leading), basis.leading)
        _turn_to_factors(basis, rest)
        basis.lead_with(directions)
    elif list(basis.buffers()):
        _turn_to_factors(basis, probes("curvature's axes", _AXIS_PROBES))
    # Reflections are several times quicker on many vectors at once.
    gradients = probes("curvature", _PROBES)
    blocks = [torch.stack(list(gradients))] if basis.leading else (gradient[None] for gradient in gradients)
    return sum((basis(block).double().square().sum(0) for block in blocks), start=torch.tensor(0.0))


def _leading_directions(
    gradients: Iterable[Tensor], most: int
) -> tuple[Float[Tensor, "leading weights"], Float[Tensor, "rest weights"]]:
    """The gradients' leading principal components, and the next few after them."""
    rows = torch.stack(list(gradients)).double()
    powers, mixtures = torch.linalg.eigh(rows @ rows.T)
    count = max(1, min(most, int((powers > _RESOLVED * powers[-1]).sum())))
    components = (mixtures.flip(1)[:, : count + _AXIS_PROBES].T @ rows).float()
    return components[:count], components[count:]


def _turn_to_factors(basis: Eigenbasis, gradients: Iterable[Tensor]) -> None:
    factors: dict[tuple[int, int], Tensor] = {}
    for gradient in gradients:
        for number, matrix in enumerate(basis.matrices(gradient.double())):
            for axis in basis.rotations(number):
                factor = matrix.movedim(axis, 0).flatten(1)
                factors[number, axis] = factors.get((number, axis), 0) + factor @ factor.T
    for (number, axis), factor in factors.items():
        basis.rotations(number)[axis].copy_(torch.linalg.eigh(factor).eigenvectors)


def dense_curvature(model: Linearisable, centre: Latents, data: Data) -> Float[Tensor, "weights weights"]:
    weights = model.joined(centre)[0].detach()
    if len(weights) > MAX_DENSE_WEIGHTS:
        raise InputError(
            f"the dense Gauss–Newton matrix takes at most {MAX_DENSE_WEIGHTS} weights, and this network has"
            f" {len(weights)}; use the Kronecker form or a narrower network"
        )
    matrix = weights.new_zeros(len(weights), len(weights), dtype=torch.float64)
    axes = torch.eye(len(weights)).to(weights)
    for term, source in sources(model, data):
        size = max(1, _PROBE_OBSERVATIONS // (model.classes or source.points))
        for start in range(0, len(source), size):
            outputs = _whitened_outputs(model, term, centre, source, slice(start, start + size))
            columns = vmap(partial(jvp, outputs, (weights,)), chunk_size=256)((axes,))[1].double()
            matrix.addmm_(columns, columns.T)
    return matrix
