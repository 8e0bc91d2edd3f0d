"""Predictions as a table with a row for each function and point."""

from pathlib import Path

import numpy as np
import torch

from pyro_ops.data import Data
from pyro_ops.data.columns import Column
from pyro_ops.data.fidelity import levels_of
from pyro_ops.data.histories import NO_PARAMETERS
from pyro_ops.models.fidelity import MultiFidelity
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.spreadsheet import write_csv

Arrays = dict[str, np.ndarray]
_MAX_INPUTS = 32  # that a table repeats beside the predictions


def named_fields(arrays: Arrays, channels: tuple[Column, ...]) -> Arrays:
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


def functions_and_points(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The function and the point of each value in a flat field. Padding has function −1."""
    cells = torch.arange(len(data) * data.points, dtype=torch.float64).view(len(data), data.points, 1)
    flat = data.unflatten(cells).flatten().nan_to_num(-1).long().numpy()
    return np.divmod(flat, data.points)


def write_table(path: Path, arrays: Arrays, model: Surrogate, data: Data) -> None:
    """`data` is conformed."""
    signature = model.signature
    functions, coords, novelty = np.arange(len(data)), {}, arrays["novelty"]
    if "probs" in arrays:
        fields = {f"probs{label}": column for label, column in enumerate(arrays["probs"].T)}
        fields |= {name: arrays[name] for name in ("entropy", "mutual_information")}
    else:
        fields = named_fields(arrays, signature.output_columns)
    if len(next(iter(fields.values()))) > len(data) or (
        "probs" not in arrays and data.points == 1 and not data.implied_grid
    ):
        functions, points = functions_and_points(data)
        real, given = functions >= 0, signature.restore(data).coords
        assert given is not None
        functions, fields = functions[real], {name: values[real] for name, values in fields.items()}
        novelty = novelty[functions, points[real]] if novelty.ndim > 1 else novelty[functions]
        places = given.expand(len(data), -1, -1).numpy()[functions, points[real]]
        coords = {
            column.label: values for column, values in zip(signature.coord_columns, places.T, strict=True)
        }
    few_inputs = sum(field[0].numel() for field in signature.restore(data).fields) <= _MAX_INPUTS
    inputs = signature.input_table(data.fields) if few_inputs else {}
    if isinstance(model, MultiFidelity) and (levels := levels_of(data)) is not None:
        inputs[model.column] = levels
    table = {"function": functions} if data.ids is None else {"id": data.ids[functions]}
    given_inputs = {name: values[functions] for name, values in inputs.items() if name != NO_PARAMETERS.name}
    for part in (given_inputs, coords, fields, {"novelty": novelty}):
        for name, values in part.items():
            while name in table:
                name += "_"
            table[name] = values
    write_csv(path, table)
