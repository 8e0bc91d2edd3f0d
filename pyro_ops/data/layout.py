"""From the arrays as users hold them to one layout: functions, points, channels."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from pyro_ops.data import points, rows
from pyro_ops.data.arrays import as_tensor, by_name, floating, padded, require_finite, squeezed
from pyro_ops.errors import InputError

Named = dict[str, Tensor]


@dataclass(eq=False, repr=False)
class Layout:
    fields: tuple[Shaped[Tensor, "functions *sensors"], ...]
    input_names: tuple[str, ...]
    coords: Float[Tensor, "*functions points dim"] | None = None
    values: Float[Tensor, "functions points channels"] | None = None
    labels: Int[Tensor, " functions"] | None = None  # set, beside `values`, by one integer a function
    padding: Bool[Tensor, "functions points"] | None = None  # points that only fill out a shorter function
    rows: Int[Tensor, "functions points"] | None = None  # each point's row in the user's table, or −1
    point_shape: tuple[int, ...] = ()  # how the user's arrays lay out the points; may hold ones
    channel_axis: bool = False  # whether the user's outputs have one
    channel_names: tuple[str, ...] = ()
    implied_grid: bool = True  # whether the user gave no coordinates
    grid_endpoint: bool = False


def arrange(
    inputs: Any, coords: Any, outputs: Any, grid_endpoint: bool, channels_last: bool, row_per_point: bool
) -> Layout:
    fields = _fields(inputs, outputs)
    functions = max(map(len, fields.values()))
    axes, axis_lengths = _converted({} if coords is None else _coords_by_name(coords))
    given, lengths = _converted({} if outputs is None else by_name("outputs", outputs, functions))
    functions = max(map(len, (*fields.values(), *given.values())))
    fields = {name: _upright(array, functions) for name, array in fields.items()}
    fields = {name: array[:, None] if array.ndim == 1 else array for name, array in fields.items()}
    given = {name: _upright(array, functions) for name, array in given.items()}
    if row_per_point or (functions > 4 and given and all(array.ndim == 1 for array in given.values())):
        axes = {name: _upright(array, functions) for name, array in axes.items()}
    for name, array in (*fields.items(), *given.items()):
        _require_functions(name, array, *next(iter(fields.items())))
    for name, array in given.items():
        require_finite(name, array, "use NaN for a value that was not observed", nan_allowed=True)
    _require_same_lengths(axis_lengths, lengths)

    layout = Layout(tuple(fields.values()), tuple(fields), implied_grid=not axes, grid_endpoint=grid_endpoint)
    only = next(iter(given.values())) if len(given) == 1 and not axes else None
    if only is not None and not only.is_floating_point() and only.numel() == functions:
        layout.labels = only.flatten().long()
    axes = {name: floating(array) for name, array in axes.items()}
    given = {name: floating(array) for name, array in given.items()}
    coords_name = " and ".join(axes)

    if row_per_point and not axes:
        raise InputError("--row-per-point needs each row's coordinates; name them with --coords")
    if row_per_point or (axes and rows.is_table(layout.fields, [*axes.values()], [*given.values()])):
        parts = _regroup(layout, axes, given)
    elif not axes:
        parts = {name: points.on_grid(array, grid_endpoint, channels_last) for name, array in given.items()}
    else:
        shape = next((tuple(array.shape) for array in given.values()), None)
        whole = points.joined(axes, shape) if len(axes) > 1 else axes[coords_name]
        parts = {name: points.at_coords(coords_name, whole, name, array) for name, array in given.items()}
        if not given:
            layout.coords, layout.point_shape = points.without_outputs(coords_name, whole, functions)
    if parts:
        _join_channels(layout, parts)
    if axes and layout.coords is not None:
        layout.coords, layout.padding = points.settled(coords_name, layout.coords, layout.values)
    return layout


def _coords_by_name(coords: Any) -> dict[str, Any]:
    return {"coords": coords} if isinstance(coords, list) else by_name("coords", coords)


def _fields(inputs: Any, outputs: Any) -> Named:
    if inputs is None:
        raise InputError("there are no inputs; give an array with a row for each function")
    first_output = next(iter(by_name("outputs", outputs).values()))
    functions = len(first_output) if isinstance(first_output, list) else None
    functions = next(iter(getattr(first_output, "shape", ())), functions)
    fields: Named = {}
    for name, given in by_name("inputs", inputs, functions).items():
        array = as_tensor(name, given)
        require_finite(name, array, "every input must be a finite number, so fill it in or drop the function")
        fields[name] = array if array.dtype == torch.uint8 else floating(array)
    return fields


def _upright(array: Tensor, functions: int) -> Tensor:
    """MATLAB saves a vector, with a value for each function, as one row."""
    return array[0] if functions > 1 and array.shape == (1, functions) else array


def _converted(named: dict[str, Any]) -> tuple[Named, dict[str, list[int]]]:
    arrays, lengths = {}, {}
    for name, given in named.items():
        arrays[name], ragged = padded(name, given)
        if ragged:
            lengths[name] = ragged
    return arrays, lengths


def _require_functions(name: str, array: Tensor, other_name: str, other: Tensor) -> None:
    if len(array) == len(other):
        return
    fix = "axis 0 of each must count the functions"
    if len(other) in array.shape[1:] or len(array) in other.shape[1:] or array.shape[1:] == other.shape[1:]:
        fix += ", so transpose an array that has them on another axis"
    raise InputError(
        f"axis 0 of {name} has {len(array)} functions, but {other_name} has {len(other)} "
        f"(shapes {tuple(array.shape)} and {tuple(other.shape)}); {fix}"
    )


def _require_same_lengths(coords: dict[str, list[int]], outputs: dict[str, list[int]]) -> None:
    if outputs and not coords:
        raise InputError(
            f"the functions of {next(iter(outputs))} have different numbers of points; "
            "give a list of coordinates with the same lengths, or fill the outputs out with NaN"
        )
    for coords_name, expected in coords.items():
        for name, lengths in outputs.items():
            for function, (wanted, found) in enumerate(zip(expected, lengths, strict=False)):
                if wanted != found:
                    raise InputError(
                        f"{name}[{function}] has {found} points, but {coords_name}[{function}] has {wanted}; "
                        "give one output at each point"
                    )


def _regroup(layout: Layout, axes: Named, given: Named) -> dict[str, points.Arranged]:
    count = len(layout.fields[0])
    for name, array in axes.items():
        if len(array) != count:
            raise InputError(
                f"axis 0 of {name} has {len(array)} rows, but the inputs have {count}; "
                "with --row-per-point, every array has one row for each point"
            )
        require_finite(name, array, "every row needs its coordinates, so fill it in or drop the row")
    groups = rows.grouped(layout.fields)
    layout.fields = tuple(array[groups.first] for array in layout.fields)
    layout.coords = torch.cat([groups.gather(array) for array in axes.values()], -1)
    layout.rows, layout.point_shape = groups.rows, (groups.rows.shape[1],)
    return {
        name: points.Arranged(layout.coords, groups.gather(array), layout.point_shape, array.ndim > 1)
        for name, array in given.items()
    }


def _join_channels(layout: Layout, parts: dict[str, points.Arranged]) -> None:
    first_name, first = next(iter(parts.items()))
    names: list[str] = []
    for name, part in parts.items():
        if squeezed(part.point_shape) != squeezed(first.point_shape):
            raise InputError(
                f"{name} has points of shape {part.point_shape}, but {first_name} has {first.point_shape}; "
                "several outputs share their points, with NaN where one was not observed"
            )
        channels = part.values.shape[-1]
        numbered = channels > 1 or name == "outputs"
        names += [f"{name}{number}" for number in range(channels)] if numbered else [name]
    several = len(parts) > 1
    layout.values = torch.cat([part.values for part in parts.values()], -1) if several else first.values
    layout.coords, layout.channel_names = first.coords, tuple(names)
    layout.point_shape = squeezed(first.point_shape) if several else first.point_shape
    layout.channel_axis = several or first.channel_axis
    if layout.values[0, 0].isnan().any():
        for name, unseen in zip(names, layout.values.isnan().flatten(0, 1).all(0), strict=True):
            if unseen:
                raise InputError(f"{name} is NaN everywhere, so nothing was observed; leave it out")
