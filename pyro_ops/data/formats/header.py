"""Where a table's data starts, and what its columns are called."""

import re
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from pyro_ops.data.columns import Column
from pyro_ops.data.formats import cells, solvers
from pyro_ops.data.formats.cells import COMMENT, NUMBER, cells_of, number, typed
from pyro_ops.data.formats.entry import Options
from pyro_ops.data.labelled import INDEX_NAME
from pyro_ops.errors import InputError
from pyro_ops.spreadsheet import unescaped

_MISTYPED = re.compile(r"#\S+[!?]|[\W\d]*\d[\W\d]*|[^=:]*\d[.,]\d+\s*\S{0,3}")
_RULE = re.compile(r"[\s#%|+,;:]*[-=_]{3}[-=_\s|+,;:]*")
_TECPLOT_ZONE = re.compile(r"\s*((?i:zone)\s.*=|[IJKNE] = )")
_ROWS_COMPARED = 50  # with a first row of numbers


class Parsed(NamedTuple):
    values: list[np.ndarray]  # by column
    lines: list[int]  # the number of each row's
    columns: list[Column]  # none under a header of numbers
    corner: str | None  # the first cell of such a header
    decimal: str
    descriptions: dict[str, str]  # of the columns, by name
    # A first row that could be a header or data is still among the values. This says if it is the header.
    doubtful_header: bool | None


def parse(lines: cells.Lines, delimiter: str, options: Options) -> Parsed:
    """`lines` is used up, so that a large table is not held twice."""
    words = [mark for mark in options.missing if number(mark) is None]
    start = _first_row(lines, delimiter, words)
    top = [line for n, line in lines.items() if n < start]
    # A log that was appended to repeats the lines above its data.
    repeats = {line.strip() for line in top} - {lines[start].strip()}
    body = {n: row for n, row in lines.items() if n >= start and row.strip() not in repeats}
    body = {n: row for n, row in body.items() if not COMMENT.match(row)}
    top = [line for line in top if not _RULE.fullmatch(line)]
    body = solvers.tecplot_rows(top, body)
    # pandas fills a short row out with empty cells, which would hide a file that was cut off.
    lengths, widths = np.array([(len(row), _filled(row)) for row in cells.split(body.values(), delimiter)]).T
    columns = _columns(top, widths.max(), lengths[0], delimiter)
    width = max(widths.max(), len(columns))
    decimal = cells.decimal_mark(body, delimiter, options.decimal)
    named = max((_filled(cells_of(line, delimiter)) for line in top), default=0)
    if delimiter == "," and options.decimal != "." and (line := _split_number(body, width, named)):
        if options.decimal == "," and width == 2:
            return parse(lines, ";", options)
        raise InputError(
            f"the commas on line {line} could be decimal commas or could separate whole numbers; "
            + ("put semicolons between the cells" if options.decimal else cells.ASK_FOR_DECIMAL)
        )
    if lengths.min() < width:
        usual = np.bincount(lengths).argmax()
        odd = lengths.argmin() if usual >= width else lengths.argmax()
        raise InputError(
            f"line {list(body)[odd]} has {lengths[odd]} cells, but most rows have {usual}; remove it if it "
            "is not data, or give every row the same number, with empty cells for missing values"
        )
    lines.clear()
    corner, doubtful = None, None
    if not columns and options.header is not False:
        sample = [cells_of(line, delimiter)[:width] for line in islice(body.values(), _ROWS_COMPARED)]
        is_header, sure = _header_of_numbers(np.array(sample, object), start, bool(options.header))
        corner, doubtful = sample[0][0] if is_header or not sure else None, None if sure else is_header
        if is_header and sure:
            body = {n: line for n, line in body.items() if line != body[start]}
    if len(numbers := list(body)) <= bool(doubtful):
        raise InputError("it has nothing below its header; leave out --header")
    described = solvers.descriptions(top)
    columns = [c._replace(unit=c.unit or Column.headed(described.get(c.name, "")).unit) for c in columns]
    values = cells.by_column(body, delimiter, width, decimal, words)
    return Parsed(values, numbers, columns, corner, decimal, described, doubtful)


def _filled(row: list[str]) -> int:
    return next((end for end in range(len(row), 0, -1) if row[end - 1].strip()), 0)


def _first_row(lines: cells.Lines, delimiter: str, missing: list[str]) -> int:
    """A row with one mistyped number is still data, and must not be dropped as if it were a header."""
    plain = (n for n, line in lines.items() if not (COMMENT.match(line) or _TECPLOT_ZONE.match(line)))
    rows = ((n, ["nan" if c in missing else c for c in cells_of(lines[n], delimiter)]) for n in plain)
    for (line, row), (_, below) in pairwise(chain(rows, [(0, [])])):
        below = below or row
        is_word = [number(cell) is None for cell in row]
        words, numbers = sum(is_word), sum(map(bool, row)) - sum(is_word)
        if words and len(row) < _filled(below):
            continue  # a title with a comma in it
        like_below = is_word == [number(cell) is None for cell in below]
        if numbers >= words or (any(map(NUMBER.fullmatch, row)) and (words <= 3 or like_below)):
            return line
    raise InputError(
        "it has no row of plain numbers; remove any units, currency signs or thousands separators, "
        "and separate the cells with commas, semicolons or tabs"
    )


def _split_number(body: cells.Lines, width: int, named: int) -> int | None:
    """A line on which the commas that seem to separate whole numbers may be decimal commas."""
    if max(named, 1) >= width or any(re.search(r'\d\.|\.\d|"', line) for line in body.values()):
        return None
    halves = (n for n, line in body.items() if re.search(r"(^|,)(0\d+|-0)(,|$)", line))
    line = next(halves, min(body) if width in (2, 2 * named) else None)
    return line if line and None not in map(number, cells_of(body[line], ",")) else None


def _columns(top: list[str], width: int, longest: int, delimiter: str) -> list[Column]:
    """The columns' names, from the lines above the data. Those may also hold titles, comments and units."""
    if names := solvers.stated_names(top, width):
        return list(map(Column.headed, names))
    rows = []
    for line in top:
        row = cells_of(line, delimiter)
        if comment := COMMENT.match(row[0]):
            row = row[1:] if delimiter == " " and row[0] in "#%" else [row[0].lstrip("#% ") or "#", *row[1:]]
        if width <= _filled(row) <= longest and not (comment and any(cell.endswith(":") for cell in row)):
            rows.append((bool(comment), row[: _filled(row)]))
    # The first line that fits is the header, since notes may follow it. For a single column every title fits
    # too, so there the last one is taken.
    headers = [item for item in rows if not item[1][0].startswith(("(", "[")) or item is rows[0]]
    headers = [item for item in headers if item[0] and item[1][0] == "Time"] or headers
    headers = [item for item in headers if not item[0]] or headers
    if not headers:
        spaced = solvers.spaced_names(top[-1].lstrip("# ")) if top and delimiter == " " else []
        # Units tell a header from a title that happens to have as many parts.
        fitting = ([*map(Column.headed, names)] for names in spaced if len(names) == width)
        return next((own for own in fitting if sum(bool(column.unit) for column in own) > 1), [])
    header = headers[0 if width > 1 else -1]
    if width == 1 and _MISTYPED.fullmatch(header[1][0]):
        raise InputError(f"{header[1][0][:40]!r}, above the data, is not a plain number; correct it")
    units = [cell.strip("()[]") if cell[:1] in "([" else cell for cell in rows[-1][1]]
    noted = rows[-1] is header or (rows[-1][0] and units == rows[-1][1])
    units = units if not noted and max(map(len, units)) <= 12 and width > 1 else []
    return list(map(Column.headed, map(unescaped, header[1]), units + [""] * longest))


def _steps(row: np.ndarray) -> np.ndarray:
    values = typed(row)
    return np.diff(values[~np.isnan(values)]) if values.dtype.kind == "f" else np.zeros(1)


def _evenly_spaced(row: np.ndarray) -> bool:
    return len(steps := _steps(row)) > 2 and bool(steps.min() > 0.85 * steps.max() > 0)


def _header_of_numbers(rows: np.ndarray, line: int, asked: bool) -> tuple[bool, bool]:
    """Whether a first row of numbers is a header, as pandas' column numbers are, and whether that is sure.

    `asked` is the user's --header, which may have been meant for another table.
    """
    corner = rows[0, 0]
    labelled = int(not NUMBER.fullmatch(corner))
    if len(rows) < 2 or rows.shape[1] <= labelled:
        return asked, not asked
    if corner and (INDEX_NAME.fullmatch(corner) or (asked and labelled)):
        return True, True
    first, below = rows[0, labelled:].tolist(), rows[1:, labelled:]
    if first[0] in ("0", "1") and first == [str(int(first[0]) + n) for n in range(len(first))]:
        integers = [all(cell.lstrip("+-").isdecimal() for cell in column) for column in below.T]
        zero_twice = (corner, rows[1, 0]) == ("0", "0.0")
        if not corner or zero_twice or (len(first) > 2 and not any(integers[not labelled :])):
            return True, True
        if len(first) <= 2 and first[0] == "0" and not all(integers):
            rises = not integers[0] and (_steps(rows[:, labelled]) > 0).all()  # from a first value of 0
            return asked or (len(first) == 2 and not rises), False
    if not asked and _evenly_spaced(rows[0, labelled:]) and not any(map(_evenly_spaced, below)):
        raise InputError(
            f"line {line} rises in even steps, so it could be a header of positions or the first "
            "function; pass --header or --no-header"
        )
    return asked, not asked
