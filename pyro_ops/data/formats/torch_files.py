"""`.pt`, loaded with `weights_only`, which runs no code from the file."""

import pickle
import warnings
from pathlib import Path

import torch

from pyro_ops.data.formats.entry import Contents, Options, in_memory, unpacked_size
from pyro_ops.data.limits import require_size
from pyro_ops.errors import InputError


def torch_contents(path: Path, options: Options) -> Contents:
    require_size(unpacked_size(path), options.max_gb)
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it is damaged, or holds Python objects other than tensors, which are never loaded; "
            "save a tensor or a dict of tensors with torch.save"
        ) from error
    if isinstance(stored, tuple) and not all(isinstance(item, dict) for item in stored):
        stored = dict(enumerate(stored))
    return Contents(in_memory("", stored))
