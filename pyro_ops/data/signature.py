"""The shapes, names and transforms that a model was built for, and the check of new data against them."""

import base64
import io
import math
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import limits, matching
from pyro_ops.data.arrays import first_position
from pyro_ops.data.columns import Column, Columns, decode, encode, stretched
from pyro_ops.data.dataset import Data
from pyro_ops.errors import InputError


@dataclass(frozen=True)
class Signature:
    """Everything about a data set that a model's architecture depends on. It is stored as JSON."""

    input_shapes: tuple[tuple[int, ...], ...]  # as the model reads them, with an indicator a category
    input_names: tuple[str, ...]
    channel_names: tuple[str, ...]
    dim: int
    point_shape: tuple[int, ...]
    shared_coords: bool
    implied_grid: bool
    grid_endpoint: bool
    channel_axis: bool
    classes: int | None  # where the outputs can be read as labels
    input_columns: tuple[Columns, ...] = ()  # for each input: its columns, or one for the whole array
    coord_columns: Columns = ()
    output_columns: Columns = ()
    channels_first: bool = False
    packed_mesh: str = field(default="", repr=False)  # a compressed .npz in base 64
    missing_sensors: bool = False

    def __post_init__(self) -> None:
        """What cannot be loaded again is not built in the first place."""
        shapes, names = self.input_shapes, self.input_names
        valid = {
            "inputs": isinstance(shapes, tuple)
            and _are_names(names, limits.MAX_INPUTS)
            and len(shapes) == len(names),
            "sensors": isinstance(shapes, tuple)
            and all(_is_shape(shape, limits.MAX_SENSORS) and shape for shape in shapes)
            and sum(map(math.prod, shapes)) <= limits.MAX_SENSORS,
            "channels": _are_names(self.channel_names, limits.MAX_CHANNELS),
            "coordinate dimensions": _is_count(self.dim, limits.MAX_DIM),
            "points": _is_count(self.dim, limits.MAX_DIM)
            and _is_shape(self.point_shape, 4 * limits.MAX_POINTS // max(self.dim, 4)),
            "classes": self.classes is None or _is_count(self.classes, limits.MAX_CLASSES),
        }
        for what, holds in valid.items():
            if not holds:
                raise InputError(f"the number of {what} is malformed, or above the limit for a model")
        flags = (self.shared_coords, self.implied_grid, self.grid_endpoint, self.channel_axis)
        if not all(isinstance(flag, bool) for flag in flags):
            raise InputError("the model's signature is malformed: its flags must be true or false")
        unnamed = {
            "input_columns": tuple((Column(name),) for name in names),
            "coord_columns": Column("x").numbered(self.dim),
            "output_columns": tuple(map(Column, self.channel_names)),
        }
        for name, default in unnamed.items():
            if len(getattr(self, name)) != len(default):
                object.__setattr__(self, name, default)

    @property
    def channels(self) -> int:
        return len(self.channel_names)

    @property
    def columns(self) -> tuple[Columns, ...]:
        return (*self.input_columns, self.coord_columns, self.output_columns)

    @property
    def mesh(self) -> dict[str, np.ndarray] | None:
        """The training mesh, as `Data.mesh` holds it."""
        return dict(np.load(io.BytesIO(base64.b64decode(self.packed_mesh)))) if self.packed_mesh else None

    @classmethod
    def of(cls, data: Data) -> "Signature":
        if data.values is None or data.coords is None:
            raise InputError("the data has no outputs to learn from; name them with --outputs")
        if not len(data):
            raise InputError("the data has no functions to learn from; select at least one")
        if ragged := data.ragged_inputs:
            raise InputError(f"{ragged[0]} is a field on meshes that differ in size; use --model shape")
        if data.only_meshes:
            raise InputError("only --model shape learns from meshes alone; use it, or give --inputs")
        coord_columns, packed = data.coord_columns, io.BytesIO()
        if not data.encoded:
            coord_columns = tuple(map(stretched, coord_columns, data.coords.flatten(0, -2).T))
            for column in (column for columns in data.input_columns for column in columns):
                if len(column.categories) > max(len(data) / 2, 4):
                    raise InputError(
                        f"{column.name} holds text such as {column.categories[0]!r}, with too few repeats "
                        "for categories; write plain numbers in it, or leave it out of --inputs"
                    )
        if data.mesh:
            np.savez_compressed(packed, **data.mesh)  # type: ignore[arg-type]
        inputs = zip(data.fields, data.input_columns, strict=False)
        return cls(
            input_shapes=tuple((*(f if data.encoded else encode(f[:1], c)).shape[1:],) for f, c in inputs),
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
            else int(data.labels.max().clamp(0, limits.MAX_CLASSES - 1)) + 1,
            input_columns=data.input_columns,
            coord_columns=coord_columns,
            output_columns=data.output_columns,
            channels_first=data.channels_first,
            packed_mesh=base64.b64encode(packed.getvalue()).decode(),
            missing_sensors=data.missing_sensors,
        )

    @classmethod
    def from_json(cls, stored: Any) -> "Signature":
        def frozen(value: Any, depth: int = 4) -> Any:
            nested = depth and isinstance(value, list | tuple)
            return tuple(frozen(item, depth - 1) for item in value) if nested else value

        needed = [field.name for field in fields(cls) if field.default is MISSING]
        if not isinstance(stored, dict) or not {*needed} <= {*stored} <= {f.name for f in fields(cls)}:
            raise InputError(f"the model's signature is malformed: it must hold {', '.join(needed)}")
        values = {name: frozen(value) for name, value in stored.items()}
        values["input_columns"] = tuple((*map(Column.from_json, c),) for c in values.get("input_columns", ()))
        for key in ("coord_columns", "output_columns"):
            values[key] = tuple(map(Column.from_json, values.get(key, ())))
        return cls(**values)

    def conform(self, data: Data, default_coords: Tensor | None) -> Data:
        """`data` as this model reads it, transforms applied, or an `InputError` that says how it differs.

        Data without coordinates gets `default_coords`, the shared points of the training set, unless
        its outputs are a grid as the model's were. Data that conforms already is returned itself, cheaply.
        """
        if data.encoded and data.columns == self.columns and data.coords is not None:
            return data
        data = matching.inputs(self, matching.without_stated_coords(self, self.restore(data)))
        borrowed = data.coords is None or (data.implied_grid and not self.implied_grid)
        data = matching.channels(self, matching.points(self, data, default_coords))
        if not any(column.transformed for columns in self.columns for column in columns):
            return data

        def encoded(values: Any, columns: Columns) -> Any:
            for column, part in zip(columns, values.chunk(len(columns), -1), strict=True):
                if column.log and (part <= 0).any():
                    raise InputError(
                        f"{column.name}{first_position(part.cpu() <= 0)} is {float(part[part <= 0][0]):g}, "
                        "but its logarithm is fitted; give values above 0, or fit without --log"
                    )
            return encode(values, columns)

        return data.replace(
            fields=tuple(map(encoded, data.fields, self.input_columns)),
            coords=data.coords if borrowed else encoded(data.coords, self.coord_columns),
            values=None if data.values is None else encoded(data.values, self.output_columns),
            coord_columns=self.coord_columns,
            encoded=True,
        )

    @staticmethod
    def restore(data: Data) -> Data:
        """Conformed data in the user's terms again."""
        if not data.encoded:
            return data
        return data.replace(
            fields=tuple(map(decode, data.fields, data.input_columns)),
            coords=None if data.coords is None else decode(data.coords, data.coord_columns),
            values=None if data.values is None else decode(data.values, data.output_columns),
            encoded=False,
        )

    @property
    def given_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The inputs' shapes as the user gives them, with one number for a category."""
        inputs = zip(self.input_columns, self.input_shapes, strict=True)
        return tuple((len(own),) if any(c.categories for c in own) else shape for own, shape in inputs)

    @property
    def flat_inputs(self) -> Columns:
        """A column for each number or word that the user gives for one function."""
        inputs = zip(self.input_columns, self.input_shapes, strict=True)
        return tuple(column for item in inputs for column in matching.flat(*item))

    def encode_inputs(self, table: Float[Tensor, "functions flat_inputs"]) -> tuple[Tensor, ...]:
        """The model's fields, from a row of the user's values for each function."""
        inputs = list(zip(self.input_columns, self.input_shapes, strict=True))
        parts = table.split([len(matching.flat(*item)) for item in inputs], -1)
        return tuple(
            encode(part, c).reshape(-1, *shape) for part, (c, shape) in zip(parts, inputs, strict=True)
        )

    def decode_inputs(self, fields: tuple[Tensor, ...]) -> Float[Tensor, "functions flat_inputs"]:
        """The inverse of `encode_inputs`."""
        return torch.cat([part.flatten(1) for part in map(decode, fields, self.input_columns)], -1)

    def input_table(self, fields: tuple[Tensor, ...]) -> dict[str, np.ndarray]:
        """The model's fields under the user's column names, with words for categories."""
        table = zip(self.flat_inputs, self.decode_inputs(fields).numpy(force=True).T, strict=True)
        return {c.name: np.array(c.categories)[v.astype(int)] if c.categories else v for c, v in table}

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


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 1 <= value <= most


def _is_shape(value: Any, most: int) -> bool:
    listed = isinstance(value, tuple) and len(value) <= limits.MAX_AXES
    return listed and all(_is_count(size, most) for size in value) and math.prod(value) <= most


def _are_names(value: Any, most: int) -> bool:
    return isinstance(value, tuple) and 1 <= len(value) <= most and all(isinstance(n, str) for n in value)
