"""The shapes that a model was built for, and the check of new data against them."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyro_ops.data.dataset import Data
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

    @property
    def channels(self) -> int:
        return len(self.channel_names)

    @classmethod
    def of(cls, data: Data) -> "Signature":
        if data.values is None or data.coords is None:
            raise InputError("the data has no outputs to learn from; name them with --outputs")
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
            classes=None if data.labels is None else int(data.labels.max()) + 1,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Signature":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return cls(**{name: frozen(value) for name, value in stored.items()})

    def conform(self, data: Data, default_coords: Tensor | None) -> Data:
        """`data` as this model reads it, or an `InputError` that says how it differs.

        Data with neither coordinates nor outputs gets `default_coords`, the shared points of the
        training set. Data that conforms already is returned itself, cheaply.
        """
        if data.coords is None and default_coords is not None:
            data = data[:]
            data.coords, data.point_shape = default_coords, self.point_shape
        if data.values is None and data.channel_axis != self.channel_axis:
            data = data[:]
            data.channel_axis = self.channel_axis
        return data
