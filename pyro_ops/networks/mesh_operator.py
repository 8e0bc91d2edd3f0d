"""A Fourier operator on the nodes of any mesh.

Each residual block integrates its channels against a few waves, with each node weighted by its share of the
mesh, multiplies each mode and channel by a complex number, and sums the waves at the nodes. A gated linear
unit follows. Sums over nodes know nothing of their order, and cost time in proportion to their number.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import vmap

from pyro_ops.networks.part import Part, Weights, initial_layer, pack, unpack

Features = Float[Tensor, "functions nodes features"]
Analysis = Float[Tensor, "functions twice_modes weighted"]  # over the first nodes; the others only listen
Synthesis = Float[Tensor, "functions nodes twice_modes"]


class MeshOperator(Part):
    def __init__(self, features: int, outputs: int, width: int, depth: int, modes: int) -> None:
        super().__init__()
        self.features, self.width, self.depth, self.modes = features, width, depth, modes
        block = [(2 * modes, width), (width + 1, 2 * width), (width + 1, width)]
        self.matrices = [(features + 1, width), *block * depth, (width + 1, outputs)]

    @property
    def cost(self) -> int:
        """The multiply-adds for one node."""
        return self.size + self.depth * 2 * self.modes * self.width

    def initial_weights(self) -> Float[Tensor, " weights"]:
        width, layers = self.width, [initial_layer(self.features, self.width, 2.0, bias=0.1)]
        for _ in range(self.depth):
            layers.append(0.3 * torch.randn(self.matrices[1], dtype=torch.float32))
            layers += [initial_layer(width, 2 * width, bias=0.1), initial_layer(width, width, 0.5)]
        return pack([*layers, initial_layer(width, self.matrices[-1][1], 0.1)])

    def forward(
        self, weights: Weights, features: Features, analysis: Analysis, synthesis: Synthesis
    ) -> Float[Tensor, "draws functions nodes outputs"]:
        if len(weights) == 1:
            return self._one_draw(weights[0], features, analysis, synthesis)[None]
        return vmap(lambda own: self._one_draw(own, features, analysis, synthesis))(weights)

    def _one_draw(
        self, weights: Float[Tensor, " weights"], features: Features, analysis: Analysis, synthesis: Synthesis
    ) -> Float[Tensor, "functions nodes outputs"]:
        lift, *blocks, read_out = unpack(weights, self.matrices)
        hidden, weighted = _pointwise(lift, features), analysis.shape[-1]
        for factors, expand, contract in zip(blocks[::3], blocks[1::3], blocks[2::3], strict=True):
            cosines, sines = (
                analysis @ (hidden if weighted == hidden.shape[1] else hidden[:, :weighted])
            ).chunk(2, 1)
            real, imaginary = factors.chunk(2)
            spectrum = torch.cat([real * cosines - imaginary * sines, real * sines + imaginary * cosines], 1)
            mixed = (synthesis @ spectrum).add_(hidden)
            value, gate = (_pointwise(half, mixed) for half in expand.chunk(2, 1))
            hidden = _pointwise(contract, value * gate.sigmoid_()).add_(hidden)
        return _pointwise(read_out, hidden)


def _pointwise(layer: Float[Tensor, "fan_in_and_bias fan_out"], hidden: Features) -> Features:
    weight, bias = layer.split([len(layer) - 1, 1])
    return (hidden @ weight).add_(bias)
