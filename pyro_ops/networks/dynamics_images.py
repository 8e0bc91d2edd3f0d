"""Convolutional stems and dynamics. Channels come last throughout, which is fastest on a CPU."""

import math
from collections.abc import Callable
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from pyro_ops.networks.dynamics import Dynamics, Hidden, by_draw, timed_layer
from pyro_ops.networks.part import Part, Weights, initial_layer, pack, size_of, unpack

Images = Float[Tensor, "*leading height breadth channels"]

_LONGEST_FLOW_SIDE = 11
_POOLING_TIME = 0.3


def channels_first(operation: Callable[[Tensor], Tensor], images: Images) -> Images:
    result = operation(images.flatten(0, -4).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return result.unflatten(0, images.shape[:-3])


def convolve(layer: Tensor, images: Images, side: int = 3, stride: int = 1, time: float = 0.0) -> Images:
    """The layer's rows are the kernel, then perhaps the bias, then perhaps the bias's slope in t."""
    taps = side * side * images.shape[-1]
    kernel, biases = layer.split([taps, len(layer) - taps])
    kernel = kernel.T.contiguous().view(layer.shape[1], side, side, -1).permute(0, 3, 1, 2)
    bias = biases[0].add(biases[1], alpha=time) if len(biases) > 1 else biases[0] if len(biases) else None
    return channels_first(lambda x: functional.conv2d(x, kernel, bias, stride, padding=1), images)


def _activated(images: Images) -> Images:
    """Each image is normalised by itself, so that no prediction depends on the rest of its batch."""
    return functional.layer_norm(images, images.shape[-3:]).relu_()


def _halved(images: Images) -> Images:
    return channels_first(partial(functional.max_pool2d, kernel_size=2, ceil_mode=True), images)


def halvings(grid: tuple[int, ...]) -> int:
    """How often an image is halved to reach about 8 × 8, where steps through depth are cheap."""
    return max(0, math.ceil(math.log2(math.sqrt(math.prod(grid)) / _LONGEST_FLOW_SIDE)))


def quadrants(hidden: Hidden) -> Float[Tensor, "#draws rows features"]:
    """Each channel's mean activation in each quarter of the image."""
    return channels_first(partial(functional.adaptive_avg_pool2d, output_size=2), _activated(hidden)).flatten(
        2
    )


class ImageStem(Part):
    """Brings an image down to about 8 × 8 by strided convolutions."""

    def __init__(self, grid: tuple[int, ...], channels: int, width: int) -> None:
        super().__init__()
        count = halvings(grid)
        self.strides = [1] * (2 - count) + [2] * count
        first = max(1, width // 2)
        self.matrices = [(channels * (2 + self.strides[0]) ** 2 + 1, first), (9 * first + 1, width)]
        self.matrices += [(9 * width + 1, width)] * (count - 2)

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return pack(initial_layer(rows - 1, columns) for rows, columns in self.matrices)

    def forward(self, weights: Float[Tensor, "1 weights"], images: Images) -> Hidden:
        first, *others = unpack(weights.squeeze(0), self.matrices)
        images = convolve(first, images, 2 + self.strides[0], self.strides[0])
        for layer, stride in zip(others, self.strides[1:], strict=True):
            images = convolve(layer, _activated(images), stride=stride)
        return images[None]


class ImageDynamics(Dynamics):
    """speed · conv(relu(norm(h))). The width never changes, so one weight path spans the whole depth."""

    def __init__(self, width: int, speed: float = 4.0) -> None:
        super().__init__()
        self.width, self.speed = width, speed
        self.matrices = [(9 * width + 2, width)]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return timed_layer(9 * self.width, self.width).flatten()

    def forward(self, weights: Weights, time: float, hidden: Hidden) -> Hidden:
        (layer,) = unpack(self.speed * weights, self.matrices)
        return by_draw(partial(convolve, time=time), layer, _activated(hidden))

    def carry(self, hidden: Hidden, earlier: float, later: float) -> Hidden:
        return _halved(hidden) if earlier < _POOLING_TIME <= later else hidden


class PaddingStem(Part):
    """The published network starts from the pixels, padded to a number that halves twice."""

    def __init__(self) -> None:
        super().__init__()
        self.matrices = []

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return torch.zeros(0, dtype=torch.float32)

    def forward(self, weights: Weights, images: Images) -> Hidden:
        return functional.pad(images, (0, 0, 0, -images.shape[-2] % 4, 0, -images.shape[-3] % 4))[None]


class PublishedDynamics(Dynamics):
    """Three stages of two blocks of softplus convolutions, with space-to-depth between the stages.

    The path holds the weights of all six blocks, and each block acts for a sixth of the depth.
    """

    blocks = 6

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        states = [channels * 4 ** (block // 2) for block in range(self.blocks)]
        self.layers = [[(9 * n + 2, width), (9 * width + 2, width), (9 * width + 2, n)] for n in states]
        self.matrices = [matrix for block in self.layers for matrix in block]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        # Softplus has a positive mean, which would make a block drift unless its last layer starts at zero.
        return pack(
            timed_layer(rows - 2, columns) * (n % 3 < 2) for n, (rows, columns) in enumerate(self.matrices)
        )

    def forward(self, weights: Weights, time: float, hidden: Hidden) -> Hidden:
        block = self._block(time)
        own = weights.split([size_of(layers) for layers in self.layers], -1)[block]
        for number, layer in enumerate(unpack(own, self.layers[block])):
            hidden = functional.softplus(hidden) if number else hidden
            hidden = by_draw(partial(convolve, time=time), layer, hidden)
        return self.blocks * hidden

    def carry(self, hidden: Hidden, earlier: float, later: float) -> Hidden:
        for _ in range(self._block(earlier) // 2, self._block(later) // 2):
            hidden = channels_first(partial(functional.pixel_unshuffle, downscale_factor=2), hidden)
        return hidden

    def in_stage(self, time: float, middle: float) -> float:
        return time if self._block(time) == self._block(middle) else middle

    def _block(self, time: float) -> int:
        return min(int(time * self.blocks), self.blocks - 1)
