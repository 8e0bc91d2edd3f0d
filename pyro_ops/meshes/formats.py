"""The names of mesh files."""

from pathlib import Path

# VTK's reader for each is vtkXML…Reader.
XML = {
    ".vtu": "UnstructuredGrid",
    ".vtp": "PolyData",
    ".vti": "ImageData",
    ".vtr": "RectilinearGrid",
    ".vts": "StructuredGrid",
    ".pvtu": "PUnstructuredGrid",
    ".pvtp": "PPolyData",
    ".vtm": "MultiBlockData",
}
EXODUS = (".e", ".exo", ".ex2")
SUFFIXES = (".vtk", *XML, ".pvd", *EXODUS, ".case", ".foam", ".stl")
CONTROL_FILE = Path("system", "controlDict")  # which every OpenFOAM case has


def is_openfoam(path: Path) -> bool:
    return path.suffix.lower() == ".foam" or path.parts[-2:] == CONTROL_FILE.parts
