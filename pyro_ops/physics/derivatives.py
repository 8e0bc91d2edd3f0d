"""A network's derivatives in its coordinates, in the user's units."""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.data.columns import decode, encode
from pyro_ops.likelihoods import Latents
from pyro_ops.models import DeepONet, Surrogate
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.networks.coordinates import CoordinateFeatures
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.operator import combine
from pyro_ops.networks.part import Weights, affine
from pyro_ops.networks.tangents import jvp

Points = Float[Tensor, "points dim"]
Axes = tuple[int, ...]  # the coordinates to differentiate by, in rising order; none for the value
Derivatives = Callable[[Axes], Tensor]


def differentiated(function: Callable[[Points], Tensor], points: Points, axes: Axes) -> Tensor:
    """Moving every point at once gives each its own derivative, if the function treats them apart."""
    if not axes:
        return function(points)
    direction = torch.zeros_like(points)
    direction[:, axes[0]] = 1
    with torch.enable_grad():  # otherwise torch uses fused kernels that cannot be differentiated again
        return jvp(partial(differentiated, function, axes=axes[1:]), (points,), (direction,))[1]


def network_values(
    model: Surrogate, latents: Latents, fields: tuple[Tensor, ...], points: Points
) -> Float[Tensor, "draws functions points channels"]:
    """For conformed inputs. The points and the values are the user's, before any logarithm."""
    batch = Batch(fields, encode(points, model.signature.coord_columns), None)
    standard = model.output(latents, model.encode(batch))
    return decode(model.scaling.outputs.restore(standard), model.signature.output_columns)


def network_derivatives(
    model: Surrogate, latents: Latents, fields: tuple[Tensor, ...], points: Points
) -> Derivatives:
    """Those of `network_values`."""
    general = partial(differentiated, partial(network_values, model, latents, fields), points.double())
    signature = model.signature
    if not (
        type(model) is DeepONet  # a subclass may have changed the arithmetic
        and model.anchor is None
        and isinstance(trunk := model.network.trunk, MLP)
        and isinstance(model.features, CoordinateFeatures)
        and not any(column.transformed for column in signature.coord_columns + signature.output_columns)
    ):
        return general

    # Only the trunk reads the points, so the branch runs once for all the derivatives.
    branch_weights, trunk_weights, bias = latents[WEIGHTS].split(model.network.sizes, -1)
    coefficients = model.network.branch.given(latents, branch_weights, *model.scaling.inputs(fields))
    features = cache(partial(model.features.derivative, model.scaling.coords(points)))
    basis, units = _through(trunk, trunk_weights, features), model.scaling.outputs

    def derivative(axes: Axes) -> Tensor:
        if len(axes) > 2:
            return general(axes)
        standard = combine(coefficients, basis(axes), None)
        if not axes:
            return units.restore((standard + bias[:, None, None]) * model.scaling.varies)
        lengths = math.prod(model.scaling.coords.scale[axis] for axis in axes)
        return standard * (units.scale * model.scaling.varies / lengths)

    return derivative


def _through(network: MLP, weights: Weights, features: Derivatives) -> Derivatives:
    """Up to the second. Nested forward-mode differentiation would run each layer four times for one."""
    *hidden, last = network.unpacked(weights)
    for layer in hidden:
        features = _activated(network.activation, _linear(layer, features))
    return _linear(last, features)


def _linear(layer: Float[Tensor, "draws fan_in_and_bias fan_out"], entering: Derivatives) -> Derivatives:
    weight = cache(lambda: layer[0, :-1] if len(layer) == 1 else layer[:, :-1])

    @cache
    def derivative(axes: Axes) -> Tensor:
        if not axes:
            return affine(layer, entering(axes))
        rows = entering(axes)
        return (rows if rows.ndim == 3 else rows[None]) @ weight()

    return derivative


def _activated(activation: str, sums: Derivatives) -> Derivatives:
    """For h = f(z): hₐ = f′ zₐ, and hₐᵦ = f′ zₐᵦ + f″ zₐ zᵦ."""
    silu = activation == "silu"
    value = torch.nn.functional.silu(sums(())) if silu else sums(()).tanh()
    gate = cache(sums(()).sigmoid)
    slope = cache(lambda: torch.lerp(value, value.new_ones(()), gate()) if silu else 1 - value.square())
    bend = cache(lambda: slope() + gate() * (1 - 2 * slope()) if silu else -2 * value * slope())

    @cache
    def derivative(axes: Axes) -> Tensor:
        if len(axes) < 2:
            return slope() * sums(axes) if axes else value
        return torch.addcmul(slope() * sums(axes), bend() * sums(axes[:1]), sums(axes[1:]))

    return derivative
