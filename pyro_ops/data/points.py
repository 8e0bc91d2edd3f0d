"""Which axes of the coordinates and the outputs are points, dimensions and channels."""

import math
from itertools import dropwhile
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyro_ops.data.arrays import first_position, require_finite, squeezed
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.limits import MAX_POINTS
from pyro_ops.errors import InputError

_USUAL_DIM = 4  # space and time; a longer last axis is sooner taken for points


class Points(NamedTuple):
    """One way to read an array of coordinates."""

    coords: Float[Tensor, "*functions points dim"]
    shape: tuple[int, ...]


class Arranged(NamedTuple):
    coords: Float[Tensor, "*functions points dim"]
    values: Float[Tensor, "functions points channels"]
    point_shape: tuple[int, ...]
    channel_axis: bool


def unit_grid(shape: tuple[int, ...], endpoint: bool) -> Float[Tensor, "points dim"]:
    """An axis of length one has no coordinate."""
    if math.prod(shape) > MAX_POINTS:
        raise InputError(f"the outputs' grid {shape} is above the limit of {MAX_POINTS} points; subsample it")
    axes = [torch.arange(n, dtype=torch.float64) / max(n - endpoint, 1) for n in squeezed(shape) or (1,)]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)


def on_grid(values: Tensor, endpoint: bool, channels_last: bool) -> Arranged:
    channel_axis = channels_last and values.ndim > 1
    shape = tuple(values.shape[1 : -1 if channel_axis else None])
    values = values.reshape(len(values), math.prod(shape), -1)
    return Arranged(unit_grid(shape, endpoint), values, shape, channel_axis)


def joined(coords: dict[str, Labelled], outputs: Labelled | None) -> Tensor:
    """One array from several: the axes of a grid, times and a mesh's nodes, or columns of one shape."""
    arrays = [torch.atleast_1d(array.values.double().squeeze()) for array in coords.values()]
    alike = len({array.shape for array in arrays}) == 1
    if alike and outputs is None and arrays[0].ndim == 1 and not all(a.columns for a in coords.values()):
        raise InputError(
            f"{' and '.join(coords)} could be the axes of a grid or the columns of a list of points; "
            "give one array of shape (points, dim), or pass --row-per-point"
        )
    if max(array.ndim for array in arrays) <= (1 if alike else 2) and not (alike and outputs is None):
        blocks = [array.reshape(len(array), -1) for array in arrays]
        blocks = [block.T if len(block) <= _USUAL_DIM < block.shape[1] else block for block in blocks]
        grid = (
            list(outputs.values.shape[1:]) if outputs else list(dropwhile(lambda n: n == 1, map(len, blocks)))
        )
        names = outputs.axes[1:] if outputs else ()
        along: list[int] = []
        for (name, array), block in zip(coords.items(), blocks, strict=True):
            fitting = [axis for axis, size in enumerate(grid) if size == len(block)]
            named = [a for a in fitting if names and names[a] in (*array.axes, name.rpartition("/")[2])]
            # Arrays that find their axis taken share it, as the columns of a list of nodes do.
            along += (named or [axis for axis in fitting if axis not in along] or fitting or [-1])[:1]
        used = sorted(set(along) - {-1})
        pairs = list(zip(along, blocks, strict=True))
        if used and all(
            (axis >= 0 or len(block) == 1) and block.shape[1] <= _USUAL_DIM for axis, block in pairs
        ):
            blocks = [b.reshape(*(len(b) if a == axis else 1 for a in used), -1) for axis, b in pairs]
            shape = (1, *(grid[axis] for axis in used), -1)  # the first axis says that all functions share it
            return torch.cat([block.expand(shape) for block in blocks], -1)
    if not alike:
        shapes = ", ".join(f"{name} {tuple(array.values.shape)}" for name, array in coords.items())
        raise InputError(
            f"the coordinates {shapes} do not fit outputs of shape {outputs and tuple(outputs.values.shape)};"
            " give one for each axis of the outputs, or arrays of one shape"
        )
    return torch.stack(arrays, -1)


def _is_grid(coords: Tensor) -> bool:
    """Whether each coordinate changes along one axis only, and each axis changes one."""
    changes = [coords.diff(dim=axis).ne(0).flatten(0, -2).any(0) for axis in range(coords.ndim - 1)]
    table = torch.stack(changes)
    return bool((table.sum(0) <= 1).all() and (table.sum(1) == 1).all())


def readings(coords: Tensor, functions: int) -> list[Points]:
    """Every way to read the coordinates, the likeliest first."""
    if coords.ndim == 1:
        return [Points(coords[:, None], (len(coords),))]
    leading, dim = tuple(coords.shape[:-1]), coords.shape[-1]
    shared = Points(coords.reshape(-1, dim), leading)
    found = []
    if len(coords) in (1, functions) and coords.ndim > 2:
        own = coords.reshape(len(coords), -1, dim)
        found.append(Points(own if len(coords) > 1 else own[0], leading[1:]))
    gridded = bool(found) and dim == len(leading) and _is_grid(coords)
    found.insert(0 if gridded else len(found), shared)
    if len(coords) in (1, functions):  # points on a line, with no axis for the dimension
        own = coords.reshape(len(coords), -1, 1)
        if len(squeezed(coords.shape[1:])) == 1:
            line = Points(own if len(coords) > 1 else own[0], (own.shape[1],))
            found.insert(0 if dim > _USUAL_DIM else len(found), line)
    return found


def without_outputs(name: str, coords: Tensor, functions: int) -> Points:
    points = readings(coords, functions)[0]
    stacked = len(coords) > 1 and points.coords.ndim == 2 and len(squeezed(points.shape)) > 1
    if stacked and not _is_grid(points.coords.view(*squeezed(points.shape), -1)):
        raise InputError(
            f"axis 0 of {name} has {len(coords)} functions, but the inputs have {functions}; "
            "give coordinates for each function, or one shared array of shape (points, dim)"
        )
    return points


def _fitted(points: Points, values: Tensor, channels_first: bool) -> Arranged | None:
    given = tuple(values.shape[1:])
    count = points.coords.shape[-2]
    if channels_first:
        if len(squeezed(given)) < 2 or squeezed(given)[1:] != squeezed(points.shape):
            return None
        values = values.reshape(len(values), -1, count).transpose(1, 2).contiguous()
        return Arranged(points.coords, values, squeezed(points.shape), True)
    for shape in (given[:-1], given) if len(given) > 1 else (given, ()):
        if math.prod(shape) != count or (not shape and points.coords.shape[-1] > _USUAL_DIM):
            continue
        if squeezed(shape) != squeezed(points.shape):
            # Flat outputs follow a grid in row-major order; flat coordinates must prove that they do.
            flat_outputs = len(squeezed(shape)) == 1 and points.coords.shape[-1] >= len(points.shape)
            if not (
                flat_outputs
                or (points.coords.ndim == 2 and _is_grid(points.coords.view(*squeezed(shape), -1)))
            ):
                continue
        return Arranged(points.coords, values.reshape(len(values), count, -1), shape, shape != given)
    return None


def at_coords(coords_name: str, coords: Tensor, name: str, values: Tensor) -> Arranged:
    candidates = readings(coords, len(values))
    tries = [(points, channels_first) for channels_first in (False, True) for points in candidates]
    if 1 < len(coords) <= min(_USUAL_DIM, coords[0].numel() - 1) and coords.ndim in (2, len(coords) + 1):
        tries.append(
            (Points(coords.flatten(1).T.contiguous(), tuple(coords.shape[1:])), False)
        )  # as np.mgrid
    for points, channels_first in tries:
        if arranged := _fitted(points, values, channels_first):
            return arranged
    shapes = f"{name} has shape {tuple(values.shape)} and {coords_name} has shape {tuple(coords.shape)}"
    points_given = (squeezed(values.shape[1:]) or (1,))[0]
    points_known = candidates[0].coords.shape[-2]
    cause = f"axis 1 of {name} has {points_given} points, but {coords_name} has {points_known}"
    fix = "give coordinates as (points, dim) or (functions, points, dim), and one output at each point"
    if coords.ndim == 3 and coords.shape[1] == points_given and len(coords) not in (1, len(values)):
        cause = f"axis 0 of {coords_name} has {len(coords)} functions, but {name} has {len(values)}"
    elif points_known == math.prod(values.shape[1:]):
        cause = f"the {points_known} points do not run along the outputs' grid in row-major order"
        fix = f"reshape {name} to (functions, points), in the order of {coords_name}"
    elif len(coords) == len(values) and values.ndim == 2:
        fix += "; or, if each row is one point and the columns are channels, pass --row-per-point"
    raise InputError(f"{cause} ({shapes}); {fix}")


def settled(
    name: str, coords: Tensor, values: Tensor | None
) -> tuple[Float[Tensor, "*functions points dim"], Bool[Tensor, "functions points"] | None]:
    """The coordinates without NaN, and a mask of the padding. They are shared if all functions agree."""
    fix = "NaN may only fill out a function with fewer points, in all its coordinates and outputs"
    require_finite(name, coords, fix, nan_allowed=coords.ndim == 3)
    if coords.ndim == 2:
        return coords, None
    missing = coords.isnan()
    if not missing.any():
        return coords[0] if bool((coords == coords[:1]).all()) else coords, None
    padding = missing.any(-1)
    stray = padding & ~missing.all(-1)
    if values is not None:
        stray |= padding & ~values.isnan().all(-1)
    if padding.all():
        stray = padding
    if stray.any():
        raise InputError(f"{name}{first_position(stray)} is NaN; {fix}")
    return torch.where(missing, coords[tuple(first_position(~padding))], coords), padding
