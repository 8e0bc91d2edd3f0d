"""Writing the native `.npz`."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyro_ops.atomic import replacing
from pyro_ops.data.columns import curves
from pyro_ops.data.dataset import Data
from pyro_ops.data.formats.numpy_files import NAMES
from pyro_ops.data.signature import Signature
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError


@plain_torch()
def write(path: str | os.PathLike[str], data: Data) -> None:
    """Write the native `.npz`, whole or not at all. Several inputs are stored as `inputs/NAME`."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"{path} would not be read back as NumPy's format; end its name in .npz")
    data = Signature.restore(data.to("cpu"))
    names = [f"inputs/{name}" for name in data.input_names] if len(data.fields) > 1 else ["inputs"]
    arrays: dict[str, Any] = dict(zip(names, data.fields, strict=True))
    named_results = not data.point_shape and len(curves(data.output_columns)) > 1
    plain_grid = data.implied_grid and (named_results or not (data.grid_endpoint or data.channel_axis))
    if data.labels is not None or (plain_grid and data.values is not None):
        arrays["outputs"] = data.outputs if data.labels is None else data.labels
    elif data.coords is not None:
        padding = torch.tensor(False) if data.padding is None else data.padding[..., None]
        arrays["coords"] = data.coords.masked_fill(padding, torch.nan)
        if data.values is not None:
            arrays["outputs"] = data.values if data.channel_axis else data.values[..., 0]
    labels, ids = {}, [] if data.ids is None else data.ids.tolist()
    for name, columns in zip([*names, "coords", "outputs"], data.columns, strict=True):
        plain = [column._replace(log=False, linear_below=0.0) for column in columns]
        labels[name] = {"columns": plain, "ids": [] if name == "coords" else ids}
    if ids or any(column.in_header or column.unit or column.categories for column in sum(data.columns, ())):
        arrays[NAMES] = json.dumps(labels)
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)
