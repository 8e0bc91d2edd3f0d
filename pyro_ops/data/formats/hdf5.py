"""HDF5, and MATLAB's version 7.3, which is HDF5 with every array's axes reversed."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pyro_ops.data.formats.entry import Contents, Entry, Options, declared
from pyro_ops.data.limits import require_size
from pyro_ops.errors import InputError


def cell_items(cells: list[Any]) -> list[Any]:
    """MATLAB has no 1-D arrays, so cells that are all rows are vectors."""
    rows = all(getattr(cell, "ndim", 0) == 2 and cell.shape[0] <= 1 for cell in cells)
    return [cell.ravel() for cell in cells] if rows else cells


def _values(dataset: h5py.Dataset, matlab: bool) -> np.ndarray:
    name = dataset.name.lstrip("/")
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{name} is stored in other files; copy its values into this one")
    if dataset.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if dataset.attrs.get("MATLAB_class") in (b"char", "char") or "MATLAB_object_decode" in dataset.attrs:
        raise InputError(f"{name} holds text or a MATLAB object; save it as a numeric array")
    values = dataset[()]
    if values.dtype.names == ("real", "imag"):
        values = values["real"] + 1j * values["imag"]
    return values.T if matlab else values


def _size(dataset: h5py.Dataset) -> int:
    """A chunk is unpacked whole, and may be declared larger than its array."""
    return max(declared(shape or (), dataset.dtype, list).size for shape in (dataset.shape, dataset.chunks))


def _load(path: Path, name: str, matlab: bool, options: Options) -> Any:
    with h5py.File(path, "r") as file:
        dataset = file[name]
        if not h5py.check_ref_dtype(dataset.dtype):
            return _values(dataset, matlab)
        cells = [file[reference] for reference in dataset[()].flat]
        require_size(sum(map(_size, cells)), options.max_gb)
        return cell_items([_values(cell, matlab) for cell in cells])


def hdf5_contents(path: Path, options: Options, matlab: bool = False) -> Contents:
    contents = Contents()

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or not item.shape or name.startswith("#"):
            return
        reverse = matlab or "MATLAB_class" in item.attrs
        load = partial(_load, path, name, reverse, options)
        if item.dtype.hasobject:
            contents[name] = Entry((math.prod(item.shape),), "list", _size(item), load)
        else:
            shape = item.shape[::-1] if reverse else item.shape
            contents[name] = declared(shape, item.dtype, load)._replace(size=_size(item))

    with h5py.File(path, "r") as file:
        file.visititems(visit)  # follows no links to other files
    return contents
