"""File formats. Each lists its arrays from headers, and loads only those that are asked for."""

import glob
from collections.abc import Callable
from pathlib import Path

from pyro_ops.data.formats import images
from pyro_ops.data.formats.entry import Contents, Options, blaming
from pyro_ops.data.formats.hdf5 import hdf5_contents
from pyro_ops.data.formats.matlab import matlab_contents
from pyro_ops.data.formats.meshes import MeshContents
from pyro_ops.data.formats.netcdf import classic_contents
from pyro_ops.data.formats.numpy_files import npy_contents, npz_contents
from pyro_ops.data.formats.runs import RunFiles
from pyro_ops.data.formats.table import csv_contents, workbook_contents
from pyro_ops.data.formats.torch_files import torch_contents
from pyro_ops.data.formats.touchstone import touchstone_contents
from pyro_ops.data.selecting import natural
from pyro_ops.errors import InputError, few
from pyro_ops.meshes import formats as mesh_formats

Reader = Callable[[Path, Options], Contents]
_BY_SUFFIX: dict[str, Reader] = {
    ".npz": npz_contents,
    ".npy": npy_contents,
    ".mat": matlab_contents,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nc"), hdf5_contents),
    **dict.fromkeys((".pt", ".pth"), torch_contents),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".xy", ".tec"), csv_contents),
    **dict.fromkeys((".xlsx", ".xlsm"), workbook_contents),
    **dict.fromkeys(mesh_formats.SUFFIXES, MeshContents),
    **dict.fromkeys((f".s{ports}p" for ports in range(1, 5)), touchstone_contents),
    ".bin": images.cifar_contents,
}
# NetCDF files and solvers' tables go by many extensions, or by none.
_BY_START: dict[bytes, Reader] = {
    b"CDF\1": classic_contents,
    b"CDF\2": classic_contents,
    b"\x89HDF": hdf5_contents,
}
# A series' index or the part's geometry often lies in the folder of results, and is no run.
_BESIDE_RESULTS = set(mesh_formats.SUFFIXES) - {".vtk", ".vtu"}


def _is_case(folder: Path) -> bool:
    """Whether it is an OpenFOAM case, which is one run."""
    return (folder / mesh_formats.CONTROL_FILE).is_file()


def files_of(path: Path) -> list[Path]:
    """The file itself, or in natural order a folder's data files or the matches of a `*`."""
    if path.is_dir():
        found = [file for file in path.iterdir() if file.suffix.lower() in _BY_SUFFIX and file.name[0] != "."]
        found = [file for file in found if file.suffix.lower() not in _BESIDE_RESULTS] or found
        found = found or list(filter(_is_case, path.iterdir()))
    elif "*" in str(path) and not path.exists():
        found = list(map(Path, glob.glob(glob.escape(str(path)).replace("[*]", "*"))))  # noqa: PTH207
    else:
        found = [path]
    found = [file / mesh_formats.CONTROL_FILE if _is_case(file) else file for file in found]
    return sorted(filter(Path.is_file, found), key=lambda file: natural(str(file)))


def _file_contents(path: Path, options: Options) -> Contents:
    with blaming(path):
        if mesh_formats.is_openfoam(path):  # whose .foam file is empty
            return MeshContents(path, options)
        with path.open("rb") as file:
            start = file.read(4)
        if not start:
            raise InputError("it is empty; save or copy it again")
        reader = images.idx_contents if images.is_idx(path) else _BY_SUFFIX.get(path.suffix.lower())
        reader = reader if path.suffix.lower() == ".mat" else _BY_START.get(start, reader)
        if reader is None and path.suffix and start[:1] not in b"#%":
            raise InputError(f"its name ends in no known format; save it as one of {', '.join(_BY_SUFFIX)}")
        if not (contents := (reader or csv_contents)(path, options)):
            raise InputError("it holds no arrays; save the inputs and outputs in it as numeric arrays")
        if path.suffix.lower() in mesh_formats.EXODUS and "connect1" in contents:
            # Exodus is NetCDF, and reading it as that finds a truncated file, which VTK fills with zeros.
            variables, contents = contents, MeshContents(path, options)
            contents.variables = variables
        return contents


def contents_of(path: Path, options: Options, folder_of_arrays: bool = False) -> Contents:
    """A folder is one run a file; or with `folder_of_arrays`, images or one array for each `.npy` file."""
    with blaming(path):
        files = files_of(path)
        if _is_case(path) and all(map(mesh_formats.is_openfoam, files)):
            return MeshContents(path / mesh_formats.CONTROL_FILE, options)
        if folder_of_arrays and path.is_dir():
            contents = images.image_folder_contents(path)
            for file in sorted(path.glob("*.npy")):
                with blaming(file.name):
                    contents.update(npy_contents(file, options, file.stem))
            if contents:
                return contents
        if path.is_dir() and (folder_of_arrays or len({file.suffix for file in files}) != 1):
            example = f", such as {few(file.name for file in files)}," if files else ""
            raise InputError(
                f'it is a folder; name a data file{example} or one for each run, as "{path}/*.csv"'
            )
        if not files:
            raise InputError("there is no such file; check the path")
    if files == [path]:
        return _file_contents(path, options)
    return RunFiles(files, _file_contents, options._replace(one_run=True))
