"""Where a table's data starts, and what its columns are called."""

import re
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from pyro_ops.data.columns import Column
from pyro_ops.data.formats import cells
from pyro_ops.data.formats.cells import COMMENT, NUMBER, cells_of, number, typed
from pyro_ops.data.formats.entry import Options
from pyro_ops.data.labelled import INDEX_NAME
from pyro_ops.errors import InputError
from pyro_ops.spreadsheet import unescaped

_MISTYPED = re.compile(r"#\S+[!?]|[\W\d]*\d[\W\d]*|[^=:]*\d[.,]\d+\s*\S{0,3}")
_ROWS_COMPARED = 50  # with a first row of numbers


class Parsed(NamedTuple):
    values: list[np.ndarray]  # by column
    lines: list[int]  # the number of each row's
    columns: list[Column]  # none under a header of numbers
    corner: str | None  # the first cell of such a header
    likeness: float  # of the first row of numbers to a header


def parse(lines: cells.Lines, delimiter: str, options: Options) -> Parsed:
    """`lines` is used up, so that a large table is not held twice."""
    plain = [n for n, line in lines.items() if not COMMENT.match(line)]
    rows = pairwise(cells_of(lines[n], delimiter) for n in plain + plain[-1:])
    first = next((position for position, pair in enumerate(rows) if _is_data(*pair)), None)
    if first is None:
        raise InputError(
            "it has no row of plain numbers; remove any units, currency signs or thousands separators, "
            "and separate the cells with commas, semicolons or tabs"
        )
    top = [line for n, line in lines.items() if n < plain[first]]
    above = [cells_of(line, delimiter) for line in top]
    for n in lines.keys() - plain[first:]:
        del lines[n]
    # pandas fills a short row out with empty cells, which would hide a file that was cut off.
    lengths, widths = np.array([(len(row), _filled(row)) for row in cells.split(lines.values(), delimiter)]).T
    names = _solver_names(top, widths.max())
    columns = [*map(Column.headed, names)] or _named_columns(above, widths.max(), lengths[0], delimiter)
    width = max(widths.max(), len(columns))
    cells.require_one_decimal_mark(lines, delimiter, width, max(map(_filled, above), default=0))
    if lengths.min() < width:
        usual = np.bincount(lengths).argmax()
        odd = lengths.argmin() if usual >= width else lengths.argmax()
        raise InputError(
            f"line {list(lines)[odd]} has {lengths[odd]} cells, but most rows have {usual}; give every "
            "row the same number, with empty cells for missing values, and write decimal points"
        )
    corner, likeness = None, 0.0
    if not columns:
        sample = [cells_of(line, delimiter)[:width] for line in islice(lines.values(), _ROWS_COMPARED)]
        likeness = _header_likeness(np.array(sample, object), plain[first], options.header is None)
        if likeness >= options.header_likeness:
            corner = sample[0][0]
            del lines[plain[first]]
    if not (numbers := list(lines)):
        raise InputError("it has nothing below its header; leave out --header")
    return Parsed(cells.by_column(lines, delimiter, width), numbers, columns, corner, likeness)


def _filled(row: list[str]) -> int:
    return next((end for end in range(len(row), 0, -1) if row[end - 1].strip()), 0)


def _is_data(row: list[str], below: list[str]) -> bool:
    """A row with one mistyped number is still data, and must not be dropped as if it were a header."""
    is_word = [number(cell) is None for cell in row]
    words, numbers = sum(is_word), sum(map(bool, row)) - sum(is_word)
    if words and len(row) < _filled(below):
        return False  # a title with a comma in it
    like_below = is_word == [number(cell) is None for cell in below]
    return numbers >= words or (any(map(NUMBER.fullmatch, row)) and (words <= 3 or like_below))


def _solver_names(top: list[str], width: int) -> list[str]:
    """COMSOL's names hold spaces, and OpenFOAM lists its probes above the table."""
    line = top[-1][1:].strip() if top and top[-1].startswith("%") else ""
    found = [re.split(gap, line) for gap in (r"\s{2,}|\t", r"(?<![@,;\s])\s+(?![\s(\[@])") if line]
    if probes := len(set(re.findall(r"^#\s*Probe +(\d+)", "\n".join(top), re.M))):
        for parts in ([""], ["_x", "_y", "_z"]):
            found.append(["Time", *(f"probe{probe}{part}" for probe in range(probes) for part in parts)])
    return next((names for names in found if len(names) == width), [])


def _named_columns(above: list[list[str]], width: int, longest: int, delimiter: str) -> list[Column]:
    """From the rows above the data, which may also be titles, comments and units."""
    rows = []
    for row in above:
        if comment := COMMENT.match(row[0]):
            row = row[1:] if delimiter == " " and row[0] in "#%" else [row[0].lstrip("#% ") or "#", *row[1:]]
        if width <= _filled(row) <= longest and not (comment and any(cell.endswith(":") for cell in row)):
            rows.append((bool(comment), row[: _filled(row)]))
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


def _evenly_spaced(row: np.ndarray) -> bool:
    values = typed(row)
    steps = np.diff(values[~np.isnan(values)]) if values.dtype.kind == "f" else np.zeros(0)
    return len(steps) > 2 and bool(steps.min() > 0.85 * steps.max() > 0)


def _header_likeness(rows: np.ndarray, line: int, ask: bool) -> float:
    """From 0 to 3, how much a first row of numbers looks like pandas' column numbers, or like positions."""
    corner = rows[0, 0]
    labelled = int(not NUMBER.fullmatch(corner))
    if len(rows) < 2 or rows.shape[1] <= labelled:
        return 0
    if corner and INDEX_NAME.fullmatch(corner):
        return 3
    first, below = rows[0, labelled:].tolist(), rows[1:, labelled:]
    if first[0] in ("0", "1") and first == [str(int(first[0]) + n) for n in range(len(first))]:
        integers = [all(cell.lstrip("+-").isdecimal() for cell in column) for column in below.T]
        if not corner or (corner, rows[1, 0]) == ("0", "0.0"):  # zero in two spellings
            return 3
        if len(first) > 2 and not any(integers[not labelled :]):
            return 3
        if len(first) <= 2 and first[0] == "0" and not all(integers):
            return 1 if _rises(rows[:, labelled]) and not integers[0] else len(first)
    if ask and _evenly_spaced(rows[0, labelled:]) and not any(map(_evenly_spaced, below)):
        raise InputError(
            f"line {line} rises in even steps, so it could be a header of positions or the first "
            "function; pass --header or --no-header"
        )
    return 0.5 if len(first) > 2 and _rises(rows[0, labelled:]) else 0


def _rises(row: np.ndarray) -> bool:
    values = typed(row)
    return values.dtype.kind == "f" and bool((np.diff(values) > 0).all())
