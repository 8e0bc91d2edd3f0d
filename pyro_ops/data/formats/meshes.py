"""VTK's legacy files and `.vtu`."""

from pathlib import Path

import numpy as np

from pyro_ops.data.columns import Column
from pyro_ops.data.formats.entry import Contents, Options, declared
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.limits import require_size


def mesh_contents(path: Path, options: Options) -> Contents:
    """Fields on the nodes are at `points`, and those on the cells at `centres`. A flat mesh has no z."""
    import meshio

    require_size(path.stat().st_size, options.max_gb)
    # `meshio.read` would end the process on a damaged file.
    found = (meshio.vtu if path.suffix.lower() == ".vtu" else meshio.vtk).read(str(path))
    blocks = {f"{number} {block.type}": block.data for number, block in enumerate(found.cells)}
    plain = all(isinstance(block, np.ndarray) for block in blocks.values())  # polyhedra are lists of faces
    mesh = {"points": found.points, **blocks} if plain else None
    points = found.points if found.points[:, 2:].any() else found.points[:, :2]
    contents, axes = Contents(), tuple(map(Column, "xyz"[: points.shape[1]]))

    def add(name: str, values: np.ndarray, at: str = "") -> None:
        values = values[:, 0] if at and values.shape[1:] == (1,) else values
        columns = axes if name in ("points", "centres") else ()
        contents[name] = declared(values.shape, values.dtype, lambda: Labelled(values, columns, mesh=mesh))
        contents.positions |= {name: (at,)} if at else {}

    add("points", points)
    for name, values in found.point_data.items():
        add(name, values, "points")
    if found.cell_data:
        cells = [cell for block in blocks.values() if not plain for cell in block]
        centres = [points[block].mean(1) for block in blocks.values() if plain]
        add("centres", np.vstack(centres + [points[np.unique(np.hstack(cell))].mean(0) for cell in cells]))
    for name, parts in found.cell_data.items():
        add(f"cells/{name}" if name in contents else name, np.concatenate(parts), "centres")
    for name, values in found.field_data.items():
        add(name, np.asarray(values))
    return contents
