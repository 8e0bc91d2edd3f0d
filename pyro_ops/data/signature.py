"""The shapes that a model was built for, and the check of new data against them."""

import copy
import math
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from pyro_ops.data import limits
from pyro_ops.data.arrays import squeezed
from pyro_ops.data.dataset import Data
from pyro_ops.data.points import unit_grid
from pyro_ops.errors import InputError


@dataclass(frozen=True)
class Signature:
    """Everything about a data set that a model's architecture depends on. It is stored as JSON."""

    input_shapes: tuple[tuple[int, ...], ...]
    input_names: tuple[str, ...]
    channel_names: tuple[str, ...]
    dim: int
    point_shape: tuple[int, ...]
    shared_coords: bool
    implied_grid: bool
    grid_endpoint: bool
    channel_axis: bool
    classes: int | None  # where the outputs can be read as labels

    def __post_init__(self) -> None:
        """What cannot be loaded again is not built in the first place."""
        shapes, names = self.input_shapes, self.input_names
        valid = {
            "inputs": isinstance(shapes, tuple)
            and _are_names(names, limits.MOST_INPUTS)
            and len(shapes) == len(names),
            "sensors": isinstance(shapes, tuple)
            and all(_is_shape(shape, limits.MOST_SENSORS) and shape for shape in shapes)
            and sum(map(math.prod, shapes)) <= limits.MOST_SENSORS,
            "channels": _are_names(self.channel_names, limits.MOST_CHANNELS),
            "coordinate dimensions": _is_count(self.dim, limits.MOST_DIM),
            "points": _is_count(self.dim, limits.MOST_DIM)
            and _is_shape(self.point_shape, 4 * limits.MOST_POINTS // max(self.dim, 4)),
            "classes": self.classes is None or _is_count(self.classes, limits.MOST_CLASSES),
        }
        for what, holds in valid.items():
            if not holds:
                raise InputError(f"the number of {what} is malformed, or above the limit for a model")
        flags = (self.shared_coords, self.implied_grid, self.grid_endpoint, self.channel_axis)
        if not all(isinstance(flag, bool) for flag in flags):
            raise InputError("the model's signature is malformed: its flags must be true or false")

    @property
    def channels(self) -> int:
        return len(self.channel_names)

    @classmethod
    def of(cls, data: Data) -> "Signature":
        if data.values is None or data.coords is None:
            raise InputError("the data has no outputs to learn from; name them with --outputs")
        if not len(data):
            raise InputError("the data has no functions to learn from; select at least one")
        return cls(
            input_shapes=tuple(tuple(field.shape[1:]) for field in data.fields),
            input_names=data.input_names,
            channel_names=data.channel_names,
            dim=data.coords.shape[-1],
            point_shape=data.point_shape,
            shared_coords=data.coords.ndim == 2,
            implied_grid=data.implied_grid,
            grid_endpoint=data.grid_endpoint,
            channel_axis=data.channel_axis,
            classes=None
            if data.labels is None
            else int(data.labels.max().clamp(0, limits.MOST_CLASSES - 1)) + 1,
        )

    @classmethod
    def from_json(cls, stored: Any) -> "Signature":
        def frozen(value: Any, depth: int = 2) -> Any:
            nested = depth and isinstance(value, list | tuple)
            return tuple(frozen(item, depth - 1) for item in value) if nested else value

        names = [field.name for field in fields(cls)]
        if not isinstance(stored, dict) or set(stored) != set(names):
            raise InputError(f"the model's signature is malformed: it must hold just {', '.join(names)}")
        return cls(**{name: frozen(value) for name, value in stored.items()})

    def conform(self, data: Data, default_coords: Tensor | None) -> Data:
        """`data` as this model reads it, or an `InputError` that says how it differs.

        Data without coordinates gets `default_coords`, the shared points of the training set, unless
        its outputs are a grid as the model's were. Data that conforms already is returned itself, cheaply.
        """
        if data.input_names != self.input_names or self.input_shapes != tuple(
            field.shape[1:] for field in data.fields
        ):
            data = self._with_inputs(data)
        if data.coords is None or (data.implied_grid and not self.implied_grid):
            data = self._at_default_coords(data, default_coords)
        elif data.implied_grid:
            data = self._on_own_grid(data)
        assert data.coords is not None
        if data.coords.shape[-1] != self.dim:
            given = (
                f"the outputs' grid {data.point_shape} has" if data.implied_grid else "the coordinates have"
            )
            raise InputError(
                f"{given} {data.coords.shape[-1]} dimensions, but the model was fitted on {self.dim}; "
                f"give coordinates of shape (points, {self.dim})"
            )
        return data if data.channel_names == self.channel_names else self._with_channels(data)

    def require_labels(self, data: Data) -> None:
        """Refuse outputs that a classifier cannot have produced. Data without outputs passes."""
        if data.values is None:
            return
        if data.labels is None or self.classes is None:
            raise InputError(
                "a classifier needs one integer label for each example; save the outputs as integers"
            )
        for label in map(int, data.labels.aminmax() if len(data) else ()):
            if not 0 <= label < self.classes:
                raise InputError(
                    f"there is a label {label}, but the model's classes are 0 to {self.classes - 1}; "
                    "number the classes from 0, or save regression targets as floats"
                )

    def _with_inputs(self, data: Data) -> Data:
        order = _order("inputs", data.input_names, self.input_names)
        for index, shape in zip(order, self.input_shapes, strict=True):
            given = tuple(data.fields[index].shape[1:])
            if squeezed(given) == squeezed(shape):
                continue
            fix = "resample the inputs at the model's sensors, or fit a model to these"
            if math.prod(given) == math.prod(shape):
                fix = "reshape or transpose the inputs to match"
            elif len(data) == math.prod(shape) and math.prod(given) == 1:
                fix = "axis 0 counts the functions, even if there is only one, so give inputs[None]"
            elif len(data) == math.prod(shape):
                fix = "axis 0 counts the functions, even if there is only one, so transpose the inputs"
            raise InputError(
                f"{data.input_names[index]} has {_by(given)} sensors for each function, "
                f"but the model was fitted on {_by(shape)}; {fix}"
            )
        shaped = zip(order, self.input_shapes, strict=True)
        arrays = tuple(data.fields[index].reshape(len(data), *shape) for index, shape in shaped)
        return _changed(data, fields=arrays, input_names=self.input_names)

    def _at_default_coords(self, data: Data, coords: Tensor | None) -> Data:
        if coords is None:
            raise InputError(
                "the data has no coordinates, and the model was fitted on different points for each "
                "function; give coords (--coords)"
            )
        coords = coords.to(data.fields[0].device)
        if data.coords is None:
            grid = {"implied_grid": self.implied_grid, "grid_endpoint": self.grid_endpoint}
            return _changed(data, coords=coords, point_shape=self.point_shape, **grid)
        data = self._with_channel_axis(data)
        if squeezed(data.point_shape) != squeezed(self.point_shape):
            raise InputError(
                f"the data has no coordinates, and its outputs have {_by(data.point_shape)} points where "
                f"the model was fitted on {_by(self.point_shape)}; give coords (--coords)"
            )
        return _changed(data, coords=coords, implied_grid=False)

    def _on_own_grid(self, data: Data) -> Data:
        if data.points > 1 and math.prod(self.point_shape) == 1 == self.channels:
            raise InputError(
                f"the outputs have {data.points} values for each function, but the model was fitted on 1; "
                "name the right array with --outputs"
            )
        result = self._with_channel_axis(data)
        endpoint = self.grid_endpoint or data.grid_endpoint
        if result is data and endpoint == data.grid_endpoint:
            return data
        coords = unit_grid(result.point_shape, endpoint).to(data.fields[0].device)
        return _changed(result, coords=coords, grid_endpoint=endpoint)

    def _with_channel_axis(self, data: Data) -> Data:
        """Take a grid's last axis for the channels, if the model has that many. Leaves `coords` stale."""
        if not len(data.channel_names) == 1 < self.channels or data.point_shape[-1:] != (self.channels,):
            return data
        if len(squeezed(data.point_shape)) <= len(squeezed(self.point_shape)):
            return data
        points = data.points // self.channels
        return _changed(
            data,
            values=None if data.values is None else data.values.reshape(len(data), points, self.channels),
            point_shape=data.point_shape[:-1],
            channel_axis=True,
            channel_names=self.channel_names,
        )

    def _with_channels(self, data: Data) -> Data:
        if not data.channel_names:
            return _changed(data, channel_names=self.channel_names, channel_axis=self.channel_axis)
        order = _order("outputs", data.channel_names, self.channel_names)
        values = data.values if data.values is None or order == sorted(order) else data.values[..., order]
        return _changed(data, values=values, channel_names=self.channel_names)


def _changed(data: Data, **attributes: Any) -> Data:
    result = copy.copy(data)
    vars(result).update(attributes)
    return result


def _order(role: str, given: tuple[str, ...], wanted: tuple[str, ...]) -> list[int]:
    """Where each of the model's arrays is: by name if the names are the same, or else by position."""
    if sorted(given) == sorted(wanted) and len(set(given)) == len(given):
        return [given.index(name) for name in wanted]
    misplaced = (name in wanted and name != other for name, other in zip(given, wanted, strict=False))
    if len(given) != len(wanted) or any(misplaced):
        what = "output channels" if role == "outputs" else role
        raise InputError(
            f"the data has {len(given)} {what} ({_few(given)}), but the model was fitted on "
            f"{len(wanted)} ({_few(wanted)}); give the same ones, with --{role} for each"
        )
    return list(range(len(given)))


def _few(names: tuple[str, ...]) -> str:
    return ", ".join(names[:6]) + (", …" if len(names) > 6 else "")


def _by(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, squeezed(shape) or (1,)))


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 1 <= value <= most


def _is_shape(value: Any, most: int) -> bool:
    listed = isinstance(value, tuple) and len(value) <= limits.MOST_AXES
    return listed and all(_is_count(size, most) for size in value) and math.prod(value) <= most


def _are_names(value: Any, most: int) -> bool:
    return isinstance(value, tuple) and 1 <= len(value) <= most and all(isinstance(n, str) for n in value)
