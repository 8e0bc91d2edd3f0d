"""A convolutional network that learns to classify in few epochs. Its fixed first layer, and the pooling
before each normalisation, are ideas from Jordan's CIFAR-10 records (arXiv 2404.00498)."""

from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from pyro_ops.networks.dynamics import Dynamics, Hidden, by_draw
from pyro_ops.networks.dynamics_images import Images, channels_first, convolve, halvings
from pyro_ops.networks.part import Part, Weights, initial_layer, pack, unpack

_PATCH = 2
# In standard units. Faint directions hold little but pixel noise, which is so amplified at most √10 times.
_VARIANCE_FLOOR = 0.1
_PATCHES_MEASURED = 10**6
_POOLING_TIME = 0.4
_USUAL_MAXIMUM = 4.0


def _halved(images: Images) -> Images:
    """An odd side loses its last row, which saves a quarter of the work on 32 × 32 pixels."""
    window = [min(2, side) for side in images.shape[-3:-1]]
    return channels_first(lambda planes: functional.max_pool2d(planes, window), images)


def _layer(layer: Tensor, images: Images, stride: int = 1, pools: bool = False) -> Images:
    """gelu(norm(conv) + bias). The norm is over a pixel's channels, so that examples stay independent."""
    kernel, bias = layer.split([len(layer) - 1, 1])
    images = convolve(kernel, images, stride=stride)
    images = _halved(images) if pools else images
    return functional.gelu(functional.layer_norm(images, images.shape[-1:]) + bias)


def _patches(images: Images) -> Float[Tensor, "*leading rows columns patch"]:
    return images.unfold(-3, _PATCH, 1).unfold(-3, _PATCH, 1).flatten(-3)


def channel_maxima(hidden: Hidden) -> Float[Tensor, "#draws rows channels"]:
    """They are centred but not normalised, so that an image that excites little gets small logits."""
    maxima = hidden.amax((2, 3))
    return (maxima - maxima.mean(-1, keepdim=True)) / _USUAL_MAXIMUM


class WhiteningStem(Part):
    """Decorrelates each 2 × 2 patch of pixels, and then brings the image down to about 8 × 8."""

    whitening: Float[Tensor, "patch directions"]

    def __init__(self, grid: tuple[int, ...], channels: int, width: int) -> None:
        super().__init__()
        count, first, patch = halvings(grid), max(1, 5 * width // 16), _PATCH**2 * channels
        # Pooling keeps more than a stride does, but costs four times as much.
        self.strides = [2] * (count - 2) + [1, 1]
        self.pools = [False] * (count - 2) + [count > 1, count > 0]
        sizes = [2 * patch] + [first] * (len(self.strides) - 1) + [width]
        self.matrices = [(9 * fan_in + 1, fan_out) for fan_in, fan_out in pairwise(sizes)]
        self.register_buffer("whitening", torch.zeros(patch, 2 * patch, dtype=torch.float32))

    def measure(self, images: Images) -> None:
        """Each principal direction is taken with both signs, so that the activation loses nothing."""
        patches = _patches(images[:: -(-images[..., 0].numel() // _PATCHES_MEASURED)]).flatten(0, -2).double()
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        directions = directions / (variances + _VARIANCE_FLOOR).sqrt()
        self.whitening.copy_(torch.cat([directions, -directions], 1))

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return pack(initial_layer(rows - 1, columns) for rows, columns in self.matrices)

    def forward(self, weights: Float[Tensor, "1 weights"], images: Images) -> Hidden:
        images = functional.gelu(_patches(images) @ self.whitening)
        layers = unpack(weights.squeeze(0), self.matrices)
        for layer, stride, pools in zip(layers, self.strides, self.pools, strict=True):
            images = _layer(layer, images, stride, pools)
        return images[None]


class NormalisedDynamics(Dynamics):
    """speed · gelu(norm(conv(h)) + bias). The rate is bounded whatever the weights are, so σ may be large."""

    def __init__(self, width: int, speed: float = 5.0) -> None:
        super().__init__()
        self.width, self.speed = width, speed
        self.matrices = [(9 * width + 1, width)]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return initial_layer(9 * self.width, self.width).flatten()

    def forward(self, weights: Weights, time: float, hidden: Hidden) -> Hidden:
        (layer,) = unpack(weights, self.matrices)
        return self.speed * by_draw(_layer, layer, hidden)

    def carry(self, hidden: Hidden, earlier: float, later: float) -> Hidden:
        return _halved(hidden) if earlier < _POOLING_TIME <= later else hidden
