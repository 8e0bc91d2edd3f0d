"""A Fourier neural operator, factorised by axis (Li et al. 2021; Tran et al. 2023).

Each residual block mixes channels mode by mode along every axis, then point by point through a gated
linear unit. The gate is a sigmoid, so the output grows at most linearly with the input: a product of two
unbounded factors fits as well, and is wrong by orders of magnitude on larger inputs.
"""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.func import vmap

from pyro_ops.networks.part import Part, Weights, initial_layer, pack, unpack

Hidden = Float[Tensor, "width functions_times_points"]
_PADDED_PERIOD = 1.25  # of an axis that is not periodic, so that its two ends do not touch
_EDGE_DECAY = 16  # per length of the axis


class FourierAxis(nn.Module):
    """The lowest modes of one axis. So few are kept that a real matrix product is faster than an FFT."""

    analysis: Float[Tensor, "twice_modes size"]
    synthesis: Float[Tensor, "twice_modes size"]

    def __init__(self, size: int, cells: int, modes: int) -> None:
        """`cells` is the period, or 0 if there is none."""
        super().__init__()
        period = cells or size * _PADDED_PERIOD
        self.modes = min(modes, math.ceil(period / 2))
        index = torch.arange(size, dtype=torch.float64)
        angles = math.tau / period * torch.arange(self.modes).float()[:, None] * index
        waves = torch.stack([angles.cos(), angles.sin()], 1).flatten(0, 1).float() / period**0.5
        # A last node that repeats the first is not counted twice.
        self.register_buffer("analysis", waves * (index < period), persistent=False)
        # Every mode but the constant one stands for a conjugate pair.
        self.register_buffer("synthesis", torch.cat([waves[:2], 2 * waves[2:]]), persistent=False)
        first = math.tau / period * index
        edges = [] if cells else [(-_EDGE_DECAY / size * away).exp() for away in (index, index.flip(0))]
        self.position = torch.stack([first.cos(), first.sin(), *edges]).float()

    def forward(
        self, mixing: Float[Tensor, "modes twice_width twice_width"], lines: Float[Tensor, "lines size"]
    ) -> Float[Tensor, "lines twice_modes"]:
        """The mixed spectrum of lines that are ordered by channel first."""
        spectrum = (self.analysis @ lines.T).view(self.modes, mixing.shape[-1], -1)
        return (mixing @ spectrum).view(2 * self.modes, -1).T


class SpectralOperator(Part):
    """From `inputs` channels to `outputs` channels on one grid.

    Channels come first in memory, which lets every product run on the whole batch without a copy. A
    block's spectral weights are one matrix, modes by pairs of channels, whose two sides are both short
    enough for the optimiser and the Gauss–Newton guide to rotate.
    """

    position: Float[Tensor, "features points"]

    def __init__(
        self,
        grid: tuple[int, ...],
        periods: tuple[int, ...],
        inputs: int,
        outputs: int,
        width: int,
        depth: int,
        modes: int,
    ) -> None:
        super().__init__()
        self.grid, self.inputs, self.width, self.depth = grid, inputs, width, depth
        axes = [FourierAxis(size, cells, modes) for size, cells in zip(grid, periods, strict=True)]
        self.axes, self.modes = nn.ModuleList(axes), [axis.modes for axis in axes]
        indices = torch.meshgrid(*map(torch.arange, grid), indexing="ij")
        position = torch.cat([axis.position[:, i.flatten()] for axis, i in zip(axes, indices, strict=True)])
        self.register_buffer("position", position, persistent=False)
        block = [(2 * sum(self.modes), width**2), (width + 1, 2 * width), (width + 1, width)]
        self.matrices = [(inputs + len(position) + 1, width), *block * depth, (width + 1, outputs)]

    @property
    def cost(self) -> int:
        """The multiply-adds for one function."""
        width, sides = self.width, zip(self.modes, self.grid, strict=True)
        block = 3 * width**2 + sum(4 * modes * width * (1 + width / size) for modes, size in sides)
        return int(math.prod(self.grid) * (self.depth * block + width * (self.inputs + self.matrices[-1][1])))

    def initial_weights(self) -> Float[Tensor, " weights"]:
        width, spectral = self.width, self.matrices[1]
        lift = initial_layer(self.inputs, width, bias=0.1)
        # Position starts with no effect, since most equations are the same everywhere.
        layers = [torch.cat([lift[:-1], lift.new_zeros(len(self.position), width), lift[-1:]])]
        for _ in range(self.depth):
            layers.append(torch.randn(spectral, dtype=torch.float32) * 0.5 / (width * len(self.grid)) ** 0.5)
            layers += [initial_layer(width, 2 * width, bias=0.1), initial_layer(width, width, 0.3)]
        return pack([*layers, initial_layer(width, self.matrices[-1][1], 0.1)])

    def forward(
        self, weights: Weights, fields: Float[Tensor, "inputs functions points"]
    ) -> Float[Tensor, "draws outputs functions points"]:
        if len(weights) == 1:
            return self._one_draw(weights[0], fields)[None]
        return vmap(self._one_draw, (0, None))(weights, fields)

    def _one_draw(
        self, weights: Float[Tensor, " weights"], fields: Float[Tensor, "inputs functions points"]
    ) -> Float[Tensor, "outputs functions points"]:
        lift, *blocks, read_out = unpack(weights, self.matrices)
        position = self.position[:, None].expand(-1, fields.shape[1], -1)
        hidden = _pointwise(lift, torch.cat([fields, position]).flatten(1))
        for mixing, expand, contract in zip(
            self._real_forms(torch.stack(blocks[::3])), blocks[1::3], blocks[2::3], strict=True
        ):
            convolved = self._convolved(mixing, hidden)
            value, gate = (_pointwise(half, convolved) for half in expand.chunk(2, 1))
            hidden = _pointwise(contract, value * gate.sigmoid_()).add_(hidden)
        return _pointwise(read_out, hidden).view(-1, *fields.shape[1:])

    def _real_forms(
        self, spectral: Float[Tensor, "depth twice_modes width_squared"]
    ) -> Float[Tensor, "depth modes twice_width twice_width"]:
        """Each mode's complex matrix as a real one of twice the size."""
        real, imaginary = spectral.view(self.depth, -1, 2, self.width, self.width).unbind(2)
        return torch.cat([torch.cat([real, -imaginary], -1), torch.cat([imaginary, real], -1)], -2)

    def _convolved(self, mixing: Float[Tensor, "modes twice_width twice_width"], hidden: Hidden) -> Hidden:
        """The input, plus its convolution along each axis."""
        total = hidden
        axis: Any
        for number, (axis, own) in enumerate(zip(self.axes, mixing.split(self.modes), strict=True)):
            size, after = self.grid[number], math.prod(self.grid[number + 1 :])
            if after == 1:
                spectrum = axis(own, hidden.view(-1, size))
                total = torch.addmm(total.view(-1, size), spectrum, axis.synthesis).view_as(hidden)
            else:
                lines = axis(own, hidden.view(-1, size, after).mT.reshape(-1, size)) @ axis.synthesis
                total = (total.view(-1, size, after) + lines.view(-1, after, size).mT).view_as(hidden)
        return total


def _pointwise(layer: Float[Tensor, "fan_in_and_bias fan_out"], hidden: Hidden) -> Hidden:
    weight, bias = layer.split([len(layer) - 1, 1])
    # `addmm` would first copy the bias into every column, across the rows, which takes longer than this.
    return (weight.T @ hidden).add_(bias.view(-1)[:, None])
