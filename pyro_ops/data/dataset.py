"""`Data`: functions, the points at which they were observed, and what was seen there."""

import copy
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from pyro_ops.errors import InputError

Selection = slice | Int[Tensor, " chosen"]
EVERYTHING = slice(None)


class Batch(NamedTuple):
    """What a network reads. Each distinct point is listed once, so that a trunk runs once on it."""

    fields: tuple[Shaped[Tensor, "functions *sensors"], ...]
    locations: Float[Tensor, "distinct dim"]
    index: Int[Tensor, "functions points"] | None  # None: every function has every location


class Data:
    """Input functions, with coordinates and outputs where there are any.

    Args:
        inputs: `(functions, sensors…)`, or a dict or tuple of such arrays for several inputs.
        coords: `(points, dim)` or `(functions, points, dim)`. Without it the outputs are a grid.
        outputs: `(functions, points)` or `(functions, points, channels)`. NaN means not observed.
        grid_endpoint: a grid's coordinates are i/(n−1), not i/n.
        channels_last: a grid's last axis is channels.
    """

    fields: tuple[Shaped[Tensor, "functions *sensors"], ...]
    coords: Float[Tensor, "*functions points dim"] | None
    values: Float[Tensor, "functions points channels"] | None
    labels: Int[Tensor, " functions"] | None  # set, beside `values`, by one integer a function
    padding: Bool[Tensor, "functions points"] | None  # points that only fill out a shorter function
    point_shape: tuple[int, ...]  # how the user's arrays lay out the points
    channel_axis: bool  # whether the user's outputs have one
    implied_grid: bool  # whether `coords` was made here
    input_names: tuple[str, ...]
    channel_names: tuple[str, ...]

    def __init__(
        self,
        inputs: Any,
        coords: Any = None,
        outputs: Any = None,
        *,
        grid_endpoint: bool = False,
        channels_last: bool = False,
    ) -> None:
        if isinstance(inputs, tuple):
            inputs = {f"inputs{number}": field for number, field in enumerate(inputs)}
        named = inputs if isinstance(inputs, dict) else {"inputs": inputs}
        self.input_names = tuple(named)
        self.fields = tuple(torch.as_tensor(np.asarray(field)) for field in named.values())
        self.coords = None if coords is None else torch.as_tensor(np.asarray(coords))
        self.values = self.labels = self.padding = None
        self.implied_grid = coords is None
        self.grid_endpoint = grid_endpoint
        self.point_shape = () if self.coords is None else (self.coords.shape[-2],)
        self.channel_axis = False
        self.channel_names = ()
        if outputs is None:
            return
        values = torch.as_tensor(np.asarray(outputs))
        if len(values) != len(self):
            raise InputError(f"inputs has {len(self)} functions, but outputs has {len(values)}")
        self.channel_axis = channels_last if coords is None else values.ndim == 3
        if coords is None:
            self.point_shape = tuple(values.shape[1 : -1 if channels_last else None])
            axes = [torch.arange(n) / max(n - grid_endpoint, 1) for n in self.point_shape or (1,)]
            self.coords = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)
        if not values.is_floating_point():
            self.labels = values.flatten().long() if values.numel() == len(self) else None
            values = values.double()
        self.values = values.reshape(len(self), math.prod(self.point_shape), -1)
        self.channel_names = tuple(f"outputs{number}" for number in range(self.values.shape[-1]))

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

    def unflatten(self, array: Float[Tensor, "*leading points channels"]) -> Tensor:
        channels = array.shape[-1:] if self.channel_axis or array.shape[-1] > 1 else ()
        return array.reshape((*array.shape[:-2], *self.point_shape, *channels))

    def __getitem__(self, functions: Selection) -> "Data":
        """A subset of the functions."""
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
        result.__dict__.pop("_distinct", None)
        result.fields = tuple(change(field) for field in self.fields)
        for name in ("values", "labels", "padding"):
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
