"""From a table's lines to cells and numbers, refusing whatever could mean two things."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from pyro_ops.errors import InputError

NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|inf|infinity|nan)", re.I)
COMMENT = re.compile(r'\s*"?(#(?![A-Z/0]+[!?]|N/A)|%)')  # a spreadsheet's #DIV/0! is a cell
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_COMPLEX = re.compile(r"\(?[+-]?[\d.][\d.e+\- ]*[ij]\)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Lines = dict[int, str]  # by number


def lines_of(text: str) -> tuple[Lines, str]:
    """The lines that hold anything, and their delimiter."""
    if "\0" in text:
        raise InputError("it is not UTF-8 text (it may be UTF-16, or a workbook); save it as CSV UTF-8")
    text = text.replace("\N{MINUS SIGN}", "-")
    if "(" in text and re.search(r"^[ \t]*[-\d.e+]+\s+\(+[-\d.e+]+ [-\d]", text, re.M):  # OpenFOAM's vectors
        text = re.sub(r"[()\t]", " ", text)
    if '"' in text:  # a quoted cell may run over several lines
        text = re.sub(r'(?<![^,;\t |\n])"[^"]*"(?![^,;\t |\n])', lambda c: c[0].replace("\n", " "), text)
    lines = text.split("\n")
    # The delimiter is judged from the last lines, since a title may hold anything.
    sample = [line for line in lines[-1000:] if re.search(r"\d", line) and not COMMENT.match(line)][-20:]
    sample = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in sample]
    mark = next((mark for mark in ";\t,| " if 2 * sum(mark in line for line in sample) > len(sample)), ",")
    return {n: line for n, line in enumerate(lines, 1) if line.strip(f'{mark}\t "')}, mark


def split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    spaced = (line.expandtabs().strip() for line in lines)
    return csv.reader(spaced if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True)


def cells_of(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(split([line], delimiter))]


def number(cell: str) -> float | complex | None:
    """NaN for a missing value, and None for a word."""
    cell = cell.lower()
    if NUMBER.fullmatch(cell):
        return float(cell.replace(",", ".").replace("d", "e"))
    if _COMPLEX.fullmatch(cell):
        with suppress(ValueError):
            return complex(cell.replace(" ", "").replace("i", "j"))
    return np.nan if cell in _MISSING else None


def typed(column: Iterable[object]) -> np.ndarray:
    """Numbers in any notation, or the text if any cell is a word."""
    cells = [str(cell).strip() for cell in column]
    numbers = list(map(number, cells))
    words = None in numbers or set(map(str.lower, cells)) == {"none"}
    return np.array(cells, object) if words else np.array(numbers)


def by_column(lines: Lines, delimiter: str, width: int) -> list[np.ndarray]:
    """Integers where no cell has a decimal mark."""
    import pandas as pd

    text = io.BytesIO()
    text.writelines(f"{lines.pop(line)}\n".encode() for line in list(lines))
    text.seek(0)
    with text, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            text,
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            usecols=range(width),
            skipinitialspace=True,
            na_values=["", "NaN", "nan"],
            keep_default_na=False,
        )
    return [c.to_numpy() if c.dtype.kind in "if" else typed(c.fillna("")) for _, c in frame.items()]


def require_one_decimal_mark(lines: Lines, delimiter: str, width: int, named: int) -> None:
    fix = "write the numbers with a decimal point and no thousands separators, between commas"

    def marked(mark: str, certain: bool = False) -> tuple[int, str] | None:
        holding = (n for n, line in lines.items() if mark in line and (mark != delimiter or '"' in line))
        cells = ((n, cell) for n in holding for cell in cells_of(lines[n], delimiter) if mark in cell)
        numbers = (item for item in cells if NUMBER.fullmatch(item[1]))
        return next((n for n in numbers if not (certain and _COULD_BE_THOUSANDS.fullmatch(n[1]))), None)

    point, comma = marked("."), marked(",")
    if point and comma:
        both = "line {} has {!r} but line {} has {!r}".format(*point, *comma)
        raise InputError(f"{both}, so the decimal mark is unclear; {fix}")
    if (one := comma or (point if delimiter == ";" else None)) and not marked("," if comma else ".", True):
        raise InputError(
            f"{one[1]!r} on line {one[0]} could have a decimal mark or a thousands separator; {fix}"
        )
    if delimiter == "," and not (point or comma) and max(named, 1) < width:
        halves = (n for n, line in lines.items() if re.search(r"(^|,)(0\d+|-0)(,|$)", line))
        line = next(halves, min(lines) if width in (2, 2 * named) else None)
        if line and None not in map(number, cells_of(lines[line], ",")):
            raise InputError(
                f"the commas on line {line} could be decimal commas or could separate whole numbers; "
                "write decimal points, or add a header that names every column"
            )
