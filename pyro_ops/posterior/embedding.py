"""A fitted surrogate as a part of the user's own Pyro model."""

import math
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import decode, decoded_std, encode
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError
from pyro_ops.models import Surrogate
from pyro_ops.predictors import Predictor
from pyro_ops.predictors.blocks import blanked

_MAX_DENSE = 256  # outputs; beyond it the covariance stays low-rank


def at_shared_points(model: Surrogate, coords: Any) -> Data:
    """Placeholder inputs at `coords`, conformed, on the model's device."""
    signature = model.signature
    # Two unequal functions, so that no coordinates can be taken for a table with a row a point.
    # Both values have a logarithm, and round down to the first category.
    inputs = zip(signature.input_names, signature.given_shapes, strict=True)
    rows = {name: torch.stack([torch.full(shape, 0.5), torch.full(shape, 0.25)]) for name, shape in inputs}
    blanks = Data(rows, coords)
    blanks.input_columns = signature.input_columns
    template = model.conform(blanks).to(model.device)
    if template.batch().index is not None:
        raise InputError("every input must have the same points here; give coords as (points, dim)")
    return template


class Gaussian(NamedTuple):
    """Its covariance is diag(variance) + factor factorᵀ. The factors also correlate different functions."""

    mean: Float[Tensor, "functions outputs"]
    variance: Float[Tensor, "functions outputs"]
    factor: Float[Tensor, "functions outputs draws"]


class Embedding:
    """Made by `Posterior.embed`. It has no sample sites and draws nothing when it is called.

    Attributes:
        observed: which of the flattened outputs the distribution is over. It is False only where no
            training run has a value.
    """

    def __init__(self, predictor: Predictor, coords: Any, widening: Float[Tensor, " #channels"]) -> None:
        """`widening` matches the Gaussian to the 95% interval where that is not 1.96 std."""
        self.model = model = predictor.model
        self.shapes = model.signature.given_shapes
        self.points = at_shared_points(model, coords)
        self._batch = self.points.batch()
        cells = torch.zeros(1, self.points.points, model.signature.channels)
        self.observed = ~blanked(predictor, self.points, cells)[0].isnan().flatten()
        if not self.observed.any():
            raise InputError("no training run has a value at these points; give coords where they have")
        self._outputs = slice(None) if self.observed.all() else self.observed.to(model.device)
        self._predictor, self._widening = predictor, widening.to(model.device)
        self.draws = predictor.draws

    @plain_torch()
    def __call__(
        self, *inputs: Float[Tensor, "*batch sensors"], noise: float | Float[Tensor, "*#batch #outputs"] = 0.0
    ) -> dist.Distribution:
        """The Gaussian over the outputs, differentiable in `inputs` and in `noise`, in the user's units.

        Its event is the points, flattened with their channels, and its batch shape is that of the inputs.
        `noise` is the standard deviation of the measurement, which is added to the surrogate's own error.
        A category is its position in the sorted words. A fitted logarithm is undone to first order.
        """
        batch_shape, fields = self._fields(inputs)
        parts = self.moments(tuple(map(encode, fields, self.model.signature.input_columns)))
        mean, variance, factor = (part.reshape(*batch_shape, *part.shape[1:]) for part in parts)
        variance, dtype = variance + noise**2, torch.promote_types(inputs[0].dtype, torch.float32)
        if mean.shape[-1] > _MAX_DENSE:
            return dist.LowRankMultivariateNormal(
                mean.to(dtype), factor.to(dtype), variance.to(dtype), validate_args=False
            )
        # Factored in double precision. An input that overflows gives NaN, which a sampler rejects.
        root = torch.linalg.cholesky_ex(factor @ factor.mT + variance.diag_embed()).L
        return dist.MultivariateNormal(mean.to(dtype), scale_tril=root.to(dtype), validate_args=False)

    def moments(self, fields: tuple[Tensor, ...]) -> Gaussian:
        """For inputs as the model reads them, with any transforms applied."""
        units, columns = self.model.scaling.outputs, self.model.signature.output_columns
        predictor, batch = self._predictor, self._batch._replace(fields=fields)
        standard = next(predictor.widened(batch, predictor.draws))

        def flat(array: Tensor) -> Tensor:
            return array.expand(standard.shape[1:]).flatten(1)[..., self._outputs]

        centre = standard.double().mean(0)
        scale = decoded_std(units.restore(centre), units.scale * self._widening, columns)
        deviations = (scale / len(standard) ** 0.5 * (standard - centre)).flatten(2)[..., self._outputs]
        own_variance = predictor.undrawn_variance(batch, predictor.draws).double()
        if (interpolation := self.model.interpolation_std(batch)) is not None:
            widening = predictor.adjustment.widening.to(scale.device) if predictor.adjustment else 1
            own_variance = own_variance + (widening * interpolation).square()
        mean = decode(units.restore(centre), columns)
        return Gaussian(flat(mean), flat(scale.square() * own_variance), deviations.movedim(0, -1))

    def _fields(self, inputs: tuple[Tensor, ...]) -> tuple[torch.Size, tuple[Tensor, ...]]:
        given = [tuple(array.shape) if isinstance(array, Tensor) else None for array in inputs]
        pairs = list(zip(given, self.shapes, strict=False))
        if len(given) != len(self.shapes) or any(
            not own or own[-len(shape) :] != shape for own, shape in pairs
        ):
            found = [shape or type(array).__name__ for shape, array in zip(given, inputs, strict=True)]
            raise InputError(
                f"the surrogate takes tensors whose shapes end in {list(self.shapes)}, not {found}"
            )
        batch = torch.broadcast_shapes(*(own[: -len(shape)] for own, shape in pairs if own))
        return batch, tuple(
            array.expand(*batch, *shape).reshape(math.prod(batch), *shape)
            for array, shape in zip(inputs, self.shapes, strict=True)
        )
