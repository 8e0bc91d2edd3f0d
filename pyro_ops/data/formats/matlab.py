"""`.mat`."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from pyro_ops.data.formats.entry import Contents, Entry, Options, declared, in_memory
from pyro_ops.data.formats.hdf5 import cell_items, hdf5_contents
from pyro_ops.data.limits import require_size

_TYPES = {"double": "float64", "single": "float32", "logical": "bool", "sparse": "float64", "char": "U1"}


def _plain(value: Any) -> Any:
    """A struct as a dict, and a cell array as a list."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.names and value.size == 1:
        return {name: _plain(value.flat[0][name]) for name in value.dtype.names}
    return cell_items(list(value.flat)) if value.dtype == object else value


def _load(path: Path, name: str, dtype: str | None = None) -> Any:
    value = _plain(loadmat(path, variable_names=[name])[name])
    # MATLAB stores whole numbers compactly, and as integers they would be taken for class labels.
    compacted = dtype is not None and isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    return value.astype(dtype) if compacted else value


def matlab_contents(path: Path, options: Options) -> Contents:
    if h5py.is_hdf5(path):
        return hdf5_contents(path, options, matlab=True)
    contents = Contents()
    for name, shape, kind in whosmat(path):
        if kind in _TYPES or "int" in kind:
            dtype = _TYPES.get(kind, kind)
            contents[name] = declared(shape, dtype, partial(_load, path, name, dtype))
        elif kind == "cell":
            contents[name] = Entry(
                (math.prod(shape),), "list", 8 * math.prod(shape), partial(_load, path, name)
            )
        elif kind == "struct" and math.prod(shape) == 1:
            require_size(path.stat().st_size, options.max_gb)
            contents.update(in_memory(name, _load(path, name)))
    return contents
