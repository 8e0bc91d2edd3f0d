"""A multilayer perceptron."""

from collections.abc import Callable
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.networks.part import Part, Weights, affine, initial_layer, pack, unpack

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"silu": torch.nn.functional.silu, "tanh": torch.tanh}


class MLP(Part):
    """Layers of the given sizes, inputs first. The gains scale the first and last initial weights."""

    def __init__(
        self, sizes: list[int], activation: str = "silu", first_gain: float = 1.0, last_gain: float = 1.0
    ) -> None:
        super().__init__()
        self.matrices = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise(sizes)]
        self.activation = activation
        self.first_gain, self.last_gain = first_gain, last_gain

    def initial_weights(self) -> Float[Tensor, " weights"]:
        layers = [initial_layer(rows - 1, columns, bias=0.1) for rows, columns in self.matrices]
        # Spread the first layer's kinks over the inputs' range.
        layers[0][-1] *= 5
        layers[0] *= self.first_gain
        layers[-1] *= self.last_gain
        return pack(layers)

    def forward(
        self, weights: Weights, x: Float[Tensor, "*draws rows features"]
    ) -> Float[Tensor, "draws rows outputs"]:
        *hidden, last = unpack(weights, self.matrices)
        for layer in hidden:
            x = ACTIVATIONS[self.activation](affine(layer, x))
        return affine(last, x)
