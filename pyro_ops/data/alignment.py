"""Checking the runs against each other, so that a point means the same in every run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pyro_ops.data.labelled import Labelled, doubt
from pyro_ops.errors import few

Named = dict[str, Labelled]
Rows = Int[np.ndarray, " kept"]
_TIME = re.compile(r"t|(?i:(flow-|date/)?time|date|iter|iteration|(time[\s_]?)?step)")
_RESOLUTION = 2.0**-20  # of the extent, within which two nodes are one
_NO_VALUE = -1e300  # from OpenFOAM, for a probe outside the mesh


def align(coords: Named, outputs: Named, first_mesh: dict[str, np.ndarray] | None) -> None:
    """In place, drop the rows that a restart replaced, and list shared nodes in the first run's order."""
    arrays = [*coords.values(), *outputs.values()]
    if not (coords and outputs and _have_the_same_rows(arrays)):
        return
    if any(np.ndim(array.values[0]) > 2 for array in coords.values()):
        return
    names = [array.columns[0].bare_name if array.columns else name for name, array in coords.items()]
    runs = list(arrays[0].ids) or [str(run) for run in range(len(arrays[0].values))]
    places = [np.column_stack(own) for own in zip(*(array.values for array in coords.values()), strict=True)]
    if any(own.dtype.kind not in "iuf" or not np.isfinite(own).all() for own in places):
        return
    rows = same_order(places)
    if rows is not None:
        moved = [run for run, own in zip(runs, rows, strict=True) if (np.diff(own) < 0).any()]
        doubt(f"the points of {few(moved, 3)} are in another order, and are matched to the first run's")
        for array in arrays:
            array.mesh = first_mesh
    elif places[0].shape[1] == 1 and _TIME.fullmatch(names[0]):
        rows = _after_restarts(names[0], runs, [own[:, 0] for own in places])
    if rows is not None:
        _keep_rows(arrays, rows)
    elif not first_mesh and all(2 * len(np.unique(own, axis=0)) <= len(own) for own in places):
        doubt(f"many rows of each run share their {few(names)}; give every coordinate with its own --coords")


def same_order(places: Sequence[Float[np.ndarray, "points dim"]]) -> list[Rows] | None:
    """The order that makes each run's points the first run's, if all have the same and some are shuffled."""
    first = places[0]
    if any(own.shape != first.shape for own in places) or all(np.array_equal(own, first) for own in places):
        return None
    low, unit = first.min(0), _RESOLUTION * np.where(np.ptp(first, axis=0) > 0, np.ptp(first, axis=0), 1.0)
    cells = np.rint((first - low) / unit)
    rank, rows = np.lexsort(cells.T).argsort(), []
    for own in places:
        own_cells = np.rint((own - low) / unit)
        rows.append(np.lexsort(own_cells.T)[rank])
        if not np.array_equal(own_cells[rows[-1]], cells):
            return None
    return rows if any((np.diff(own) < 0).any() for own in rows) else None


def _after_restarts(name: str, runs: list[str], times: list[np.ndarray]) -> list[Rows] | None:
    """Choose the rows to keep after a restart.

    A restarted solver appends to its file, so later rows replace the earlier ones for the same period.
    """
    kept = []
    for own in times:
        stands = np.ones(len(own), bool)
        starts = np.flatnonzero(np.diff(own) <= 0) + 1
        if 4 * len(starts) > len(own):  # the rows are not in order of time
            starts = starts[:0]
        for start, end in zip(starts, [*starts[1:], len(own)], strict=False):
            stands[:start] &= (own[:start] < own[start]) | (own[:start] > own[end - 1])
        rows = np.flatnonzero(stands)
        kept.append(rows if stands.all() else rows[own[rows].argsort(kind="stable")])
    restarted = [run for run in range(len(times)) if len(kept[run]) < len(times[run])]
    # If every run goes through its times again, they belong to several places.
    if not restarted or all(2 * len(rows) <= len(own) for rows, own in zip(kept, times, strict=True)):
        return None
    lost = np.delete(times[restarted[0]], kept[restarted[0]])
    doubt(
        f"{name} repeats in {few((runs[run] for run in restarted), 3)}, as after a restart (in the first, "
        f"from {lost.min():g} to {lost.max():g}); the later rows are kept"
    )
    return kept


def swept_coordinate(firsts: Sequence[Labelled | None], outputs: Named, whole: bool) -> Named | None:
    """The tables' first column, if the runs take its values from one list, as a result would not.

    If the tables were read `whole`, it is removed from `outputs`.
    """
    known = [first for first in firsts if first is not None]
    if len(known) < len(firsts) or len({first.columns for first in known}) > 1:
        return None
    runs, columns = [first.values for first in known], known[0].columns
    column = Labelled(
        _stacked(runs), columns, ids=next(iter(outputs.values())).ids, per_run=True, stated=True
    )
    asked_for = not whole and any(own in array.columns for own in columns for array in outputs.values())
    if asked_for or not _have_the_same_rows([column, *outputs.values()]):
        return None
    steps = np.diff(runs[0])
    identical = all(np.array_equal(own, runs[0]) for own in runs)
    ordered = all((np.diff(own) > 0).all() or (np.diff(own) < 0).all() for own in runs)
    shared = len(np.unique(np.concatenate(runs))) <= min(2 * max(map(len, runs)), sum(map(len, runs)) / 1.5)
    distinct = all(2 * len(np.unique(own)) > len(own) for own in runs)
    if identical and not whole and np.allclose(steps, steps.mean(), rtol=0.01, atol=0):
        return None  # the points of a grid are evenly spaced too
    if not (ordered or (shared and distinct and not identical)):
        return None
    if not columns:
        if shared and (whole or not identical):
            doubt(
                "the runs' first column looks like a coordinate, but has no name; if it is one, pass "
                '--coords "FILES:0:1" --outputs "FILES:1:"'
            )
        return None
    name = columns[0].name
    if not (shared or identical):
        doubt(f'the runs differ in {name}; if it is their coordinate, pass --coords "FILES:{name}"')
        return None
    if whole:
        for key, array in outputs.items():
            outputs[key] = _without_columns(array, [own == columns[0] for own in array.columns])
    return {name: column}


def match_row_ids(row_ids: Sequence[Sequence[str]], outputs: Named) -> None:
    """Pair the runs' rows by their node numbers, for runs that have no coordinates."""
    first, arrays = row_ids[0], list(outputs.values())
    if not all(row_ids) or all(ids == first for ids in row_ids) or not _have_the_same_rows(arrays):
        return
    if any(
        len(ids) != len(first) or len(ids) != len(own)
        for ids, own in zip(row_ids, arrays[0].values, strict=True)
    ):
        return
    if len(set(first)) == len(first) and all(set(ids) == set(first) for ids in row_ids):
        rank = np.argsort(first).argsort()
        _keep_rows(arrays, [np.argsort(ids)[rank] for ids in row_ids])
    else:
        doubt(
            "the runs' rows have different ids, but are paired in order; give their positions with --coords"
        )


def without_lost_probes(outputs: Named) -> Named:
    """Leave out each probe that lay outside the mesh in every run, since it has nothing to fit."""
    kept = {}
    for name, array in outputs.items():
        first = np.asarray(array.values[0] if array.columns else ())
        if first.dtype == np.float64 and (first <= _NO_VALUE).any():
            tables = (np.reshape(own, (-1, len(array.columns))) for own in array.values)
            lost = np.all([(table <= _NO_VALUE).all(0) for table in tables], axis=0)
            if lost.any():
                names = few(column.name for column, gone in zip(array.columns, lost, strict=True) if gone)
                doubt(f"{names} is {_NO_VALUE:g} throughout, as a probe outside the mesh is, and is left out")
                if lost.all():
                    continue
                array = _without_columns(array, lost)
        kept[name] = array
    return kept or outputs


def _without_columns(array: Labelled, dropped: Sequence[bool]) -> Labelled:
    kept = np.flatnonzero(np.logical_not(dropped))
    values = _stacked([own[..., kept] for own in array.values])
    return replace(array, values=values, columns=tuple(array.columns[n] for n in kept))


def _have_the_same_rows(arrays: list[Labelled]) -> bool:
    if not all(a.per_run and np.ndim(a.values[0]) and list(a.ids) == list(arrays[0].ids) for a in arrays):
        return False
    return len({tuple(map(len, array.values)) for array in arrays}) == 1


def _keep_rows(arrays: list[Labelled], rows: list[Rows]) -> None:
    for array in arrays:
        array.values = _stacked([own[kept] for own, kept in zip(array.values, rows, strict=True)])


def _stacked(runs: list[np.ndarray]) -> Any:
    return np.stack(runs) if len({own.shape for own in runs}) == 1 else runs
