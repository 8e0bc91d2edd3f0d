"""Inputs on a finer or coarser grid than a model's, brought to its own."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data, Signature
from pyro_ops.data.arrays import squeezed
from pyro_ops.data.columns import decode, encode
from pyro_ops.data.matching import without_stated_coords
from pyro_ops.models.grid import MIN_SIDE, Grid, Shape, grid_position, nodes, on_grid


def regridded(data: Data, signature: Signature, grid: Grid, coords: Float[Tensor, "points dim"]) -> Data:
    """`data` with its fields interpolated to `grid`, whose points are `coords`. Without points of its own,
    it gets those of its fields. Anything else is returned as it is, for the signature to judge."""
    if data.encoded:
        return data
    data = without_stated_coords(signature, data)
    shapes = dict(zip(signature.input_names, signature.given_shapes, strict=True))
    names = data.input_names if set(data.input_names) == set(shapes) else signature.input_names
    if len(names) != len(data.fields):
        return data
    pairs = [(tuple(field.shape[1:]), shapes[name]) for field, name in zip(data.fields, names, strict=True)]
    moved = [pair for pair in pairs if squeezed(pair[0]) != squeezed(pair[1])]
    if not moved or not all(grid_position(wanted, grid.shape) for _, wanted in moved):
        return data
    asked = None if data.implied_grid or data.coords is None else encode(data.coords, signature.coord_columns)
    own = Grid.of(asked)
    own = own if own and own.columns == grid.columns and grid_position(moved[0][0], own.shape) else None
    shape = own.shape if own else _grid_within(*moved[0], grid.shape)
    if shape is None or not all(_channels(a, shape) == _channels(b, grid.shape) for a, b in moved):
        return data

    coords = coords.to(data.fields[0].device)
    closed = signature.grid_endpoint or not signature.implied_grid
    ends = [int(p < n if p else closed) for n, p in zip(grid.shape, grid.periods, strict=True)]
    periods = tuple(size - end if p else 0 for size, end, p in zip(shape, ends, grid.periods, strict=True))
    given = Grid(shape, grid.columns, periods)
    if own and asked is not None:
        points = asked.double()
    else:  # the same extent, more finely or coarsely divided
        ratios = [(n - end) / (m - end) for n, m, end in zip(grid.shape, shape, ends, strict=True)]
        offsets = nodes(shape).to(coords) * coords.new_tensor(ratios) * grid.spacing(coords)
        points = coords[0] + offsets[:, torch.tensor(grid.columns).argsort()]
    cells = given.cells(coords, points)

    def resampled(field: Tensor, wanted: Shape) -> Tensor:
        if squeezed(tuple(field.shape[1:])) == squeezed(wanted):
            return field
        values = on_grid(field if field.is_floating_point() else field.float(), shape).mT
        low = values.amin(-1, keepdim=True)
        result = given.interpolate(values, cells)
        # Overshoot at a jump must not turn a positive coefficient negative.
        result = torch.where((low >= 0) & (result < low), low, result)
        return (result if grid_position(wanted, grid.shape) == "first" else result.mT).reshape(-1, *wanted)

    fields = tuple(resampled(field, wanted) for field, (_, wanted) in zip(data.fields, pairs, strict=True))
    data = data.replace(fields=fields, input_grid=shape, assumed_extent=own is None)
    if data.coords is None or (
        data.implied_grid and not signature.implied_grid and data.points == len(points)
    ):
        point_shape = shape if len(squeezed(signature.point_shape)) == len(shape) else (len(points),)
        points = decode(points, signature.coord_columns)
        return data.replace(coords=points, point_shape=point_shape, implied_grid=False)
    return data


def _channels(input_shape: Shape, grid: Shape) -> int | None:
    return math.prod(input_shape) // math.prod(grid) if grid_position(input_shape, grid) else None


def _grid_within(given: Shape, wanted: Shape, grid: Shape) -> Shape | None:
    """The axes of `given` that stand where the grid does in `wanted`."""
    given, wanted = squeezed(given), squeezed(wanted)
    start = int(grid_position(wanted, grid) == "first")
    if len(given) != len(wanted) or wanted[start : start + len(grid)] != grid:
        return None
    shape = given[start : start + len(grid)]
    return shape if min(shape) >= MIN_SIDE else None
