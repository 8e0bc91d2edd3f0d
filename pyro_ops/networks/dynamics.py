"""The hidden state's rate of change, f_h(t, h; w): the interface, and the form for vectors."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from pyro_ops.errors import InputError
from pyro_ops.networks.module import ModulePart
from pyro_ops.networks.part import Part, Weights, affine, initial_layer, pack, unpack

# A draw axis of length 1 marks what is the same in every draw, and so is computed once.
Hidden = Float[Tensor, "#draws rows ..."]


class Dynamics(Part):
    @abstractmethod
    def forward(self, weights: Weights, time: float, hidden: Hidden) -> Hidden: ...

    def carry(self, hidden: Hidden, earlier: float, later: float) -> Hidden:
        """Any change of resolution that falls after the earlier time and by the later one."""
        return hidden

    def in_stage(self, time: float, middle: float) -> float:
        """`time`, unless f would have another form there than at the `middle` of its step."""
        return time


def timed_layer(fan_in: int, fan_out: int) -> Tensor:
    """As `initial_layer`, with one more row: the slope of the bias in t."""
    return functional.pad(initial_layer(fan_in, fan_out), (0, 0, 0, 1))


def by_draw(function: Callable[[Tensor, Tensor], Tensor], weights: Tensor, hidden: Hidden) -> Hidden:
    """Apply a function of one draw's weights and of rows. With one set of weights, all draws are rows."""
    if len(weights) == 1:
        return function(weights.squeeze(0), hidden.flatten(0, 1)).unflatten(0, hidden.shape[:2])
    hidden = hidden.expand(len(weights), *hidden.shape[1:])
    return torch.stack([function(*pair) for pair in zip(weights, hidden, strict=True)])


class DenseDynamics(Dynamics):
    """speed · (W₂ silu(W₁ h + b₁ + t c) + b₂). The speed lets unit time do several layers' work."""

    def __init__(self, width: int, speed: float = 4.0) -> None:
        super().__init__()
        self.width, self.speed = width, speed
        self.matrices = [(width + 2, width), (width + 1, width)]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return pack([timed_layer(self.width, self.width), initial_layer(self.width, self.width, gain=0.5)])

    def forward(self, weights: Weights, time: float, hidden: Hidden) -> Hidden:
        first, second = unpack(weights, self.matrices)
        draws = max(len(weights), len(hidden))
        rows = hidden.flatten(0, 1)[None] if len(weights) == 1 else hidden.expand(draws, -1, -1)
        weight, bias, slope = first.split([self.width, 1, 1], 1)
        inner = functional.silu(torch.baddbmm(bias.add(slope, alpha=time), rows, weight))
        return affine(self.speed * second, inner).view(draws, *hidden.shape[1:])


class ModuleDynamics(Dynamics):
    """A user's `module(t, h)`, with h `(rows, width)` or, for images, `(rows, width, height, breadth)`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.part = ModulePart(module)
        self.matrices = self.part.matrices
        if not self.size:
            raise InputError("the dynamics module has no trainable parameters to follow a path")

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return self.part.initial_weights()

    def forward(self, weights: Weights, time: float, hidden: Hidden) -> Hidden:
        def run(flat: Tensor, rows: Tensor) -> Tensor:
            state = rows.movedim(-1, 1).contiguous()
            needed = f"the dynamics module must map (t, h) to the shape of h, here {tuple(state.shape)}"
            try:
                rate = self.part(flat[None], rows.new_full((), time), state)[0]
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, TypeError) as error:
                raise InputError(f"{needed}, but it fails: {error}; set width to suit it") from error
            if rate.shape != state.shape:
                raise InputError(f"{needed}, but it gives {tuple(rate.shape)}")
            return rate.movedim(1, -1)

        return by_draw(run, weights, hidden)
