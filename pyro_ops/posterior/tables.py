"""Predictions as a table with a row for each function and point, or as fields on a mesh."""

from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import torch

from pyro_ops.atomic import replacing
from pyro_ops.data import Data, Signature
from pyro_ops.data.columns import Column
from pyro_ops.errors import InputError, printable
from pyro_ops.spreadsheet import write_csv

Arrays = dict[str, np.ndarray]
_MAX_INPUTS = 32  # that a table repeats beside the predictions


def _named_fields(arrays: Arrays, channels: tuple[Column, ...]) -> Arrays:
    """Each channel of each field, flat, as `T_mean (K)`. A lone channel with no name gives `mean`."""
    fields = {name: array for name, array in arrays.items() if name not in ("novelty", "samples")}
    fields |= {f"sample{number}": draw for number, draw in enumerate(arrays.get("samples", ()))}
    count, position, named = sum(channel.part != "imag" for channel in channels), -1, {}
    for channel in channels:
        position += channel.part != "imag"
        stem = (
            channel.name
            if channel.bare_name in (c.bare_name for c in channels if c != channel)
            else channel.bare_name
        )
        prefix = "" if (len(channels), stem) == (1, "outputs0") else f"{stem}_"
        for name, array in fields.items():
            values = array.reshape(-1, count)[:, position]
            label = Column(prefix + name, channel.unit).label
            named[label] = values.imag if channel.part == "imag" else values.real
    return named


def _places(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The function and the point of each value in a flat field. Padding has function −1."""
    cells = torch.arange(len(data) * data.points, dtype=torch.float64).view(len(data), data.points, 1)
    flat = data.unflatten(cells).flatten().nan_to_num(-1).long().numpy()
    return np.divmod(flat, data.points)


def write_table(path: Path, arrays: Arrays, signature: Signature, data: Data) -> None:
    """`data` is conformed."""
    functions, coords = np.arange(len(data)), {}
    if "probs" in arrays:
        fields = {f"probs{label}": column for label, column in enumerate(arrays["probs"].T)}
        fields |= {name: arrays[name] for name in ("entropy", "mutual_information")}
    else:
        fields = _named_fields(arrays, signature.output_columns)
    if len(next(iter(fields.values()))) > len(data) or (
        "probs" not in arrays and data.points == 1 and not data.implied_grid
    ):
        functions, points = _places(data)
        real, given = functions >= 0, signature.restore(data).coords
        assert given is not None
        functions, fields = functions[real], {name: values[real] for name, values in fields.items()}
        places = given.expand(len(data), -1, -1).numpy()[functions, points[real]]
        coords = {
            column.label: values for column, values in zip(signature.coord_columns, places.T, strict=True)
        }
    few_inputs = sum(field[0].numel() for field in signature.restore(data).fields) <= _MAX_INPUTS
    inputs = signature.input_table(data.fields) if few_inputs else {}
    table = {"function": functions} if data.ids is None else {"id": data.ids[functions]}
    given_inputs = {name: values[functions] for name, values in inputs.items()}
    for part in (given_inputs, coords, fields, {"novelty": arrays["novelty"][functions]}):
        for name, values in part.items():
            while name in table:
                name += "_"
            table[name] = values
    write_csv(path, table)


def write_mesh(path: Path, arrays: Arrays, signature: Signature, data: Data) -> None:
    """One file, with an array for each field and function, and for each time of mesh × time."""

    import meshio

    fields = {} if "probs" in arrays else _named_fields(arrays, signature.output_columns)
    given, (functions, points) = signature.restore(data).coords, _places(data)
    if not fields or given is None or len(next(iter(fields.values()))) < len(functions):
        raise InputError("a .vtu file holds a value at each point; write these predictions as .npz or .csv")
    if given.ndim == 3 and len(data) > 1:
        raise InputError(
            "each function has its own points, so each needs a .vtu file; choose one with --select"
        )
    real = functions >= 0
    places = given.reshape(data.points, -1).numpy()[: points[real].max() + 1]
    nodes, cells, on_cells = _mesh(data.mesh or signature.mesh or {}, places)
    size = sum(len(block) for _, block in cells) if on_cells else len(nodes)
    named = {}
    for name, values in fields.items():
        laid_out = np.empty((len(data), len(places)), values.dtype)
        laid_out[functions[real], points[real]] = values[real]
        time_last = data.point_shape[0] == size < len(places) if data.point_shape else False
        steps = laid_out.reshape(len(data), size, -1).swapaxes(1, 2) if time_last else laid_out
        steps = steps.reshape(len(data), -1, size)
        for function, step in np.ndindex(steps.shape[:2]):
            label = name + f" run {function if data.ids is None else data.ids[function]}" * (len(data) > 1)
            label += f" step {step}" * (steps.shape[1] > 1)
            # meshio writes a name into the XML as it stands.
            label = escape(printable(label), {'"': "&quot;"})
            named[label.encode("ascii", "xmlcharrefreplace").decode()] = steps[function, step]
    ends = np.cumsum([len(block) for _, block in cells])[:-1]
    by_block = {name: np.split(values, ends) for name, values in named.items()}
    mesh = meshio.Mesh(nodes, cells, **{"cell_data": by_block} if on_cells else {"point_data": named})
    with replacing(path) as draft:
        meshio.vtu.write(str(draft), mesh)


def _mesh(mesh: Arrays, places: np.ndarray) -> tuple[np.ndarray, list[tuple[str, np.ndarray]], bool]:
    """Nodes, cells, and whether the values belong to the cells. Points that fit no mesh stand alone."""
    cells = [(name.split()[1], block) for name, block in mesh.items() if name != "points"]
    if cells and len(places) != len(mesh["points"]):
        nodes = mesh["points"]
        if len(places) == sum(len(block) for _, block in cells):
            return nodes, cells, True
        if len(places) % len(nodes) == 0 and places.shape[1] > (3 if nodes[:, 2].any() else 2):  # with time
            return nodes, cells, False
        cells = []
    if places.shape[1] > 3:
        raise InputError(f"a .vtu file has 3 coordinates, not {places.shape[1]}; write .npz or .csv")
    nodes = np.pad(places, [(0, 0), (0, 3 - places.shape[1])])
    return nodes, cells or [("vertex", np.arange(len(nodes))[:, None])], False
