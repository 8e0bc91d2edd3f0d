"""Matching the names that a user writes, in a header or an option, to a model's."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyro_ops.data.columns import Column
from pyro_ops.errors import InputError, few


def position_of(name: str, columns: Sequence[Column]) -> int | None:
    """The column of that name. A unit may be left off, and case matters only in a single letter."""

    def folded(column: Column) -> str:
        return column.bare_name.casefold() if len(column.bare_name) > 1 else column.bare_name

    for key in (lambda column: column.name, lambda column: column.bare_name, folded):
        found = [position for position, column in enumerate(columns) if key(column) == key(Column(name))]
        if len(found) == 1:
            return found[0]
    return None


def require_unit(given: Column, wanted: Column) -> None:
    if given.unit and wanted.unit and given.unit != wanted.unit:
        raise InputError(f"{given.name} is in {given.unit}, but the model's is in {wanted.unit}; convert it")


def by_position(given: Any, columns: Sequence[Column], option: str, role: str) -> dict[int, Any]:
    """An option's values, under the positions of the columns that it names."""
    if not isinstance(given, Mapping):
        raise InputError(f"{option} must be a dict with the {role}' names for keys, not {given!r}")
    found = {}
    for name, value in given.items():
        if (position := position_of(str(name), columns)) is None:
            names = few((column.name for column in columns), 30)
            raise InputError(f"--{option} names {few([name])}, but the model's {role} are {names}")
        require_unit(Column.headed(str(name)), columns[position])
        found[position] = value
    return found


def pairing(header: Sequence[Column], wanted: Sequence[Column]) -> dict[Column, Column]:
    """For each wanted column that the header has, the header's. Each is the other's best match."""
    pairs = {}
    for position, column in enumerate(wanted):
        found = position_of(column.name, header)
        if found is not None and position_of(header[found].name, wanted) == position:
            require_unit(header[found], column)
            pairs[column] = header[found]
    return pairs
