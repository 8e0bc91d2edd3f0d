"""What was measured: a table's columns, matched to a model's coordinates, results and inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pyro_ops.data.columns import Column, Columns, decode
from pyro_ops.data.labelled import doubt
from pyro_ops.errors import InputError, few
from pyro_ops.inference.names import by_position, pairing, require_unit
from pyro_ops.inference.noise import Noise, column_named, for_each_result, noise_of
from pyro_ops.inference.table import columns_of, is_text, numbers_in
from pyro_ops.models.surrogate import Surrogate

MAX_READINGS = 5000
Table = dict[Column, np.ndarray]


class _Measured(NamedTuple):
    """A column of readings."""

    column: Column
    result: int
    coords: Float[np.ndarray, "#rows dim"]


@dataclass(frozen=True)
class Readings:
    """Each reading is one result at one point in one test. Tests differ in their known inputs."""

    values: Float[np.ndarray, " readings"]
    noise: Float[np.ndarray, " readings"]  # standard deviations
    row: Int[np.ndarray, " readings"]  # of the table, from 0
    test: Int[np.ndarray, " readings"]
    point: Int[np.ndarray, " readings"]
    result: Int[np.ndarray, " readings"]
    coords: Float[np.ndarray, "points dim"]
    known: Float[np.ndarray, "tests known"]  # a category is its position among the model's
    known_inputs: list[int]  # their positions among the model's inputs

    @classmethod
    def of(cls, model: Surrogate, given: Any, noise: Noise, known: Mapping[str, Any]) -> "Readings":
        signature, table = model.signature, columns_of(given)
        rows, results = len(next(iter(table.values()))), signature.output_columns
        coordinates = signature.coord_columns if is_field(model) else ()
        # An input that shares a coordinate's or a result's name can be given only through `known`.
        taken = {column.name for column in (*coordinates, *results)}
        inputs = [column for column in signature.flat_inputs if column.name not in taken]
        named = pairing(list(table), (*coordinates, *results, *inputs))
        in_table = {column: table[named[column]] for column in inputs if column in named}
        settings = _known_inputs(signature.flat_inputs, in_table, known, rows)

        stated = for_each_result(noise, results)
        used = {*named.values(), *(column_named(own, list(table)) for own in stated.values())}
        spare = [column for column in table if column not in used and not is_text(table[column])]
        measured = _measured(model, table, named, spare)
        values = np.stack([numbers_in(table[own.column], own.column.name, gaps=True) for own in measured], 1)
        sizes = [
            noise_of(stated.get(own.result), column, results[own.result], table)
            for own, column in zip(measured, values.T, strict=True)
        ]
        row, place = np.nonzero(~np.isnan(values))
        if not 0 < len(row) <= MAX_READINGS:
            fix = "average neighbours, and give the noise of those means" if len(row) else "fill some in"
            raise InputError(f"there are {len(row):,} readings, and 1 to {MAX_READINGS:,} are taken; {fix}")

        coords = np.stack([np.broadcast_to(own.coords, (rows, signature.dim)) for own in measured], 1)
        points, point = np.unique(coords[row, place], axis=0, return_inverse=True)
        by_row = np.array([*settings.values()]).reshape(len(settings), rows).T
        tests, test = np.unique(by_row[row], axis=0, return_inverse=True)
        return cls(
            values=values[row, place],
            noise=np.stack(sizes, 1)[row, place],
            row=row,
            test=test.ravel(),
            point=point.ravel(),
            result=np.array([own.result for own in measured])[place],
            coords=points,
            known=tests,
            known_inputs=[*settings],
        )

    @property
    def conditions(self) -> Float[np.ndarray, "readings conditions"]:
        """Each reading's coordinates, and then its known inputs."""
        return np.hstack([self.coords[self.point], self.known[self.test]])


def is_field(model: Surrogate) -> bool:
    return math.prod(model.signature.point_shape) > 1 or model.default_coords is None


def _known_inputs(
    inputs: Columns, in_table: Table, known: Mapping[str, Any], rows: int
) -> dict[int, Float[np.ndarray, " rows"]]:
    given, settings = by_position(known, inputs, "known", "inputs"), {}
    for position, column in enumerate(inputs):
        if position in given and column in in_table:
            raise InputError(f"{column.name} is a column of the readings, so leave it out of --known")
        if position in given:
            values = np.array([given[position]] * rows)
            if values.ndim > 1 or (is_text(values) and not column.categories):
                raise InputError(f"--known {column.name} must be one number, not {given[position]!r}")
        elif column in in_table:
            values = in_table[column]
        else:
            continue
        if column.categories:
            words = [str(cell).strip() for cell in values]
            if strange := [word for word in words if word not in column.categories]:
                choices = few(column.categories, 30)
                raise InputError(f"{column.name} is {few(strange)}, but the model knows only {choices}")
            values = np.array([column.categories.index(word) for word in words])
        settings[position] = numbers_in(values, column.name)
        if column.log and settings[position].min() <= 0:
            raise InputError(f"the logarithm of {column.name} was fitted; give it values above 0")
    return settings


def _taken_for(given: Column, wanted: Column) -> str:
    require_unit(given, wanted)
    return f"{given.name} is taken for {wanted.name}"


def _measured(
    model: Surrogate, table: Table, named: dict[Column, Column], spare: list[Column]
) -> list[_Measured]:
    """The columns of readings. Any that no name identifies are taken in order, if that is unambiguous."""
    signature, own_points = model.signature, model.default_coords
    results, rows = signature.output_columns, len(next(iter(table.values())))
    coordinates = signature.coord_columns if is_field(model) else ()
    points = (
        None if own_points is None else decode(own_points, signature.coord_columns).cpu().double().numpy()
    )
    lacking = [column for column in coordinates if column not in named]
    unnamed = [] if any(column in named for column in results) else list(results)

    # A curve or a field whose points the table does not name is given whole, in the model's order.
    whole = points is not None and len(lacking) == len(coordinates) > 0
    if points is not None and whole and len(unnamed) == 1 and len(spare) == len(points):
        doubt(f"{few(column.name for column in spare)} are taken, in this order, for the model's points")
        return [_Measured(column, 0, point[None]) for column, point in zip(spare, points, strict=True)]
    if points is not None and whole and rows == len(points) and len(spare) == len(unnamed):
        doubt("the readings have no coordinates, so their rows are taken, in order, for the model's points")
        coordinates, lacking = (), []

    if wanted := lacking + unnamed:
        if len(wanted) != len(spare):
            needed = few((column.name for column in lacking), 30)
            needed = " and ".join(
                filter(None, (needed, f"at least one of {few(c.name for c in unnamed)}" * bool(unnamed)))
            )
            header = few((column.name for column in table), 30)
            raise InputError(f"the columns are {header}, but the model needs {needed}; name them so")
        doubt(f"the model's names are missing, so {few(map(_taken_for, spare, wanted))}")
        named = named | dict(zip(wanted, spare, strict=True))
    elif spare:
        doubt(f"the model has no input or result called {few(c.name for c in spare)}, so that is left out")
    if coordinates:
        points = np.stack([numbers_in(table[named[c]], named[c].name) for c in coordinates], 1)
    assert points is not None
    return [_Measured(named[column], n, points) for n, column in enumerate(results) if column in named]
