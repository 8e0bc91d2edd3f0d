"""A convolutional encoder for an input field on a grid of two or three axes."""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from pyro_ops.errors import InputError
from pyro_ops.networks.part import Part, Weights, initial_layer, pack, unpack

_CONVOLVE = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}
_FIRST_CHANNELS, _MAX_CHANNELS = 16, 32
_COARSEST = 4


class ConvolutionalEncoder(Part):
    """Halves the grid until it is coarse, then flattens it: an operator must know where things are."""

    def __init__(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
        super().__init__()
        if len(axes) not in _CONVOLVE:
            raise InputError(f"a convolution needs 1 to 3 grid axes, but an input has shape {shape}")
        self.axes = axes
        self.grid = grid = [shape[axis] for axis in axes]
        channels = math.prod(shape) // math.prod(grid)
        self.matrices, self.strides, self._cost = [], [], 0
        # A small grid can afford one layer at full resolution.
        stride, width = (1 if math.prod(grid) <= 256 else 2), _FIRST_CHANNELS
        while not self.matrices or max(grid) > _COARSEST:
            self.matrices.append((channels * 3 ** len(axes) + 1, width))
            self.strides.append(stride)
            grid = [math.ceil(size / stride) for size in grid]
            self._cost += math.prod(grid) * math.prod(self.matrices[-1])
            channels, stride, width = width, 2, min(2 * width, _MAX_CHANNELS)
        self.features = channels * math.prod(grid)

    @property
    def cost(self) -> int:
        return self._cost

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return pack(initial_layer(rows - 1, columns, gain=1.4) for rows, columns in self.matrices)

    def forward(
        self, weights: Weights, field: Float[Tensor, "functions *sensors"]
    ) -> Float[Tensor, "draws functions features"]:
        rank, draws = len(self.axes), len(weights)
        x = field.movedim([axis + 1 for axis in self.axes], list(range(-rank, 0)))
        x = x.reshape(len(field), -1, *self.grid)
        for number, (layer, stride) in enumerate(
            zip(unpack(weights, self.matrices), self.strides, strict=True)
        ):
            kernel = layer[:, :-1].mT.reshape(draws * layer.shape[2], -1, *[3] * rank)
            # Channels last in memory: several times faster on a CPU.
            kernel = kernel.movedim(1, -1).contiguous().movedim(-1, 1)
            # Draws lie side by side in the channels, each a group of its own after the first layer.
            groups = draws if number else 1
            x = functional.silu(_CONVOLVE[rank](x, kernel, layer[:, -1].flatten(), stride, 1, 1, groups))
        return torch.reshape(x, (len(field), draws, -1)).transpose(0, 1)
