"""From a table's lines to cells and numbers, refusing whatever could mean two things."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pyro_ops.errors import InputError

# Fortran writes D for E, and drops the letter from an exponent of three digits: 2.5-114.
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|\d?\.\d+[+-]\d{3}|inf|infinity|nan)", re.I)
COMMENT = re.compile(r'\s*"?(#(?![A-Z/0]+[!?]|N/A)|%)')  # a spreadsheet's #DIV/0! is a cell
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_COMPLEX = re.compile(r"\(?[+-]?[\d.][\d.e+\- ]*[ij]\)?")
# Numbers with a separator between their thousands, by their decimal mark.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
ASK_FOR_DECIMAL = "say which is the decimal mark, with --decimal point or --decimal comma"

Lines = dict[int, str]  # by number


def text_of(path: Path, encoding: str) -> str:
    fix = "save it as CSV UTF-8, or pass --encoding (Windows often writes cp1252 or utf-16)"
    try:
        text = path.read_text(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not {encoding} text; {fix}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"line {line} has a zero byte, so it is not {encoding} text; {fix}")
    return text


def lines_of(text: str) -> tuple[Lines, str]:
    """The lines that hold anything, and their delimiter."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if "(" in text and re.search(r"^[ \t]*[-\d.e+]+\s+\(+[-\d.e+]+ [-\d]", text, re.M):  # OpenFOAM's vectors
        text = re.sub(r"^[^#\n]+", lambda row: re.sub(r"[()\t]", " ", row[0]), text, flags=re.M)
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


def number(cell: str, decimal: str = "") -> float | complex | None:
    """NaN for a missing value, and None for a word. Thousands may be separated once `decimal` is known."""
    cell = cell.lower()
    if decimal and (thousands := ".,".replace(decimal, "")) in cell:
        if not _GROUPED[decimal].fullmatch(cell):
            return number(cell) if cell.rstrip(")").endswith(("i", "j")) else None
        cell = cell.replace(thousands, "")
    if NUMBER.fullmatch(cell):
        return float(re.sub(r"d|(?<=\d)(?=[+-])", "e", cell.replace(",", ".")))
    if _COMPLEX.fullmatch(cell):
        with suppress(ValueError):
            return complex(cell.replace(" ", "").replace("i", "j"))
    return np.nan if cell in _MISSING else None


def typed(column: Iterable[object], decimal: str = "") -> np.ndarray:
    """Numbers in any notation, or the text if any cell is a word."""
    cells = [str(cell).strip() for cell in column]
    numbers = [number(cell, decimal) for cell in cells]
    words = None in numbers or set(map(str.lower, cells)) == {"none"}
    return np.array(cells, object) if words else np.array(numbers)


def by_column(
    lines: Lines, delimiter: str, width: int, decimal: str, missing: Sequence[str]
) -> list[np.ndarray]:
    """Integers where no cell has a decimal mark. `lines` is used up, so that a table is not held twice."""
    import pandas as pd

    text = io.BytesIO()
    text.writelines(f"{lines.pop(line)}\n".encode() for line in list(lines))
    text.seek(0)
    with text, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            text,
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            decimal=decimal,
            usecols=range(width),
            skipinitialspace=True,
            na_values=["", "NaN", "nan", *missing],
            keep_default_na=False,
        )
    return [c.to_numpy() if c.dtype.kind in "if" else typed(c.fillna(""), decimal) for _, c in frame.items()]


def decimal_mark(lines: Lines, delimiter: str, chosen: str | None) -> str:
    """The mark that the numbers show; or the `chosen` one, where they could be read with either."""

    def marked(mark: str) -> Iterator[tuple[int, str]]:
        holding = (n for n, line in lines.items() if mark in line and (mark != delimiter or '"' in line))
        cells = ((n, cell) for n in holding for cell in cells_of(lines[n], delimiter) if mark in cell)
        return (item for item in cells if any(p.fullmatch(item[1]) for p in (NUMBER, *_GROUPED.values())))

    point, comma = next(marked("."), None), next(marked(","), None)
    mark, other = (",", ".") if comma else (".", ",")
    if point and comma:
        mixed = [item for item in (point, comma) if "." in item[1] and "," in item[1]]
        both = ("line {} has {!r}".format(*item) for item in mixed[:1] or (point, comma))
        doubt = f"{' but '.join(both)}, so the decimal mark is unclear"
    elif (one := comma or (delimiter == ";" and point)) and all(
        _GROUPED[other].fullmatch(cell) for _, cell in marked(mark)
    ):
        doubt = f"{one[1]!r} on line {one[0]} could have a decimal mark or a thousands separator"
    else:
        return mark
    if chosen is None:
        raise InputError(f"{doubt}; {ASK_FOR_DECIMAL}")
    return chosen
