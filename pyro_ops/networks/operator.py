"""The DeepONet's arithmetic: bias + Σ branch(a) · trunk(y)."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.networks.part import Part, Sites, Weights

# Multiplying out every function at every location beats gathering until this many are wasted.
_WORTHWHILE_WASTE = 16


def combine(
    coefficients: Float[Tensor, "draws functions latent"],
    basis: Float[Tensor, "draws distinct channels_times_latent"],
    index: Int[Tensor, "functions points"] | None,
) -> Float[Tensor, "draws functions points channels"]:
    draws, functions, latent = coefficients.shape
    channels = basis.shape[-1] // latent
    if index is None or basis.shape[1] <= _WORTHWHILE_WASTE * index.shape[1]:
        everywhere = coefficients @ basis.reshape(len(basis), -1, latent).mT
        if index is not None:
            # Gathering along the last axis is several times faster than along an earlier one.
            columns = index[..., None] * channels + torch.arange(channels, device=index.device)
            everywhere = everywhere.gather(2, columns.flatten(1).expand(len(everywhere), -1, -1))
        return everywhere.unflatten(-1, (-1, channels))
    own = basis.index_select(1, index.flatten()).reshape(len(basis), functions, -1, latent)
    if len(basis) == 1 < draws:  # broadcasting would copy the basis for every draw
        return (coefficients.transpose(0, 1) @ own[0].mT).transpose(0, 1).unflatten(-1, (-1, channels))
    return (coefficients[:, :, None] @ own.mT).reshape(max(draws, len(basis)), functions, -1, channels)


class OperatorNetwork(Part):
    """Runs the branch once a function and the trunk once a distinct point."""

    def __init__(self, branch: Part, trunk: Part, channels: int) -> None:
        super().__init__()
        self.branch, self.trunk = branch, trunk
        self.matrices = [*branch.matrices, *trunk.matrices, (1, channels)]
        self.sizes = [branch.size, trunk.size, channels]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        bias = torch.zeros(self.sizes[-1], dtype=torch.float32)
        return torch.cat([self.branch.initial_weights(), self.trunk.initial_weights(), bias])

    def forward(
        self, weights: Weights, batch: Batch, sites: Sites | None = None
    ) -> Float[Tensor, "draws functions points channels"]:
        branch, trunk, bias = weights.split(self.sizes, -1)
        coefficients = self.branch.given(sites or {}, branch, *batch.fields)
        basis = self.trunk.given(sites or {}, trunk, batch.locations)
        return combine(coefficients, basis, batch.index) + bias[:, None, None]
