"""`Data`: functions, the points at which they were observed, and what was seen there."""

import copy
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from pyro_ops.data.arrays import device_of
from pyro_ops.data.layout import Layout, arrange

Selection = slice | Int[Tensor, " chosen"]
EVERYTHING = slice(None)


class Batch(NamedTuple):
    """What a network reads. Each distinct point is listed once, so that a trunk runs once on it."""

    fields: tuple[Shaped[Tensor, "functions *sensors"], ...]
    locations: Float[Tensor, "distinct dim"]
    # None: every function has every location. The name hides `tuple.index`, which nothing needs.
    index: Int[Tensor, "functions points"] | None  # type: ignore[assignment]


class Data(Layout):
    """Input functions, with coordinates and outputs where there are any.

    Arrays may be NumPy arrays, tensors or lists. Anything that cannot be used raises `InputError`.

    Args:
        inputs: `(functions, sensors…)`, or a dict or tuple of such arrays for several inputs.
        coords: `(points, dim)`, `(functions, points, dim)`, a list with an array for each function,
            or a dict or tuple with an array for each dimension. Without it the outputs are a grid.
        outputs: `(functions, points)` or `(functions, points, channels)`, or a dict or tuple of such
            arrays for several channels. NaN means not observed.
        grid_endpoint: a grid's coordinates are i/(n−1), not i/n.
        channels_last: a grid's last axis is channels.
        row_per_point: each row of every array is one point, and rows with equal inputs are one
            function. Needed only where the shapes and the repeats do not show it.
    """

    def __init__(
        self,
        inputs: Any,
        coords: Any = None,
        outputs: Any = None,
        *,
        grid_endpoint: bool = False,
        channels_last: bool = False,
        row_per_point: bool = False,
    ) -> None:
        layout = arrange(inputs, coords, outputs, bool(grid_endpoint), bool(channels_last), row_per_point)
        vars(self).update(vars(layout))
        if device := device_of((inputs, coords, outputs)):
            vars(self).update(vars(self.to(device)))

    def __repr__(self) -> str:
        shapes = ", ".join(str(tuple(field.shape[1:])) for field in self.fields)
        channels = len(self.channel_names)
        return f"Data(functions={len(self)}, sensors={shapes}, points={self.points}, channels={channels})"

    def __len__(self) -> int:
        return len(self.fields[0])

    @property
    def points(self) -> int:
        return 1 if self.coords is None else self.coords.shape[-2]

    @property
    def inputs(self) -> Tensor | tuple[Tensor, ...]:
        return self.fields[0] if len(self.fields) == 1 else self.fields

    @property
    def outputs(self) -> Tensor | None:
        """The outputs in the shape that they were given in, channels last."""
        return None if self.values is None else self.unflatten(self.values)

    def unflatten(self, array: Float[Tensor, "*leading functions points channels"]) -> Tensor:
        """Lay values out as the user's outputs are: on their grid, or in their table's rows.

        Points that only fill out a shorter function come back as NaN.
        """
        channels = array.shape[-1:] if self.channel_axis or array.shape[-1] > 1 else ()
        if self.rows is not None:
            rows, order = self.rows.flatten().to(array.device).sort(stable=True)
            array = array.flatten(-3, -2)[..., order[rows >= 0], :]
            return array if channels else array.squeeze(-1)
        if self.padding is not None and array.is_floating_point():
            array = array.masked_fill(self.padding[..., None].to(array.device), torch.nan)
        return array.reshape((*array.shape[:-2], *self.point_shape, *channels))

    def __getitem__(self, functions: Selection | int) -> "Data":
        """A subset of the functions."""
        if not isinstance(functions, slice):
            functions = torch.atleast_1d(torch.as_tensor(functions))
        return self._mapped(lambda array: array[functions], shared=lambda array: array)

    def to(self, device: torch.device | str) -> "Data":
        return self._mapped(lambda array: array.to(device), shared=lambda array: array.to(device))

    def without_outputs(self) -> "Data":
        """The same functions and points with nothing observed, as `Predictive` needs them."""
        result = copy.copy(self)
        result.values = result.labels = None
        return result

    def _mapped(self, change: Any, shared: Any) -> "Data":
        result = copy.copy(self)
        for cached in ("_distinct", "has_gaps"):
            result.__dict__.pop(cached, None)
        result.fields = tuple(change(field) for field in self.fields)
        for name in ("values", "labels", "padding", "rows"):
            if (array := getattr(self, name)) is not None:
                setattr(result, name, change(array))
        if self.coords is not None:
            result.coords = shared(self.coords) if self.coords.ndim == 2 else change(self.coords)
        return result

    def batch(self, functions: Selection = EVERYTHING, points: Selection = EVERYTHING) -> Batch:
        fields = tuple(field[functions] for field in self.fields)
        if self.coords is None:
            return Batch(fields, torch.zeros(1, 1, device=fields[0].device), None)
        if self.coords.ndim == 2:
            return Batch(fields, self.coords[points], None)
        locations, index = self._distinct
        index = index[functions][:, points]
        if len(locations) > index.numel():
            locations = locations[index.flatten()]
            index = torch.arange(index.numel(), device=index.device).view_as(index)
        return Batch(fields, locations, index)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any output is NaN."""
        return self.values is not None and bool(self.values.isnan().any())

    @cached_property
    def _distinct(self) -> tuple[Float[Tensor, "distinct dim"], Int[Tensor, "functions points"]]:
        assert self.coords is not None
        rows = self.coords.flatten(0, 1)
        # A column at a time, because `unique` over whole rows is a hundred times slower.
        index = rows.new_zeros(len(rows), dtype=torch.long)
        for column in rows.T:
            levels, level = column.unique(return_inverse=True)
            distinct, index = (index * len(levels) + level).unique(return_inverse=True)
        locations = rows.new_empty(len(distinct), rows.shape[1])
        locations[index] = rows
        return locations, index.view(self.coords.shape[:2])
