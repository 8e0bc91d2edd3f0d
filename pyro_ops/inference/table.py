"""A table of readings as named columns, from a file or from memory."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from pyro_ops.data.columns import Column
from pyro_ops.data.files import reading_options
from pyro_ops.data.formats import contents_of
from pyro_ops.data.formats.cells import number
from pyro_ops.data.formats.entry import blaming
from pyro_ops.data.formats.table import Table
from pyro_ops.errors import InputError, few


def read_table(path: str | Path, header: bool | None = None, **text_options: Any) -> dict[str, np.ndarray]:
    """The columns of a CSV file or a workbook, without those that only label its rows."""
    table = contents_of(Path(path), reading_options(header=header, **text_options))
    with blaming(path):
        if not isinstance(table, Table):
            raise InputError("readings are a table; save them as CSV or in a workbook, under a header")
        if table.parsed.doubtful_header is not None and header is None:
            raise InputError("its first row could be a header or a reading; pass --header or --no-header")
        columns = table.columns or [Column(f"column {n + 1}") for n in range(len(table.by_column))]
        names = [columns[position].label for position in table.data_columns]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two columns are called {few(repeated)}; give each reading a row of its own")
    return {name: table.by_column[place] for name, place in zip(names, table.data_columns, strict=True)}


def columns_of(readings: Any) -> dict[Column, np.ndarray]:
    """From a file's name, a data frame, or a mapping from names to values."""
    readings = read_table(readings) if isinstance(readings, str | Path) else readings
    if not hasattr(readings, "items"):
        raise InputError(
            f"readings must be a file, a data frame or a dict of columns, not {type(readings).__name__}"
        )
    arrays = {Column.headed(str(name)): np.atleast_1d(np.asarray(own)) for name, own in readings.items()}
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or not shape[0]:
        raise InputError("the readings need columns of one length, with at least one row")
    return arrays


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind not in "iufb" and all(number(str(cell).strip()) is None for cell in values)


def numbers_in(values: np.ndarray, name: str, gaps: bool = False) -> Float[np.ndarray, " rows"]:
    """With `gaps`, an empty cell is NaN. Any other cell that is not a finite number is refused."""
    cells = values.tolist()
    read = cells if values.dtype.kind in "iufb" else [number(str(cell).strip()) for cell in cells]
    for row, value in enumerate(read):
        if value is None or isinstance(value, complex) or np.isinf(value):
            fix = "correct it" + ", or leave the cell empty if there was no reading" * gaps
            raise InputError(f"row {row + 1} has {str(cells[row])[:40]!r} in {name}, not a number; {fix}")
        if np.isnan(value) and not gaps:
            raise InputError(f"row {row + 1} has no {name}; fill it in, or remove the row")
    return np.array(read, float)
