"""Reading `Data` from users' files."""

import os
from collections.abc import Iterable
from inspect import signature
from typing import Any

import numpy as np
import torch

from pyro_ops.data.dataset import Data
from pyro_ops.data.file_rows import FileRows
from pyro_ops.data.formats.cells import number
from pyro_ops.data.formats.entry import Options, blaming
from pyro_ops.data.histories import Records
from pyro_ops.data.labelled import Labelled, doubt
from pyro_ops.data.limits import BUFFER_MB, MAX_GB
from pyro_ops.data.naming import Roles
from pyro_ops.data.record_files import read_records
from pyro_ops.data.screening import doubtful_axes
from pyro_ops.data.selecting import fits, span
from pyro_ops.data.sources import Files, Name
from pyro_ops.data.stream import Stream
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, flag, require_positive

Names = Name | Iterable[Name] | None
_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ",", None: None}


@plain_torch()
def read(
    path: Name | None = None,
    *,
    inputs: Names = (),
    coords: Names = None,
    outputs: Names = (),
    select: str | slice | None = None,
    header: bool | None = None,
    encoding: str = "UTF-8",
    decimal: str | None = None,
    date_format: str | None = None,
    missing: float | str | Iterable[float | str] = (),
    allow_pickle: bool = False,
    max_gb: float = MAX_GB,
    need_outputs: bool = True,
    trajectories: bool = False,
    records: bool = False,
    hints: bool = True,
    notes: list[str] | None = None,
    **layout: Any,
) -> Data:
    """Read a data file. Anything that cannot be used raises `InputError`.

    Args:
        path: a file in any of the formats in docs/your-data.md, or with a `*`, a file for each run.
        inputs, coords, outputs: one or several of: an array of `path`, a file of its own, `FILE:ARRAY`.
            A `*` gathers one function from each match, and a name may end in a NumPy slice.
        select: a range of functions, as `"START:STOP"` or a slice.
        header: whether a CSV file's first row of numbers is a header.
        encoding: of the text files, such as "cp1252" or "utf-16".
        decimal: "point" or "comma", for a table whose numbers could be read with either mark.
        date_format: of dates that are not ISO 8601, as for `datetime.strptime`.
        missing: the numbers or words that stand in the outputs where there is no result.
        allow_pickle: load NumPy's pickled arrays, which can run any code.
        max_gb: the most data to load.
        need_outputs: refuse a file without outputs.
        trajectories: the outputs are whole runs, which `transitions` cuts into time steps.
        records: the inputs and outputs are records in time, and `coords` names their times. Of a single
            record, `select` takes a range of samples.
        hints: warn if a grid's axis looks like channels or runs. A fitted model knows its own.
        notes: a list, to which lines are added that say how each table was read.
        layout: the keywords of `Data`, such as `channels_last` or `log`.
    """
    require_positive(max_gb=max_gb)
    functions = _range(select)
    given = Roles(_names(inputs), _names(coords), _names(outputs))
    options = reading_options(allow_pickle, header, max_gb, encoding, decimal, date_format, missing)
    files = Files(path, options)
    layout = layout | _markers(options)
    if records:
        data: Data = read_records(files, given, need_outputs, layout | {"trajectories": trajectories})
    else:
        data = files.read(given, need_outputs, trajectories, layout)
    if need_outputs and data.values is None and trajectories:
        raise InputError(f"{files.names}: each run has one frame; give several, as (runs, times, points…)")
    for message in (*files.doubts(), *(doubtful_axes(data) if hints and not records else ())):
        doubt(message)
    if notes is not None:
        notes += files.notes()
    with blaming(files.names):
        return data if functions is None else _selected(data, functions)


@plain_torch()
def stream_data(
    path: Name | None = None,
    *,
    inputs: Names = (),
    coords: Names = None,
    outputs: Names = (),
    select: str | slice | None = None,
    buffer_mb: float = BUFFER_MB,
    progress: bool = True,
    **options: Any,
) -> Stream:
    """Open training data that need not fit in memory: HDF5, `.npy`, or a file for each run.

    Args:
        buffer_mb: the size of the sample that stays in memory, and of the buffer that training reads.

    The other arguments are `read_data`'s, and so are the `options` for text files and for `Data`.
    """
    require_positive(buffer_mb=buffer_mb)
    for name in ("runs_last", "row_per_point", "trajectories", "records"):
        if options.pop(name, False):
            raise InputError(
                f"--stream needs a function in each row of axis 0, so it cannot take {flag(name)}"
            )
    of_files = {name: options.pop(name) for name in signature(reading_options).parameters if name in options}
    files, functions = Files(path, reading_options(**of_files)), _range(select) or slice(None)
    files.locate(Roles(_names(inputs), _names(coords), _names(outputs)), True, False, False)
    if not files.found["inputs"]:
        raise InputError(f"{files.names}: meshes that are the input cannot be streamed; leave out --stream")
    source = FileRows(files, options | _markers(files.options), buffer_mb * 1e6)
    with blaming(files.names):
        _require_fits(functions, len(source))
    opened = Stream(source, np.arange(len(source))[functions], buffer_mb * 1e6, progress)
    for message in (*files.doubts(), *doubtful_axes(opened.sample)):
        doubt(message)
    return opened


def _range(select: str | slice | None) -> slice | None:
    functions = span(select) if isinstance(select, str) else select
    if select is not None and not (isinstance(functions, slice) and (functions.step or 1) > 0):
        raise InputError(f"--select takes a range of functions START:STOP, such as 0:80, not {select!r}")
    return functions


def _markers(options: Options) -> dict[str, list[float]]:
    """Those of the user's markers that are numbers, as `Data` takes them."""
    numbers = [marker for marker in map(number, options.missing) if isinstance(marker, float)]
    return {"missing": numbers} if numbers else {}


def reading_options(
    allow_pickle: bool = False,
    header: bool | None = None,
    max_gb: float = MAX_GB,
    encoding: str = "UTF-8",
    decimal: str | None = None,
    date_format: str | None = None,
    missing: float | str | Iterable[float | str] = (),
) -> Options:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown; give one such as cp1252 or utf-16") from None
    if decimal not in _DECIMAL_MARKS:
        raise InputError(f"--decimal takes point or comma, not {decimal!r}")
    markers = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    mark = _DECIMAL_MARKS[decimal]
    return Options(allow_pickle, header, max_gb, encoding, mark, date_format, tuple(map(str, markers)))


def read_coords(name: str, header: bool | None = None, **options: Any) -> dict[str, Labelled] | None:
    """Coordinates by themselves, from `FILE` or `FILE:ARRAY`, as `Data` takes them."""
    files = Files(None, reading_options(header=header, **options))
    coords = files.read_coords(name)
    for message in files.doubts():
        doubt(message)
    return coords


def _names(given: Names) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else [] if given is None else list(given)
    if not all(isinstance(name, str | os.PathLike) for name in listed):
        raise InputError("read_data takes the names of arrays or files; pass arrays themselves to Data")
    return tuple(os.fspath(name) for name in listed)


def _require_fits(functions: slice, count: int) -> None:
    if not fits(functions, count):
        shown = f"{functions.start}:{functions.stop}".replace("None", "")
        raise InputError(f"--select {shown} is not a range of its {count} functions; choose within 0:{count}")


def _selected(data: Data, functions: slice) -> Data:
    if isinstance(data, Records) and len(data) == 1:
        _require_fits(functions, data.points)
        return data.during(functions)
    count = len(data) if data.runs is None else int(data.runs.max()) + 1
    _require_fits(functions, count)
    if data.ids is None:  # so that a message gives a function's index in the file
        data = data.replace(ids=np.arange(count).astype(str))
    chosen = torch.arange(count)[functions]
    data = data[functions if data.runs is None else torch.isin(data.runs, chosen).nonzero().flatten()]
    if data.values is not None and (unseen := data.values.isnan().flatten(0, 1).all(0)).any():
        name = data.channel_names[int(unseen.int().argmax())]
        raise InputError(f"{name} is NaN in all the selected functions; choose others with --select")
    return data
