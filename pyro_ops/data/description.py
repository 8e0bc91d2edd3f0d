"""How data was understood, in words."""

from torch import Tensor

from pyro_ops.data.arrays import squeezed
from pyro_ops.data.dataset import Data

_MOST_LISTED = 12


def _span(values: Tensor) -> str:
    values = values[~values.isnan()]
    low, high = float(values.min()), float(values.max())
    return f"always {low:.6g}" if low == high else f"from {low:.6g} to {high:.6g}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _points(data: Data) -> str:
    assert data.coords is not None
    if data.implied_grid:
        grid = " x ".join(map(str, squeezed(data.point_shape) or (1,)))
        return f"a grid of {grid}, at {'i/(n-1)' if data.grid_endpoint else 'i/n'} (no coordinates)"
    where = f"in {_counted(data.coords.shape[-1], 'dimension')}"
    if data.coords.ndim == 2:
        return f"{data.points} {where}, shared by all functions"
    fewest = data.points - (0 if data.padding is None else int(data.padding.sum(1).max()))
    return f"{f'{fewest} to ' if fewest < data.points else ''}{data.points} for each function, {where}"


def describe(data: Data) -> str:
    regrouped = (
        "" if data.rows is None else f", regrouped from {int((data.rows >= 0).sum())} rows of one point"
    )
    lines = [("functions", f"{len(data)}{regrouped}")]
    for name, field in list(zip(data.input_names, data.fields, strict=True))[:_MOST_LISTED]:
        sensors = " x ".join(map(str, field.shape[1:]))
        lines.append(
            ("input", f"{name}: {sensors} {'sensor' if sensors == '1' else 'sensors'}, {_span(field)}")
        )
    if data.coords is not None and not (data.implied_grid and data.points == 1):
        lines.append(("points", _points(data)))
        if not data.implied_grid:
            columns = data.coords.unbind(-1)[:_MOST_LISTED]
            lines += [("coordinate", f"{axis}: {_span(column)}") for axis, column in enumerate(columns)]
    if data.values is None or data.outputs is None:
        lines.append(("outputs", "none, so this can only be predicted; name them with --outputs"))
    elif data.labels is not None:
        classes = _counted(len(data.labels.unique()), "distinct value")
        lines.append(("labels", f"{data.channel_names[0]}: integers {_span(data.labels)}, {classes}"))
    else:
        filler = 0 if data.padding is None else int(data.padding.sum())
        for name, values in list(zip(data.channel_names, data.values.unbind(-1), strict=True))[:_MOST_LISTED]:
            missing = int(values.isnan().sum()) - filler
            lines.append(
                ("output", f"{name}: {_span(values)}" + (f", {missing} not observed" if missing else ""))
            )
        lines.append(
            ("prediction", f"shape {tuple(data.outputs.shape)}, {_counted(data.values.shape[-1], 'channel')}")
        )
    return "\n".join(f"  {label:<12}{''.join(filter(str.isprintable, text))}" for label, text in lines)
