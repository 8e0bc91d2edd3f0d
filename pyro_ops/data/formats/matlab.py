"""`.mat`."""

import math
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatlabOpaque, varmats_from_mat

from pyro_ops.data.formats.entry import Contents, Entry, Options, declared, in_memory
from pyro_ops.data.formats.hdf5 import cell_items, hdf5_contents
from pyro_ops.data.labelled import doubt
from pyro_ops.data.limits import require_size

_TYPES = {"double": "float64", "single": "float32", "logical": "bool", "sparse": "float64", "char": "U1"}


def _plain(stored: Any, typed: Any) -> Any:
    """A struct as a dict, and a cell or struct array as a list, by columns as MATLAB counts them."""
    if isinstance(stored, MatlabOpaque):
        return None
    if not isinstance(stored, np.ndarray):
        return stored
    if stored.dtype.kind == "U":
        return stored.item() if stored.size == 1 else stored
    if not stored.dtype.hasobject:
        return typed if stored.dtype.kind in "iu" else stored
    pairs = zip(stored.T.flat, typed.T.flat, strict=True)
    if not stored.dtype.names:
        return cell_items([_plain(*pair) for pair in pairs])
    structs = [{name: _plain(a[name], b[name]) for name in stored.dtype.names} for a, b in pairs]
    return structs[0] if len(structs) == 1 else structs


def _load(path: Path, name: str) -> Any:
    # MATLAB stores whole numbers compactly, and as integers they would be taken for class labels.
    # `mat_dtype` gives their true types, but drops imaginary parts, so both readings are needed.
    stored = typed = loadmat(path, variable_names=[name])[name]
    if stored.dtype.kind in "iuOV":
        with warnings.catch_warnings(action="ignore"):
            typed = loadmat(path, variable_names=[name], mat_dtype=True)[name]
    return _plain(stored, typed)


def _variables(path: Path, options: Options) -> list[tuple[str, tuple[int, ...], str]]:
    """SciPy cannot list a file that holds an object, such as a string, but can list each variable."""
    with suppress(TypeError):
        return whosmat(path)
    require_size(path.stat().st_size, options.max_gb)
    found: list[tuple[str, tuple[int, ...], str]] = []
    with path.open("rb") as file:
        for name, variable in varmats_from_mat(file):
            with suppress(TypeError):
                found += whosmat(variable) if name else []  # the objects' own data has no name
    doubt(f"{path} holds MATLAB objects, such as strings or tables, which are not read; save them as arrays")
    return found


def matlab_contents(path: Path, options: Options) -> Contents:
    if h5py.is_hdf5(path):
        return hdf5_contents(path, options, matlab=True)
    contents = Contents()
    for name, shape, kind in _variables(path, options):
        load = partial(_load, path, name)
        if kind in _TYPES or "int" in kind:
            contents[name] = declared(shape, _TYPES.get(kind, kind), load)
        elif kind == "cell":
            contents[name] = Entry((math.prod(shape),), "list", 8 * math.prod(shape), load)
        elif kind == "struct":
            require_size(path.stat().st_size, options.max_gb)
            contents.update(in_memory(name, load()))
    return contents
