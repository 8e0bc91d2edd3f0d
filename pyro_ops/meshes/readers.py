"""VTK's reader for each format, set to give all that a file holds and to change none of it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from vtkmodules import vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import VTK_CHAR, vtkCommand, vtkOutputWindow, vtkStringOutputWindow
from vtkmodules.vtkCommonDataModel import vtkCompositeDataSet, vtkMultiBlockDataSet
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline
from vtkmodules.vtkIOEnSight import vtkEnSightGoldCombinedReader
from vtkmodules.vtkIOExodus import vtkExodusIIReader
from vtkmodules.vtkIOGeometry import vtkOpenFOAMReader, vtkSTLReader
from vtkmodules.vtkIOLegacy import vtkDataSetReader

from pyro_ops.errors import InputError, few
from pyro_ops.meshes.formats import EXODUS, XML, is_openfoam

_MOST_WARNINGS = 1000
# meshio writes small integers into legacy files under names that VTK does not know.
_SIZED_TYPE = re.compile(rb"vtktype(u?)int(8|16|32)(?=\r?\n)")
_C_TYPES = {b"8": b"char", b"16": b"short", b"32": b"int"}


class Source(NamedTuple):
    times: list[float]  # empty if the file has none
    load: Callable[[float | None], Any]  # VTK's data object at one of them
    matrices: tuple[str, ...] = ()  # the fields whose nine components are 3 × 3


@contextmanager
def strictly() -> Iterator[None]:
    """Raise VTK's first complaint. Its readers return what they got so far, some with a mere warning."""
    window, complaints = vtkStringOutputWindow(), count()

    def end_if_stuck(*_: object) -> None:
        """A reader may repeat one warning for ever, which only the end of this process can stop."""
        if next(complaints) > _MOST_WARNINGS:
            os._exit(1)

    window.AddObserver(vtkCommand.WarningEvent, end_if_stuck)
    vtkOutputWindow.SetInstance(window)
    yield
    if said := window.GetOutput().strip():
        said = said.decode(errors="replace") if isinstance(said, bytes) else said
        # The first line is the place in VTK's source, and the second starts with the reader's address.
        raise ValueError(re.sub(r"^\w+ \(\w+\): *", "", said.partition("\n")[2].strip()) or said)


def source_of(path: Path) -> Source:
    suffix = path.suffix.lower()
    if is_openfoam(path):
        return _openfoam(path)
    if suffix in XML:
        return _xml(path)
    if suffix in EXODUS:
        return _exodus(path)
    if suffix == ".case":
        return _ensight(path)
    if suffix == ".stl":
        return _stl(path)
    if suffix == ".pvd":
        return _collection(path)
    if suffix == ".vtk":
        return _legacy(path)
    raise InputError(f"it lists {few([path.name])}, which is in no known format; save that as .vtu")


def _source(reader: Any) -> Source:
    def load(time: float | None) -> Any:
        with strictly():
            reader.Update() if time is None else reader.UpdateTimeStep(time)
        return reader.GetOutputDataObject(0)

    with strictly():
        reader.UpdateInformation()
    times = reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS())
    return Source(list(times or ()), load)


def _xml(path: Path) -> Source:
    reader = getattr(vtkIOXML, f"vtkXML{XML[path.suffix.lower()]}Reader")(file_name=str(path))
    source = _source(reader)

    def inside(element: Any, tag: str = "") -> list[Any]:
        found = map(element.GetNestedElement, range(element.GetNumberOfNestedElements()))
        return [one for one in found if tag in ("", one.GetName())]

    pieces = [p for grid in inside(reader.GetXMLParser().GetRootElement()) for p in inside(grid, "Piece")]
    for array in (
        array for piece in pieces for points in inside(piece, "Points") for array in inside(points)
    ):
        if array.GetAttribute("NumberOfComponents") != "3":
            raise InputError(
                "its points do not have the 3 coordinates that VTK requires; save them with z = 0"
            )
    # VTK takes each piece's fields by their position in the first piece, whatever they are called.
    for place in ("PointData", "CellData") if len(pieces) > 1 else ():
        groups = [group for piece in pieces for group in inside(piece, place)]
        fields = [{array.GetAttribute("Name"): array for array in inside(group)} for group in groups]
        for group, own in zip(groups, fields, strict=True):
            if odd := own.keys() ^ fields[0].keys():
                raise InputError(f"only some of its pieces have {few(sorted(odd))}; save each field in all")
            group.RemoveAllNestedElements()
            for name in fields[0]:
                group.AddNestedElement(own[name])
    return source


def _stl(path: Path) -> Source:
    """VTK takes a file that stops between two triangles for a whole one."""
    content = path.read_bytes()
    whole_binary = len(content) >= 84 + 50 * int.from_bytes(content[80:84], "little")
    if not whole_binary and b"endsolid" not in content.rstrip().rpartition(b"\n")[2].lower():
        raise ValueError("it ends before its last triangle")
    return _source(vtkSTLReader(file_name=str(path)))


def _legacy(path: Path) -> Source:
    reader = vtkDataSetReader(file_name=str(path))
    stored = path.read_bytes()
    content = _SIZED_TYPE.sub(lambda found: b"unsigned_" * bool(found[1]) + _C_TYPES[found[2]], stored)
    if b"BINARY" not in b"".join(stored[:1024].split(b"\n")[2:3]).upper():
        # At the end of a truncated text VTK leaves the rest of an array unset, and says nothing.
        # It does object to a word among the numbers, so the text is given an empty last section.
        content += b"\nFIELD end 0\n"
    if content != stored:
        reader.SetInputArray(numpy_to_vtk(np.frombuffer(content, np.int8), deep=True, array_type=VTK_CHAR))
        reader.ReadFromInputStringOn()
    for kind in ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields"):
        getattr(reader, f"ReadAll{kind}On")()
    source = _source(reader)
    return source._replace(
        matrices=(*map(reader.GetTensorsNameInFile, range(reader.GetNumberOfTensorsInFile())),)
    )


def _exodus(path: Path) -> Source:
    # By default the nodes are renumbered, and moved by the displacement that a model is to predict.
    reader = vtkExodusIIReader(
        file_name=str(path),
        apply_displacements=False,
        squeeze_points=False,
        generate_object_id_cell_array=False,
    )
    source = _source(reader)
    for place in (reader.NODAL, reader.ELEM_BLOCK):
        reader.SetAllArrayStatus(place, True)
    return source


def _ensight(path: Path) -> Source:
    """Each step gets a new reader, because one that has cached a mesh at rest fails on its second step."""

    def source() -> Source:
        return _source(vtkEnSightGoldCombinedReader(case_file_name=str(path)))

    return Source(source().times, lambda time: source().load(time))


def _openfoam(path: Path) -> Source:
    """A case that ran in parallel is read from its processors' folders, if their results are the later."""
    # Time 0 is the initial guess, and values at the nodes would be VTK's averages, not the solver's.
    options = {"file_name": str(path), "skip_zero_time": True, "create_cell_to_point": False}
    readers: list[Any] = [vtkOpenFOAMReader(**options)]
    case = path.parent if path.suffix else path.parents[1]
    if any(case.glob("processor*/")):
        from vtkmodules.vtkIOParallel import vtkPOpenFOAMReader

        readers.append(vtkPOpenFOAMReader(**options))
        readers[-1].SetCaseType(vtkPOpenFOAMReader.DECOMPOSED_CASE)
    reader, source = max(
        ((reader, _source(reader)) for reader in readers), key=lambda pair: pair[1].times[-1:]
    )
    for name in map(reader.GetPatchArrayName, range(reader.GetNumberOfPatchArrays())):
        reader.SetPatchArrayStatus(name, name == "internalMesh" or name.startswith("patch/"))
    return source


def _collection(path: Path) -> Source:
    """A .pvd file lists the files of each time. Its reader is part of ParaView, not of VTK."""
    steps: dict[float, dict[Path, str]] = {}
    for item in ElementTree.parse(path).iter("DataSet"):
        file = path.parent / item.attrib["file"].replace("\\", "/")
        if not file.is_file():
            raise InputError(f"it lists {few([item.attrib['file']])}, which is missing; copy that beside it")
        steps.setdefault(float(item.get("timestep") or 0), {})[file] = item.get("name", "")

    def load(time: float | None) -> Any:
        parts = vtkMultiBlockDataSet()
        for number, (file, name) in enumerate(steps.get(time or 0, {}).items()):
            try:
                parts.SetBlock(number, source_of(file).load(None))
            except ValueError as error:
                raise type(error)(f"{file.name}: {error}") from None
            parts.GetMetaData(number).Set(vtkCompositeDataSet.NAME(), name)
        return parts

    return Source(sorted(steps), load)
