"""From the text of a CSV file to a table of numbers, refusing whatever could mean two things."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pyro_ops.errors import InputError

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,15}", re.ASCII)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_COULD_BE_DECIMALS = re.compile(r"0\d+|-0")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")  # a spreadsheet's #DIV/0! is a cell
_LINES_SAMPLED = 20

Cell = tuple[int, str]  # a line's number, and text from it


@dataclass
class Cells:
    delimiter: str
    above: list[list[str]] = field(default_factory=list)  # titles and headers
    first: list[str] = field(default_factory=list)  # the first row of numbers, as written
    second: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    rows: list[np.ndarray] = field(default_factory=list)  # NaN where missing or text
    text: dict[int, list[Cell]] = field(default_factory=dict)  # by column
    integers: set[int] = field(default_factory=set)  # columns written without a decimal mark below row one
    width: int = 0  # without empty cells at the ends of the rows
    marks: dict[str, Cell] = field(default_factory=dict)  # an example of each decimal mark
    mark_is_certain: bool = False
    split_number: Cell | None = None  # a cell that looks like the digits after a decimal comma

    def add(self, line: int, cells: list[str]) -> None:
        if self.rows:
            self.second = self.second or cells
            self.integers = {c for c in self.integers if c < len(cells) and is_integer(cells[c])}
        else:
            self.first, self.integers = cells, set(range(len(cells)))
        self.lines.append(line)
        self.width = max(self.width, filled(cells))
        joined = "".join(cells)
        try:
            # Most rows are plain numbers, and can teach nothing new about the decimal mark.
            if "_" in joined or ("." in joined and not ("." in self.marks and self.mark_is_certain)):
                raise ValueError
            self.rows.append(np.array(cells, float))
        except ValueError:
            self.rows.append(np.array([self._number(line, *numbered) for numbered in enumerate(cells)]))
        if self.split_number is None and self.delimiter == "," and not self.marks:
            self.split_number = next(((line, c) for c in cells if _COULD_BE_DECIMALS.fullmatch(c)), None)

    def _number(self, line: int, column: int, cell: str) -> float:
        if not _NUMBER.fullmatch(cell):
            if cell.lower() not in _MISSING:
                self.text.setdefault(column, []).append((line, cell))
            return np.nan
        for mark in ".,":
            if mark in cell:
                self.marks.setdefault(mark, (line, cell))
                usual = mark == "." and self.delimiter != ";"
                self.mark_is_certain |= usual or not _COULD_BE_THOUSANDS.fullmatch(cell)
        return float(cell.replace(",", "."))


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def filled(cells: list[str]) -> int:
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell), 0)


def _delimiter(lines: list[str]) -> str:
    """Judged from the last lines, since a title may hold anything."""
    sample = [line for line in lines[-50 * _LINES_SAMPLED :] if re.search(r"\d", line)]
    sample = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in sample if not _COMMENT.match(line)]
    sample = sample[-_LINES_SAMPLED:]
    return next((mark for mark in ";\t,| " if 2 * sum(mark in line for line in sample) > len(sample)), ",")


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str], bool]]:
    shown = tqdm(lines, "reading", unit=" lines", delay=2, leave=False, disable=None)
    reader = csv.reader(shown, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            comment = _COMMENT.match(cells[0]) is not None
            if comment and cells[0] != "#":
                cells[0] = cells[0].lstrip("# ")
            yield reader.line_num, cells[1:] if cells[0] == "#" and delimiter == " " else cells, comment


def _is_data(cells: list[str], below: list[str]) -> bool:
    """A row with one mistyped number is still data, and must not be dropped as if it were a header."""
    numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in cells)
    missing = sum(cell.lower() in _MISSING for cell in cells)
    words = len(cells) - numbers - missing
    if words and len(cells) < filled(below):
        return False  # a title with a comma in it
    return numbers >= words or (numbers > 0 and words <= 3)


def read_cells(path: Path) -> Cells:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("it is not UTF-8 text (it may be UTF-16, or a workbook); save it as CSV UTF-8")
    lines = text.replace("\N{MINUS SIGN}", "-").split("\n")
    table = Cells(_delimiter(lines))
    rows = chain(_split(lines, table.delimiter), [(0, [], True)])
    for (line, cells, comment), (_, below, _) in pairwise(rows):
        if not table.rows and (comment or not _is_data(cells, below)):
            table.above.append(cells)
        elif not comment:
            table.add(line, cells)
    if not table.rows:
        raise InputError(
            "it has no row of plain numbers; remove any units, currency signs or thousands separators, "
            "and separate the cells with commas, semicolons or tabs"
        )
    _require_one_decimal_mark(table)
    return table


def _require_one_decimal_mark(table: Cells) -> None:
    fix = "write the numbers with a decimal point and no thousands separators, between commas"
    if len(table.marks) > 1:
        (line, cell), (other_line, other) = table.marks.values()
        raise InputError(
            f"line {line} has {cell!r} but line {other_line} has {other!r}, "
            f"so the decimal mark is unclear; {fix}"
        )
    if table.marks and not table.mark_is_certain:
        ((line, cell),) = table.marks.values()
        raise InputError(f"{cell!r} on line {line} could have a decimal mark or a thousands separator; {fix}")
    if table.delimiter != "," or table.marks or table.text or table.width < 2:
        return
    named = max(map(filled, table.above), default=0)
    if named < table.width and (table.split_number or table.width in (2, 2 * named)):
        line = table.split_number[0] if table.split_number else table.lines[0]
        raise InputError(
            f"the commas on line {line} could be decimal commas or could separate whole numbers; "
            "write decimal points, or add a header that names every column"
        )
