"""NetCDF's conventions, and its classic format. NetCDF-4 is HDF5."""

import traceback
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pyro_ops.data.formats.entry import Contents, Options, declared
from pyro_ops.data.labelled import Labelled, doubt
from pyro_ops.data.ticks import Ticks
from pyro_ops.errors import InputError

_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
CONVENTIONS = (*_PACKING, "valid_range", "valid_min", "valid_max")
# What the NetCDF library leaves where nothing was written, if a variable has no fill value of its own.
_DEFAULT_FILLS = {
    **{"i2": -32767, "i4": -2147483647, "i8": -9223372036854775806},
    **{"u2": 65535, "u4": 4294967295, "u8": 18446744073709551614},
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
}


def default_fill(name: str, stored: np.ndarray, attributes: dict[str, Any]) -> dict[str, Any]:
    """NetCDF's default fill value as an attribute, if the variable has none and holds unwritten values."""
    fill = _DEFAULT_FILLS.get(stored.dtype.str[1:])
    if fill is None or {"_FillValue", "_Unsigned"} & attributes.keys():
        return {}
    if not (count := (stored == (fill := stored.dtype.type(fill))).sum()):
        return {}
    doubt(f"{name} has {count} of {stored.size} values that were never written; they are read as NaN")
    return {"missing_value": np.append(attributes.get("missing_value", fill), fill).astype(stored.dtype)}


def decoded(name: str, stored: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
    """With the packing undone, and NaN for fill values and for those outside the valid range."""
    import xarray

    packing = {key: attributes[key] for key in _PACKING if key in attributes}
    variable = xarray.Variable([f"axis{n}" for n in range(stored.ndim)], stored, packing)
    with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):  # of several fills
        values = xarray.decode_cf(xarray.Dataset({"values": variable}))["values"].to_numpy()
    if values.dtype.kind not in "iuf":
        return values
    invalid = _outside_valid_range(name, stored, values, attributes) & ~np.isnan(values)
    if not invalid.any():
        return values
    doubt(
        f"{name} has {invalid.sum()} of {invalid.size} values outside its valid range; they are read as NaN"
    )
    return np.where(invalid, np.nan, values)


def _outside_valid_range(
    name: str, stored: np.ndarray, values: np.ndarray, attributes: dict[str, Any]
) -> np.ndarray:
    limits = list(np.ravel(attributes.get("valid_range", (None, None))))
    if len(limits) != 2:
        raise InputError(
            f"{name} has a valid_range of {len(limits)} items; give it the lowest and the highest"
        )
    outside = np.zeros(stored.shape, bool)
    for key, limit, beyond in zip(("valid_min", "valid_max"), limits, (np.less, np.greater), strict=True):
        if (limit := attributes.get(key, limit)) is None:
            continue
        limit, compared = np.asarray(limit), stored
        if limit.dtype.kind not in "iuf" or limit.size != 1:
            raise InputError(f"{name} has a {key} or valid_range that is not a number; correct or remove it")
        if limit.dtype.kind == "f":
            # The convention is for packed limits, but much published data gives them in physical units.
            compared = stored if stored.dtype.kind == "f" else values
            limit = limit.astype(compared.dtype) if compared.dtype.kind == "f" else limit
        elif stored.dtype.kind == "i" and attributes.get("_Unsigned") == "true":
            limit, compared = (array.astype(f"u{stored.itemsize}") for array in (limit, stored))
        outside |= beyond(compared, limit)
    return outside


def classic_contents(path: Path, options: Options) -> Contents:
    import xarray

    opened = partial(
        xarray.open_dataset,
        path,
        engine="scipy",
        mask_and_scale=False,
        decode_times=False,
        decode_timedelta=False,
    )

    def load(name: str) -> Labelled:
        with opened() as file:
            variable = file[name].load()
        attributes = variable.attrs | default_fill(name, variable.values, variable.attrs)
        array = Labelled(decoded(name, variable.values, attributes), (), tuple(map(str, variable.dims)))
        array.unit = str(variable.attrs.get("units", ""))
        for axis in (axis for axis in array.axes if axis in variable.coords and axis != name):
            stored, stated = variable[axis].values, variable[axis].attrs
            if ticks := Ticks.of(decoded(axis, stored, stated), str(stated.get("units", ""))):
                array.ticks[axis] = ticks
        return array

    try:
        file = opened()
    except Exception as error:
        # SciPy warns when it lets go of a file that it failed to open, which would be after our message.
        with warnings.catch_warnings(action="ignore"):
            traceback.clear_frames(error.__traceback__)
        raise
    with file:
        variables = {str(name): variable for name, variable in file.variables.items()}
        return Contents({n: declared(v.shape, v.dtype, partial(load, n)) for n, v in variables.items()})
