"""From the arrays as users hold them to one layout: functions, points, channels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from pyro_ops.data import points, rows
from pyro_ops.data.alignment import same_order
from pyro_ops.data.arrays import as_tensor, by_name, floating, padded, require_finite, squeezed
from pyro_ops.data.channels import has_channels
from pyro_ops.data.columns import Column, Columns, split_complex
from pyro_ops.data.labelled import Labelled, doubt, join, labelled
from pyro_ops.errors import InputError, few

Named = dict[str, Labelled]
ONLY_MESHES = "the mesh"  # the name of an input of zeros, which counts the runs where there is no other


@dataclass(eq=False, repr=False)
class Layout:
    fields: tuple[Shaped[Tensor, "functions *sensors"], ...] = ()
    input_names: tuple[str, ...] = ()
    coords: Float[Tensor, "*functions points dim"] | None = None
    values: Float[Tensor, "functions points channels"] | None = None
    labels: Int[Tensor, " functions"] | None = None  # set, beside `values`, by one integer a function
    padding: Bool[Tensor, "functions points"] | None = None  # points that only fill out a shorter function
    rows: Int[Tensor, "functions points"] | None = None  # each point's row in the user's table, or −1
    point_shape: tuple[int, ...] = ()  # how the user's arrays lay out the points; may hold ones
    channel_axis: bool = False  # whether the user's outputs have one
    implied_grid: bool = True  # whether the user gave no coordinates
    stated_coords: bool = False  # the file gave them unasked, so a model of a plain grid may ignore them
    grid_endpoint: bool = False
    channels_first: bool = False
    keep_outliers: bool = False
    missing_sensors: bool = False  # NaN in an input means that the sensor gave no reading
    unfilled: bool = False  # the fields may still hold such NaN, which a model's `conform` fills in
    unread: Bool[Tensor, "functions all_sensors"] | None = None  # where it has done that
    input_columns: tuple[Columns, ...] = ()  # for each field
    coord_columns: Columns = ()
    output_columns: Columns = ()
    encoded: bool = False  # whether the columns' transforms have been applied
    ids: Shaped[np.ndarray, " functions"] | None = None
    # A table's counters and remarks. They are not inputs, unless a model was fitted on them.
    set_aside: dict[Column, Shaped[np.ndarray, " functions"]] = field(default_factory=dict)
    mesh: dict[str, np.ndarray] | None = None
    meshes: Shaped[np.ndarray, " functions"] | None = None  # each one's own `RunMesh`
    runs: Int[Tensor, " functions"] | None = None  # where functions are time steps, the run of each
    input_grid: tuple[int, ...] = ()  # that the inputs were given on, if a model has moved them to its own
    assumed_extent: bool = False  # no coordinates said that `input_grid` spans what the model's grid does

    @property
    def only_meshes(self) -> bool:
        """Whether the runs' meshes are all the input that there is."""
        return self.input_names == (ONLY_MESHES,)

    @property
    def ragged_inputs(self) -> list[str]:
        """The input fields that only `meshes` hold, because their lengths differ between the runs."""
        held = () if self.meshes is None or not len(self.meshes) else self.meshes[0].inputs
        return [name for name in held if name not in self.input_names]

    @property
    def channel_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.output_columns)


def arrange(
    layout: Layout,
    arrays: tuple[Any, Any, Any],
    runs_last: bool,
    row_per_point: bool,
    one_curve: bool,
    missing: Sequence[float],
) -> None:
    """Fill in a layout that holds only the user's options."""
    inputs, axes, given = _tensors(*arrays, runs_last)
    _put_functions_first(inputs, axes, given, runs_last, row_per_point)
    layout.mesh = next((array.mesh for array in (*axes.values(), *given.values()) if array.mesh), None)
    gathered_meshes = (a.meshes for a in (*axes.values(), *given.values()) if a.meshes and a.per_run)
    layout.meshes = next((np.array(own, object) for own in gathered_meshes), None)
    layout.ids = next((np.array(a.ids) for a in (*inputs.values(), *given.values()) if a.ids), None)
    layout.input_names, layout.implied_grid = tuple(inputs), not axes
    fields = (_field(*item, layout.missing_sensors) for item in inputs.items())
    layout.fields, layout.input_columns = zip(*fields, strict=True)
    layout.unfilled = layout.missing_sensors and any(bool(own.isnan().any()) for own in layout.fields)
    functions = len(layout.fields[0])
    aside = (item for array in inputs.values() for item in array.set_aside.items())
    layout.set_aside = {column: values for column, values in aside if len(values) == functions}
    layout.stated_coords = any(array.stated for array in axes.values())
    for array in given.values():
        array.values = _blanked(array.values, missing)
    only = next(iter(given.values())).values if len(given) == 1 and not axes else None
    if only is not None and only.dtype in (torch.int64, torch.uint8) and only.numel() == functions:
        layout.labels = only.flatten().long()
    for name, array in given.items():
        require_finite(
            name, array.values, "use NaN for a value that was not observed", True, array.ids, array.columns
        )
        array.values = floating(array.values)
        if layout.channels_first and array.values.ndim > 2:
            array.values, array.columns = array.values.movedim(1, -1).contiguous(), ()
            array.axes = array.axes[:1] + array.axes[2:] + array.axes[1:2]
    coords, coords_name = [floating(array.values) for array in axes.values()], " and ".join(axes)

    if row_per_point and not axes:
        raise InputError("--row-per-point needs each row's coordinates; name them with --coords")
    gathered = any(array.per_run for array in given.values())
    outputs = [array.values for array in given.values()]
    if row_per_point or (axes and not gathered and rows.is_table(layout.fields, coords, outputs)):
        parts = _regroup(layout, dict(zip(axes, coords, strict=True)), given)
    elif not axes:
        parts = {}
        for name, array in given.items():
            channels = layout.channel_axis or (
                not one_curve and has_channels(name, array, layout.grid_endpoint)
            )
            parts[name] = points.on_grid(array.values, layout.grid_endpoint, channels)
    else:
        whole = points.joined(axes, next(iter(given.values()), None)) if len(axes) > 1 else coords[0]
        parts = {name: points.at_coords(coords_name, whole, name, a.values) for name, a in given.items()}
        if not given:
            layout.coords, layout.point_shape = points.without_outputs(coords_name, whole, functions)
    layout.channel_axis = False
    if parts:
        _join_channels(layout, parts, given)
    if axes and layout.coords is not None:
        layout.coords, layout.padding = points.settled(coords_name, layout.coords, layout.values)
        layout.coord_columns = _coord_columns(axes, layout.coords.shape[-1])
    elif given and not layout.grid_endpoint:
        _place_at_ticks(layout, next(iter(given.values())))


def _blanked(values: Tensor, missing: Sequence[float]) -> Tensor:
    """NaN for the user's markers. A zero that every run has at one point is a fixed value, and stays."""
    for marker in missing:
        found = floating(values) == marker
        if marker == 0:
            failed = found.reshape(len(found), -1).all(1)
            found[~failed] &= ~found.all(0)
        values = floating(values).masked_fill(found, torch.nan) if found.any() else values
    return values


def _place_at_ticks(layout: Layout, outputs: Labelled) -> None:
    """Put a grid at the positions that its file gives. An axis without any keeps i/n."""
    sizes = zip(outputs.axes[1:], outputs.values.shape[1:], strict=False)
    axes = [(axis, size) for axis, size in sizes if size > 1][: len(squeezed(layout.point_shape))]
    ticks = {axis: outputs.ticks[axis] for axis, _ in axes if axis in outputs.ticks}
    if differing := [axis for axis, own in ticks.items() if own.values is None]:
        doubt(f"the runs differ in {few(differing)}, but are read on one grid; give it with --coords")
    elif ticks:
        lines = [ticks[axis].values if axis in ticks else np.arange(size) / size for axis, size in axes]
        layout.coords = torch.from_numpy(np.stack(np.meshgrid(*lines, indexing="ij"), -1)).flatten(0, -2)
        layout.coord_columns = tuple(
            Column(axis, ticks[axis].unit if axis in ticks else "") for axis, _ in axes
        )
        layout.implied_grid, layout.stated_coords = False, True


def _tensors(inputs: Any, coords: Any, outputs: Any, runs_last: bool) -> tuple[Named, Named, Named]:
    if inputs is None:
        raise InputError("there are no inputs; give an array with a row for each function")

    def named(role: str, given: Any, functions: int | None = None) -> Named:
        listed = role == "coords" and isinstance(given, list)
        arrays = {} if given is None else {role: given} if listed else by_name(role, given, functions)
        return {name: labelled(name, array) for name, array in arrays.items()}

    def count(arrays: Named) -> int | None:
        first = next((array.values for array in arrays.values()), None)
        return len(first) if isinstance(first, list) else next(iter(getattr(first, "shape", ())), None)

    fields = named("inputs", inputs, count(named("outputs", outputs)))
    axes, given = named("coords", coords), named("outputs", outputs, count(fields))
    given = {name: array.like(next(iter(given.values()))) for name, array in given.items()}
    if not runs_last:
        join(fields, axes, given)
    for name, array in fields.items():
        array.values = as_tensor(name, array.values)
    lengths: dict[bool, dict[str, list[int]]] = {False: {}, True: {}}
    ids = next((array.ids for array in given.values()), None)
    for arrays in (axes, given):
        for name, array in arrays.items():
            array.values, ragged = padded(name, array.values)
            if any(c.categories for c in array.columns) or (arrays is axes and array.values.is_complex()):
                column = next((c.name for c in array.columns if c.categories), name)
                fix = "name only the columns of real numbers, or head it notes or id if it is not data"
                raise InputError(f"{column} holds text or is complex; {fix}")
            lengths[arrays is given] |= {name: ragged} if ragged else {}
    _require_same_lengths(lengths[False], lengths[True], ids)
    return fields, axes, given


def _put_functions_first(inputs: Named, axes: Named, given: Named, last: bool, row_per_point: bool) -> None:
    """Move the axis that counts the functions to the front.

    It is found from the axes' names, or else from --runs-last, or else as the one length that all the arrays
    share.
    """
    named = [*inputs.items(), *given.items()]
    arrays = [array for _, array in named]

    headed = [array for array in arrays if array.columns]

    def move(array: Labelled, axis: int) -> None:
        if array.values.ndim > 1 and not array.per_run:
            array.ids = [column.name for column in array.columns]  # a column for each run
            array.values, array.columns = array.values.movedim(axis, 0).contiguous(), ()
            array.axes = (*array.axes[axis:][:1], *(a for a in array.axes if a != array.axes[axis]))

    for array in arrays[1:]:
        if not last and arrays[0].axes and arrays[0].axes[0] in array.axes[1:]:
            move(array, array.axes.index(arrays[0].axes[0]))
    ends = [{len(a.values), a.values.shape[0 if a.per_run else -1]} for a in arrays]
    counts, lengths = set.intersection(*ends), {len(array.values) for array in arrays}
    counts = lengths if len(lengths) == 1 else counts - {1}
    functions = arrays[-1].values.shape[-1] if last else min(counts) if len(counts) == 1 else max(lengths)
    for name, array in named if last or (len(lengths) > 1 and counts == {functions}) else ():
        if array.values.shape[-1] == functions and (last or len(array.values) != functions):
            if not last and array.values.numel() > functions:  # MATLAB saves any vector as a row
                shape = (*array.values.shape,)
                doubt(f"{name} {shape} is read with its {functions} runs last; --runs-last confirms this")
            move(array, -1)
            array.values = array.values[:, 0] if array.values.shape[1:] == (1,) else array.values
    pointwise = row_per_point or (functions > 4 and given and all(a.values.ndim == 1 for a in given.values()))
    for array in axes.values():
        shape = array.values.shape
        if pointwise and functions > 1 and shape == (1, functions):
            array.values = array.values[0]
        elif last and shape[-1] == functions and (len(shape) > 2 or min(functions, shape[0]) > 4):
            move(array, -1)
    if not all(array.columns for array in headed):  # their names have become ids
        join(inputs, axes, given)
    for name, array in named:
        if len(array.values) != len(arrays[0].values):
            raise InputError(
                f"axis 0 of {name} has {len(array.values)} functions, but {named[0][0]} has "
                f"{len(arrays[0].values)} (shapes {tuple(array.values.shape)} and "
                f"{tuple(arrays[0].values.shape)}); axis 0 of each must count the functions, or the last "
                "with --runs-last. A table's header of numbers needs --header"
            )


def _field(name: str, array: Labelled, missing_sensors: bool) -> tuple[Tensor, Columns]:
    values = array.values[:, None] if array.values.ndim == 1 else array.values
    fix = "every input must be a finite number, so fill it in or drop the function"
    require_finite(name, values, fix, True, array.ids, array.columns)
    if not missing_sensors:
        fix += ". If NaN means that a sensor gave no reading, pass --missing-sensors"
        require_finite(name, values, fix, False, array.ids, array.columns)
    elif any(column.categories for column in array.columns):
        words = torch.where(torch.tensor([bool(column.categories) for column in array.columns]), values, 0)
        fix = "only a number can be missing, so give that word, or one such as unknown"
        require_finite(name, words, fix, False, array.ids, array.columns)
    values = values if values.dtype == torch.uint8 else floating(values)
    if values.shape[1:] == (len(array.columns),):
        return split_complex(values, array.columns)
    return torch.view_as_real(values) if values.is_complex() else values, (Column(name, array.unit),)


def _coord_columns(axes: Named, dim: int) -> Columns:
    columns: list[Column] = []
    for name, array in axes.items():
        shape = squeezed(array.values.shape) or (1,)
        width = dim if len(axes) == 1 else 1 if len(axes) == dim or len(shape) == 1 else min(shape)
        columns += array.columns if len(array.columns) == width else Column(name, array.unit).numbered(width)
    return tuple(columns)


def _require_same_lengths(coords: dict[str, list[int]], outputs: dict[str, list[int]], ids: Any) -> None:
    for name, lengths in outputs.items():
        if not coords:
            odd = lengths.index(Counter(lengths).most_common()[-1][0])
            raise InputError(
                f"the functions of {name} have different numbers of points ({ids[odd] if ids else odd} has "
                f"{lengths[odd]}); "
                "give coordinates (--coords) with the same lengths, or fill the outputs out with NaN"
            )
        for coords_name, expected in coords.items():
            for function, (wanted, found) in enumerate(zip(expected, lengths, strict=False)):
                if wanted != found:
                    raise InputError(
                        f"{name}[{function}] has {found} points, but {coords_name}[{function}] has {wanted}; "
                        "give one output at each point"
                    )


def _regroup(layout: Layout, axes: dict[str, Tensor], given: Named) -> dict[str, points.Arranged]:
    count = len(layout.fields[0])
    for name, array in axes.items():
        if len(array) != count:
            raise InputError(
                f"axis 0 of {name} has {len(array)} rows, but the inputs have {count}; "
                "with --row-per-point, every array has one row for each point"
            )
        require_finite(name, array, "every row needs its coordinates, so fill it in or drop the row")
    groups = rows.grouped(layout.fields)
    if groups.rows.min() >= 0:
        places = torch.cat([groups.gather(array) for array in axes.values()], -1).numpy()
        if order := same_order(list(places)):
            groups = groups._replace(rows=groups.rows.gather(1, torch.from_numpy(np.stack(order))))
    layout.set_aside = {column: values[groups.first.numpy()] for column, values in layout.set_aside.items()}
    layout.fields = tuple(array[groups.first] for array in layout.fields)
    layout.ids = None if layout.ids is None else layout.ids[groups.first.numpy()]
    layout.coords = torch.cat([groups.gather(array) for array in axes.values()], -1)
    layout.rows, layout.point_shape = groups.rows, (groups.rows.shape[1],)
    return {
        name: points.Arranged(layout.coords, groups.gather(a.values), layout.point_shape, a.values.ndim > 1)
        for name, a in given.items()
    }


def _join_channels(layout: Layout, parts: dict[str, points.Arranged], given: Named) -> None:
    first_name, first = next(iter(parts.items()))
    columns: list[Column] = []
    for name, part in parts.items():
        if squeezed(part.point_shape) != squeezed(first.point_shape):
            raise InputError(
                f"{name} has points of shape {part.point_shape}, but {first_name} has {first.point_shape}; "
                "several outputs share their points, with NaN where one was not observed"
            )
        channels, own = part.values.shape[-1], given[name].columns
        whole = Column(name, given[name].unit, part="complex" if part.values.is_complex() else "")
        whole = whole._replace(name="outputs0") if (name, channels) == ("outputs", 1) else whole
        columns += own if len(own) == channels else whole.numbered(channels)
    several = len(parts) > 1
    values = torch.cat([part.values for part in parts.values()], -1) if several else first.values
    layout.values, split = split_complex(values, tuple(columns))
    repeats = Counter(column.name for column in split)
    names = [f"{c.name}.{n}" if repeats[c.name] > 1 else c.name for n, c in enumerate(split)]
    layout.output_columns = tuple(column._replace(name=n) for column, n in zip(split, names, strict=True))
    layout.coords = first.coords
    layout.point_shape = squeezed(first.point_shape) if several else first.point_shape
    layout.channel_axis = len(names) > 1 or first.channel_axis
    if layout.values[0, 0].isnan().any():
        for name, unseen in zip(names, layout.values.isnan().flatten(0, 1).all(0), strict=True):
            if unseen:
                raise InputError(f"{name} is NaN everywhere, so nothing was observed; leave it out")
