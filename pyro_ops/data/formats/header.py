"""Where a table's data starts, and what its columns are called."""

import re

import numpy as np

from pyro_ops.data.columns import Column
from pyro_ops.data.formats.cells import COMMENT, NUMBER, number, parsed
from pyro_ops.data.labelled import ID_NAME
from pyro_ops.errors import InputError
from pyro_ops.spreadsheet import unescaped

INDEX_NAME = re.compile(
    r"|unnamed: 0|index|row|sample|function|case|run|name|file|sim|simulation|job|#", re.I
)
_MISTYPED = re.compile(r"#\S+[!?]|[\W\d]*\d[\W\d]*|[^=:]*\d[.,]\d+\s*\S{0,3}")


def written(row: np.ndarray) -> list[str]:
    return [cell.strip() for cell in row if isinstance(cell, str)]


def filled(cells: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(cells) if cell), default=0)


def is_data(cells: list[str], below: list[str]) -> bool:
    """A row with one mistyped number is still data, and must not be dropped as if it were a header."""
    is_word = [number(cell) is None for cell in cells]
    words, numbers = sum(is_word), sum(bool(cell) for cell in cells) - sum(is_word)
    if words and len(cells) < filled(below):
        return False  # a title with a comma in it
    like_below = is_word == [number(cell) is None for cell in below]
    return numbers >= words or (any(map(NUMBER.fullmatch, cells)) and (words <= 3 or like_below))


def _solver_names(comments: list[str], width: int) -> list[str]:
    """COMSOL's names hold spaces, and OpenFOAM lists its probes above the table."""
    if probes := len(set(re.findall(r"^#\s*Probe (\d+)", "\n".join(comments), re.M))):
        parts = {1: [""], 3: ["_x", "_y", "_z"]}.get((width - 1) // probes, [])
        return ["Time", *(f"probe{probe}{part}" for probe in range(probes) for part in parts)]
    line = comments[-1][1:].strip() if comments and comments[-1].startswith("%") else ""
    splits = (re.split(gap, line) for gap in (r"\s{2,}|\t", r"(?<![@,;\s])\s+(?![\s(\[@])"))
    return next((names for names in splits if len(names) == width and line), [])


def named_columns(
    above: list[list[str]], comments: list[str], width: int, longest: int, spaced: bool
) -> list[Column]:
    """From the rows above the data, which may also be titles, comments and units."""
    if len(names := _solver_names(comments, width)) == width:
        return [Column.headed(name) for name in names]
    rows = []
    for row in above:
        if comment := COMMENT.match(row[0]):
            row = row[1:] if spaced and row[0] in "#%" else [row[0].lstrip("#% ") or row[0], *row[1:]]
        if width <= filled(row) <= longest and not (comment and any(cell.endswith(":") for cell in row)):
            rows.append((bool(comment), row[: filled(row)]))
    # Other notes may follow a header; but above a single column, every title fits too.
    headers = [item for item in rows if not item[1][0].startswith(("(", "[")) or item is rows[0]]
    headers = [item for item in headers if item[0] and item[1][0] == "Time"] or headers
    headers = [item for item in headers if not item[0]] or headers
    if not headers:
        return []
    header = headers[0 if width > 1 else -1]
    if width == 1 and _MISTYPED.fullmatch(header[1][0]):
        raise InputError(f"{header[1][0][:40]!r}, above the data, is not a plain number; correct it")
    units = [cell.strip("()[]") if cell[:1] in "([" else cell for cell in rows[-1][1]]
    noted = rows[-1] is header or (rows[-1][0] and units == rows[-1][1])
    units = units if not noted and max(map(len, units)) <= 12 and width > 1 else []
    return list(map(Column.headed, map(unescaped, header[1]), units + [""] * longest))


def counts(values: np.ndarray) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _evenly_spaced(cells: np.ndarray) -> bool:
    values = parsed(cells)
    steps = np.diff(values[~np.isnan(values)]) if values.dtype.kind in "if" else np.zeros(0)
    return len(steps) > 2 and bool(steps.min() > 0.85 * steps.max() > 0)


def header_likeness(cells: np.ndarray, line: int, ask: bool) -> float:
    """From 0 to 3, how much a first row of numbers looks like pandas' column numbers, or like positions."""
    labelled = not NUMBER.fullmatch(cells[0, 0].strip())
    if len(cells) < 2 or cells.shape[1] <= labelled:
        return 0
    if (corner := cells[0, 0].strip()) and (INDEX_NAME.fullmatch(corner) or ID_NAME.fullmatch(corner)):
        return 3
    first, below = parsed(cells[0, labelled:]), cells[1:, labelled:]
    if first.dtype.kind == "i" and counts(first):
        if not corner or (cells[0, 0], cells[1, 0]) == ("0", "0.0"):  # zero in two spellings
            return 3
        integers = [parsed(column).dtype.kind == "i" for column in below.T]
        if len(first) > 2 and not any(integers[not labelled :]):
            return 3
        if len(first) <= 2 and first[0] == 0 and not all(integers):
            column = parsed(cells[:, int(labelled)])
            return 1 if column.dtype.kind == "f" and (np.diff(column) > 0).all() else len(first)
    if ask and _evenly_spaced(cells[0, labelled:]) and not any(map(_evenly_spaced, below)):
        raise InputError(
            f"line {line} rises in even steps, so it could be a header of positions or the first "
            "function; pass --header or --no-header"
        )
    return 0.5 if first.dtype.kind in "if" and len(first) > 2 and (np.diff(first) > 0).all() else 0
