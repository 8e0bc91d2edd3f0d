"""Maps between the user's units and the standard ones that networks see."""

import math

import torch
from jaxtyping import Float, Shaped
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Signature

_FUNCTIONS_MEASURED = 5000
_SHORTEST_GRID_AXIS = 8
_MAX_PARAMETERS = 16  # a vector this short is taken for separate quantities, not for a function
_SAMPLES_OF_A_CURVE = 0.6  # the correlation between neighbouring inputs
_ROUNDING = 1e-13
CONSTANT_SCALE = 1e-6  # the standard unit of an output that does not vary, as a share of its size


def grid_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The spatial axes of an image-like field, or none for a vector. Short axes are channels."""
    long = tuple(axis for axis, size in enumerate(shape) if size >= _SHORTEST_GRID_AXIS)
    return long if len(long) >= 2 else ()


def is_sampled_function(field: Shaped[Tensor, "functions *sensors"]) -> bool:
    """Whether neighbouring inputs move together, as a curve's samples do and separate parameters do not."""
    rows = field.flatten(1).double()
    long_enough = rows.shape[1] >= _SHORTEST_GRID_AXIS and len(rows) > 1
    return long_enough and bool(rows.T.corrcoef().diagonal(1).nanmedian() > _SAMPLES_OF_A_CURVE)


class Affine(nn.Module):
    """user = shift + scale · standard, in double precision so that a large offset loses no digits."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(shape, dtype=torch.float64))

    def forward(self, user: Shaped[Tensor, "..."]) -> Float[Tensor, "..."]:
        return ((user - self.shift) / self.scale).float()

    def restore(self, standard: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
        return torch.addcmul(self.shift, self.scale, standard.double())


class Scaling(nn.Module):
    """Inputs to unit spread, coordinates to [−1, 1], and each output channel to unit spread."""

    varies: Float[Tensor, " channels"]  # 0 for a constant channel, which no network need learn

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.fields = nn.ModuleList(
            Affine(tuple(1 if axis in grid_axes(shape) else size for axis, size in enumerate(shape)))
            for shape in signature.input_shapes
        )
        self.coords = Affine((signature.dim,))
        self.outputs = Affine((signature.channels,))
        self.register_buffer("varies", torch.ones(signature.channels, dtype=torch.float32))

    def forward(self, batch: Batch) -> Batch:
        # After the signature's inputs may come what only one model reads, such as meshes.
        fields = batch.fields[: len(self.fields)]
        return Batch(self.inputs(fields), self.coords(batch.locations), batch.index)

    def inputs(
        self, fields: tuple[Shaped[Tensor, "functions ..."], ...]
    ) -> tuple[Float[Tensor, "functions ..."], ...]:
        return tuple(affine(field) for affine, field in zip(self.fields, fields, strict=True))

    def measure(self, data: Data) -> None:
        assert data.coords is not None and data.values is not None
        sample = data[:: math.ceil(len(data) / _FUNCTIONS_MEASURED)]
        for affine, field in zip(self.fields, sample.fields, strict=True):
            affine.shift, affine.scale = _field_units(field.double())

        self.measure_coords(data.coords.flatten(0, -2))

        seen = [channel[~channel.isnan()].double() for channel in data.values.unbind(-1)]
        seen = [values if len(values) else values.new_zeros(1) for values in seen]
        mean = torch.stack([values.mean() for values in seen]).nan_to_num()
        spread = torch.stack([values.std(correction=0) for values in seen]).nan_to_num()
        varies = spread > _ROUNDING * mean.abs()
        # The mean of equal values is off by its rounding, which a constant channel's error bars do not span.
        first = torch.stack([values[:1].sum() for values in seen])
        self.outputs.shift = torch.where(varies, mean, first)
        size = torch.where(mean == 0, 1.0, mean.abs())
        self.outputs.scale = torch.where(varies, spread, CONSTANT_SCALE * size)
        self.varies = varies.float()

    def measure_coords(self, points: Float[Tensor, "points dim"]) -> None:
        low, high = points.double().aminmax(dim=0)
        self.coords.shift = (low + high) / 2
        self.coords.scale = torch.where(high > low, (high - low) / 2, torch.where(low == 0, 1.0, low.abs()))


def _field_units(field: Float[Tensor, "functions *sensors"]) -> tuple[Tensor, Tensor]:
    pooled = [0, *(axis + 1 for axis in grid_axes(field.shape[1:]))]
    spread, mean = (value[0] for value in torch.std_mean(field, pooled, correction=0, keepdim=True))
    constant = spread <= _ROUNDING * mean.abs()
    typical = spread.masked_fill(constant, 0).square().mean().sqrt()
    if spread.numel() > _MAX_PARAMETERS:
        # A sensor that is nearly always quiet, as under a moving bump, must not be amplified.
        spiky = (field - mean).abs().amax(pooled, keepdim=True)[0] > 6 * spread
        spread = torch.where(spiky, spread.maximum(typical), spread)
    stand_in = mean.abs().maximum(typical)
    return mean, torch.where(constant, torch.where(stand_in > 0, stand_in, 1.0), spread)
