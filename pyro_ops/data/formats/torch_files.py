"""`.pt`, loaded with `weights_only`, which runs no code from the file."""

import pickle
import warnings
import zipfile
from pathlib import Path

import torch

from pyro_ops.data.formats.entry import Contents, Options, in_memory
from pyro_ops.data.limits import require_size
from pyro_ops.errors import InputError


def torch_contents(path: Path, options: Options) -> Contents:
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    require_size(size, options.max_gb)
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it is damaged, or holds Python objects other than tensors, which are never loaded; "
            "save a tensor or a dict of tensors with torch.save"
        ) from error
    if isinstance(stored, tuple):
        stored = dict(enumerate(stored))
    return Contents(in_memory("", stored))
