"""Runs at several levels of fidelity: the input that names each run's level, and each level's own mesh."""

from collections import Counter
from contextlib import suppress
from typing import cast

import numpy as np
import torch
from jaxtyping import Int, Shaped
from torch import Tensor
from torch.nn.functional import pad

from pyro_ops.data.columns import Column, place_of
from pyro_ops.data.dataset import Data
from pyro_ops.data.matching import flat
from pyro_ops.errors import InputError, few
from pyro_ops.meshes.run_mesh import RunMesh

LEVELS = Column("the level of fidelity")  # the key under which a `Data` sets them aside


def level_name(value: str | float) -> str:
    """A word as it is, and a number in one spelling, so that 2 and 2.0 are the same level."""
    with suppress(ValueError):
        return f"{float(value):.7g}"
    return str(value)


def parsed(fidelity: str) -> tuple[str, str]:
    column, _, best = fidelity.rpartition(":") if isinstance(fidelity, str) else ("", "", "")
    if not column or not best:
        raise InputError(f"--fidelity takes an input and its best value, as in mesh:fine, not {fidelity!r}")
    return column, level_name(best)


def levels_of(data: Data) -> Shaped[np.ndarray, " functions"] | None:
    return data.set_aside.get(LEVELS)


def set_aside(data: Data, name: str, others: int | None = None) -> Data:
    """With the input `name` as the runs' levels, and no longer an input. Without it, `data` as it is.

    An array's columns are known only by their numbers, so there it must be one more than the `others`.
    """
    if data.encoded or levels_of(data) is not None:
        return data
    each = [flat(own, field.shape[1:]) for own, field in zip(data.input_columns, data.fields, strict=True)]
    columns = sum(each, ())
    place = place_of(name, columns)
    if place is None or (len(columns) == others and not columns[place].in_header):
        return data
    if len(columns) == 1:
        raise InputError(f"{name} is the only input; give the runs' parameters to --inputs too")
    owner = 0
    while place >= len(each[owner]):
        place, owner = place - len(each[owner]), owner + 1
    table, words = data.fields[owner].reshape(len(data), -1), each[owner][place].categories
    levels = [level_name(words[int(value)] if words else value) for value in table[:, place].tolist()]
    fields, names, described = list(data.fields), list(data.input_names), list(data.input_columns)
    if kept := [other for other in range(table.shape[1]) if other != place]:
        fields[owner] = table[:, kept]
        if len(described[owner]) > 1:
            described[owner] = tuple(described[owner][other] for other in kept)
    else:
        del fields[owner], names[owner], described[owner]
    return data.replace(
        fields=tuple(fields),
        input_names=tuple(names),
        input_columns=tuple(described),
        set_aside=data.set_aside | {LEVELS: np.array(levels)},
    )


def ordered_levels(data: Data, column: str, best: str) -> list[str]:
    """From the cheapest to the best. The more runs a level has, the cheaper it is taken to be."""
    if (levels := levels_of(data)) is None:
        inputs = zip(data.input_columns, data.fields, strict=True)
        known = few((own.name for columns, field in inputs for own in flat(columns, field.shape[1:])), 30)
        raise InputError(f"--fidelity names {column}, but the inputs are {known}; add it to --inputs")
    counts = Counter(levels.tolist())
    if best not in counts:
        raise InputError(f"no run has {column} = {best}; give --fidelity one of {few(sorted(counts), 10)}")
    if len(counts) == 1:
        raise InputError(f"every run has {column} = {best}; add cheaper runs, or leave out --fidelity")
    return sorted(counts, key=lambda level: (level == best, -counts[level], level))


def rows_at(data: Data, *levels: str) -> Int[Tensor, " rows"]:
    return torch.from_numpy(np.flatnonzero(np.isin(data.set_aside[LEVELS], levels)))


def joined_levels(parts: dict[str, Data]) -> Data:
    """One data set from each level's own. They are conformed to one signature, and the best comes first."""
    each, best = list(parts.values()), next(iter(parts.values()))
    coords, sizes = [cast(Tensor, own.coords) for own in each], [len(own) for own in each]
    ids = [
        f"{level}/{name}"
        for level, own in parts.items()
        for name in (range(len(own)) if own.ids is None else own.ids)
    ]
    points = max(own.points for own in each)
    values = [
        pad(cast(Tensor, own.values).double(), (0, 0, 0, points - own.points), value=torch.nan)
        for own in each
    ]
    data = best.replace(
        fields=tuple(
            torch.cat([part.double() for part in own])
            for own in zip(*(own.fields for own in each), strict=True)
        ),
        values=torch.cat(values),
        ids=np.array(ids),
        set_aside={LEVELS: np.repeat(list(parts), sizes)},
        labels=None,
        rows=None,
        meshes=None,
    )
    if all(own.ndim == 2 and torch.equal(own, coords[0]) for own in coords):
        return data
    # A shorter run repeats its last point, which is marked as padding.
    places = torch.arange(points)
    filled = [
        own.expand(size, -1, -1)[:, places.clamp(max=own.shape[-2] - 1)].double()
        for own, size in zip(coords, sizes, strict=True)
    ]
    padding = [
        (places >= own.points).expand(len(own), -1)
        if own.padding is None
        else pad(own.padding, (0, points - own.points), value=True)
        for own in each
    ]
    shape = best.point_shape if best.points == points else (points,)
    meshes = np.repeat(np.array([RunMesh(own.mesh or {}) for own in each]), sizes)
    return data.replace(
        coords=torch.cat(filled), padding=torch.cat(padding), point_shape=shape, mesh=None, meshes=meshes
    )


def on_own_mesh(data: Data) -> Data:
    """Runs of one level, without the padding that other levels' meshes gave them."""
    coords, padding = data.coords, data.padding
    if coords is None or coords.ndim == 2 or (padding is not None and (padding != padding[0]).any()):
        return data
    if padding is not None and padding.any():
        coords, real = coords[:, ~padding[0]], ~padding[0]
        values, rows = (None if own is None else own[:, real] for own in (data.values, data.rows))
        data = data.replace(values=values, rows=rows, point_shape=(coords.shape[1],))
    mesh = data.mesh or (None if data.meshes is None else data.meshes[0].mesh or None)
    return data.replace(coords=coords[0] if (coords == coords[0]).all() else coords, padding=None, mesh=mesh)
