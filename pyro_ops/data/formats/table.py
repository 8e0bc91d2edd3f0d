"""A table's columns, by name or by number."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pyro_ops.data.columns import Column, curves
from pyro_ops.data.formats.cells import NUMBER, Lines, lines_of, number
from pyro_ops.data.formats.entry import Contents, Entry, Options, declared, unpacked_size
from pyro_ops.data.formats.header import parse
from pyro_ops.data.labelled import ID_NAME, INDEX_NAME, Labelled, as_ids, coded, counts, doubt
from pyro_ops.data.limits import require_size
from pyro_ops.data.selecting import fits, span
from pyro_ops.errors import InputError
from pyro_ops.spreadsheet import unescaped

_NUMBERED = re.compile(r"(.*?[^\d\s_.\[(=-])[\s_.\[(=-]*(\d+(\.\d+)?)[\])]?")
_POSITION = re.compile(r"[xyz]|points[:_]\d|[xyz]-coordinate", re.I)
_TIME = re.compile(r"t|(?i:time|freq|frequency)")


class Table(Contents):
    """Columns u0, u1, … make one array, `u`. Any one column, or a range `START:STOP`, is an array too."""

    def __init__(self, lines: Lines, delimiter: str, options: Options) -> None:
        super().__init__()
        self.by_column, self.lines, self.columns, corner, self.likeness = parse(lines, delimiter, options)
        self.options = options
        self.sheets: dict[str, str] = {}
        self.ranges: list[slice] = []  # that were asked for
        self.ids: list[str] = []
        self.id_column: int | None = None  # a listed column that proved to hold the ids
        self.row_numbers: list[str] = []  # an index that has no name
        self.listed = self._without_index([column.name for column in self.columns] or [corner])
        self.names = {position: self.columns[position].name for position in self.listed if self.columns}
        self.groups: dict[str, list[int]] = {}
        for position, name in self.names.items():
            self.groups.setdefault(m[1] if (m := _NUMBERED.fullmatch(name)) else name, []).append(position)
        for stem, group in self.groups.items():
            # Sorted by name, u10 stands before u2.
            numbers = [re.fullmatch(r"[^\d-]*(\d{1,9})[\])]?", self.names[c]) for c in group]
            if len(known := {int(n[1]): c for n, c in zip(numbers, group, strict=True) if n}) == len(group):
                group[:] = [known[key] for key in sorted(known)]
            if stem:
                self[stem if len(group) > 1 else self.names[group[0]]] = self._entry(group)
        if not self or len(self) > 200:
            self[f"0:{len(self.listed)}"] = self._entry(self.listed)
        if not self._is_sweep() and options.one_run:
            self._find_coordinates()

    def _without_index(self, names: list[Any]) -> list[int]:
        """Without empty columns, or those that only label the rows."""
        listed: list[int] = []
        for position, values in enumerate(self.by_column):
            name = names[position] if position < len(names) else None
            alone = not listed and position == len(self.by_column) - 1
            leading = not (listed or self.ids)
            first = leading and values.dtype.kind != "f"
            fractions = values.dtype.kind == "f" and not as_ids(values)
            labels = name is not None and (
                INDEX_NAME if first or (leading and fractions) else ID_NAME
            ).fullmatch(name)
            diameter = name == "ID" and not first and len(set(values)) < len(values)
            if labels and not (alone or diameter) and (ids := as_ids(values, str(name))):
                if values.dtype.kind == "i" and str(name).lower() in ("", "unnamed: 0"):
                    self.row_numbers = ids
                else:
                    self.ids = list(map(unescaped, ids))
            elif (
                name
                or (listed and not self.columns)
                or values.dtype.kind != "f"
                or not np.isnan(values).all()
            ):
                listed.append(position)
                misplaced = not leading and name and INDEX_NAME.fullmatch(name)
                if misplaced and values.dtype.kind in "if" and len(values) > 4 and counts(np.sort(values)):
                    doubt(f"{name} is not the first column, so it is data; if it labels runs, name it run_id")
        return listed or [0]

    def _is_sweep(self) -> bool:
        """COMSOL's sweeps have a column "T @ k=1" for each run and result. Those become the arrays."""
        sweep: dict[str, dict[str, int]] = {}
        for position, name in self.names.items():
            result, _, run = name.partition(" @ ")
            sweep.setdefault(result if run else "", {})[run or name] = position
        places, runs = sweep.pop("", {}), list(next(iter(sweep.values()), ()))
        settings = [dict(re.findall(r"([^\s,;=]+)=([-+.\deE]*\d)", run)) for run in runs]
        if (
            len(runs) < 2
            or any(list(own) != runs for own in sweep.values())
            or not (all(settings) and places)
        ):
            return False
        self.clear()
        self.update({name: self._entry([position]) for name, position in places.items()})
        for name in settings[0]:
            values = np.array([float(run[name]) for run in settings])
            self[name] = declared(values.shape, float, partial(Labelled, values, (Column.headed(name),)))
        for name, own in sweep.items():
            values = self._load(list(own.values())).values.T
            self[name] = declared(values.shape, values.dtype, values.copy)
        self.usual_inputs, self.positions = tuple(settings[0]), dict.fromkeys(sweep, tuple(places))
        return True

    def _find_coordinates(self) -> None:
        """Among the columns of one run."""
        bare = {position: self.columns[position].bare_name for position in self.names}
        places = [position for position in bare if _TIME.fullmatch(bare[position])][:1]
        # In a history, with a row for each time, x is a result.
        if not places or len(set(self.by_column[places[0]])) < len(self.lines):
            places += [position for position in bare if _POSITION.fullmatch(bare[position])][: len(bare) - 1]
        names = tuple(self.names[position] for position in places)
        results = [
            name for name in self if name not in names and self.groups.get(name, [-1])[0] not in places
        ]
        self.positions = dict.fromkeys(results if names else (), names)

    def exact(self, name: str) -> Entry | None:
        sheet, _, inner = name.partition("/")
        if name in self:
            return self[name]
        if sheet in self.sheets:
            return Table(*lines_of(self.sheets[sheet]), self.options).find(inner)
        for key in ("name", "bare_name"):
            if chosen := [c for c, column in enumerate(self.columns) if getattr(column, key) == name]:
                return self._entry(chosen)
        if not (part := span(name)):
            return next((self[key] for key in self if Column(key).bare_name.rstrip(":") == name), None)
        self.ranges.append(part)
        return self._entry(self.listed[part] or [0])._replace(load=lambda: self._load(self._within(part)))

    def _within(self, part: slice) -> list[int]:
        """Ranges count the listed columns, unless they fit only a count that starts at the index."""
        everything, width = list(range(len(self.by_column))), len(self.listed)
        if all(fits(asked, width) for asked in self.ranges):
            return self.listed[part]
        if all(fits(own, len(everything)) and {*everything[own]} <= {*self.listed} for own in self.ranges):
            return everything[part]
        raise InputError(
            f"a range does not fit its {width} columns (an index or id is not counted); "
            f"give one within 0:{width}"
        )

    @property
    def skips_first_column(self) -> bool:
        """Whether the ranges look as if they were meant to step over an index that they do not count."""
        firsts = {self._within(part)[0] for part in self.ranges}
        return bool(firsts) and self.listed[0] > 0 and [min(firsts)] == self.listed[1:2]

    def whole(self) -> Entry:
        first, *rest = (self.by_column[column] for column in self.listed)
        real = first.dtype.kind in "if" and any(values.dtype.kind != "i" for values in rest)
        if len(rest) > 1 and len(first) > 4 and real and counts(first):
            raise InputError(
                "its first column counts the rows, so it could be an index or data; name the columns to "
                "read, as FILE:1: to leave it out or FILE:0: to keep it"
            )
        return self._entry(next(iter(self.groups.values())) if len(self.groups) == 1 else self.listed)

    def join_on_shared_column(self, results: "Table") -> None:
        """A column that tells this table's rows apart, and that `results` repeats, gives both their ids."""
        for position, name in self.names.items() if not (self.ids or results.ids) else ():
            if name in self and name in results and len(results.groups.get(name, ())) < 2:
                other = next(key for key in results.names if results.names[key] == name)
                own, theirs = as_ids(self.by_column[position]), as_ids(results.by_column[other])
                if own and theirs and 4 < len(own) == len(set(own)) and set(theirs) <= set(own):
                    self.ids, results.ids = own, theirs
                    if self.by_column[position].dtype.kind == "O":  # a number may also be a parameter
                        self.id_column, results.id_column = position, other
                    else:
                        doubt(f"the tables are joined on {name}, which stays data; if it is not, head it id")
                    return

    def _column(self, position: int) -> tuple[np.ndarray, Column]:
        values = self.by_column[position]
        column = self.columns[position] if self.columns else Column(f"column{position}")
        if values.dtype.kind != "O":
            return coded(column, values)
        numbers = list(map(number, values))
        row = numbers.index(None) if None in numbers else 0
        # Words that differ only in a leading number are "5 mm" or "$3", not categories.
        measured = re.match(r"\W*\d", values[row]) and len(curves([*map(Column, values)])) == 1
        # A word that stands only in the first row may be part of a header.
        lone = not self.columns and self.options.header is None and (values == values[0]).sum() == 1
        if measured or lone or any(value is not None and not np.isnan(value) for value in numbers):
            raise InputError(
                f"line {self.lines[row]} has {values[row][:40]!r} in column {position + 1}, "
                "which is not a plain number; correct it. Categories need a header and a first letter"
            )
        return coded(column, np.array([unescaped(cell) for cell in values], object))

    def _load(self, positions: list[int]) -> Labelled:
        positions = [position for position in positions if position != self.id_column] or positions
        values, columns = zip(*map(self._column, positions), strict=True)
        named = self.columns or any(column.categories or column.part for column in columns)
        return Labelled(np.stack(values, 1) if values[1:] else values[0], columns * bool(named), ids=self.ids)

    def _entry(self, positions: list[int]) -> Entry:
        dtype = np.result_type(*{self.by_column[column].dtype for column in positions})
        entry = declared((len(self.lines), len(positions)), dtype, partial(self._load, positions))
        return entry._replace(kind="words") if dtype.kind == "O" else entry


def csv_contents(path: Path, options: Options) -> Contents:
    require_size(4 * path.stat().st_size, options.max_gb)  # "0," becomes eight bytes
    return Table(*lines_of(path.read_text(encoding="utf-8-sig", errors="replace")), options)


def workbook_contents(path: Path, options: Options) -> Contents:
    """The first sheet that has numbers. Any sheet is also an array, and `SHEET/NAME` one of its columns."""
    import pandas as pd

    require_size(unpacked_size(path), options.max_gb)
    frames = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    as_text = {"sep": "\t", "header": False, "index": False, "na_rep": "#N/A", "lineterminator": "\n"}
    sheets = {name: frame.to_csv(**as_text) for name, frame in frames.items()}
    numeric = (text for text in sheets.values() if any(map(NUMBER.fullmatch, re.split("[\t\n]", text))))
    table = Table(*lines_of(next(numeric, "")), options)
    table.sheets = sheets
    return table
