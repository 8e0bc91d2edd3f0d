"""An infinitely deep network with a linear read-out, standing where an MLP would."""

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.networks.dynamics import Hidden
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.part import Part, Sites, Weights
from pyro_ops.paths.flow import Flow


class NoStem(Part):
    """For a flow whose inputs are h(0) already."""

    def __init__(self) -> None:
        super().__init__()
        self.matrices = []

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return torch.zeros(0, dtype=torch.float32)

    def forward(self, weights: Weights, hidden: Hidden) -> Hidden:
        return hidden


class DeepPart(Part):
    """Its flat weights are any `stem`'s, and the read-out's. The flow reads its own sample site."""

    def __init__(self, flow: Flow, read_out: MLP, stem: MLP | None = None) -> None:
        super().__init__()
        self.flow, self.read_out, self.stem = flow, read_out, stem
        self.matrices = (stem.matrices if stem else []) + read_out.matrices

    @property
    def cost(self) -> int:
        return self.flow.stem.size + len(self.flow.path.steps) * self.flow.dynamics.size + self.size

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return torch.cat([part.initial_weights() for part in (self.stem, self.read_out) if part])

    def given(self, sites: Sites, weights: Weights, *inputs: Tensor) -> Float[Tensor, "draws rows outputs"]:
        if self.stem:
            first, weights = weights.split([self.stem.size, self.read_out.size], -1)
            inputs = (self.stem(first, *inputs),)
        return self.read_out(weights, self.flow(sites[self.flow.site], *inputs))
