"""What training adds to the Ornstein–Uhlenbeck drift −w."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.networks.part import Matrices, Part, Weights, initial_layer, pack, size_of, unpack
from pyro_ops.paths.cuts import Step

_HIDDEN = 128

# From a step's number, the weights, and perhaps the fraction of the step that has passed, to a rate of
# change. A drift with one set of parameters also takes a slice of steps at once.
Field = Callable[..., Float[Tensor, "*steps draws size"]]


def sliced(matrices: Matrices, start: int, stop: int) -> Matrices:
    """The layout of `flat[start:stop]`. A row that is cut through becomes a matrix of its own."""
    pieces: Matrices = []
    for rows, columns in matrices:
        low, high = max(start, 0), min(stop, rows * columns)
        if low < high:
            head = min(-low % columns, high - low)
            whole, tail = divmod(high - low - head, columns)
            pieces += [(1, head), (whole, columns), (1, tail)]
        start, stop = start - rows * columns, stop - rows * columns
    return [(rows, columns) for rows, columns in pieces if rows * columns]


class Drift(Part):
    """trend(t) + feedback(t, w) on the given steps. Both terms start at zero.

    The feedback is the hypernetwork size → rank → 128 → rank → size, gated by t. Alone it could move
    the weights in only `rank` directions, so the trend adds a free vector for each stretch of depth,
    laid out as the network's own layers so that it is preconditioned like them.
    """

    def __init__(self, layers: Matrices, steps: list[Step], stretches: int, rank: int) -> None:
        """`stretches` is the number in the whole depth; these steps get their share of it."""
        super().__init__()
        self.steps, self.state_size = steps, size_of(layers)
        duration = sum(step.length for step in steps)
        self.stretches = min(len(steps), math.ceil(stretches * duration * (1 - 1e-9)))
        # With this gain a stretch moves the weights by its own vector, so one learning rate suits both.
        self.gain = self.stretches / duration
        self.hypernetwork: Matrices = [
            (self.state_size + 1, rank),
            (rank + 1, _HIDDEN),
            (4, _HIDDEN),  # slope and offset in t, of a gate and of a shift
            (_HIDDEN + 1, rank),
            (rank + 1, self.state_size),
        ]
        self.matrices = [*layers * self.stretches, *self.hypernetwork]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        size, rank = self.state_size, self.hypernetwork[0][1]
        hypernetwork = [
            initial_layer(size, rank, gain=size**0.5),
            initial_layer(rank, _HIDDEN),
            torch.randn(4, _HIDDEN, dtype=torch.float32),
            initial_layer(_HIDDEN, rank),
            initial_layer(rank, size, gain=0.0),
        ]
        return torch.cat([torch.zeros(self.stretches * size, dtype=torch.float32), pack(hypernetwork)])

    def forward(self, weights: Weights) -> tuple[list[Float[Tensor, "draws size"]], Field]:
        """The trend at each step, and the feedback."""
        vectors, rest = weights.split([self.stretches * self.state_size, size_of(self.hypernetwork)], -1)
        stretches = (self.gain * vectors).split(self.state_size, -1)
        trend = [stretches[k * self.stretches // len(self.steps)] for k in range(len(self.steps))]

        down, widen, timing, narrow, up = unpack(rest, self.hypernetwork)
        down, widen, narrow, up = (
            layer.split([layer.shape[1] - 1, 1], 1) for layer in (down, widen, narrow, up)
        )
        slopes, offsets = timing.flatten(1)[:, None].chunk(2, -1)

        @cache
        def gating(passed: float) -> tuple[Tensor, Tensor]:
            times = torch.tensor([time + passed * length for time, length in self.steps], dtype=weights.dtype)
            times = times.to(weights.device, non_blocking=True)  # an ordinary copy would make a GPU wait
            gates, shifts = torch.addcmul(offsets, slopes, times[:, None, None, None]).chunk(2, -1)
            return gates.sigmoid(), shifts

        def feedback(step: int | slice, state: Tensor, passed: float = 0.0) -> Tensor:
            gates, shifts = gating(passed)
            # Dividing the input, not the first layer, keeps an optimiser's step small at any size.
            rows = state.reshape(len(weights), -1, self.state_size) / self.state_size**0.5
            hidden = _through(widen, _through(down, rows))
            by_step = hidden.view(*state.shape[:-2], len(weights), -1, _HIDDEN)
            gated = torch.addcmul(shifts[step], gates[step], by_step).tanh().view_as(hidden)
            return _through(up, _through(narrow, gated)).view(state.shape)

        return trend, feedback


def _through(layer: Sequence[Tensor], rows: Tensor) -> Tensor:
    weight, bias = layer
    return torch.baddbmm(bias, rows, weight)
