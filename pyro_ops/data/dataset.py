"""`Data`: functions, the points at which they were observed, and what was seen there."""

import copy
import re
from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from pyro_ops.data.arrays import device_of
from pyro_ops.data.columns import Column, Columns
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.layout import Layout, arrange
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, few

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

    Arrays may be NumPy arrays, tensors, lists, or pandas or xarray objects. Bad data raises `InputError`.

    Args:
        inputs: `(functions, sensors…)`, or a dict or tuple of such arrays for several inputs.
        coords: `(points, dim)`, `(functions, points, dim)`, a list with an array for each function,
            or a dict or tuple with an array for each dimension. Without it the outputs are a grid.
        outputs: `(functions, points)` or `(functions, points, channels)`, or a dict or tuple of such
            arrays for several channels. NaN means not observed.
        grid_endpoint: a grid's coordinates are i/(n−1), not i/n.
        channels_last, channels_first: the outputs' last axis, or their axis 1, is channels.
        runs_last: the last axis counts the functions.
        row_per_point: each row of every array is one point, and rows with equal inputs are one
            function. Needed only where the shapes and the repeats do not show it.
        log: the inputs, coordinates or outputs, by name, whose logarithm a model should fit.
        keep_outliers: fit runs that look diverged, and values that look like markers, as they are.
        missing: the numbers that stand in the outputs where there is no result, such as -1.
        one_curve: a table's columns of results are the samples of one curve, however unlike they are.
        missing_sensors: NaN in the inputs means that a sensor gave no reading. A model that is built from
            such data, even if it holds no NaN, also takes inputs with gaps when it predicts.
        unknowns: the names of output channels that were never observed, for residuals to determine. They
            follow any `outputs`.
    """

    @plain_torch()
    def __init__(
        self,
        inputs: Any,
        coords: Any = None,
        outputs: Any = None,
        *,
        grid_endpoint: bool = False,
        channels_last: bool = False,
        channels_first: bool = False,
        runs_last: bool = False,
        row_per_point: bool = False,
        log: str | Iterable[str] = (),
        keep_outliers: bool = False,
        missing: float | Iterable[float] = (),
        one_curve: bool = False,
        missing_sensors: bool = False,
        unknowns: str | Iterable[str] = (),
    ) -> None:
        super().__init__(grid_endpoint=bool(grid_endpoint), channel_axis=channels_last or channels_first)
        self.channels_first, self.keep_outliers = bool(channels_first), keep_outliers
        self.missing_sensors = bool(missing_sensors)
        markers = list(missing) if isinstance(missing, Iterable) else [missing]
        if not all(isinstance(marker, Real) for marker in markers):
            raise InputError(f"missing takes numbers, not {missing!r}")
        arrange(self, (inputs, coords, outputs), runs_last, row_per_point, one_curve, markers)
        if names := [unknowns] if isinstance(unknowns, str) else list(unknowns):
            self._add_unknowns(names)
        for name in [log] if isinstance(log, str) else log:
            self._ask_for_log(name)
        if device := device_of((inputs, coords, outputs)):
            vars(self).update(vars(self.to(device)))

    def _add_unknowns(self, names: list[str]) -> None:
        every = [*(column.name for column in self.output_columns), *names]
        if not all(isinstance(name, str) for name in names) or len(set(every)) < len(every):
            raise InputError(f"unknowns takes a new name for each channel, not {names!r}")
        if self.coords is None:
            raise InputError("unknowns need the points at which to predict them; give coords")
        like = self.coords if self.values is None else self.values
        gaps = like.new_full((len(self), self.points, len(names)), torch.nan)
        self.values = gaps if self.values is None else torch.cat([self.values, gaps], -1)
        self.output_columns = (*self.output_columns, *map(Column, names))
        self.channel_axis = self.channel_axis or len(every) > 1
        vars(self).pop("has_gaps", None)

    def _ask_for_log(self, name: str) -> None:
        found: list[Column] = []

        def marked(columns: Columns, *owners: str) -> Columns:
            chosen = [column for column in columns if name in (*owners, column.name)]
            # A numbered column, such as u0, also answers to the name of its array.
            chosen = chosen or [c for c in columns if name in (c.bare_name, re.sub(r"_*\d*$", "", c.name))]
            found.extend(chosen := [c for c in chosen if not (c.categories or c.part)])
            return tuple(c._replace(log=True) if c in chosen else c for c in columns)

        fields = zip(self.input_columns, self.input_names, strict=True)
        self.input_columns = tuple(marked(columns, "inputs", owner) for columns, owner in fields)
        self.coord_columns = marked(self.coord_columns, "coords")
        self.output_columns = marked(self.output_columns, "outputs")
        if not found:
            names = few((column.name for columns in self.columns for column in columns), 20)
            raise InputError(f"--log {name} names no real numbers; give inputs, coords, outputs or: {names}")

    @property
    def columns(self) -> tuple[Columns, ...]:
        return (*self.input_columns, self.coord_columns, self.output_columns)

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

    def __getitem__(self, functions: Selection | int) -> Self:
        """A subset of the functions."""
        if not isinstance(functions, slice):
            functions = torch.atleast_1d(torch.as_tensor(functions, device=self.fields[0].device))
        result = self._mapped(lambda array: array[functions], shared=lambda array: array)
        if self.ids is not None or self.set_aside or self.meshes is not None:
            rows = functions.cpu().numpy() if isinstance(functions, Tensor) else functions
            result.ids = None if self.ids is None else self.ids[rows]
            result.meshes = None if self.meshes is None else self.meshes[rows]
            result.set_aside = {column: values[rows] for column, values in self.set_aside.items()}
        return result

    def to(self, device: torch.device | str) -> "Data":
        return self._mapped(lambda array: array.to(device), shared=lambda array: array.to(device))

    def without_outputs(self) -> "Data":
        """The same functions and points with nothing observed, as `Predictive` needs them."""
        return self.replace(values=None, labels=None)

    def with_gaps(self) -> "Data":
        """The same data with all-NaN outputs, if it has points but no outputs. Those are not screened."""
        if self.values is not None or self.coords is None:
            return self.replace(keep_outliers=True) if self.has_gaps and not self.solved else self
        columns = self.output_columns or (Column("outputs"),)
        gaps = self.coords.new_full((), torch.nan).expand(len(self), self.points, len(columns))
        return self.replace(values=gaps, output_columns=columns, keep_outliers=True)

    def at(self, coords: Any) -> "Data":
        """The same inputs at other points, with no outputs."""
        inputs = zip(self.input_names, self.fields, self.input_columns, strict=True)
        ids = [] if self.ids is None else self.ids.tolist()
        named = {name: Labelled(field, columns, ids=ids) for name, field, columns in inputs}
        moved = Data(named, coords, missing_sensors=self.missing_sensors)
        return moved.replace(unread=self.unread).to(self.fields[0].device)

    def replace(self, **attributes: Any) -> Self:
        """A copy with some attributes changed. Nothing is checked."""
        result = copy.copy(self)
        vars(result).pop("solved", None)
        for cached, source in (("_distinct", "coords"), ("has_gaps", "values")):
            if source in attributes:
                vars(result).pop(cached, None)
        vars(result).update(attributes)
        return result

    def _mapped(self, change: Any, shared: Any) -> Self:
        result = self.replace(coords=None, values=None)
        result.fields = tuple(change(field) for field in self.fields)
        for name in ("values", "labels", "padding", "rows", "runs", "unread"):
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
            return Batch(fields, self.coords if points is EVERYTHING else self.coords[points], None)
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

    @property
    def has_outputs(self) -> Bool[Tensor, " functions"]:
        if self.values is None:
            return torch.zeros(len(self), dtype=torch.bool, device=self.fields[0].device)
        return ~self.values.isnan().all(2).all(1)

    @cached_property
    def solved(self) -> "Data":
        """The functions that have any output."""
        return self[self.has_outputs.nonzero()[:, 0]]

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
