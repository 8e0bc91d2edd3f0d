"""NetCDF's conventions, and its classic format. NetCDF-4 is HDF5."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pyro_ops.data.formats.entry import Contents, Options, declared
from pyro_ops.data.labelled import Labelled, labelled

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def unpacked(values: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
    """With the packing undone, and NaN for fill values."""
    import xarray

    variable = xarray.Variable([f"axis{n}" for n in range(values.ndim)], values, attributes)
    return xarray.decode_cf(xarray.Dataset({"values": variable}))["values"].to_numpy()


def classic_contents(path: Path, options: Options) -> Contents:
    import xarray

    opened = partial(xarray.open_dataset, path, engine="scipy", decode_times=False, decode_timedelta=False)

    def load(name: str) -> Labelled:
        with opened() as file:
            return labelled(name, file[name].load())

    with opened() as file:
        variables = {str(name): variable for name, variable in file.variables.items()}
        return Contents({n: declared(v.shape, v.dtype, partial(load, n)) for n, v in variables.items()})
