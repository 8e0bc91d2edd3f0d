"""A table's columns, by name or by number."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from pyro_ops.data.columns import Column
from pyro_ops.data.formats.cells import NUMBER, lines_of, text_of
from pyro_ops.data.formats.column_roles import coordinates, labels_of
from pyro_ops.data.formats.entry import Contents, Entry, Options, declared, unpacked_size
from pyro_ops.data.formats.header import Parsed, parse
from pyro_ops.data.formats.text_columns import are_clock_times, are_dates, hours, require_categories
from pyro_ops.data.labelled import Labelled, as_ids, coded, counts, doubt
from pyro_ops.data.limits import require_size
from pyro_ops.data.selecting import fits, span
from pyro_ops.errors import InputError, few
from pyro_ops.spreadsheet import unescaped

_NUMBERED = re.compile(r"(.*?[^\d\s_.\[(=-])[\s_.\[(=-]*(\d+(\.\d+)?)[\])]?")


class Table(Contents):
    """Columns u0, u1, … make one array, `u`. Any one column, or a range `START:STOP`, is an array too."""

    def __init__(self, parsed: Parsed, options: Options) -> None:
        super().__init__()
        self.parsed, self.options, self.columns = parsed, options, parsed.columns
        rows = slice(bool(parsed.doubtful_header), None)
        self.by_column, self.lines = [values[rows] for values in parsed.values], parsed.lines[rows]
        self.sheets: dict[str, str] = {}
        self.ranges: list[slice] = []  # that were asked for
        self.corner = None if parsed.doubtful_header is False else parsed.corner
        names: list[str | None] = [column.name for column in self.columns]
        self.listed, self.set_aside, self.ids, self.row_numbers = labels_of(
            self.by_column, names or [self.corner], options.one_run
        )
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
            self[f"0:{len(self.listed)}"] = self._span(self.listed)
        if not self._is_sweep() and options.one_run:
            self._find_coordinates()

    @classmethod
    def of(cls, text: str, options: Options) -> "Table":
        return cls(parse(*lines_of(text), options), options)

    def with_first_row_swapped(self) -> "Table":
        """The other reading of an ambiguous first row: as data if it was the header, or the reverse."""
        table = Table(self.parsed._replace(doubtful_header=not self.parsed.doubtful_header), self.options)
        table.sheets = self.sheets
        return table

    @property
    def data_columns(self) -> list[int]:
        return [position for position in self.listed if position not in self.set_aside]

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
        bare = {p: self.columns[p].bare_name for p in self.data_columns if self.columns}
        places = coordinates(self.by_column, bare)
        names = tuple(self.names[position] for position in places)
        others = {*places, *self.set_aside}
        results = [
            name for name in self if name not in names and self.groups.get(name, [-1])[0] not in others
        ]
        self.positions = dict.fromkeys(results if names else (), names)

    def first_column(self) -> Labelled | None:
        """The first column, if it could be the swept coordinate: it holds numbers, and is in no group."""
        first, *rest = self.data_columns or self.listed
        if rest and len(self.lines) > 2 and (not self.columns or [first] in self.groups.values()):
            with suppress(InputError):
                values, column = self._column(first)
                if not (column.categories or column.part) and np.isfinite(values).all():
                    return Labelled(values.copy(), (column,) * bool(self.columns))
        return None

    def exact(self, name: str) -> Entry | None:
        sheet, _, inner = name.partition("/")
        if name in self:
            return self[name]
        if sheet in self.sheets:
            return Table.of(self.sheets[sheet], self.options).find(inner)
        described = [
            Column(self.parsed.descriptions.get(column.name, column.name)) for column in self.columns
        ]
        for columns, key in ((self.columns, "name"), (self.columns, "bare_name"), (described, "bare_name")):
            if chosen := [c for c, column in enumerate(columns) if getattr(column, key) == name]:
                return self._entry(chosen)
        if not (part := span(name)):
            return next((self[key] for key in self if Column(key).bare_name.rstrip(":") == name), None)
        self.ranges.append(part)
        entry = self._span(self.listed[part] or [0])
        return entry._replace(load=lambda: self._load_span(self._within(part)))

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
        """Whether the user's ranges start at 1 as if to skip the index, although ranges do not count it."""
        firsts = {self._within(part)[0] for part in self.ranges}
        stepped_over = self.listed[0] > 0 and self.listed[0] not in self.set_aside
        return bool(firsts) and stepped_over and [min(firsts)] == self.listed[1:2]

    @property
    def counter(self) -> str | None:
        """The name of a first column that counts the rows, and that a range took in with other columns."""
        first = self.listed[0]
        values, spans = self.by_column[first], map(self._within, self.ranges)
        taken = first not in self.set_aside and any(first in own and own[1:] for own in spans)
        counting = taken and values.dtype.kind in "if" and len(values) > 4 and counts(values)
        return self._name(first) if counting and not (self.ids or self.row_numbers) else None

    def whole(self) -> Entry:
        first, *rest = (self.by_column[column] for column in self.data_columns or self.listed)
        real = first.dtype.kind in "if" and any(values.dtype.kind != "i" for values in rest)
        swept = self.options.one_run and self.columns  # the runs together show what that column is
        if len(rest) > 1 and len(first) > 4 and real and counts(first) and not swept:
            start = self.listed.index((self.data_columns or self.listed)[0])
            raise InputError(
                "its first column counts the rows, so it could be an index or data; name the columns to "
                f"read, as FILE:{start + 1}: to leave it out or FILE:{start}: to keep it"
            )
        groups = [group for group in self.groups.values() if group[0] not in self.set_aside]
        return self._span([*groups[0], *self.set_aside] if len(groups) == 1 else self.listed)

    def join_on_shared_column(self, results: "Table") -> None:
        """A column that tells this table's rows apart, and that `results` repeats, gives both their ids."""
        for position, name in self.names.items() if not (self.ids or results.ids) else ():
            if name in self and name in results and len(results.groups.get(name, ())) < 2:
                other = next(key for key in results.names if results.names[key] == name)
                own, theirs = as_ids(self.by_column[position]), as_ids(results.by_column[other])
                if own and theirs and 4 < len(own) == len(set(own)) and set(theirs) <= set(own):
                    self.ids, results.ids = own, theirs
                    if self.by_column[position].dtype.kind == "O":  # a number may also be a parameter
                        self.set_aside[position] = results.set_aside[other] = "the runs' names"
                    else:
                        doubt(f"the tables are joined on {name}, which stays data; if it is not, head it id")
                    return

    def notes(self) -> Iterator[str]:
        """How the file was read, for a person to check."""
        header = "a header" if self.columns else "no header" if self.corner is None else "a header of numbers"
        rows = f"{len(self.lines)} rows from line {self.lines[0]}, under {header}"
        yield rows + ", with decimal commas" * (self.parsed.decimal == ",")
        if self.set_aside:
            yield f"not data: {few(f'{self._name(p)} ({held})' for p, held in self.set_aside.items())}"
        if described := self.parsed.descriptions:
            yield few((f"{name} is {Column(text).bare_name}" for name, text in described.items()), 12)

    def _name(self, position: int) -> str:
        return self.names.get(position) or f"column {position + 1}"

    def _column(self, position: int) -> tuple[np.ndarray, Column]:
        values = self.by_column[position]
        column = self.columns[position] if self.columns else Column(f"column{position}")
        if values.dtype.kind != "O":
            return coded(column, values)
        if are_dates(values):
            if position and are_clock_times(values) and are_dates(days := self.by_column[position - 1]):
                values = days + " " + values
            if not self.options.one_run:
                doubt(f"{self._name(position)} is read as hours from the first row of its own file")
            return hours(values, self._name(position), self.options.date_format), column._replace(unit="h")
        headed = bool(self.columns) or self.options.header is not None
        require_categories(values, self.lines, self._name(position), self.parsed.decimal, headed)
        return coded(column, np.array([unescaped(cell) for cell in values], object))

    def _load(self, positions: list[int]) -> Labelled:
        values, columns = zip(*map(self._column, positions), strict=True)
        named = self.columns or any(column.categories or column.part for column in columns)
        return Labelled(np.stack(values, 1) if values[1:] else values[0], columns * bool(named), ids=self.ids)

    def _load_span(self, positions: list[int]) -> Labelled:
        """Load a range of columns.

        Counters, remarks and dates are left out, unless one is asked for alone.
        """
        kept = [position for position in positions if position not in self.set_aside or not positions[1:]]
        if not kept:
            raise InputError(
                f"{few(map(self._name, positions))} only label the rows; give a range of the other "
                "columns, counting these too"
            )
        array = self._load(kept)
        for position in (position for position in positions if position not in kept):
            if self.set_aside[position] == "dates":
                doubt(f"{self._name(position)} holds dates, and is left out")
                continue
            with suppress(InputError):  # remarks may hold anything
                values, column = self._column(position)
                array.set_aside[column] = values
        return array

    def _entry(self, positions: list[int]) -> Entry:
        dtype = np.result_type(*{self.by_column[column].dtype for column in positions})
        entry = declared((len(self.lines), len(positions)), dtype, partial(self._load, positions))
        return entry._replace(kind="words") if dtype.kind == "O" else entry

    def _span(self, positions: list[int]) -> Entry:
        entry = self._entry(
            [position for position in positions if position not in self.set_aside] or positions
        )
        return entry._replace(load=partial(self._load_span, positions))


def csv_contents(path: Path, options: Options) -> Contents:
    require_size(4 * path.stat().st_size, options.max_gb)  # "0," becomes eight bytes
    return Table(parse(*lines_of(text_of(path, options.encoding)), options), options)


def workbook_contents(path: Path, options: Options) -> Contents:
    """The first sheet that has numbers. Any sheet is also an array, and `SHEET/NAME` one of its columns."""
    import pandas as pd

    require_size(unpacked_size(path), options.max_gb)
    frames = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    as_text = {"sep": "\t", "header": False, "index": False, "na_rep": "#N/A", "lineterminator": "\n"}
    sheets = {name: frame.to_csv(**as_text) for name, frame in frames.items()}
    numeric = (text for text in sheets.values() if any(map(NUMBER.fullmatch, re.split("[\t\n]", text))))
    table = Table.of(next(numeric, ""), options)
    table.sheets = sheets
    return table
