"""Slices of an array, and one array from many runs."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyro_ops.data.arrays import as_array, is_list
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.ticks import Ticks
from pyro_ops.errors import InputError, few

Index = tuple[Any, ...]
_SLICE = re.compile(r"(.*?)(\[(?:[-\d\s:,.]|\[[-\d\s,]+\])+\])", re.DOTALL)


def natural(name: str) -> list[Any]:
    """A sort key that puts run_2 before run_10."""
    return [float(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", name))]


def span(text: str) -> slice | None:
    """A range written START:STOP."""
    bounds = re.fullmatch(r"\s*(-?\d{1,18})?\s*:\s*(-?\d{1,18})?\s*", text)
    return slice(*(int(bound) if bound else None for bound in bounds.groups())) if bounds else None


def fits(part: slice, count: int) -> bool:
    return bool(range(count)[part]) and max(abs(part.start or 0), abs(part.stop or 0)) <= count


def split_slice(name: str) -> tuple[str, Index | None]:
    if not (found := _SLICE.fullmatch(name)):
        return name, None

    def value(node: Any) -> Any:
        if isinstance(node, ast.Slice):
            return slice(*(part and value(part) for part in (node.lower, node.upper, node.step)))
        return ast.literal_eval(node)

    try:
        node = ast.parse(f"x{found[2]}", mode="eval").body.slice  # type: ignore[attr-defined]
        return found[1], tuple(map(value, node.elts if isinstance(node, ast.Tuple) else [node]))
    except (SyntaxError, ValueError):
        raise InputError(
            f"{found[2]} is not a slice; write it as in NumPy, such as [:,0] or [:,1:]"
        ) from None


def take(given: Any, index: Index, whole: Any = None) -> Labelled:
    """NumPy's indexing, keeping the labels. With `whole`, `given` is indexed already and that is its rank."""
    array = given if isinstance(given, Labelled) else Labelled(given)
    values = array.values
    try:
        if whole is None and is_list(values) and index[0] is not ...:  # its items may differ in shape
            values, whole = values[index[0]], len(index)
            if index[1:] and isinstance(index[0], int):
                values = take(values, index[1:]).values
            elif index[1:]:
                values = [take(item, index[1:]).values for item in values]
        elif whole is None:
            values = as_array("the array", values)
            values = values[:, None] if values.ndim == 1 < len(index) and array.columns else values
            values, whole = values[index], values.ndim
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"the slice does not fit the array ({error}); `inspect` lists the shapes") from None
    gap = index.index(...) if ... in index else len(index)
    full = (*index[:gap], *[slice(None)] * (whole - len(index) + (... in index)), *index[gap + 1 :])
    keeps_rows = not isinstance(full[0], int)
    chosen = np.atleast_1d(np.arange(len(array.columns))[full[-1] if whole > 1 and array.columns else ...])
    ticks = dict(array.ticks)
    for axis, part in zip(array.axes, full, strict=False):
        if (own := ticks.get(axis)) and own.values is not None and not isinstance(part, int):
            ticks[axis] = own._replace(values=own.values[part])
    return replace(
        array,
        ticks=ticks,
        set_aside={},
        values=values,
        columns=tuple(array.columns[n] for n in chosen),
        axes=tuple(axis for axis, part in zip(array.axes, full, strict=False) if not isinstance(part, int)),
        ids=np.array(array.ids)[full[0]].tolist() if array.ids and keeps_rows else (),
        per_run=array.per_run and keeps_rows,
    )


def stacked(items: list[Any], ids: Sequence[str]) -> Labelled:
    """One function from each item. Axes that have length one in every item are dropped."""
    runs = [item if isinstance(item, Labelled) else Labelled(item) for item in items]
    first, names = runs[0], ids or [f"run {number}" for number in range(len(runs))]
    arrays = []
    for name, run in zip(names, runs, strict=True):
        array = as_array(name, run.like(first).values)
        if (run.unit, sorted(run.columns)) != (first.unit, sorted(first.columns)):
            own, others = (
                few(c.label + few(c.categories) for c in r.columns) or r.unit for r in (run, first)
            )
            raise InputError(f"{name} has {own or 'no unit'}, but {names[0]} has {others}; make them agree")
        same = run.columns == first.columns
        arrays.append(array if same else array[..., [run.columns.index(c) for c in first.columns]])
    usual = Counter(array.shape for array in arrays).most_common(1)[0][0]
    ones = tuple(a for a in range(len(usual)) if all(x.shape[a:][:1] == (1,) for x in arrays if x.size))
    free = next((axis for axis in range(len(usual)) if axis not in ones), 0)
    for name, array in zip(names, arrays, strict=True):
        if array.ndim != len(usual) or array.shape[free + 1 :] != usual[free + 1 :] or not array.size:
            raise InputError(f"{name} has shape {array.shape}, but most runs have {usual}; leave it out")
    arrays = [array.squeeze(ones) for array in arrays]
    values = np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays
    axes = ("", *(name for axis, name in enumerate(first.axes) if axis not in ones)) if first.axes else ()
    mesh = first.mesh if all(run.mesh is first.mesh for run in runs) else None
    ticks = {
        axis: own if all(own.agrees_with(run.ticks.get(axis)) for run in runs) else Ticks(None)
        for axis, own in first.ticks.items()
    }
    whole = Labelled(values, first.columns, axes, first.unit, ids, per_run=True, mesh=mesh, ticks=ticks)
    return replace(whole, meshes=[own for run in runs for own in run.meshes])
