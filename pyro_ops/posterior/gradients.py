"""Carrying the gradients of a caller's tensors through `Data`, which holds only their values."""

from typing import Any

import torch
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.arrays import by_name
from pyro_ops.errors import InputError


def with_gradients(data: Data, inputs: Any) -> Data | None:
    """`data`, which was made from `inputs`, with their tensors for its fields. None if they hold none."""
    if isinstance(inputs, Data):
        return None
    given = {name: _stacked(array) for name, array in by_name("inputs", inputs).items()}
    if not any(isinstance(array, Tensor) for array in given.values()):
        return None
    return data.replace(fields=tuple(map(_field, given, given.values(), data.fields)))


def _stacked(array: Any) -> Any:
    rows = isinstance(array, list | tuple) and all(isinstance(row, Tensor) for row in array)
    return torch.stack(list(array)) if rows else array


def _field(name: str, array: Any, field: Tensor) -> Tensor:
    if not isinstance(array, Tensor):
        return field
    live = (torch.view_as_real(array.resolve_conj()) if array.is_complex() else array).to_dense().to(field)
    if live.numel() == field.numel() and live.reshape(field.shape).allclose(field, 0, 0, equal_nan=True):
        return live.reshape(field.shape)
    if array.requires_grad:
        raise InputError(f"a gradient needs a row of {name} for each function, along axis 0")
    return field
