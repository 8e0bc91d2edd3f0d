"""The Gauss–Newton matrix JᵀFJ of a fitted network, as eigenvectors and eigenvalues."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.func import jvp, vmap
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.part import Matrices, pack, unpack

MAX_DENSE_WEIGHTS = 5000
_LARGEST_SIDE = 1100  # a longer side keeps the coordinate axes, which makes that factor diagonal
_AXIS_PROBES, _PROBES = 40, 120  # each probe gives a factor many rows, but an eigenvalue one number
_PROBE_OBSERVATIONS, _MAX_PROBE_POINTS = 1024, 2**14


class Eigenbasis(nn.Module):
    """An orthogonal change of a flat vector: a left and a right rotation for each of its matrices."""

    def __init__(self, matrices: Matrices, largest_side: int = _LARGEST_SIDE) -> None:
        super().__init__()
        self.matrices, self.sizes = matrices, [rows * columns for rows, columns in matrices]
        for number, shape in enumerate(matrices):
            for side, size in zip(("left", "right"), shape, strict=True):
                rotation = torch.eye(size, dtype=torch.float32) if size <= largest_side else None
                self.register_buffer(f"{side}{number}", rotation)

    def sides(self, number: int) -> tuple[Tensor | None, Tensor | None]:
        return getattr(self, f"left{number}"), getattr(self, f"right{number}")

    def forward(
        self, flat: Float[Tensor, "*draws weights"], back: bool = False
    ) -> Float[Tensor, "*draws weights"]:
        """Into the eigenbasis, or `back` from it."""
        turned = []
        for number, matrix in enumerate(unpack(flat, self.matrices)):
            left, right = self.sides(number)
            if left is not None:
                matrix = (matrix.mT @ (left.T if back else left)).mT
            if right is not None:
                matrix = matrix @ (right.T if back else right)
            turned.append(matrix)
        return pack(turned)


def _whitened_outputs(
    model: Surrogate, centre: Latents, site: str, data: Data, functions: slice | Tensor
) -> Callable[[Float[Tensor, " weights"]], Float[Tensor, " observations"]]:
    """The whitened outputs, zero where nothing was observed, as a function of the weights."""
    assert data.values is not None
    observed, batch = ~data.values[functions].isnan(), data.batch(functions)
    encoded, noise = model.encode(batch), model.noise(centre, batch)

    def outputs(weights: Tensor) -> Tensor:
        output = model.output(centre | {site: weights[None]}, encoded)
        return (model.likelihood.whiten(output, noise) * observed).flatten()

    return outputs


def kronecker_curvature(
    model: Surrogate, centre: Latents, site: str, data: Data, basis: Eigenbasis, progress: bool
) -> Float[Tensor, " weights"]:
    """Turn `basis` to the Kronecker factors' eigenvectors, and return the exact-in-expectation diagonal
    there (EKFAC; George et al. 2018).

    The gradient of the whitened outputs' sum, under random signs, has the Gauss–Newton matrix as its
    covariance. That needs no hooks, so it serves convolutions and users' modules alike.
    """
    total = len(data)
    data = data[:: -(-total // (model.schedule(data).max_probed or total))]
    size = min(len(data), max(8, _PROBE_OBSERVATIONS // data.points), -(-_MAX_PROBE_POINTS // data.points))

    def probes(label: str, count: int) -> Iterator[Tensor]:
        # Whole passes over the data, so that each function counts the same.
        parts = min(_PROBES, -(-len(data) // size))
        passes = -(-count // parts)
        orders = (torch.randperm(len(data), device=model.device) for _ in range(passes))
        batches = [batch for order in orders for batch in order.tensor_split(parts)]
        for functions in tqdm(batches, desc=label, disable=not progress, mininterval=1, leave=False):
            weights = centre[site][0].detach().requires_grad_()
            with torch.enable_grad():
                outputs = _whitened_outputs(model, centre, site, data, functions)(weights)
                signs = torch.randint_like(outputs, 2) * 2 - 1
                (gradient,) = torch.autograd.grad(outputs, weights, signs)
            yield gradient * (total / len(data) / passes) ** 0.5

    factors: dict[tuple[int, int], Tensor] = {}
    for gradient in probes("curvature's axes", _AXIS_PROBES) if list(basis.buffers()) else ():
        for number, matrix in enumerate(unpack(gradient.double(), basis.matrices)):
            for side, factor in enumerate((matrix, matrix.T)):
                if basis.sides(number)[side] is not None:
                    factors[number, side] = factors.get((number, side), 0) + factor @ factor.T
    for (number, side), factor in factors.items():
        rotation = basis.sides(number)[side]
        assert rotation is not None
        rotation.copy_(torch.linalg.eigh(factor).eigenvectors)
    return sum(
        (basis(gradient).double().square() for gradient in probes("curvature", _PROBES)),
        start=torch.tensor(0.0),
    )


def dense_curvature(
    model: Surrogate, centre: Latents, site: str, data: Data
) -> Float[Tensor, "weights weights"]:
    weights = centre[site][0].detach()
    if len(weights) > MAX_DENSE_WEIGHTS:
        raise InputError(
            f"the dense Gauss–Newton matrix takes at most {MAX_DENSE_WEIGHTS} weights, and this network has"
            f" {len(weights)}; use the Kronecker form or a narrower network"
        )
    matrix = weights.new_zeros(len(weights), len(weights), dtype=torch.float64)
    size, axes = max(1, _PROBE_OBSERVATIONS // data.points), torch.eye(len(weights)).to(weights)
    for start in range(0, len(data), size):
        outputs = _whitened_outputs(model, centre, site, data, slice(start, start + size))
        columns = vmap(partial(jvp, outputs, (weights,)), chunk_size=256)((axes,))[1].double()
        matrix.addmm_(columns, columns.T)
    return matrix
