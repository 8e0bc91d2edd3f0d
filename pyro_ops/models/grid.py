"""Regular grids: recognising one, laying inputs on it, and interpolating between its nodes."""

import itertools
import math
from dataclasses import dataclass

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from pyro_ops.data.arrays import squeezed

Shape = tuple[int, ...]
Cells = Float[Tensor, "points axes"]  # positions in units of the spacing, from the first node
OnGrid = Shaped[Tensor, "functions points channels"]

MIN_SIDE, MAX_AXES, MAX_CHANNELS = 4, 3, 64
_TOLERANCE = 0.01  # of the spacing, for coordinates that were rounded in a file
_SEAM = 2.0  # times the roughest place inside
_STENCILS = {True: 6, False: 4}  # by periodicity: at an edge, a longer one would oscillate


@dataclass(frozen=True)
class Grid:
    """Points in row-major order."""

    shape: Shape
    columns: Shape  # of the coordinates, for each axis
    periods: Shape  # in cells: the size, one less if the last node repeats the first, or 0 for none

    @classmethod
    def of(cls, coords: Float[Tensor, "*functions points dim"] | None) -> "Grid | None":
        """The evenly spaced grid that shared coordinates form, if they do. No axis is periodic yet."""
        if coords is None or coords.ndim != 2 or coords.shape[1] > MAX_AXES or len(coords) < MIN_SIDE:
            return None
        coords = coords.double().cpu()
        moved = (coords - coords[0]).abs() > _TOLERANCE * coords.diff(dim=0).abs().amax(0) / len(coords)
        strides, columns = moved.int().argmax(0).sort(descending=True)
        bounds = [len(coords), *strides.tolist()]
        shape = tuple(outer // max(inner, 1) for outer, inner in itertools.pairwise(bounds))
        if bounds[-1] != 1 or min(shape) < MIN_SIDE or math.prod(shape) != len(coords):
            return None
        grid = cls(shape, tuple(columns.tolist()), (0,) * len(shape))
        return grid if ((grid.cells(coords, coords) - nodes(shape)).abs() < _TOLERANCE).all() else None

    def spacing(self, coords: Float[Tensor, "points dim"]) -> Float[Tensor, " axes"]:
        """From the grid's own coordinates."""
        return (coords[-1] - coords[0])[list(self.columns)] / (coords.new_tensor(self.shape) - 1)

    def cells(self, locations: Float[Tensor, "asked dim"], coords: Float[Tensor, "points dim"]) -> Cells:
        cells = (locations - coords[0])[:, list(self.columns)] / self.spacing(coords)
        return torch.where((cells - cells.round()).abs() < _TOLERANCE, cells.round(), cells)

    def interpolate(self, values: Float[Tensor, "... points"], cells: Cells) -> Float[Tensor, "... asked"]:
        """By a local polynomial along each axis, so that a shock disturbs only its neighbours."""
        stencils = []
        for axis, (size, period, place) in enumerate(zip(self.shape, self.periods, cells.T, strict=True)):
            count = 1 if torch.equal(place, place.round().clamp(0, size - 1)) else _STENCILS[bool(period)]
            place = place if period else place.clamp(-1, size)
            first = place.floor().long() - (count - 1) // 2
            first = first if period else first.clamp(0, size - count)
            stride, stencil = math.prod(self.shape[axis + 1 :]), []
            for node in range(count):
                factors = (
                    (place - first - other) / (node - other) for other in range(count) if other != node
                )
                weight = math.prod(factors, start=torch.ones_like(place))
                stencil.append(((first + node) % (period or size) * stride, weight))
            stencils.append(stencil)
        total = values.new_zeros(())
        for corner in itertools.product(*stencils):
            indices, weights = zip(*corner, strict=True)
            weight = torch.stack(weights).prod(0).to(values.dtype)
            total = total + weight * values.index_select(-1, torch.stack(indices).sum(0))
        return total

    def midpoint_error(self, values: OnGrid) -> Float[Tensor, "axes channels"]:
        """How far interpolation may be off half way between nodes: the size of a cubic's error term."""
        values = values.unflatten(1, self.shape)
        terms = [values.diff(n=min(4, size - 1), dim=axis) for axis, size in enumerate(self.shape, 1)]
        powers = torch.stack([term.square().flatten(0, -2).nanmean(0) for term in terms])
        return 3 / 128 * powers.nan_to_num().sqrt()


def nodes(shape: Shape) -> Cells:
    return torch.stack(torch.unravel_index(torch.arange(math.prod(shape)), shape), 1).double()


def grid_position(input_shape: Shape, grid: Shape) -> str | None:
    """Where an input's channels are, "first" or "last", if it lies on the grid, whole or flattened."""
    shape = squeezed(input_shape)
    for points in (grid, (math.prod(grid),)):
        if shape == points or (shape[:-1] == points and shape[-1] <= MAX_CHANNELS):
            return "last"
        if shape[1:] == points and shape[0] <= MAX_CHANNELS:
            return "first"
    return None


def on_grid(field: Shaped[Tensor, "functions *sensors"], grid: Shape) -> OnGrid:
    """An input as channels at each point. One that is not on the grid has a single point."""
    position, points = grid_position(tuple(field.shape[1:]), grid), math.prod(grid)
    if position == "first":
        return field.reshape(len(field), -1, points).mT
    return field.reshape(len(field), points if position else 1, -1)


def found_periods(shape: Shape, fields: list[OnGrid]) -> Shape:
    """An axis is periodic if every field is as smooth across its two ends as it is anywhere inside."""

    def is_seamless(lines: Float[Tensor, "lines size channels"]) -> bool:
        roughness = (lines.roll(1, 1) - 2 * lines + lines.roll(-1, 1)).square().nanmean(0).nan_to_num()
        return bool((roughness[[0, -1]] <= _SEAM * roughness[1:-1].amax(0)).all())

    def period(axis: int) -> int:
        each = [f.double().unflatten(1, shape).movedim(axis + 1, -2).flatten(0, -3) for f in fields]
        repeats = all(
            (lines[:, 0] - lines[:, -1]).abs().nansum() <= 1e-3 * (lines[:, 0] - lines[:, 1]).abs().nansum()
            for lines in each
        )
        size = shape[axis] - repeats
        return size if all(is_seamless(lines[:, :size]) for lines in each) else 0

    return tuple(map(period, range(len(shape))))
