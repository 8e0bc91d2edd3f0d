"""File formats. Each lists its arrays from headers, and loads only those that are asked for."""

from pathlib import Path

from pyro_ops.data.formats import images
from pyro_ops.data.formats.csv_table import csv_contents
from pyro_ops.data.formats.entry import Contents, Options, blaming
from pyro_ops.data.formats.hdf5 import hdf5_contents
from pyro_ops.data.formats.matlab import matlab_contents
from pyro_ops.data.formats.numpy_files import npy_contents, npz_contents
from pyro_ops.data.formats.torch_files import torch_contents
from pyro_ops.errors import InputError

_BY_SUFFIX = {
    ".npz": npz_contents,
    ".npy": npy_contents,
    ".mat": matlab_contents,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5_contents),
    **dict.fromkeys((".pt", ".pth"), torch_contents),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), csv_contents),
    ".bin": images.cifar_contents,
}


def _folder_contents(folder: Path, options: Options) -> Contents:
    contents = images.image_folder_contents(folder)
    for path in sorted(folder.glob("*.npy")):
        with blaming(path.name):
            contents.update(npy_contents(path, options, path.stem))
    if not contents:
        files = sorted(path.name for path in folder.iterdir() if path.suffix.lower() in _BY_SUFFIX)
        raise InputError(
            "it is a folder; name a data file" + (f", such as {', '.join(files[:6])}" if files else "")
        )
    return contents


def contents_of(path: Path, options: Options) -> Contents:
    with blaming(path):
        if path.is_dir():
            return _folder_contents(path, options)
        if not path.is_file():
            raise InputError("there is no such file; check the path")
        reader = images.idx_contents if images.is_idx(path) else _BY_SUFFIX.get(path.suffix.lower())
        if reader is None:
            raise InputError(f"its name ends in no known format; save it as one of {', '.join(_BY_SUFFIX)}")
        if path.stat().st_size == 0:
            raise InputError("it is empty; save or copy it again")
        contents = reader(path, options)
        if not contents:
            raise InputError("it holds no arrays; save the inputs and outputs in it as numeric arrays")
        return contents
