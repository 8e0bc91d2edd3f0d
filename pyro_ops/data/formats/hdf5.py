"""HDF5, NetCDF-4, and MATLAB's version 7.3, which is HDF5 with every array's axes reversed."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pyro_ops.data.formats.by_rows import StoredRows
from pyro_ops.data.formats.entry import Contents, Entry, Options, declared
from pyro_ops.data.formats.netcdf import CONVENTIONS, decoded, default_fill
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.limits import require_size
from pyro_ops.data.selecting import Index, take
from pyro_ops.data.ticks import Ticks
from pyro_ops.errors import InputError


def cell_items(cells: list[Any]) -> list[Any]:
    """MATLAB has no 1-D arrays, so cells that are all rows are vectors."""
    rows = all(getattr(cell, "ndim", 0) == 2 and cell.shape[0] <= 1 for cell in cells)
    return [cell.ravel() for cell in cells] if rows else cells


def _attribute(dataset: h5py.Dataset, name: str) -> Any:
    value = np.asarray(dataset.attrs.get(name, "")).squeeze()[()]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _values(dataset: h5py.Dataset, matlab: bool, index: Index = ()) -> Any:
    name = dataset.name.lstrip("/")
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{name} is stored in other files; copy its values into this one")
    if dataset.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    if "MATLAB_object_decode" in dataset.attrs:
        raise InputError(f"{name} holds a MATLAB object; save it as a numeric array")
    values = np.asarray(dataset[index])
    if _attribute(dataset, "MATLAB_class") == "char":
        return "".join(map(chr, values.flat))
    attributes = {key: _attribute(dataset, key) for key in CONVENTIONS if key in dataset.attrs}
    if "_NCProperties" in dataset.file.attrs or "_Netcdf4Coordinates" in dataset.attrs:
        attributes |= default_fill(name, values, attributes)
    if attributes:
        values = decoded(name, values, attributes)
    if values.dtype.names == ("real", "imag"):
        values = values["real"] + 1j * values["imag"]
    return values.T if matlab else values


def _is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return str(_attribute(dataset, "NAME")).startswith("This is a netCDF dimension")


def _size(dataset: h5py.Dataset) -> int:
    """The memory that reading takes. A chunk is unpacked whole, and may be declared larger than its array."""
    return max(declared(shape or (), dataset.dtype, list).size for shape in (dataset.shape, dataset.chunks))


def _load(path: Path, name: str, matlab: bool, options: Options, index: Index = ()) -> Any:
    with h5py.File(path, "r") as file:
        dataset = file[name]
        if h5py.check_ref_dtype(dataset.dtype):
            cells = [file[reference] for reference in dataset[()].flat]
            require_size(sum(map(_size, cells)), options.max_gb)
            return cell_items([_values(cell, matlab) for cell in cells])
        axes = [(axis[0].name if len(axis) else axis.label).rpartition("/")[2] for axis in dataset.dims]
        axes = [name.rpartition("/")[2]] if dataset.is_scale and dataset.ndim == 1 else axes
        unit = str(_attribute(dataset, "units"))
        # h5py reads only the part that is asked for, unless it runs backwards.
        direct = all(
            isinstance(part, int) or (isinstance(part, slice) and (part.step or 1) > 0) for part in index
        )
        array = Labelled(_values(dataset, matlab, index * direct), (), tuple(axes) * all(axes), unit)
        for axis, scales, size in zip(array.axes, dataset.dims, dataset.shape, strict=False):
            scale = scales[0] if len(scales) else None
            if scale is None or _is_bare_dimension(scale) or scale.shape != (size,):
                continue
            if ticks := Ticks.of(np.asarray(_values(scale, False)), str(_attribute(scale, "units"))):
                array.ticks[axis] = ticks
        return take(array, index, dataset.ndim if direct else None) if index else array


def hdf5_contents(path: Path, options: Options, matlab: bool = False) -> Contents:
    contents = Contents()

    def visit(name: str, item: Any) -> None:
        if name.startswith("#"):
            return
        if isinstance(item, h5py.Group) and not matlab:  # a run's parameters are often its attributes
            for key in item.attrs:
                if not key.startswith("_") and item.attrs.get_id(key).dtype.kind in "iuf" + "SO" * bool(name):
                    value = np.asarray(item.attrs[key])
                    contents[f"{name}/{key}".lstrip("/")] = Entry(value.shape, "attribute", 0, value.copy)
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return
        if _is_bare_dimension(item):
            return
        reverse = matlab or "MATLAB_class" in item.attrs
        load = partial(_load, path, name, reverse, options)
        if "MATLAB_object_decode" in item.attrs:  # such as a string
            contents[name] = Entry((), "text", 0, load)
        elif item.dtype.hasobject and item.shape:
            contents[name] = Entry((math.prod(item.shape),), "list", _size(item), load)
        else:
            entry = declared(item.shape[::-1] if reverse else item.shape, item.dtype, load)
            by_rows = item.shape and not reverse and item.dtype.kind in "biufc"
            rows = StoredRows(load, item.shape, entry.size) if by_rows else None
            contents[name] = entry._replace(size=_size(item), load_part=None if reverse else load, rows=rows)

    with h5py.File(path, "r") as file:
        visit("", file)
        file.visititems(visit)  # follows no links to other files
    return contents
