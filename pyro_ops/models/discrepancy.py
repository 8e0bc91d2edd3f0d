"""The part of a network's error that is linear in its inputs, which its own weights may not express.

A convolution, an attention or a recurrent layer uses the same weights at every position. A new kind of
function then looks familiar to each weight, and the weights' posterior hardly widens. So the truth is taken
to be the network plus a linear map of the whole input. After N functions with errors of variance e², Bayesian
linear regression leaves that map's output with the variance

    e² Σⱼ zⱼ² / (N λⱼ + e²),

where zⱼ is the input's part along a principal direction, and λⱼ its variance in training. Inputs and outputs
are scaled to unit spread, and the prior's gain is 1. On familiar inputs this is at most e² directions / N,
which is small. Along a direction that training never excited, it is zⱼ². The map's mean is held at zero, so
that the prediction stays the network's.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

_DIRECTIONS, _MODES = 48, 32


class Discrepancy(nn.Module):
    """A function of `size` standard normal coefficients. It is zero until it has been measured."""

    size = (_DIRECTIONS + 1) * _MODES
    centre: Float[Tensor, " sensors"]
    directions: Float[Tensor, "directions sensors"]
    gains: Float[Tensor, " directions_and_rest"]
    modes: Float[Tensor, "modes points channels"]  # their squares add up to e² at each point

    def __init__(self, sensors: int, points: int, channels: int) -> None:
        super().__init__()
        shapes = {"centre": (sensors,), "directions": (_DIRECTIONS, sensors), "gains": (_DIRECTIONS + 1,)}
        for name, shape in (shapes | {"modes": (_MODES, points, channels)}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    def measure(
        self,
        centre: Float[Tensor, " sensors"],
        directions: Float[Tensor, "kept sensors"],
        spreads: Float[Tensor, " kept_and_rest"],
        functions: int,
        errors: Float[Tensor, "held_out points channels"],
        output_variance: Float[Tensor, " channels"],
    ) -> None:
        """`spreads` are the inputs' along each direction, and in all that the directions miss."""
        kept, sensors = min(len(directions), _DIRECTIONS), len(centre)
        variance = errors.square().nanmean(0).nan_to_num()
        unexplained = (variance.mean(0) / output_variance).nan_to_num(1.0).clamp(max=1).mean()
        # What the directions miss is spread evenly over as many again, or over as many as are left.
        powers, others = spreads.square(), min(kept, sensors - kept)
        powers = torch.cat([powers[:kept], powers[kept:].sum()[None] / max(others, 1)])
        gains = (functions * powers + sensors * unexplained).rsqrt()
        self.centre.copy_(centre)
        self.directions.copy_(functional.pad(directions[:kept], (0, 0, 0, _DIRECTIONS - kept)))
        self.gains[:kept], self.gains[-1] = gains[:kept].to(self.gains), float(gains[-1]) * (others > 0)

        shapes = (errors / variance.sqrt()).nan_to_num(0, 0, 0).flatten(1)
        _, strengths, modes = torch.linalg.svd(shapes, full_matrices=False)
        modes = functional.normalize((strengths[:, None] * modes)[:_MODES], dim=0)
        modes = functional.pad(modes, (0, 0, 0, _MODES - len(modes)))
        self.modes.copy_(modes.view_as(self.modes) * variance.sqrt())

    def features(self, rows: Float[Tensor, "functions sensors"]) -> Float[Tensor, "functions features"]:
        along = (rows - self.centre) @ self.directions.T
        rest = (rows - self.centre - along @ self.directions).norm(dim=1, keepdim=True)
        return torch.cat([along, rest], 1) * self.gains

    def forward(
        self, coefficients: Float[Tensor, "draws size"], features: Float[Tensor, "functions features"]
    ) -> Float[Tensor, "draws functions points channels"]:
        return torch.tensordot(features @ coefficients.unflatten(1, (-1, _MODES)), self.modes, 1)
