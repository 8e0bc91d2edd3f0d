"""Matching new data's inputs, points and channels to a model's, in the user's terms."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from pyro_ops.data.arrays import squeezed
from pyro_ops.data.columns import Column, Columns, curves
from pyro_ops.data.dataset import Data
from pyro_ops.data.labelled import doubt
from pyro_ops.data.points import unit_grid
from pyro_ops.errors import InputError, few


def flat(columns: Columns, shape: tuple[int, ...]) -> Columns:
    return columns if len(columns) > 1 or columns[0].categories else columns[0].numbered(math.prod(shape))


def _by(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, squeezed(shape) or (1,)))


def _replaced(text: str) -> str:
    return re.sub(r"[^\0-\x7f]", "\N{REPLACEMENT CHARACTER}", text)


def _by_name(role: str, given: Columns, wanted: Columns) -> list[int] | None:
    """Where each wanted column is, or None if the names do not tell. A unit may be left off one name."""
    names = {column.name: position for position, column in enumerate(given)}
    if len(names) < len(given):
        return None
    # A model may have been fitted on a name whose bytes, not being UTF-8, were replaced.
    names = {_replaced(name): position for name, position in names.items()} | names
    bare = {column.bare_name: position for position, column in enumerate(given)}
    order = [names.get(c.name, names.get(c.bare_name, bare.get(c.name))) for c in wanted]
    taken = set(order)
    if None not in order and len(taken) == len(order):
        # Other columns may be left over, but not more samples of one curve: that is another set of sensors.
        if any(len({position in taken for position in group}) > 1 for group in curves(given).values()):
            return None
        for column, found in ((c, given[p]) for c, p in zip(wanted, order, strict=True) if p is not None):
            if column.unit and found.unit and column.unit not in (found.unit, _replaced(found.unit)):
                raise InputError(f"{found.name} is in {found.unit}, but the model's is in {column.unit}")
        return [position for position in order if position is not None]
    if not all(column.in_header for column in (*given, *wanted)):
        return None
    found_names, names_wanted = few(c.name for c in given), few((c.name for c in wanted), 30)
    if not bare.keys() & {column.bare_name for column in wanted}:
        if role != "coordinates" and len(given) == len(wanted):
            doubt(f"the {role} {found_names} are taken, in this order, for the model's {names_wanted}")
        if role == "coordinates" or len(given) == len(wanted) or len(curves(given)) == 1 < len(given):
            return None
    missing = few(c.name for c, position in zip(wanted, order, strict=True) if position is None)
    raise InputError(
        f"the {role} lack {missing}: they are {found_names}, but the model was fitted on {names_wanted}; "
        "give the columns those names, in any order"
    )


def _by_position(role: str, given: tuple[str, ...], wanted: tuple[str, ...]) -> list[int]:
    misplaced = (name in wanted and name != other for name, other in zip(given, wanted, strict=False))
    if len(given) != len(wanted) or any(misplaced):
        what = "output channels" if role == "outputs" else role
        raise InputError(
            f"the data has {len(given)} {what} ({few(given)}), but the model was fitted on "
            f"{len(wanted)} ({few(wanted)}); give the same ones, with --{role} for each"
        )
    return list(range(len(given)))


def _recoded(values: Tensor, given: Column, wanted: Column) -> Tensor:
    """Renumber the categories as the model does, since each file numbers only those that it holds."""
    if not (given.categories or wanted.categories):
        return values
    spelled = {_replaced(word): word for word in given.categories}  # unless that merged two of them
    replaced = len(spelled) == len(given.categories) and "\N{REPLACEMENT CHARACTER}" in "".join(
        wanted.categories
    )
    words = list(spelled) if replaced else given.categories
    present = [words[int(code)] for code in values.unique()] if words else ["numbers"]
    if unknown := [word for word in present if word not in wanted.categories]:
        known = few(wanted.categories, 30) or "numbers"
        raise InputError(f"{wanted.name} holds {few(unknown)}, but the model knows only {known}; use those")
    codes = [wanted.categories.index(word) if word in present else 0 for word in words]
    return values.new_tensor(codes)[values.long()]


def inputs(model: Any, data: Data) -> Data:
    if data.only_meshes:
        raise InputError(f"only meshes were given; give the model's {few(model.input_names)} with --inputs")
    shapes = model.given_shapes
    found = (data.input_names, data.input_columns, tuple(field.shape[1:] for field in data.fields))
    if found == (model.input_names, model.input_columns, shapes):
        return data
    fields = None
    if any(
        columns[0].in_header or columns[0].categories for columns in data.columns[:-2] + model.input_columns
    ):
        given = sum(map(flat, data.input_columns, found[2]), ())
        wanted, table = model.flat_inputs, torch.cat([field.flatten(1) for field in data.fields], 1)
        for column, values in data.set_aside.items():
            if column.name in {c.name for c in wanted} - {c.name for c in given}:
                given, table = (*given, column), torch.cat([table, table.new_tensor(values)[:, None]], 1)
        if order := _by_name("inputs", given, wanted):
            table, given = table[:, order], tuple(given[position] for position in order)
        if order or (len(given) == len(wanted) and any(c.categories for c in given + wanted)):
            table = torch.stack(list(map(_recoded, table.T, given, wanted)), 1)
            fields = table.split([math.prod(shape) for shape in shapes], 1)
        elif words := [column.name for column in given + wanted if column.categories]:
            raise InputError(f"the inputs, with text in {few(words)}, are not {few(c.name for c in wanted)}")
    fields = fields or _arrays(data, model.input_names, shapes)
    fields = tuple(field.reshape(len(data), *shape) for field, shape in zip(fields, shapes, strict=True))
    return data.replace(fields=fields, input_names=model.input_names, input_columns=model.input_columns)


def _arrays(data: Data, names: tuple[str, ...], shapes: tuple[tuple[int, ...], ...]) -> tuple[Tensor, ...]:
    same = sorted(data.input_names) == sorted(names)
    order = (
        list(map(data.input_names.index, names)) if same else _by_position("inputs", data.input_names, names)
    )
    for index, shape in zip(order, shapes, strict=True):
        given = tuple(data.fields[index].shape[1:])
        if squeezed(given) != squeezed(shape):
            fix = "resample the inputs at the model's sensors if they span as much, or fit a model to these"
            if math.prod(given) == math.prod(shape):
                fix = "reshape or transpose the inputs to match"
            elif len(data) == math.prod(shape):
                fix = "axis 0 counts the functions, even if there is only one, so "
                fix += "give inputs[None]" if math.prod(given) == 1 else "pass --runs-last"
            raise InputError(
                f"{data.input_names[index]} has {_by(given)} sensors for each function, "
                f"but the model was fitted on {_by(shape)}; {fix}"
            )
    return tuple(data.fields[index] for index in order)


def without_stated_coords(model: Any, data: Data) -> Data:
    """Drop the positions that a file gives for a grid, if the model was fitted at i/n."""
    if not (data.stated_coords and model.implied_grid) or data.coords is None or data.padding is not None:
        return data
    if data.coords.ndim == 3:
        doubt("the runs have different points, but the model pairs their rows in order; fit it again")
    coords = unit_grid(data.point_shape, False).to(data.coords.device)
    return data.replace(coords=coords, coord_columns=(), implied_grid=True, stated_coords=False)


def points(model: Any, data: Data, default_coords: Tensor | None) -> Data:
    if data.coords is None or (data.implied_grid and not model.implied_grid):
        if default_coords is None:
            raise InputError(
                "the data has no coordinates, and the model was fitted on different points for each "
                "function; give coords (--coords)"
            )
        data = data.replace(point_shape=model.point_shape) if data.coords is None else _regridded(model, data)
        if squeezed(data.point_shape) != squeezed(model.point_shape):
            raise InputError(
                f"the data has no coordinates, and its outputs have {_by(data.point_shape)} points where "
                f"the model was fitted on {_by(model.point_shape)}; give coords (--coords)"
            )
        grid = {"implied_grid": model.implied_grid, "grid_endpoint": model.grid_endpoint}
        coords = default_coords.to(data.fields[0].device)
        return data.replace(coords=coords, coord_columns=model.coord_columns, **grid)
    if data.implied_grid:
        if data.points > 1 and math.prod(model.point_shape) == 1 == model.channels:
            raise InputError(
                f"the outputs have {data.points} values for each function, but the model was fitted on 1; "
                "name the right array with --outputs"
            )
        result, endpoint = _regridded(model, data), model.grid_endpoint or data.grid_endpoint
        if result is not data or endpoint != data.grid_endpoint:
            coords = unit_grid(result.point_shape, endpoint).to(data.fields[0].device)
            data = result.replace(coords=coords, grid_endpoint=endpoint)
    given = data.coords
    assert given is not None
    if data.values is None and given.ndim == 2 and len(given) == model.dim != given.shape[1]:
        given, data = given.T, data.replace(point_shape=(given.shape[1],), coord_columns=())
    elif given.shape[-1] != model.dim:
        what = f"the outputs' grid {data.point_shape} has" if data.implied_grid else "the coordinates have"
        raise InputError(
            f"{what} {given.shape[-1]} dimensions, but the model was fitted on {model.dim}; "
            f"give coordinates of shape (points, {model.dim})"
        )
    elif data.coord_columns in ((), model.coord_columns):
        return data
    order = _by_name("coordinates", data.coord_columns, model.coord_columns) if data.coord_columns else None
    return data.replace(coords=given[..., order] if order else given, coord_columns=model.coord_columns)


def _regridded(model: Any, data: Data) -> Data:
    """Count an axis as channels, or as points, if the model does. Leaves `coords` stale."""
    shape, count = data.point_shape, len(data.channel_names)
    if model.channels == data.points == 1 < count == math.prod(model.point_shape):
        values, shape = None if data.values is None else data.values.mT, model.point_shape
    elif count == 1 < model.channels and len(squeezed(shape)) > len(squeezed(model.point_shape)):
        axis = 0 if model.channels_first and shape[0] == model.channels else len(shape) - 1
        if shape[axis] != model.channels:
            return data
        values = None if data.values is None else data.values.reshape(len(data), *shape).movedim(axis + 1, -1)
        shape = shape[:axis] + shape[axis + 1 :]
    else:
        return data
    values = None if values is None else values.reshape(len(data), math.prod(shape), model.channels)
    columns = model.output_columns
    return data.replace(
        values=values, point_shape=shape, channel_axis=len(columns) > 1, output_columns=columns
    )


def channels(model: Any, data: Data) -> Data:
    if data.output_columns == model.output_columns:
        return data
    result = data.replace(output_columns=model.output_columns)
    if not data.channel_names:
        result.channel_axis = model.channel_axis
    elif data.channel_names != model.channel_names:
        order = _by_name("outputs", data.output_columns, model.output_columns)
        order = order or _by_position("outputs", data.channel_names, model.channel_names)
        if data.values is not None and order != list(range(len(data.channel_names))):
            result = result.replace(values=data.values[..., order])
    return result
