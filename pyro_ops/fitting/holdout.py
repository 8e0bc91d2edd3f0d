"""Setting whole functions aside: some to stop training, others to calibrate."""

from collections.abc import Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.dependence import Dependence, copies, dependence_of
from pyro_ops.errors import Caution, InputError
from pyro_ops.posterior.calibration import functions_needed

_DEFAULT_FRACTION = 0.24
_CALIBRATION_SHARE = 2 / 3
MIN_TO_SPLIT, _MIN_RUNS = 10, 4
_FOR_A_BAND = functions_needed(0.95)
_CELLS_IN_REACH, _MAX_STRETCHES = 4, 8
_INDEPENDENT_A_STRETCH = 12  # training loses a window at either end of a stretch, so at most a sixth
_SHORT_RECORD = 20  # independent functions, which leave five to hold out
_MIN_ROWS, _MAX_COLUMNS, _AUTOCORRELATED = 30, 64, 0.6
_RELATED = {"windows": "overlapping windows", "clusters": "nearly equal", "drift": "steps of a slow drift"}


class Split(NamedTuple):
    train: Data
    validation: Data | None
    calibration: Data | None


def hold_out(
    data: Data,
    validation: float | Data | None,
    calibrate: bool,
    most: int,
    seed: int,
    dependence: Dependence | None = None,
) -> Split:
    """`validation` is all that is held out, as a fraction of `data` or as separate functions.

    Functions with the same inputs stay together: a copy of a training function would test nothing. Nor would
    a relative by the `dependence` among `data`.
    """
    if data.runs is not None:
        return _hold_out_runs(data, validation, calibrate, most, seed)
    given = isinstance(validation, Data)
    if dependence and not isinstance(validation, Data):
        return _hold_out_blocks(data, validation, calibrate, most, seed, dependence)
    pool = validation if isinstance(validation, Data) else data
    groups = copies(*pool.fields)
    distinct = int(groups.max()) + 1 if len(pool) else 0
    count = distinct if isinstance(validation, Data) else _count(distinct, validation, calibrate, most)
    if not count:
        return Split(data, None, None)
    order = torch.randperm(distinct, generator=torch.Generator().manual_seed(seed))
    if data.labels is not None and not given:
        # A model built on the training functions counts its classes from the highest label.
        order = order[(order == groups[int(data.labels.argmax())]).int().argsort(stable=True)]
    calibrating = _calibrating(count) if calibrate else 0
    places, functions = order.argsort()[groups].sort(stable=True)
    train = data if given else data[functions[places >= count].sort().values]
    stopping = pool[functions[(places >= calibrating) & (places < count)]]
    return Split(train, stopping, pool[functions[places < calibrating]] if calibrating else None)


def _calibrating(count: int) -> int:
    return max(int(_CALIBRATION_SHARE * count), _FOR_A_BAND if count > _FOR_A_BAND + 2 else 0)


def _hold_out_blocks(
    data: Data, fraction: float | None, calibrate: bool, most: int, seed: int, dependence: Dependence
) -> Split:
    """Hold out whole clusters, or a few evenly spaced stretches of a record. Training loses their relatives.

    Of functions that are very close together, one is held out for all, or they would count as many.
    """
    sources = torch.randperm(int(dependence.source.max()) + 1, generator=torch.Generator().manual_seed(seed))
    cells = (dependence.along(sources) * _CELLS_IN_REACH // dependence.reach).unique(return_inverse=True)[1]
    firsts = torch.as_tensor(np.unique(cells, return_index=True)[1])
    count = _count(len(firsts), fraction, calibrate, most)
    if not count or (fraction is None and dependence.independent < _MIN_RUNS):
        return Split(data, None, None)
    stretches = min(max(dependence.independent // _INDEPENDENT_A_STRETCH, 1), _MAX_STRETCHES)
    # Each stretch ends one of as many equal parts of the line.
    held = (torch.arange(len(firsts)) * stretches % len(firsts)).argsort(descending=True, stable=True)[:count]
    train = (~dependence.related_to(torch.isin(cells, held))).nonzero().flatten()
    if not len(train):
        raise InputError(
            f"every training function would overlap a held-out one at a validation of {fraction};"
            " give a smaller fraction, or a longer record"
        )
    calibrating = _calibrating(count) if calibrate else 0
    calibration = data[firsts[held[:calibrating]]] if calibrating else None
    return Split(data[train], data[firsts[held[calibrating:]]], calibration)


def _hold_out_runs(
    data: Data, validation: float | Data | None, calibrate: bool, most: int, seed: int
) -> Split:
    """Time steps are held out by the run, since a step's neighbours are nearly copies of it. With very few
    runs, long stretches of them must do. For the same reason, only some of the held-out steps are kept."""
    pool = validation if isinstance(validation, Data) else data
    groups = copies(*pool.fields) if pool.runs is None else copies(pool.runs)
    if groups.max() + 1 < _MIN_RUNS:
        groups = torch.arange(len(pool)) * min(MIN_TO_SPLIT, len(pool)) // len(pool)
    count = distinct = int(groups.max()) + 1
    if not isinstance(validation, Data):
        count = _count(distinct, validation, calibrate, most)
        count = max(count, 1 + calibrate) if validation is None and distinct >= _MIN_RUNS else count
    if not count:
        return Split(data, None, None)
    # Only a few runs are held out, and by chance they could all be of one sort, such as those that have
    # settled. So they are spread evenly over the runs, ranked by how fast they change.
    offset = float(torch.rand((), generator=torch.Generator().manual_seed(seed)))
    held = _spread(_activity(pool, groups).argsort(stable=True), count, offset)
    stopping = _spread(held, count - int(_CALIBRATION_SHARE * count) * calibrate, 0.5)
    is_held, is_stopping = torch.isin(groups, held), torch.isin(groups, stopping)

    def some(chosen: Tensor, size: int) -> Data | None:
        rows = chosen.nonzero().flatten()
        return pool[rows[:: -(-len(rows) // size)]] if len(rows) else None

    train = data if isinstance(validation, Data) else data[(~is_held).nonzero().flatten()]
    return Split(train, some(is_stopping, 2 * most), some(is_held & ~is_stopping, 4 * most))


def _activity(steps: Data, groups: Int[Tensor, " steps"]) -> Float[Tensor, " groups"]:
    """The mean square of the change over one step."""
    assert steps.values is not None
    sample = steps.values[:, :: -(-steps.points // _MAX_COLUMNS)].cpu().double()
    before = steps.fields[0].reshape(steps.values.shape)[:, :: -(-steps.points // _MAX_COLUMNS)].cpu()
    changes = ((sample - before) / sample.std((0, 1))).nan_to_num(0, 0, 0).square().mean((1, 2))
    return groups.bincount(changes) / groups.bincount()


def _spread(ranked: Int[Tensor, " all"], count: int, offset: float) -> Int[Tensor, " count"]:
    return ranked[((torch.arange(count, dtype=torch.float64) + offset) * len(ranked) / count).long()]


def _count(distinct: int, fraction: float | None, calibrate: bool, most: int) -> int:
    if fraction is None:
        count = min(_DEFAULT_FRACTION * distinct, 3 * most) * (1 if calibrate else 1 - _CALIBRATION_SHARE)
        return round(count) if distinct >= MIN_TO_SPLIT else 0
    if isinstance(fraction, Real) and 0 <= fraction < 1:
        return min(max(round(fraction * distinct), fraction > 0), distinct - 1)
    raise InputError(f"validation must be a fraction from 0 up to 1, or data, not {fraction!r}")


def doubts(data: Data, split: Split, dependence: Dependence | None) -> Iterator[Caution]:
    """Warnings that the held-out functions of `data` may not be representative of new ones."""
    if dependence is None or (dependence.kind != "windows" and data.points == 1):
        yield from time_series(data)
    if dependence and split.validation and dependence.independent < _SHORT_RECORD:
        claim = f"the {len(data)} functions are only about {dependence.independent} independent ones"
        detail = f"they are {_RELATED[dependence.kind]}, so the error bars rest on very few tests. Give more"
        yield Caution("few-independent", claim, detail)


def leaks(split: Split) -> Iterator[Caution]:
    """Warn if most held-out functions are related to a training one. A split into blocks needs no check."""
    parts = [part for part in split if part]
    if len(parts) > 1 and (found := dependence_of(*parts)) and found.kind != "drift":
        training = torch.arange(len(found.source)) < len(split.train)
        if (share := float(found.related_to(training)[~training].float().mean())) > 0.5:
            claim = f"{share:.0%} of the held-out functions have a relative among the training ones"
            detail = f"they are {_RELATED[found.kind]}, so the intervals may be far too narrow for new ones"
            yield Caution("leak", claim, f"{detail}. Give --validation functions from another source")


def time_series(data: Data) -> Iterator[Caution]:
    """Warn if the rows look like a time series: neighbours have similar outputs, and no column is sorted."""
    if data.values is None or data.labels is not None or data.runs is not None or len(data) < _MIN_ROWS:
        return
    # A record with a column of times was regrouped into functions, nearly all of one point.
    values = data.values if data.rows is None else data.values[:, :1]
    firsts = copies(*data.fields).diff(prepend=torch.tensor([-1])) != 0  # repeated runs are alike too
    inputs, outputs = (
        rows[firsts, :: -(-rows.shape[1] // _MAX_COLUMNS)].double()
        for rows in (torch.cat([f.flatten(1) for f in data.fields], 1).cpu(), values.flatten(1).cpu())
    )
    steps = torch.cat([inputs, outputs], 1).diff(dim=0)
    if len(outputs) < _MIN_ROWS or ((steps > 0).any(0) != (steps < 0).any(0)).any():
        return
    variance = (outputs - outputs.nanmean(0)).square().nanmean(0)
    correlation = float((1 - outputs.diff(dim=0).square().nanmean(0) / (2 * variance)).nanmean())
    if correlation > _AUTOCORRELATED:
        detail = (
            f"neighbouring rows have correlation {correlation:.2f}, yet each is fitted as a run of its own,"
            " with no memory, and held-out rows flatter the scores. Fit it as a record in time:"
            " pyro-ops fit DATA --records --inputs NAME --outputs NAME"
        )
        yield Caution("time-series", "the rows look like one time series", detail)
