"""A multilayer perceptron."""

from collections.abc import Callable
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.networks.part import Expanded, Part, Sites, Weights, affine, initial_layer, pack, unpack

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"silu": torch.nn.functional.silu, "tanh": torch.tanh}
_SLOPES: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": lambda x: (gate := x.sigmoid()) * (1 + x * (1 - gate)),
    "tanh": lambda x: 1 - x.tanh().square(),
}
_CACHED_CELLS = 2**18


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

    def expanded(
        self, sites: Sites, site_steps: Sites, at: Weights, steps: Weights, *inputs: Tensor
    ) -> Expanded:
        """δ(x W) = x δW + δx W, with each activation's slope computed once for all draws."""
        (x,), layers, moves = inputs, self.unpacked(at), self.unpacked(steps)
        entering, slopes = [x.reshape(-1, x.shape[-1])], []
        for layer in layers[:-1]:
            sums = affine(layer, entering[-1])[0]
            entering.append(ACTIVATIONS[self.activation](sums))
            slopes.append(_SLOPES[self.activation](sums))
        # With a column of ones for the bias, a product need not first copy the bias into its result.
        padded = [torch.nn.functional.pad(own, (0, 1), value=1.0) for own in entering]
        value, draws = affine(layers[-1], entering[-1])[0], len(steps)
        result, size = (
            value.new_empty(draws, *value.shape),
            max(1, _CACHED_CELLS // (draws * layers[0].shape[-1])),
        )
        for rows in (slice(start, start + size) for start in range(0, len(value), size)):
            changes = torch.bmm(padded[0][rows].expand(draws, -1, -1), moves[0])
            for layer, move, own, slope in zip(layers[1:], moves[1:], padded[1:], slopes, strict=True):
                carried = changes.mul_(slope[rows]).flatten(0, 1)
                changes = torch.bmm(own[rows].expand(draws, -1, -1), move)
                changes.flatten(0, 1).addmm_(carried, layer[0, :-1])
            if size >= len(value):
                return Expanded(value, changes)
            result[:, rows] = changes
        return Expanded(value, result)
