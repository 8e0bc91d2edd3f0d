"""Input fields on the meshes, such as a thickness or a marker of the inlet, in a shape model's units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pyro_ops.errors import InputError
from pyro_ops.meshes.cells import blocks, centres
from pyro_ops.meshes.run_mesh import MeshField, RunMesh

_MAX_COLUMNS = 16


class InputColumn(NamedTuple):
    """One component of an input field. The user's value is `shift + scale · standard`."""

    field: str
    component: int
    name: str
    shift: float
    scale: float


def input_columns(runs: Sequence[RunMesh]) -> tuple[InputColumn, ...]:
    """The range sets the scale, since a marker that few nodes have would be huge in standard deviations."""
    columns = []
    for field, first in runs[0].inputs.items():
        count = first.values.shape[1]
        for component in range(count):
            each = [_given(run, field, count).values[:, component].astype(float) for run in runs]
            shift = float(np.mean([own.mean() for own in each]))
            spread = float(max(map(np.max, each)) - min(map(np.min, each))) / 2
            name = f"{field}{component}" if count > 1 else field
            columns.append(InputColumn(field, component, name, shift, spread or abs(shift) or 1.0))
    if len(columns) > _MAX_COLUMNS:
        raise InputError(
            f"a shape model reads up to {_MAX_COLUMNS} components of fields on the mesh, and these have"
            f" {len(columns)}; leave some out"
        )
    return tuple(columns)


def _given(run: RunMesh, field: str, components: int) -> MeshField:
    where = run.path or "a mesh"
    if field not in run.inputs:
        raise InputError(
            f'{where}: the model also reads the field {field} on each mesh; add --inputs "FILES:{field}",'
            " with the same files as for the coordinates"
        )
    given = run.inputs[field]
    if given.values.shape[1] != components:
        raise InputError(
            f"{where}: {field} has {given.values.shape[1]} components, but the model's has {components};"
            " give the same field"
        )
    if not np.isfinite(given.values).all():
        raise InputError(f"{where}: the input {field} is not finite everywhere; fill it in, as with zeros")
    return given


def standard_inputs(
    run: RunMesh, columns: Sequence[InputColumn], cell_sizes: Float[np.ndarray, " cells"], on_cells: bool
) -> Float[np.ndarray, "nodes_or_cells columns"]:
    found = np.zeros((len(cell_sizes if on_cells else run.mesh["points"]), len(columns)), np.float32)
    for place, column in enumerate(columns):
        given = _given(run, column.field, sum(own.field == column.field for own in columns))
        values = (given.values[:, column.component].astype(float) - column.shift) / column.scale
        if given.on_cells and not on_cells:
            values = _at_nodes(run, values, cell_sizes)
        elif on_cells and not given.on_cells:
            values = np.nan_to_num(centres({**run.mesh, "points": values[:, None]})[:, 0])
        found[:, place] = values
    return found


def _at_nodes(
    run: RunMesh, values: Float[np.ndarray, " cells"], cell_sizes: Float[np.ndarray, " cells"]
) -> Float[np.ndarray, " nodes"]:
    """The mean over each node's cells. Cells of lower dimension come first: they carry a boundary's tags."""
    found = np.zeros(len(run.mesh["points"]))
    for chosen in (cell_sizes > 0, cell_sizes == 0):
        sums, counts = np.zeros((2, len(found)))
        for _, block, numbers in blocks(run.mesh):
            nodes, own = block[chosen[numbers]].ravel(), values[numbers][chosen[numbers]]
            sums += np.bincount(nodes, own.repeat(block.shape[1]), len(found))
            counts += np.bincount(nodes, minlength=len(found))
        np.divide(sums, counts, out=found, where=counts > 0)
    return found
