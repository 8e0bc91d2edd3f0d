"""A CSV file's header, and its columns by name or by number."""

import re
from pathlib import Path

import numpy as np

from pyro_ops.data.formats.csv_cells import Cells, filled, is_integer, read_cells
from pyro_ops.data.formats.entry import Contents, Entry, Options
from pyro_ops.data.limits import require_size
from pyro_ops.errors import InputError

_INDEX_NAMES = {"", "unnamed: 0", "id", "index", "row", "sample", "function", "case", "run", "name"}
_NUMBERED = re.compile(r"(.*?[^\d\s_.\[(=-])[\s_.\[(=-]*\d+(\.\d+)?[\])]?")
_MISTYPED = re.compile(r"#\S+[!?]|[\W\d]*\d[\W\d]*|[^=:]*\d[.,]\d+\s*\S{0,3}")
_RANGE = re.compile(r"(-?\d{1,9})?:(-?\d{1,9})?")


class Table(Contents):
    """Columns u0, u1, … make one array, `u`. Any one column, or a range `START:STOP`, is an array too."""

    def __init__(self, cells: Cells, header: bool | None) -> None:
        self.cells = cells
        self.names = _header(cells, header)
        self.numbers = _rectangle(cells, len(self.names))
        groups: dict[str, list[int]] = {}
        for column in self._without_index():
            if name := self.names[column] if self.names else "":
                numbered = _NUMBERED.fullmatch(name)
                groups.setdefault(numbered[1] if numbered else name, []).append(column)
        if not groups or any(re.match(r"[-+.\d]", name) for name in groups):
            groups = {}
        self.groups = [_in_numeric_order(columns, self.names) for columns in groups.values()]
        for stem, columns in zip(groups, self.groups, strict=True):
            self[stem if len(columns) > 1 else self.names[columns[0]]] = self._entry(columns)
        if not self:
            self[f"0:{self.numbers.shape[1]}"] = self._entry(list(range(self.numbers.shape[1])))

    def find(self, name: str) -> Entry | None:
        if name in self:
            return self[name]
        if name in self.names:
            return self._entry([column for column, other in enumerate(self.names) if other == name])
        if not (bounds := _RANGE.fullmatch(name)):
            return None
        start, stop = (int(bound) if bound else None for bound in bounds.groups())
        width = self.numbers.shape[1]
        columns = list(range(width)[start:stop])
        if not columns or max(abs(start or 0), abs(stop or 0)) > width:
            raise InputError(f"the range {name} does not fit its {width} columns; give one within 0:{width}")
        return self._entry(columns)

    def whole(self) -> Entry:
        columns = self._without_index()
        rest = set(columns[1:]) - self.cells.integers
        if len(columns) > 2 and len(self.numbers) > 4 and rest and _counts(self.numbers[:, columns[0]]):
            raise InputError(
                "its first column counts the rows, so it could be an index or data; name the columns to "
                f"read, as FILE:{columns[0] + 1}: to leave it out or FILE:{columns[0]}: to keep it"
            )
        one_group = len(self.groups) == 1 and len(self.groups[0]) == len(columns)
        return self._entry(self.groups[0] if one_group else columns)

    def _without_index(self) -> list[int]:
        """Without empty columns on the left, or a column that only labels the rows."""
        used = ~np.isnan(self.numbers).all(0)
        start = min([int(used.argmax()), *self.cells.text, *(c for c, name in enumerate(self.names) if name)])
        if self.names and self.names[start].lower() in _INDEX_NAMES and start + 1 < len(used):
            labels = len(self.cells.text.get(start, ())) == len(self.numbers)
            start += labels or start in self.cells.integers
        return list(range(start, len(used)))

    def _entry(self, columns: list[int]) -> Entry:
        integers = self.cells.integers.issuperset(columns)

        def load() -> np.ndarray:
            words = [(*self.cells.text[c][0], c) for c in columns if c in self.cells.text]
            if words:
                line, word, column = min(words)
                raise InputError(
                    f"line {line} has {word[:40]!r} in column {column + 1}, which is not a plain number; "
                    "correct it, or remove its row or column"
                )
            values = self.numbers[:, columns if len(columns) > 1 else columns[0]]
            return values.astype(np.int64) if integers else values

        shape = (len(self.numbers), len(columns))
        return Entry(shape, "int64" if integers else "float64", 8 * shape[0] * shape[1], load)


def _in_numeric_order(columns: list[int], names: list[str]) -> list[int]:
    """Sorted by name, u10 stands before u2."""
    numbers = {column: re.fullmatch(r"[^\d-]*(\d{1,9})[\])]?", names[column]) for column in columns}
    known = {column: int(number[1]) for column, number in numbers.items() if number}
    return sorted(columns, key=known.__getitem__) if len(set(known.values())) == len(columns) else columns


def _counts(values: np.ndarray) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return len(steps) > 2 and bool(steps.min() > 0.85 * steps.max() > 0)


def _first_row_is_header(cells: Cells) -> bool:
    """A header of numbers: pandas numbers the columns, and people write the sensors' positions."""
    first = cells.rows[0][: cells.width]
    labelled = bool(np.isnan(first[0]))
    numbers = first[labelled:]
    if len(cells.rows) < 2 or not len(numbers):
        return False
    counted = _counts(numbers) and all(map(is_integer, cells.first[labelled : cells.width]))
    if counted and (cells.first[0] == "" or (len(numbers) > 2 and not cells.integers - {0})):
        return True
    if counted and (cells.first[0], cells.second[0]) == ("0", "0.0"):  # one writer, one way to write zero
        return True
    others = (row[labelled:] for row in cells.rows[1:])
    if _evenly_spaced(numbers) and not any(map(_evenly_spaced, others)):
        raise InputError(
            f"line {cells.lines[0]} rises in even steps, so it could be a header of positions or the first "
            "function; pass --header or --no-header"
        )
    return False


def _header(cells: Cells, header: bool | None) -> list[str]:
    """The columns' names, if they have any. A header of numbers is taken out of the rows."""
    fitting = [row for row in cells.above if cells.width <= filled(row) <= len(cells.first)]
    fitting = [row for row in fitting if not row[0].startswith(("(", "["))]  # units
    # Other notes may follow a header; but above a single column, every title fits too.
    names = fitting[0 if cells.width > 1 else -1] if fitting else []
    if names and cells.width == 1 and _MISTYPED.fullmatch(names[0]):
        raise InputError(f"{names[0][:40]!r}, above line {cells.lines[0]}, is not a plain number; correct it")
    if not names and (header or (header is None and _first_row_is_header(cells))):
        if len(cells.rows) == 1:
            raise InputError("it has nothing below its header; leave out --header")
        line = cells.lines.pop(0)
        del cells.rows[0]
        below = {column: [cell for cell in text if cell[0] != line] for column, text in cells.text.items()}
        cells.text = {column: text for column, text in below.items() if text}
        return (cells.first + [""] * cells.width)[: cells.width]
    cells.integers &= {column for column, cell in enumerate(cells.first) if is_integer(cell)}
    return names[: filled(names)]


def _rectangle(cells: Cells, named: int) -> np.ndarray:
    width = max(cells.width, named)
    lengths = np.array([len(row) for row in cells.rows])
    if lengths.min() < width:
        usual = np.bincount(lengths).argmax()
        odd = lengths.argmin() if usual >= width else lengths.argmax()
        raise InputError(
            f"line {cells.lines[odd]} has {lengths[odd]} cells, but most rows have {usual}; "
            "give every row the same number, with empty cells for missing values, and write decimal points"
        )
    values = np.stack([row[:width] for row in cells.rows])
    cells.rows.clear()
    return values


def csv_contents(path: Path, options: Options) -> Contents:
    require_size(4 * path.stat().st_size, options.max_gb)  # "0," becomes eight bytes
    return Table(read_cells(path), options.header)
