"""A table's columns, by name or by number."""

import re
from pathlib import Path

import numpy as np

from pyro_ops.data.columns import Column, curves
from pyro_ops.data.formats import header
from pyro_ops.data.formats.cells import COMMENT, NUMBER, number, parsed, require_one_decimal_mark, text_cells
from pyro_ops.data.formats.entry import Contents, Entry, Options, declared, unpacked_size
from pyro_ops.data.labelled import ID_NAME, Labelled, coded
from pyro_ops.data.limits import require_size
from pyro_ops.errors import InputError
from pyro_ops.spreadsheet import unescaped

_NUMBERED = re.compile(r"(.*?[^\d\s_.\[(=-])[\s_.\[(=-]*(\d+(\.\d+)?)[\])]?")
_POSITION = re.compile(r"[xyz]|points[:_]\d|[xyz]-coordinate", re.I)
_TIME = re.compile(r"t|[Tt]ime|TIME")
_RANGE = re.compile(r"(-?\d{1,9})?:(-?\d{1,9})?")


class Table(Contents):
    """Columns u0, u1, … make one array, `u`. Any one column, or a range `START:STOP`, is an array too."""

    def __init__(self, cells: np.ndarray, delimiter: str, comments: list[str], options: Options) -> None:
        super().__init__()
        self.sheets: dict[str, np.ndarray] = {}
        self.options, self.likeness = options, 0.0
        self.row_numbers = np.zeros(0)  # an index that has no name
        self.range_starts: list[int] = []  # of the ranges asked for, if an index is hidden
        self.by_column = [parsed(column) for column in self._body(cells, delimiter, comments).T]
        self.listed = self._without_index()
        self.groups: dict[str, list[int]] = {}
        for column in self.listed if self.columns else ():
            numbered = _NUMBERED.fullmatch(name := self.columns[column].name)
            self.groups.setdefault(numbered[1] if numbered else name, []).append(column)
        for stem, group in self.groups.items():
            # Sorted by name, u10 stands before u2.
            numbers = [re.fullmatch(r"[^\d-]*(\d{1,9})[\])]?", self.columns[c].name) for c in group]
            if len(known := {int(n[1]): c for n, c in zip(numbers, group, strict=True) if n}) == len(group):
                group[:] = [known[key] for key in sorted(known)]
            if stem:
                self[stem if len(group) > 1 else self.columns[group[0]].name] = self._entry(group)
        if not self or len(self) > 200:
            self[f"0:{len(self.listed)}"] = self._entry(self.listed)
        self._find_runs()

    def _body(self, cells: np.ndarray, delimiter: str, comments: list[str]) -> np.ndarray:
        """The rows of data. Sets `columns` from what is above them."""
        starts = [cell.strip() if isinstance(cell, str) else "" for cell in cells[:, 0]]
        rows = [row for row, start in enumerate(starts) if start or any(header.written(cells[row]))]
        plain = [row for row in rows if not COMMENT.match(starts[row])]
        pairs = zip(plain, plain[1:] + plain[-1:], strict=True)
        first = next((a for a, b in pairs if header.is_data(*map(header.written, cells[[a, b]]))), None)
        if first is None:
            raise InputError(
                "it has no row of plain numbers; remove any units, currency signs or thousands separators, "
                "and separate the cells with commas, semicolons or tabs"
            )
        self.lines = np.array(plain[plain.index(first) :]) + 1
        body = cells[self.lines - 1]
        lengths, width = np.not_equal(body, None).sum(1), body.shape[1]  # type: ignore[call-overload]
        while not any(header.written(body[:, width - 1])):
            width -= 1
        above = [header.written(cells[row]) for row in rows if row < first]
        self.columns = header.named_columns(above, comments, width, lengths[0], delimiter == " ")
        width = max(width, len(self.columns))
        body = np.where(np.equal(body[:, :width], None), "", body[:, :width])  # type: ignore[call-overload]
        require_one_decimal_mark(body, self.lines, delimiter, max(map(header.filled, above), default=0))
        if lengths.min() < width:
            usual = np.bincount(lengths).argmax()
            odd = lengths.argmin() if usual >= width else lengths.argmax()
            raise InputError(
                f"line {self.lines[odd]} has {lengths[odd]} cells, but most rows have {usual}; give every "
                "row the same number, with empty cells for missing values, and write decimal points"
            )
        self.corner = self.columns[0].name if self.columns else None
        if not self.columns:
            self.likeness = header.header_likeness(body, self.lines[0], self.options.header is None)
            if self.likeness >= self.options.header_likeness:
                if len(body) == 1:
                    raise InputError("it has nothing below its header; leave out --header")
                self.corner, body, self.lines = body[0, 0].strip(), body[1:], self.lines[1:]
        return body

    def _without_index(self) -> list[int]:
        """Without empty columns on the left, or those that only label the rows. Sets `ids`."""
        names = [column.name for column in self.columns] or [self.corner] + [None] * len(self.by_column)
        used = [values.dtype.kind != "f" or not np.isnan(values).all() for values in self.by_column]
        listed = list(range(next((c for c, use in enumerate(used) if use or names[c]), 0), len(used)))
        self.ids: list[str] | None = None
        for column in list(listed):
            name, values = names[column], self.by_column[column]
            if name and ID_NAME.fullmatch(name) and values.dtype.kind == "f" and (values % 1 == 0).all():
                values = values.astype(int)
            if name == "" and self.columns and not used[column]:
                listed.remove(column)
            if name is None or values.dtype.kind not in "iO" or len(listed) == 1:
                continue
            if ID_NAME.fullmatch(name) or (
                column == listed[0] and not self.ids and header.INDEX_NAME.fullmatch(name)
            ):
                listed.remove(column)
                if values.dtype.kind == "i" and name.lower() in ("", "unnamed: 0"):
                    self.row_numbers = values
                else:
                    self.ids = [unescaped(str(value)) for value in values]
        return listed

    def _find_runs(self) -> None:
        """One run's table has columns of coordinates. COMSOL's sweeps have a column "T @ k=1" a run."""
        names = [self.columns[column].name for column in self.listed if self.columns]
        sweep: dict[str, dict[str, int]] = {}
        for column, name in zip(self.listed, names, strict=False):
            if " @ " in name:
                sweep.setdefault(name.split(" @ ")[0], {})[name.split(" @ ")[1]] = column
        runs = list(next(iter(sweep.values()), ()))
        settings = [dict(re.findall(r"([^\s,;=]+)=([-+.\deE]*\d)", run)) for run in runs]
        places = [name for name in names if " @ " not in name]
        if len(runs) > 1 and all(list(s) == runs for s in sweep.values()) and all(settings) and places:
            self.clear()
            self.update({name: self._entry([self.listed[names.index(name)]]) for name in places})
            for name in settings[0]:
                values = Labelled(np.array([float(run[name]) for run in settings]), (Column.headed(name),))
                self[name] = declared((len(runs),), float, lambda values=values: values)  # type: ignore[misc]
            for name, columns in sweep.items():
                entry = self._entry(list(columns.values()))
                self[name] = declared(entry.shape[::-1], float, lambda e=entry: e.load().values.T)  # type: ignore[misc]
            self.usual_inputs, self.positions = tuple(settings[0]), dict.fromkeys(sweep, tuple(places))
        elif self.options.one_run:
            bare = {name: Column(name).bare_name for name in names if name in self}
            places = [name for name in bare if _TIME.fullmatch(bare[name])]
            # In a history, with a row for each time, x is a result.
            if not places or len(set(self.by_column[self.listed[names.index(places[0])]])) < len(self.lines):
                places += [name for name in bare if _POSITION.fullmatch(bare[name])][: len(self) - 1]
            self.positions = {name: tuple(places) for name in self if places and name not in places}

    def exact(self, name: str) -> Entry | None:
        sheet, _, inner = name.partition("/")
        if name in self:
            return self[name]
        if sheet in self.sheets:
            table = Table(self.sheets[sheet], "\t", [], self.options)
            return table.find(inner) if inner else table.whole()
        for key in ("name", "bare_name"):
            if chosen := [c for c, column in enumerate(self.columns) if getattr(column, key) == name]:
                return self._entry(chosen)
        if not (bounds := _RANGE.fullmatch(name)):
            return next((self[key] for key in self if Column(key).bare_name == name), None)
        start, stop = (int(bound) if bound else None for bound in bounds.groups())
        width = len(self.listed)
        if not self.listed[start:stop] or max(abs(start or 0), abs(stop or 0)) > width:
            raise InputError(
                f"the range {name} does not fit its {width} columns (an index or id is not counted); "
                f"give one within 0:{width}"
            )
        self.range_starts.append(range(width)[start:stop][0] if self.ids or len(self.row_numbers) else 0)
        return self._entry(self.listed[start:stop])

    def whole(self) -> Entry:
        first, *rest = (self.by_column[column] for column in self.listed)
        real = first.dtype.kind in "if" and any(values.dtype.kind != "i" for values in rest)
        if len(rest) > 1 and len(first) > 4 and real and header.counts(first):
            raise InputError(
                "its first column counts the rows, so it could be an index or data; name the columns to "
                "read, as FILE:1: to leave it out or FILE:0: to keep it"
            )
        return self._entry(next(iter(self.groups.values())) if len(self.groups) == 1 else self.listed)

    def _column(self, position: int) -> tuple[np.ndarray, Column]:
        values = self.by_column[position]
        column = self.columns[position] if self.columns else Column(f"column{position}")
        if values.dtype.kind == "O":
            words = [row for row, cell in enumerate(values) if number(cell) is None]
            # Words that differ only in a leading number are "5 mm" or "$3", not categories.
            measured = (
                words and re.match(r"\W*\d", values[words[0]]) and len(curves([*map(Column, values)])) == 1
            )
            # A word that stands only in the first row may be part of a header.
            lone = not self.columns and self.options.header is None and (values == values[0]).sum() == 1
            if (
                measured
                or (words and lone)
                or any(not np.isnan(number(cell) or 0) for cell in values if number(cell) is not None)
            ):
                raise InputError(
                    f"line {self.lines[words[0]]} has {values[words[0]][:40]!r} in column {position + 1}, "
                    "which is not a plain number; correct it. Categories need a header and a first letter"
                )
            values = np.array([unescaped(cell) for cell in values], object)
        return coded(column, values)

    def _entry(self, positions: list[int]) -> Entry:
        def load() -> Labelled:
            values, columns = zip(*map(self._column, positions), strict=True)
            named = self.columns or any(column.categories or column.part for column in columns)
            array = np.stack(values, 1) if len(values) > 1 else values[0]
            return Labelled(array, columns if named else (), ids=self.ids)

        dtype = np.result_type(*{self.by_column[column].dtype for column in positions})
        entry = declared((len(self.lines), len(positions)), dtype, load)
        return entry._replace(kind="words") if dtype.kind == "O" else entry


def csv_contents(path: Path, options: Options) -> Contents:
    require_size(4 * path.stat().st_size, options.max_gb)  # "0," becomes eight bytes
    return Table(*text_cells(path), options)


def workbook_contents(path: Path, options: Options) -> Contents:
    """The first sheet that has numbers. Any sheet is also an array, and `SHEET/NAME` one of its columns."""
    import pandas as pd

    require_size(unpacked_size(path), options.max_gb)
    frames = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    sheets = {name: frame.fillna("#N/A").to_numpy(object) for name, frame in frames.items() if frame.size}
    numeric = (s for s in sheets.values() if any(map(NUMBER.fullmatch, s.flat)))
    table = Table(next(numeric, np.array([[""]], object)), "\t", [], options)
    table.sheets = sheets
    return table
