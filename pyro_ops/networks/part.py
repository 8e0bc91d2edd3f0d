"""A piece of network as a pure function of a flat weight vector with a leading draw axis."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.func import vmap

from pyro_ops.networks.tangents import jvp

Matrices = list[tuple[int, int]]
Sites = Mapping[str, Float[Tensor, "draws *event"]]
Weights = Float[Tensor, "draws weights"]
_INPUTS_AT_ONCE = 2**18


class Expanded(NamedTuple):
    """A part's output, and its first-order change for each step in the weights."""

    value: Float[Tensor, "rows outputs"]
    changes: Float[Tensor, "draws rows outputs"]


def size_of(matrices: Matrices) -> int:
    return sum(rows * columns for rows, columns in matrices)


def unpack(weights: Float[Tensor, "*draws weights"], matrices: Matrices) -> list[Tensor]:
    """Views of a flat vector, each `(*draws, rows, columns)`."""
    pieces = weights.split_with_sizes([rows * columns for rows, columns in matrices], -1)
    return [torch.unflatten(piece, -1, shape) for piece, shape in zip(pieces, matrices, strict=True)]


def pack(matrices: Iterable[Tensor]) -> Float[Tensor, "*draws weights"]:
    return torch.cat([matrix.flatten(-2) for matrix in matrices], -1)


def initial_layer(fan_in: int, fan_out: int, gain: float = 1.0, bias: float = 0.0) -> Tensor:
    """A `(fan_in + 1, fan_out)` matrix whose last row is the bias."""
    layer = torch.randn(fan_in + 1, fan_out, dtype=torch.float32)
    layer[:-1] *= gain / fan_in**0.5
    layer[-1] *= bias
    return layer


def affine(
    layer: Float[Tensor, "draws fan_in_and_bias fan_out"], x: Float[Tensor, "*draws rows fan_in"]
) -> Float[Tensor, "draws rows fan_out"]:
    if layer.shape[0] == 1:  # a batched product of one is slower, above all backwards
        weight, bias = layer.squeeze(0).split_with_sizes([layer.shape[1] - 1, 1])
        return torch.addmm(bias, x.reshape(-1, x.shape[-1]), weight).view(-1, x.shape[-2], weight.shape[1])
    weight, bias = layer.split([layer.shape[1] - 1, 1], 1)
    return torch.baddbmm(bias, x.expand(len(layer), -1, -1), weight)


class Part(nn.Module, ABC):
    """Holds no weights. `matrices` says how the flat vector divides into layers, which is all that
    the optimiser's preconditioner and the Gauss–Newton guide need to know about a network."""

    matrices: Matrices

    @property
    def size(self) -> int:
        return size_of(self.matrices)

    @property
    def cost(self) -> int:
        """Roughly the multiply-adds for one row of input."""
        return self.size

    def unpacked(self, weights: Weights) -> list[Float[Tensor, "draws rows columns"]]:
        return unpack(weights, self.matrices)

    def given(self, sites: Sites, weights: Weights, *inputs: Tensor) -> Tensor:
        """Run with the model's other sample sites at hand, for a part that has one of its own."""
        return self(weights, *inputs)

    def expanded(
        self, sites: Sites, site_steps: Sites, at: Weights, steps: Weights, *inputs: Tensor
    ) -> Expanded:
        """The first-order expansion of `given` about one draw. A subclass may write it out, for speed."""

        def changed(site_step: Sites, step: Tensor) -> tuple[Tensor, Tensor]:
            direction = {name: own[None] for name, own in site_step.items()}, step[None]
            return jvp(lambda *weights: self.given(*weights, *inputs), (sites, at), direction)

        if not self.size:  # jvp refuses an output that depends on nothing
            value = self.given(sites, at, *inputs)
            return Expanded(value[0], torch.zeros_like(value).expand(len(steps), -1, -1))
        # A few draws at a time, since each carries a copy of every hidden layer.
        at_once = max(1, _INPUTS_AT_ONCE // sum(own.numel() for own in inputs))
        value, changes = vmap(changed, chunk_size=at_once)(site_steps, steps)
        return Expanded(value[0, 0], changes[:, 0])

    @abstractmethod
    def initial_weights(self) -> Float[Tensor, " weights"]: ...
