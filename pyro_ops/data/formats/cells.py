"""Text files and workbooks as cells, and cells as numbers, refusing whatever could mean two things."""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from pyro_ops.errors import InputError

NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|inf|infinity|nan)", re.I | re.ASCII)
COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%)")  # a spreadsheet's #DIV/0! is a cell
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_COMPLEX = re.compile(r"\(?[+-]?[\d.][\d.e+\- ]*[ij]\)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def text_cells(path: Path) -> tuple[np.ndarray, str, list[str]]:
    """A row for each line, with None past its end; the delimiter; and the comments."""
    import pandas as pd

    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\N{MINUS SIGN}", "-")
    if "\0" in text:
        raise InputError("it is not UTF-8 text (it may be UTF-16, or a workbook); save it as CSV UTF-8")
    if "(" in text and re.search(r"^[ \t]*[-\d.e+]+\s+\(+[-\d.e+]+ [-\d]", text, re.M):  # OpenFOAM's vectors
        text = re.sub(r"[()\t]", " ", text)
    lines = text.split("\n")
    # The delimiter is judged from the last lines, since a title may hold anything.
    sample = [line for line in lines[-1000:] if re.search(r"\d", line) and not COMMENT.match(line)][-20:]
    sample = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in sample]
    mark = next((mark for mark in ";\t,| " if 2 * sum(mark in line for line in sample) > len(sample)), ",")
    # pandas fills a short row out with empty cells, which would hide a file that was cut off.
    rows = re.sub(rf'(?<![^{mark}\n]) *"([^"]|"")*"', "0", text).split("\n") if '"' in text else lines
    lengths = np.array([len(row.split()) if mark == " " else row.count(mark) + 1 for row in rows])
    columns, separator = np.arange(lengths.max() + 1), r"\s+" if mark == " " else mark
    as_written = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    cells = pd.read_csv(io.BytesIO(text.encode()), sep=separator, names=columns, **as_written).to_numpy()
    comments = [line for line in lines[:1000] if COMMENT.match(line)]
    return np.where(columns < lengths[: len(cells), None], cells, np.array(None)), mark, comments


def number(cell: str) -> float | complex | None:
    """NaN for a missing value, and None for a word."""
    cell = cell.strip().lower()
    if NUMBER.fullmatch(cell):
        return float(cell.replace(",", ".").replace("d", "e"))
    if _COMPLEX.fullmatch(cell):
        with suppress(ValueError):
            return complex(cell.replace(" ", "").replace("i", "j"))
    return np.nan if cell in _MISSING else None


def parsed(cells: np.ndarray) -> np.ndarray:
    """Integers if written without a decimal mark, other numbers, or the text if any cell is a word."""
    text, values = "".join(cells), None
    with suppress(ValueError):
        values = None if "_" in text else np.array(cells, float)  # Python reads 1_000 as a number
    if values is None:
        numbers = list(map(number, cells))
        words = None in numbers or set(map(str.lower, cells)) == {"none"}
        return np.array([cell.strip() for cell in cells], object) if words else np.array(numbers)
    whole = not re.search(r"[^\d\s+-]", text) and np.abs(values).max() < 1e15
    return values.astype(np.int64) if whole else values


def require_one_decimal_mark(cells: np.ndarray, lines: np.ndarray, delimiter: str, named: int) -> None:
    fix = "write the numbers with a decimal point and no thousands separators, between commas"
    rows = ["".join(row) for row in cells]

    def marked(mark: str, certain: bool = False) -> tuple[int, str] | None:
        found = ((lines[n], c.strip()) for n, row in enumerate(rows) if mark in row for c in cells[n])
        numbers = (item for item in found if mark in item[1] and NUMBER.fullmatch(item[1]))
        return next((n for n in numbers if not (certain and _COULD_BE_THOUSANDS.fullmatch(n[1]))), None)

    point, comma = marked("."), marked(",")
    if point and comma:
        both = "line {} has {!r} but line {} has {!r}".format(*point, *comma)
        raise InputError(f"{both}, so the decimal mark is unclear; {fix}")
    if (one := comma or (point if delimiter == ";" else None)) and not marked("," if comma else ".", True):
        raise InputError(
            f"{one[1]!r} on line {one[0]} could have a decimal mark or a thousands separator; {fix}"
        )
    if delimiter == "," and not (point or comma) and max(named, 1) < cells.shape[1]:
        split = (n for n, row in enumerate(cells) if re.search(r"(^|,)(0\d+|-0)(,|$)", ",".join(row)))
        row = next(split, 0 if cells.shape[1] in (2, 2 * named) else None)
        if row is not None and None not in map(number, cells[row]):
            raise InputError(
                f"the commas on line {lines[row]} could be decimal commas or could separate whole numbers; "
                "write decimal points, or add a header that names every column"
            )
