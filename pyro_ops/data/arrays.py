"""From whatever users hold numbers in, to tensors on the CPU."""

import cmath
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool
from scipy import sparse
from torch import Tensor

from pyro_ops.data.limits import MAX_AXES, MAX_NUMBERS
from pyro_ops.errors import InputError


def squeezed(shape: Iterable[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def is_list(value: Any) -> bool:
    """MATLAB's cell arrays and NumPy's object arrays are lists too."""
    objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    return objects or isinstance(value, list | tuple)


def _has_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def by_name(role: str, given: Any, functions: int | None = None) -> dict[str, Any]:
    """A dict or a tuple holds several arrays. A list holds one array's rows, unless it cannot."""
    if isinstance(given, Mapping):
        if not given:
            raise InputError(f"{role} is an empty dict; give at least one array")
        return {str(name): array for name, array in given.items()}
    several = isinstance(given, tuple | list) and len(given) > 0 and all(map(_has_rows, given))
    if several and isinstance(given, list):
        lengths = {len(item) for item in given}
        unlike = len({item.shape for item in given if hasattr(item, "shape")}) > 1
        several = len(given) != functions and (lengths == {functions} or (unlike and len(lengths) == 1))
    if several:
        return {f"{role}{number}": array for number, array in enumerate(given)}
    return {role: given}


def device_of(given: Any) -> torch.device | None:
    """The accelerator that any of the tensors is on."""
    if isinstance(given, Tensor):
        return None if given.is_cpu else given.device
    if isinstance(given, Mapping):
        given = tuple(given.values())
    if isinstance(given, list):
        given = tuple(given[:1])
    return next(filter(None, map(device_of, given)), None) if isinstance(given, tuple) else None


def as_array(name: str, value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        try:
            value = value.detach().cpu().to_dense()
            return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"{name} is not a plain tensor; convert it to a dense float tensor") from error
    if sparse.issparse(value):
        return value.toarray()
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biuf" and np.ma.is_masked(value):
        return np.where(value.mask, np.nan, value.data)
    if is_list(value) and len(value) and all(map(_has_rows, value)):
        rows = [as_array(name, row) for row in value]
        for number, row in enumerate(rows):
            if row.shape != rows[0].shape:
                raise InputError(
                    f"{name}[{number}] has shape {row.shape}, but {name}[0] has {rows[0].shape}; "
                    "give every function the same sensors, or a dict for several inputs"
                )
        return np.stack(rows)
    try:
        return np.asarray(value.tolist() if is_list(value) and isinstance(value, np.ndarray) else value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers ({error})") from error


def _numbers(name: str, value: Any) -> np.ndarray:
    array = as_array(name, value)
    if array.dtype.kind not in "biufc":
        held = "text" if array.dtype.kind in "SUT" else f"{array.dtype} values"
        raise InputError(f"{name} holds {held}; give an array of numbers")
    if array.ndim == 0:
        raise InputError(f"{name} is a single number; give an array with a row for each function or point")
    if array.ndim > MAX_AXES:
        raise InputError(f"{name} has {array.ndim} axes; reshape it to at most {MAX_AXES}")
    return array


def as_tensor(name: str, value: Any) -> Tensor:
    """Float32, float64, complex128, uint8 (for bool too) or int64. Memory is shared where torch allows it."""
    plain = type(value) is Tensor and value.layout == torch.strided and 0 < value.ndim <= MAX_AXES
    if plain and value.dtype in (torch.float32, torch.float64) and value.numel() and not value.is_meta:
        # Not through NumPy, which cannot read a tensor inside `torch.func.grad`.
        return value.detach().cpu().resolve_neg().flatten().contiguous().view(value.shape)
    array = _numbers(name, value)
    if array.size == 0:
        raise InputError(f"{name} is empty, with shape {array.shape}; give at least one value on each axis")
    dtype: type = np.complex128 if array.dtype.kind == "c" else np.int64
    if array.dtype.kind == "f":
        dtype = np.float32 if array.itemsize <= 4 else np.float64
    elif array.dtype.kind in "bu" and array.itemsize == 1:
        dtype = np.uint8
    array = np.require(array, dtype, ["C", "A", "W", "E"])
    # NumPy calls an array contiguous whatever the stride of an axis of length one; torch does not.
    return torch.from_numpy(array.reshape(-1).reshape(array.shape) if array.size > 1 else array.copy())


def floating(tensor: Tensor) -> Tensor:
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor
    return tensor.float() if tensor.dtype == torch.uint8 else tensor.double()


def padded(name: str, value: Any) -> tuple[Tensor, list[int] | None]:
    """A list of arrays of different lengths is filled out with NaN, and the lengths are returned."""
    listed = is_list(value) and len(value) > 0 and all(map(_has_rows, value))
    if not listed or len({len(row) for row in value}) == 1:
        return as_tensor(name, value), None
    rows = [_numbers(f"{name}[{number}]", row) for number, row in enumerate(value)]
    longest = max(rows, key=len)
    require_paddable(len(rows), len(longest), longest[0].size)
    dtype = np.result_type(np.float32, *{row.dtype for row in rows})
    result = np.full((len(rows), *longest.shape), np.nan, dtype)
    for number, row in enumerate(rows):
        if len(row) and row.shape[1:] != longest.shape[1:]:
            raise InputError(
                f"{name}[{number}] has shape {row.shape}, but another function's has {longest.shape}; "
                "only the first axis, the points, may differ"
            )
        result[number, : len(row)] = row.reshape(len(row), *longest.shape[1:])
    return as_tensor(name, result), [len(row) for row in rows]


def require_paddable(functions: int, points: int, width: int) -> None:
    if functions * points * width > MAX_NUMBERS:
        raise InputError(
            f"filling {functions} functions out to the longest one's {points} points would take too much "
            "memory; thin out the longest functions"
        )


def first_position(where: Bool[Tensor, "..."]) -> list[int]:
    return [int(index) for index in np.unravel_index(where.numpy().argmax(), where.shape)]


def require_finite(
    name: str, tensor: Tensor, fix: str, nan_allowed: bool = False, ids: Any = None, columns: Any = ()
) -> None:
    if tensor.dtype == torch.uint8 or cmath.isfinite(tensor.sum().item()):  # one pass, and no temporary array
        return
    bad = tensor.isinf() if nan_allowed else ~tensor.isfinite()
    if bad.any():
        position = first_position(bad)
        what = "NaN" if tensor[tuple(position)].isnan() else "infinite"
        what += f" in {columns[position[-1] * (len(columns) > 1)].name}" if columns else ""
        raise InputError(f"{name}{position} is {what}{f' (id {ids[position[0]]})' if ids else ''}; {fix}")
