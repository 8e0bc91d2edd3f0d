"""Reading `Data` from users' files, and writing the native one."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pyro_ops.atomic import replacing
from pyro_ops.data.dataset import Data
from pyro_ops.data.formats import contents_of
from pyro_ops.data.formats.csv_table import Table
from pyro_ops.data.formats.entry import Contents, Entry, Options, blaming
from pyro_ops.data.limits import MAX_GB, require_size
from pyro_ops.data.naming import Roles, completed, listing
from pyro_ops.errors import InputError, require_positive

Name = str | os.PathLike[str]
Names = Name | Iterable[Name] | None
_SELECTION = re.compile(r"\s*(-?\d{1,18})?\s*:\s*(-?\d{1,18})?\s*")


class Found(NamedTuple):
    path: Path
    name: str  # in messages and in the model
    entry: Entry


def read(
    path: Name | None = None,
    *,
    inputs: Names = (),
    coords: Names = None,
    outputs: Names = (),
    select: str | slice | None = None,
    grid_endpoint: bool = False,
    channels_last: bool = False,
    row_per_point: bool = False,
    header: bool | None = None,
    allow_pickle: bool = False,
    max_gb: float = MAX_GB,
    need_outputs: bool = True,
) -> Data:
    """Read a data file. Anything that cannot be used raises `InputError`.

    Args:
        path: `.npz`, `.npy`, `.mat`, HDF5, `.pt`, CSV, MNIST's IDX or CIFAR-10's binary files, or a
            folder of the last two or of `.npy` files.
        inputs, coords, outputs: one or several of: an array of `path`, a file of its own, `FILE:ARRAY`.
        select: a range of functions, as `"START:STOP"` or a slice.
        grid_endpoint, channels_last, row_per_point: as for `Data`.
        header: whether a CSV file's first row of numbers is a header.
        allow_pickle: load NumPy's pickled arrays, which can run any code.
        max_gb: the most data to load.
        need_outputs: refuse a file without outputs.
    """
    require_positive(max_gb=max_gb)
    functions = _selection(select)
    given = Roles(_names(inputs), _names(coords), _names(outputs))
    found = locate(path, given, Options(allow_pickle, header, max_gb), need_outputs)
    everything = [array for arrays in found.values() for array in arrays]
    files = ", ".join(dict.fromkeys(str(array.path) for array in everything))
    with blaming(files):
        require_size(sum(array.entry.size for array in everything), max_gb)
    arrays: dict[str, Any] = {role: _loaded(chosen) for role, chosen in found.items()}
    try:
        data = Data(
            **arrays, grid_endpoint=grid_endpoint, channels_last=channels_last, row_per_point=row_per_point
        )
        return data if functions is None else _selected(data, functions)
    except InputError as error:
        raise InputError(f"{files}: {error}") from None


def locate(path: Name | None, given: Roles, options: Options, need_outputs: bool) -> dict[str, list[Found]]:
    """Find each role's arrays, loading none."""
    if path is None and not given.inputs:
        raise InputError(
            "no data was given; name a DATA file, or files with --inputs, --coords and --outputs"
        )
    main = None if path is None else Path(path)
    contents = Contents() if main is None else contents_of(main, options)
    roles = completed(given, contents)
    found = {
        role: [_find(role, name, main, contents, options) for name in names]
        for role, names in roles._asdict().items()
    }
    if main is not None and not roles.inputs:
        shared = any(array.path == main for arrays in found.values() for array in arrays)
        with blaming(main):
            whole = None if shared else contents.whole()
        if whole is None or (need_outputs and not roles.outputs and len(contents) > 1):
            raise InputError(f"{main}: cannot tell which array is which; {_how_to_name(contents)}")
        found["inputs"] = [Found(main, "inputs", whole)]
    if need_outputs and not roles.outputs:
        if main is None:
            raise InputError(f"{given.inputs[0]}: there are no outputs; name their file with --outputs")
        if found["inputs"][0].entry.kind == "pickled":  # perhaps a dict that holds them
            _loaded(found["inputs"])
        raise InputError(f"{main}: no outputs were found; {_how_to_name(contents)}")
    return found


def _how_to_name(contents: Contents) -> str:
    what = "a column, a range of columns START:STOP" if isinstance(contents, Table) else "one of its arrays"
    return (
        f"pass --inputs, --outputs and, unless the outputs are a grid, --coords, each with {what} or "
        f"another file. It holds:\n{listing(contents)}"
    )


def _find(role: str, name: str, main: Path | None, contents: Contents, options: Options) -> Found:
    if main is not None:
        with blaming(main):
            if entry := contents.find(name):
                return Found(main, name.removeprefix(f"{role}/"), entry)
    file, inner = own_file(name)
    if file is None:
        if main is None:
            raise InputError(f"{name}: there is no such file; check the path given to --{role}")
        raise InputError(
            f"{main}: --{role} {name} is neither one of its arrays nor a file. It holds:\n{listing(contents)}"
        )
    contents = contents_of(file, options)
    with blaming(file):
        entry = contents.find(inner) if inner else contents.get(role) or contents.whole()
        if entry is None:
            raise InputError(
                f"name one of its arrays, as --{role} {file}:NAME. It holds:\n{listing(contents)}"
            )
    return Found(file, inner if inner in contents else file.stem, entry)


def own_file(name: str) -> tuple[Path | None, str]:
    """Split `FILE` or `FILE:ARRAY`. Either part may hold colons."""
    for end in [len(name), *(colon.start() for colon in re.finditer(":", name))]:
        if os.path.isfile(name[:end]):  # noqa: PTH113 (unlike Path, it takes any string)
            return Path(name[:end]), name[end + 1 :]
    return None, ""


def _loaded(chosen: list[Found]) -> dict[str, Any] | None:
    arrays = {}
    for number, (path, name, entry) in enumerate(chosen):
        repeated = sum(other.name == name for other in chosen) > 1
        with blaming(path):
            arrays[f"{name}.{number}" if repeated else name] = entry.load()
    return arrays or None


def _names(given: Names) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else [] if given is None else list(given)
    if not all(isinstance(name, str | os.PathLike) for name in listed):
        raise InputError("read_data takes the names of arrays or files; pass arrays themselves to Data")
    return tuple(os.fspath(name) for name in listed)


def _selection(select: str | slice | None) -> slice | None:
    if select is None or (isinstance(select, slice) and (select.step is None or select.step > 0)):
        return select
    if not isinstance(select, str) or not (bounds := _SELECTION.fullmatch(select)):
        raise InputError(f"--select takes a range of functions START:STOP, such as 0:80, not {select!r}")
    return slice(*(int(bound) if bound else None for bound in bounds.groups()))


def _selected(data: Data, functions: slice) -> Data:
    count = len(data)
    bounds = (functions.start, functions.stop)
    if not range(count)[functions] or any(abs(bound or 0) > count for bound in bounds):
        shown = ":".join("" if bound is None else str(bound) for bound in bounds)
        raise InputError(f"--select {shown} is not a range of its {count} functions; choose within 0:{count}")
    data = data[functions]
    if data.values is not None and (unseen := data.values.isnan().flatten(0, 1).all(0)).any():
        name = data.channel_names[int(unseen.int().argmax())]
        raise InputError(f"{name} is NaN in all the selected functions; choose others with --select")
    return data


def write(path: Name, data: Data) -> None:
    """Write the native `.npz`, whole or not at all. Several inputs are stored as `inputs/NAME`."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"{path} would not be read back as NumPy's format; end its name in .npz")
    data = data.to("cpu")
    names = [f"inputs/{name}" for name in data.input_names] if len(data.fields) > 1 else ["inputs"]
    arrays = dict(zip(names, data.fields, strict=True))
    plain_grid = (
        data.implied_grid and not (data.grid_endpoint or data.channel_axis) and data.values is not None
    )
    if data.labels is not None:
        arrays["outputs"] = data.labels
    elif plain_grid and data.outputs is not None:
        arrays["outputs"] = data.outputs
    elif data.coords is not None:
        padding = torch.tensor(False) if data.padding is None else data.padding[..., None]
        arrays["coords"] = data.coords.masked_fill(padding, torch.nan)
        if data.values is not None:
            arrays["outputs"] = data.values if data.channel_axis else data.values[..., 0]
    stored: dict[str, Any] = {name: array.numpy() for name, array in arrays.items()}
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **stored)
