"""The Gauss–Newton matrix JᵀFJ of a fitted network, as eigenvectors and eigenvalues."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.func import vmap
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable, SiteLayout
from pyro_ops.networks.part import pack, unpack
from pyro_ops.networks.tangents import jvp

MAX_DENSE_WEIGHTS = 5000
_LARGEST_SIDE = 1100  # a longer side keeps the coordinate axes, which makes that factor diagonal
_LARGEST_PATH_SIDE = 2400  # one rotation serves all of a path's steps
_AXIS_PROBES, _PROBES = 40, 120  # each probe gives a factor many rows, but an eigenvalue one number
_PROBE_OBSERVATIONS, _MAX_PROBE_POINTS = 1024, 2**14


# The axis of a stack of matrices that each factor turns.
_AXES = {"left": -2, "right": -1, "depth": -3}


class Eigenbasis(nn.Module):
    """An orthogonal change of a flat vector: a left and a right rotation for each of its matrices.

    A path's matrices get a third, across the steps: an increment moves the weights of every later step, so
    the data tie the increments closely together.
    """

    def __init__(self, sites: list[SiteLayout], largest_side: int | None = None) -> None:
        super().__init__()
        self.sites = sites
        stacks = [(*site.steps, *shape) for site in sites for shape in site.matrices]
        for number, shape in enumerate(stacks):
            largest = (
                (_LARGEST_PATH_SIDE if shape[2:] else _LARGEST_SIDE) if largest_side is None else largest_side
            )
            for side, axis in _AXES.items():
                turns = -axis <= len(shape) and shape[axis] <= largest
                rotation = torch.eye(shape[axis], dtype=torch.float32) if turns else None
                self.register_buffer(f"{side}{number}", rotation)
        # The runs of weights that must share their prior's scale.
        self.sizes = [
            size
            for site in sites
            for size in ([site.shape.numel()] if site.one_scale else map(math.prod, site.matrices))
        ]

    def rotations(self, number: int) -> dict[int, Tensor]:
        """Those of one matrix, by the axis that each turns."""
        found = {axis: getattr(self, f"{side}{number}") for side, axis in _AXES.items()}
        return {axis: rotation for axis, rotation in found.items() if rotation is not None}

    def matrices(self, flat: Float[Tensor, "*draws weights"]) -> list[Tensor]:
        pieces = flat.split([site.shape.numel() for site in self.sites], -1)
        pairs = zip(self.sites, pieces, strict=True)
        return [
            matrix
            for site, piece in pairs
            for matrix in unpack(piece.unflatten(-1, site.shape), site.matrices)
        ]

    def forward(
        self, flat: Float[Tensor, "*draws weights"], back: bool = False
    ) -> Float[Tensor, "*draws weights"]:
        """Into the eigenbasis, or `back` from it."""
        turned = []
        for number, matrix in enumerate(self.matrices(flat)):
            for axis, rotation in self.rotations(number).items():
                matrix = (matrix.transpose(axis, -1) @ (rotation.T if back else rotation)).transpose(axis, -1)
            turned.append(matrix)
        each = iter(turned)
        sites = [pack(islice(each, len(site.matrices))).flatten(flat.ndim - 1) for site in self.sites]
        return sites[0] if len(sites) == 1 else torch.cat(sites, -1)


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
    model: Linearisable, centre: Latents, data: Data, basis: Eigenbasis, progress: bool
) -> Float[Tensor, " weights"]:
    """Turn `basis` to the Kronecker factors' eigenvectors, and return the exact-in-expectation diagonal
    there (EKFAC; George et al. 2018).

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
            yield gradient * (total / len(data) / passes) ** 0.5

    factors: dict[tuple[int, int], Tensor] = {}
    for gradient in probes("curvature's axes", _AXIS_PROBES) if list(basis.buffers()) else ():
        for number, matrix in enumerate(basis.matrices(gradient.double())):
            for axis in basis.rotations(number):
                factor = matrix.movedim(axis, 0).flatten(1)
                factors[number, axis] = factors.get((number, axis), 0) + factor @ factor.T
    for (number, axis), factor in factors.items():
        basis.rotations(number)[axis].copy_(torch.linalg.eigh(factor).eigenvectors)
    return sum(
        (basis(gradient).double().square() for gradient in probes("curvature", _PROBES)),
        start=torch.tensor(0.0),
    )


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
