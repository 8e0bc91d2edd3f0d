"""Records in time: inputs and outputs at evenly spaced times, with any parameters of each record."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data.arrays import by_name, padded
from pyro_ops.data.columns import Column, Columns
from pyro_ops.data.dataset import Data
from pyro_ops.data.labelled import Labelled, doubt, join, labelled
from pyro_ops.data.layout import Layout
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, few

TIME_NAME = re.compile(r"(t|time|timestamp|datetime|date|seconds)([_ ](s|ms|us|sec|min|h))?", re.I)
NO_PARAMETERS = Column("no parameters")
SHORTEST = 16  # samples. An axis that is shorter, beside a longer one, counts channels
_UNEVEN, _JITTER = 0.35, 0.1  # of a step. A missing row puts some time half a step out, and rounding less


class Records(Data):
    """What `records` makes. A function is a record, and its one field holds the parameters.

    Each record has points of its own, whose coordinates are the time and then the inputs at that time. So
    nothing that a model is built for depends on a record's length.
    """

    coords: Float[Tensor, "records times 1+inputs"]
    padding: Tensor
    step: float | None  # between samples, if their times were given

    @property
    def signals(self) -> Float[Tensor, "records times inputs"]:
        return self.coords[..., 1:]

    @property
    def parameter_columns(self) -> Columns:
        return tuple(column for column in self.input_columns[0] if column != NO_PARAMETERS)

    @property
    def parameters(self) -> Float[Tensor, "records parameters"]:
        return self.fields[0][:, : len(self.parameter_columns)]

    @property
    def lengths(self) -> Int[Tensor, " records"]:
        return (~self.padding).sum(1)

    def during(self, times: slice) -> "Records":
        part = self.replace(coords=self.coords[:, times], padding=self.padding[:, times])
        values = None if self.values is None else self.values[:, times]
        step = self.step and self.step * (times.step or 1)
        return part.replace(values=values, point_shape=(part.points,), step=step)

    def at(self, coords: Any) -> Data:
        raise InputError("a record is predicted at its own times; give those to pyro_ops.records")

    def __repr__(self) -> str:
        sizes = f"inputs={self.signals.shape[-1]}, outputs={len(self.output_columns)}"
        return f"Records(records={len(self)}, times={self.points}, {sizes})"


class _Signal(NamedTuple):
    values: Float[Tensor, "records times channels"]
    columns: Columns
    channel_axis: bool


def _numbers(name: str, given: Any) -> Labelled:
    array = labelled(name, given)
    if words := [column.name for column in array.columns if column.categories]:
        raise InputError(
            f"{few(words)} holds text; write numbers, with a column of 0 and 1 for each category"
        )
    values = padded(name, array.values)[0]
    if values.is_complex():
        raise InputError(f"{name} is complex; give its real and imaginary parts as two channels")
    return replace(array, values=values.double())


def _columns(name: str, array: Labelled, count: int) -> Columns:
    return array.columns if len(array.columns) == count else Column(name, array.unit).numbered(count)


def _signal(name: str, array: Labelled) -> _Signal:
    values, shape = array.values, tuple(array.values.shape)
    if len(shape) > 3:
        raise InputError(
            f"{name} has shape {shape}; records are (records, times) or (records, times, channels)"
        )
    in_rows = len(shape) == 2 and (len(array.columns) == shape[1] or shape[1] < SHORTEST <= shape[0])
    if not array.per_run and (len(shape) == 1 or in_rows):
        values, channel_axis = values.reshape(1, shape[0], -1), in_rows and shape[1] > 1
        if len(set(array.ids)) < len(array.ids):  # a table of several records, one after another
            changes = np.flatnonzero(np.array(array.ids[1:]) != np.array(array.ids[:-1])) + 1
            if len(changes) >= len(set(array.ids)):
                raise InputError(
                    f"the rows of {name} alternate between records; sort them by id, then by time"
                )
            values = padded(name, list(values[0].tensor_split(changes.tolist())))[0]
    else:
        values, channel_axis = values.reshape(*shape[:1], -1, *(shape[2:] or (1,))), len(shape) == 3
    return _Signal(values, _columns(name, array, values.shape[-1]), channel_axis)


def _joined(signals: dict[str, _Signal], like: tuple[str, _Signal]) -> _Signal:
    for name, own in signals.items():
        if own.values.shape[:2] != like[1].values.shape[:2]:
            sizes = [" records of ".join(map(str, s.values.shape[:2])) for s in (own, like[1])]
            raise InputError(
                f"{name} is read as {sizes[0]} samples, but {like[0]} as {sizes[1]}; give each as"
                " (records, times[, channels]), filled out with NaN"
            )
    return _Signal(
        torch.cat([own.values for own in signals.values()], -1),
        tuple(column for own in signals.values() for column in own.columns),
        len(signals) > 1 or any(own.channel_axis for own in signals.values()),
    )


def _parameters(arrays: dict[str, Labelled], count: int) -> tuple[Tensor, Columns]:
    parts: list[Tensor] = []
    columns: list[Column] = []
    for name, array in arrays.items():
        if count > 1 and len(array.values) != count:
            raise InputError(
                f"{name} has {len(array.values)} rows, but there are {count} records; give one each"
            )
        if not array.values.isfinite().all():
            raise InputError(f"{name} is NaN or infinite; give every record all its parameters")
        parts.append(array.values.reshape(count, -1))
        columns += _columns(name, array, parts[-1].shape[1])
    return (
        (torch.cat(parts, 1), tuple(columns)) if parts else (torch.zeros(count, 1).double(), (NO_PARAMETERS,))
    )


def _step(name: str, times: Float[Tensor, "records times"], lengths: Tensor) -> float | None:
    """The one step that every record keeps to."""
    counts = torch.arange(times.shape[1])
    times = (times - times[:, :1]).masked_fill(counts >= lengths[:, None], 0)
    if not times.isfinite().all():
        raise InputError(f"{name} is NaN where there are inputs; give every sample its time")
    if lengths.max() < 2:
        return None
    step = float(times[lengths.argmax(), lengths.max() - 1] / (lengths.max() - 1))
    off = (times / step - counts).abs().masked_fill(counts >= lengths[:, None], 0)
    if not step > 0 or off.max() > _UNEVEN:
        gaps = times.diff().masked_fill(counts[1:] >= lengths[:, None], torch.nan)
        usual = float(gaps.nanmedian())
        record, sample = divmod(int((gaps - usual).abs().nan_to_num().argmax()), gaps.shape[1])
        raise InputError(
            f"{name} does not rise evenly: its usual step is {usual:.6g}, but in record {record} it moves by"
            f" {float(gaps[record, sample]):.6g} after sample {sample}; resample to one rate, or split the"
            " record at each break. A missing output may be NaN"
        )
    if off.max() > _JITTER:
        doubt(
            f"{name} is up to {float(off.max()):.0%} of a step from even spacing, which is taken as rounding"
        )
    return step


def _lengths(inputs: _Signal, outputs: _Signal | None) -> Int[Tensor, " records"]:
    given = ~inputs.values.isnan().all(-1)
    if outputs is not None:
        given |= ~outputs.values.isnan().all(-1)
    lengths = (given * torch.arange(1, given.shape[1] + 1)).amax(1)
    inside = torch.arange(given.shape[1]) < lengths.clamp(min=1)[:, None]
    if (bad := ~inputs.values.isfinite() & inside[..., None]).any():
        record, sample, channel = bad.nonzero()[0].tolist()
        raise InputError(
            f"{inputs.columns[channel].name} is {inputs.values[record, sample, channel]} at sample {sample}"
            f" of record {record}, and the state depends on every input; fill it in, or split the record"
        )
    if outputs is not None and outputs.values.isinf().any():
        raise InputError("an output is infinite; use NaN for a value that was not observed")
    return lengths


def _without_time(inputs: _Signal) -> tuple[_Signal, _Signal | None]:
    """An input that is named as a time, and rises, is the time. As an input it would make a model drift."""
    for place, column in enumerate(inputs.columns):
        own = inputs.values[..., place : place + 1]
        steps = own.diff(dim=1)
        if TIME_NAME.fullmatch(column.bare_name) and (steps > 0).sum() > 0.99 * steps.isfinite().sum():
            others = [n for n in range(len(inputs.columns)) if n != place]
            if not others:
                raise InputError(f"the only input is the time, {column.name}; name the load with --inputs")
            rest = _Signal(inputs.values[..., others], tuple(inputs.columns[n] for n in others), True)
            return rest, _Signal(own, (column,), False)
    return inputs, None


def split_inputs(arrays: dict[str, Labelled], outputs: dict[str, Labelled]) -> tuple[dict, dict]:
    """A file's inputs as those that change in time, and the parameters, which have a row a record."""
    arrays = {name: _numbers(name, array) for name, array in arrays.items()}
    known = {name: _numbers(name, array) for name, array in outputs.items()} or arrays
    shapes = [_signal(*item).values.shape[:2] for item in known.items()]
    count, times = max(shapes, key=lambda shape: shape[0] * shape[1])

    def is_fixed(array: Labelled) -> bool:
        size, rows = array.values.numel(), len(array.values)
        return (
            size < count * times
            and array.values.ndim <= 2
            and (rows == count or count == 1 > size - SHORTEST)
        )

    fixed = {name: array for name, array in arrays.items() if is_fixed(array)}
    return {name: array for name, array in arrays.items() if name not in fixed}, fixed


@plain_torch()
def records(
    inputs: Any,
    outputs: Any = None,
    parameters: Any = None,
    *,
    times: Any = None,
    missing: float | Sequence[float] = (),
    keep_outliers: bool = False,
) -> Records:
    """Data for a `StateSpace`: one record in time, or many of any lengths.

    Args:
        inputs: `(times,)` or a table with a row for each time, for one record. For many, a list of arrays,
            or `(records, times[, channels])` filled out with NaN. A dict or tuple holds several inputs.
        outputs: in the same forms. NaN means not observed.
        parameters: `(records, parameters)`: whatever is fixed within a record but differs between them.
        times: of the samples, which must be evenly spaced. A model then refuses records at another rate.
        missing, keep_outliers: as for `Data`.
    """
    if inputs is None:
        raise InputError("records need an input that changes in time; name it with --inputs")

    def read(role: str, given: Any) -> dict[str, Labelled]:
        named = {} if given is None else {role: given} if isinstance(given, list) else by_name(role, given)
        return {name: _numbers(name, array) for name, array in named.items()}

    roles = {"inputs": inputs, "outputs": outputs, "parameters": parameters, "time": times}
    driving, driven, fixed, clock = (read(*item) for item in roles.items())
    gathered = {name: array for name, array in driving.items() if array.per_run}
    if gathered:
        results = {f"{name} ": array for name, array in (driven | clock).items() if array.per_run}
        join(fixed, {}, gathered | results)
    first = next((name, _signal(name, array)) for name, array in driving.items())
    given, stated = _without_time(_joined({n: _signal(n, array) for n, array in driving.items()}, first))
    seen = _joined({n: _signal(n, array) for n, array in driven.items()}, first) if driven else None
    lengths, (count, longest, _) = _lengths(given, seen), given.values.shape
    if clock:
        signals = {name: _signal(name, array) for name, array in clock.items()}
        shared = {
            name: own._replace(values=own.values.expand(count, -1, -1)) if len(own.values) == 1 else own
            for name, own in signals.items()
        }
        if len((stated := _joined(shared, first)).columns) > 1:
            raise InputError(
                f"records have one coordinate, the time, not {few(c.name for c in stated.columns)}"
            )
    data = Records.__new__(Records)
    Layout.__init__(
        data, implied_grid=False, encoded=True, keep_outliers=keep_outliers, point_shape=(longest,)
    )
    data.step = stated and _step(stated.columns[0].name, stated.values[..., 0], lengths)
    stated = stated or _Signal(
        torch.arange(longest).double().expand(count, -1)[..., None], (Column("sample"),), False
    )
    data.padding = torch.arange(longest) >= lengths[:, None]
    data.coords = torch.cat([stated.values, given.values], -1).masked_fill(data.padding[..., None], 0)
    data.coord_columns = (*stated.columns, *given.columns)
    field, columns = _parameters(fixed, count)
    data.fields, data.input_names, data.input_columns = (field,), ("parameters",), (columns,)
    data.ids = next((np.array(array.ids) for array in gathered.values() if len(array.ids) == count), None)
    if seen is not None:
        marked = torch.isin(seen.values, torch.tensor(missing, dtype=torch.float64))
        data.values, data.output_columns = seen.values.masked_fill(marked, torch.nan), seen.columns
        data.channel_axis = seen.channel_axis
    return data
