"""A mesh with fields, as a .vtu file."""

from xml.sax.saxutils import escape

import numpy as np
from jaxtyping import Int
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkUnstructuredGrid
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

from pyro_ops.meshes.blocks import Block
from pyro_ops.meshes.readers import strictly


def vtu(block: Block) -> str:
    """The file's text. It is compressed and in base 64, which every program that reads .vtu can take."""
    with strictly():
        grid, points, cells = vtkUnstructuredGrid(), vtkPoints(), block.cells
        points.SetData(numpy_to_vtk(block.points, deep=True))
        grid.SetPoints(points)
        types, corners = numpy_to_vtk(cells.types, deep=True), _cell_array(cells.sizes, cells.nodes)
        if len(cells.faces):
            counts = np.bincount(cells.face_cells, minlength=len(cells.types))
            used = _cell_array(counts, np.arange(len(cells.face_sizes)))
            grid.SetPolyhedralCells(types, corners, used, _cell_array(cells.face_sizes, cells.faces))
        else:
            grid.SetCells(types, corners)
        for own, fields in ((grid.GetPointData(), block.on_nodes), (grid.GetCellData(), block.on_cells)):
            for name, values in fields.items():
                array = numpy_to_vtk(values, deep=True)
                # VTK writes a name into the XML as it stands.
                array.SetName(escape(name, {'"': "&quot;"}).encode("ascii", "xmlcharrefreplace").decode())
                own.AddArray(array)
        writer = vtkXMLUnstructuredGridWriter(write_to_output_string=True)
        writer.SetDataModeToBinary()
        writer.SetInputData(grid)
        writer.Write()
    return writer.GetOutputString()


def _cell_array(sizes: Int[np.ndarray, " items"], contents: Int[np.ndarray, " total"]) -> vtkCellArray:
    items, offsets = vtkCellArray(), np.concatenate([[0], sizes.cumsum()])
    items.SetData(*(numpy_to_vtk(array.astype(np.int64), deep=True) for array in (offsets, contents)))
    return items
