"""An infinitely deep network with a linear read-out, standing where an MLP would."""

from jaxtyping import Float
from torch import Tensor

from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.part import Part, Sites, Weights
from pyro_ops.paths.flow import Flow


class DeepPart(Part):
    """Its flat weights are the read-out's. The flow reads its own sample site."""

    def __init__(self, flow: Flow, read_out: MLP) -> None:
        super().__init__()
        self.flow, self.read_out, self.matrices = flow, read_out, read_out.matrices

    @property
    def cost(self) -> int:
        return self.flow.stem.size + len(self.flow.path.steps) * self.flow.dynamics.size + self.size

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return self.read_out.initial_weights()

    def given(self, sites: Sites, weights: Weights, *inputs: Tensor) -> Float[Tensor, "draws rows outputs"]:
        return self.read_out(weights, self.flow(sites[self.flow.site], *inputs))
