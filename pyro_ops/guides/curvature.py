"""The Gauss–Newton matrix JᵀFJ of a fitted network, as eigenvectors and eigenvalues."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import vmap
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.guides.eigenbasis import Eigenbasis
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.networks.tangents import jvp

MAX_DENSE_WEIGHTS = 5000
_AXIS_PROBES, _PROBES = 40, 120  # each probe gives a factor many rows, but an eigenvalue one number
_PROBE_OBSERVATIONS, _MAX_PROBE_POINTS = 1024, 2**14

_RESOLVED = 1e-11  # of the largest eigenvalue, by gradients in single precision


def _whitened_outputs(
    model: Linearisable, centre: Latents, data: Data, functions: slice | Tensor
) -> Callable[[Float[Tensor, " weights"]], Float[Tensor, " observations"]]:
    """The whitened outputs, zero where nothing was observed, as a function of the weights."""
    assert data.values is not None
    observed, batch = 1 if model.classes else ~data.values[functions].isnan(), data.batch(functions)
    encoded, noise = model.encode(batch), model.noise(centre, batch)

    def outputs(weights: Tensor) -> Tensor:
        output = model.output(centre | model.by_site(weights[None]), encoded)
        return (model.likelihood.whiten(output, noise) * observed).flatten()

    return outputs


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
    total = len(data)
    data = data[:: -(-total // (model.schedule(data).max_probed or total))]
    points = model.classes or data.points
    size = min(len(data), max(8, _PROBE_OBSERVATIONS // points), -(-_MAX_PROBE_POINTS // points))

    def probes(label: str, count: int) -> Iterator[Tensor]:
        # Whole passes over the data, so that each function counts the same.
        parts = min(_PROBES, -(-len(data) // size))
        passes = -(-count // parts)
        orders = (torch.randperm(len(data), device=model.device) for _ in range(passes))
        batches = [batch for order in orders for batch in order.tensor_split(parts)]
        for functions in tqdm(batches, desc=label, disable=not progress, mininterval=1, leave=False):
            weights = model.joined(centre)[0].detach().requires_grad_()
            with torch.enable_grad():
                outputs = _whitened_outputs(model, centre, data, functions)(weights)
                signs = torch.randint_like(outputs, 2) * 2 - 1
                (gradient,) = torch.autograd.grad(outputs, weights, signs)
            yield gradient * stretch * (total / len(data) / passes) ** 0.5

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
    """The gradients' principal directions, and the strongest part of what those leave of them."""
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
    size, axes = (
        max(1, _PROBE_OBSERVATIONS // (model.classes or data.points)),
        torch.eye(len(weights)).to(weights),
    )
    for start in range(0, len(data), size):
        outputs = _whitened_outputs(model, centre, data, slice(start, start + size))
        columns = vmap(partial(jvp, outputs, (weights,)), chunk_size=256)((axes,))[1].double()
        matrix.addmm_(columns, columns.T)
    return matrix
