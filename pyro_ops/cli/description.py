"""How data was understood, in words."""

from collections.abc import Iterable

from torch import Tensor

from pyro_ops.cli.records import record_lines
from pyro_ops.cli.text import counted
from pyro_ops.data import Records
from pyro_ops.data.arrays import squeezed
from pyro_ops.data.columns import Column, Columns, curves
from pyro_ops.data.dataset import Data
from pyro_ops.errors import few, printable

_MAX_LISTED = 24


def _span(values: Tensor) -> str:
    if not len(values := values[~values.isnan()]):
        return "never read"
    low, high = float(values.min()), float(values.max())
    return f"always {low:.6g}" if low == high else f"from {low:.6g} to {high:.6g}"


def _values(column: Column, values: Tensor) -> str:
    if column.categories:
        return f"categories {few(column.categories, _MAX_LISTED)}"
    return _span(values) + ", fitted as a logarithm" * column.log


def _along(data: Data, coordinate: Tensor) -> str:
    """The axis of the outputs along which a coordinate changes, where there is a choice."""
    if coordinate.ndim > 1 or len(squeezed(data.point_shape)) < 2:
        return ""
    grid = coordinate.view(data.point_shape)
    axes = [axis + 1 for axis in range(grid.ndim) if grid.diff(dim=axis).any()]
    return f", along axis {axes[0]} of the outputs" if len(axes) == 1 else ""


def _are_one_curve(columns: Columns) -> bool:
    return len(curves(columns)) == len({column.unit for column in columns}) == 1


def _points(data: Data) -> str:
    assert data.coords is not None
    if data.implied_grid:
        grid = " x ".join(map(str, squeezed(data.point_shape) or (1,)))
        return f"a grid of {grid}, at {'i/(n-1)' if data.grid_endpoint else 'i/n'} (no coordinates)"
    where = f"in {counted(data.coords.shape[-1], 'dimension')}"
    if data.coords.ndim == 2:
        return f"{data.points} {where}, shared by all functions"
    fewest = data.points - (0 if data.padding is None else int(data.padding.sum(1).max()))
    return f"{f'{fewest} to ' if fewest < data.points else ''}{data.points} for each function, {where}"


def _gaps(data: Data) -> list[tuple[str, str]]:
    if not data.unfilled:
        return []
    missing = sum(int(field.isnan().sum()) for field in data.fields)
    return [("missing", f"{missing:,} of the {sum(f.numel() for f in data.fields):,} readings of the inputs")]


def describe(data: Data, notes: Iterable[str] = ()) -> str:
    if isinstance(data, Records):
        return outline(data, notes)
    regrouped = (
        "" if data.rows is None else f", regrouped from {int((data.rows >= 0).sum())} rows of one point"
    )
    lines = [*(("table", note) for note in notes), ("functions", f"{len(data)}{regrouped}")]
    if data.ids is not None:
        lines.append(("ids", few(data.ids, 4)))
    for name, field, columns in list(zip(data.input_names, data.fields, data.input_columns, strict=True))[
        :_MAX_LISTED
    ]:
        sensors = " x ".join(map(str, field.shape[1:]))
        if data.only_meshes:
            lines.append(("input", "each run's mesh"))
        elif len(columns) == 1:
            noun = "sensor" if sensors == "1" else "sensors"
            lines.append(("input", f"{columns[0].label}: {sensors} {noun}, {_values(columns[0], field)}"))
        elif _are_one_curve(columns) or len(columns) > _MAX_LISTED:
            span = f"{columns[0].name} to {columns[-1].name}"
            lines.append(("input", f"{name}: {sensors} sensors, {_span(field)}, in columns {span}"))
        else:
            lines += [("input", f"{c.label}: {_values(c, v)}") for c, v in zip(columns, field.T, strict=True)]
    lines += [("input", f"{name}: a field on each run's mesh") for name in data.ragged_inputs]
    lines += _gaps(data)
    if data.coords is not None and not (data.implied_grid and data.points == 1):
        lines.append(("points", _points(data)))
        if not data.implied_grid:
            for column, values in zip(data.coord_columns[:_MAX_LISTED], data.coords.unbind(-1), strict=False):
                lines.append(
                    ("coordinate", f"{column.label}: {_values(column, values)}{_along(data, values)}")
                )
    if data.values is None or data.outputs is None:
        lines.append(("outputs", "none, so this can only be predicted; name them with --outputs"))
    elif data.labels is not None:
        classes = counted(len(data.labels.unique()), "distinct value")
        lines.append(("labels", f"{data.channel_names[0]}: integers {_span(data.labels)}, {classes}"))
    else:
        filler = 0 if data.padding is None else int(data.padding.sum())
        for column, values in zip(data.output_columns[:_MAX_LISTED], data.values.unbind(-1), strict=False):
            missing = int(values.isnan().sum()) - filler
            lines.append(
                (
                    "output",
                    f"{column.label}: {_values(column, values)}"
                    + (f", {missing} not observed" if missing else ""),
                )
            )
        lines.append(
            ("prediction", f"shape {tuple(data.outputs.shape)}, {counted(data.values.shape[-1], 'channel')}")
        )
    return _block(lines)


def outline(data: Data, notes: Iterable[str] = ()) -> str:
    """A line for each role, which is enough to see a misreading."""
    if isinstance(data, Records):  # a table's notes would describe it as a row for each run
        return _block(record_lines(data))

    def named(column: Column) -> str:
        return column.label + f" ({len(column.categories)} categories)" * bool(column.categories)

    inputs = []
    for field, columns in zip(data.fields, data.input_columns, strict=True):
        if len(columns) > 4 and _are_one_curve(columns):
            inputs.append(f"{columns[0].name} to {columns[-1].name}")
        elif len(columns) == 1 and field[0].numel() > 1:
            inputs.append(f"{columns[0].label} at {' x '.join(map(str, field.shape[1:]))} sensors")
        else:
            inputs += map(named, columns)
    inputs += [f"the field {name}" for name in data.ragged_inputs]
    count = (
        len(data)
        if data.runs is None
        else f"{len(data)} time steps of {counted(len(data.runs.unique()), 'run')}"
    )
    lines = [*(("table", note) for note in notes), ("functions", str(count)), ("inputs", few(inputs, 12))]
    lines += _gaps(data)
    if data.coords is not None and not (data.implied_grid and data.points == 1):
        axes = "" if data.implied_grid else f": {few(column.label for column in data.coord_columns)}"
        lines.append(("points", _points(data) + axes))
    if data.values is not None:
        pairs = zip(data.output_columns, data.values.unbind(-1), strict=True)
        lines.append(("outputs", few((f"{c.label[:24]} {_span(values)}" for c, values in pairs), 6)))
    return _block(lines)


def _block(lines: list[tuple[str, str]]) -> str:
    return "\n".join(f"  {label:<12}{printable(text)}" for label, text in lines)
