"""The size of the solution, where no data show it, guessed from the equations that it must satisfy."""

from collections.abc import Callable
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import decode, encode
from pyro_ops.errors import InputError
from pyro_ops.likelihoods import LocationScale
from pyro_ops.models import Surrogate
from pyro_ops.physics.derivatives import Axes, Derivatives, Points, differentiated
from pyro_ops.physics.misfit import sample_of
from pyro_ops.physics.residual import Equation, Residuals, equations_of

Channels = Float[Tensor, " channels"]
Rows = Float[Tensor, "draws channels"]

_FUNCTIONS, _POINTS = 32, 256
_DECADES = 20  # either side of 1, in which the solution's size is sought


def with_output_units(model: Surrogate, shift: Channels, scale: Channels) -> Surrogate:
    model = model.copied()
    model.scaling.outputs.shift, model.scaling.outputs.scale = shift, scale
    model.scaling.varies = torch.ones_like(model.scaling.varies)
    # A noise that the user gave is held in standard units.
    return model.with_noise(model.likelihood.option) if isinstance(model.likelihood, LocationScale) else model


def with_guessed_units(model: Surrogate, data: Data) -> Surrogate:
    """A copy in which each channel that the data do not show to vary has a centre and a size.

    The centre is the constant that best meets the conditions on the value alone. The size is the amplitude
    of a smooth wave that changes a residual by as much as the centre leaves of it.
    """
    units, known = model.scaling.outputs, model.scaling.varies > 0
    shift = torch.where(known, units.shift, _centre(model, data))
    sizes = torch.stack([_amplitudes(model, data, equation, shift) for equation in equations_of(model)])
    scale = torch.where(known, units.scale, sizes.amax(0))
    usual = scale[scale > 0].log().mean().exp().nan_to_num(1.0)
    return with_output_units(model, shift, torch.where(scale > 0, scale, usual))


def _residuals(
    model: Surrogate, data: Data, equation: Equation, levels: Rows, amplitudes: Rows
) -> tuple[Residuals, bool]:
    """Of level + amplitude · wave for each draw, and whether the equation asked for a derivative."""
    batch, signature = sample_of(equation.source(model, data), _FUNCTIONS, _POINTS).batch(), model.signature
    units, asked = model.scaling.coords, list[int]()

    def candidate(points: Points) -> Tensor:
        standard = (encode(points, signature.coord_columns) - units.shift) / units.scale
        wave = (torch.pi / 2 * standard.sum(1, keepdim=True) + 1).cos()
        values = decode(levels[:, None] + amplitudes[:, None] * wave, signature.output_columns)
        return values[:, None].repeat(1, len(batch.fields[0]), 1, 1)

    def source(points: Points) -> Derivatives:
        def derivative(axes: Axes) -> Tensor:
            asked.extend(axes)
            return differentiated(candidate, points.double(), axes)

        return derivative

    return equation.evaluate(signature, source, batch.fields, batch.locations), bool(asked)


def _centre(model: Surrogate, data: Data) -> Channels:
    channels = model.signature.channels
    steps = torch.eye(channels + 1, dtype=torch.float64, device=model.device)[:, 1:]
    rows = [steps.new_zeros(1, channels + 1)]
    for equation in equations_of(model):
        residuals, has_derivatives = _residuals(model, data, equation, steps, 0 * steps)
        if not has_derivatives:
            at_zero, *moved = residuals.mean((1, 2))
            slopes = torch.stack(moved, 1) - at_zero[:, None]
            rows.append(torch.cat([slopes, -at_zero[:, None]], 1) / slopes.norm(dim=1, keepdim=True))
    system = torch.cat(rows).nan_to_num(0, 0, 0)
    return torch.linalg.pinv(system[:, :-1]) @ system[:, -1]


def _amplitudes(model: Surrogate, data: Data, equation: Equation, shift: Channels) -> Channels:
    """For each channel, the amplitude of a wave that changes the residual by as much as its present size.

    It is zero if there is none, or if the residual is zero already.
    """
    sizes = torch.logspace(-_DECADES, _DECADES, 4 * _DECADES + 1, dtype=torch.float64, device=model.device)
    waves: Callable[[Rows], tuple[Residuals, bool]] = partial(_residuals, model, data, equation, shift[None])
    at_centre = waves(0 * shift[None])[0]
    if not at_centre.isfinite().all():
        raise InputError(
            f"the residual {equation.name} is not finite where the solution is the constant"
            f" {', '.join(f'{level:g}' for level in shift.tolist())}, from which training starts; multiply"
            " the equation through by its denominators, and check its points"
        )
    demand, found = at_centre.square().mean((0, 1, 2)), []
    for channel in torch.eye(len(shift)).to(shift):
        changes = (waves(sizes[:, None] * channel)[0] - at_centre).square().mean((1, 2))
        enough = ~(changes < demand)
        found.append((sizes[enough.int().argmax(0)] * (enough.any(0) & (demand > 0))).max())
    return torch.stack(found)
