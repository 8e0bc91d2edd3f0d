"""The official MNIST (IDX) and CIFAR-10 (binary) files."""

import gzip
import math
import struct
from pathlib import Path
from typing import IO

import numpy as np

from pyro_ops.data.formats.entry import Contents, Entry, Options, declared
from pyro_ops.errors import InputError

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_RECORD = np.dtype([("label", "u1"), ("image", "u1", (3, 32, 32))])


def is_idx(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(("-ubyte", ".idx"))


def _opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _idx_entry(path: Path) -> Entry:
    with _opened(path) as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero or code not in _IDX_TYPES:
            raise ValueError(f"{path.name} has no IDX header")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
    dtype = np.dtype(_IDX_TYPES[code])

    def load() -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        with _opened(path) as file:
            file.seek(4 + 4 * axes)
            stored = file.read(size + 1)
        if len(stored) != size:
            raise ValueError(f"the length of {path.name} does not fit its shape {shape}")
        return np.frombuffer(stored, dtype).reshape(shape)

    return declared(shape, dtype, load)


def idx_contents(path: Path, options: Options) -> Contents:
    """Images come with the labels that lie beside them under the official name."""
    name = path.name.replace("images-idx3", "labels-idx1").replace("images.idx3", "labels.idx1")
    if name == path.name or not path.with_name(name).is_file():
        return Contents(array=_idx_entry(path))
    return Contents(inputs=_idx_entry(path), outputs=_idx_entry(path.with_name(name)))


def _cifar_entries(paths: list[Path]) -> tuple[Entry, Entry]:
    for path in paths:
        if path.stat().st_size % _CIFAR_RECORD.itemsize:
            raise InputError(
                f"{path.name} is not a whole number of CIFAR-10 records of {_CIFAR_RECORD.itemsize} bytes; "
                "download the binary version of CIFAR-10 again"
            )
    count = sum(path.stat().st_size for path in paths) // _CIFAR_RECORD.itemsize

    def column(name: str) -> np.ndarray:
        batches = [np.fromfile(path, _CIFAR_RECORD) for path in paths]
        if any((batch["label"] > 9).any() for batch in batches):
            raise ValueError("a CIFAR-10 label is above 9")
        return np.concatenate([batch[name] for batch in batches])

    images = declared((count, 32, 32, 3), "u1", lambda: column("image").transpose(0, 2, 3, 1))
    return images, declared((count,), "u1", lambda: column("label"))


def cifar_contents(path: Path, options: Options) -> Contents:
    return Contents(zip(("inputs", "outputs"), _cifar_entries([path]), strict=True))


def image_folder_contents(folder: Path) -> Contents:
    contents = Contents()
    for split, batches, prefix in (
        ("train", "data_batch_*.bin", "train"),
        ("test", "test_batch.bin", "t10k"),
    ):
        if paths := sorted(folder.glob(batches)):
            contents[f"x_{split}"], contents[f"y_{split}"] = _cifar_entries(paths)
        for name, held in (("x", "images"), ("y", "labels")):
            if paths := sorted(filter(is_idx, folder.glob(f"{prefix}-{held}*"))):
                contents[f"{name}_{split}"] = _idx_entry(paths[0])
    return contents
