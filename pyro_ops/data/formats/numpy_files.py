"""`.npy` and `.npz`."""

import json
import zipfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from pyro_ops.data.columns import Column
from pyro_ops.data.formats.by_rows import StoredRows
from pyro_ops.data.formats.entry import Contents, Entry, Options, declared, in_memory
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.limits import require_size
from pyro_ops.data.selecting import Index
from pyro_ops.errors import InputError

NAMES = "__names__"  # in the native file: the columns and ids of each array, as JSON


def _entries(name: str, path: Path | zipfile.Path, stored_size: int, options: Options) -> dict[str, Entry]:
    with path.open("rb") as file:
        first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)

    @cache
    def load() -> Any:
        if dtype.hasobject and not options.allow_pickle:
            raise InputError(
                f"{name} is a pickled array, and loading a pickle can run any code; "
                "if you trust the file, pass --allow-pickle"
            )
        with path.open("rb") as file:
            return npy.read_array(file, allow_pickle=options.allow_pickle)

    entry = declared(shape, dtype, load)
    if shape and dtype.kind in "biufc" and isinstance(path, Path):
        entry = entry._replace(rows=StoredRows(partial(_load_part, path), shape, stored_size))
    if not dtype.hasobject:
        return {name: entry}
    if shape == () and options.allow_pickle:  # how NumPy saves a dict
        require_size(stored_size, options.max_gb)
        return in_memory("" if name == "array" else name, load().item())
    return {name: Entry(entry.shape, "pickled", max(entry.size, stored_size), load)}


def _load_part(path: Path, index: Index) -> Labelled:
    """The file is mapped anew each time, so that the pages that were read do not stay in this process."""
    return Labelled(np.array(np.load(path, mmap_mode="r")[index]))


def npy_contents(path: Path, options: Options, name: str = "array") -> Contents:
    return Contents(_entries(name, path, path.stat().st_size, options))


def npz_contents(path: Path, options: Options) -> Contents:
    contents, archive = Contents(), zipfile.ZipFile(path)
    for member in archive.infolist():
        if (name := member.filename.removesuffix(".npy")) != member.filename:
            contents.update(_entries(name, zipfile.Path(archive, member.filename), member.file_size, options))
    if NAMES in contents:
        require_size(contents[NAMES].size, options.max_gb)
        for name, labels in json.loads(contents.pop(NAMES).load().item()).items():
            if entry := contents.get(name):
                contents[name] = entry._replace(load=partial(_labelled, entry, **labels))
    return contents


def _labelled(entry: Entry, columns: list[Any], ids: list[str]) -> Labelled:
    return Labelled(entry.load(), tuple(map(Column.from_json, columns)), ids=ids)
