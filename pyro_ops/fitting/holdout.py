"""Setting whole functions aside: some to stop training, others to calibrate."""

from collections.abc import Iterator
from numbers import Real
from typing import NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import Caution, InputError
from pyro_ops.posterior.calibration import functions_needed

_DEFAULT_FRACTION = 0.24
_CALIBRATION_SHARE = 2 / 3
MIN_TO_SPLIT, _MIN_RUNS = 10, 4
_FOR_A_BAND = functions_needed(0.95)
_MIN_ROWS, _MAX_COLUMNS, _AUTOCORRELATED = 30, 64, 0.6


class Split(NamedTuple):
    train: Data
    validation: Data | None
    calibration: Data | None


def copies(*arrays: Tensor) -> Int[Tensor, " functions"]:
    """A number for each function, in order of appearance, which is the same where all the arrays are."""
    seen: dict[int, int] = {}
    rows = zip(*(array.cpu().numpy() for array in arrays), strict=True)
    # Adding zero makes −0 and 0 the same bytes.
    keys = (hash(tuple((part + 0).tobytes() for part in row)) for row in rows)
    return torch.tensor([seen.setdefault(key, len(seen)) for key in keys], dtype=torch.long)


def hold_out(data: Data, validation: float | Data | None, calibrate: bool, most: int, seed: int) -> Split:
    """`validation` is all that is held out, as a fraction of `data` or as separate functions.

    Functions with the same inputs stay together: a copy of a training function would test nothing.
    """
    if data.runs is not None:
        return _hold_out_runs(data, validation, calibrate, most, seed)
    given = isinstance(validation, Data)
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
    calibrating = int(_CALIBRATION_SHARE * count) if calibrate else 0
    if calibrate and count > _FOR_A_BAND + 2:
        calibrating = max(calibrating, _FOR_A_BAND)
    places, functions = order.argsort()[groups].sort(stable=True)
    train = data if given else data[functions[places >= count].sort().values]
    stopping = pool[functions[(places >= calibrating) & (places < count)]]
    return Split(train, stopping, pool[functions[places < calibrating]] if calibrating else None)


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
    places = torch.randperm(distinct, generator=torch.Generator().manual_seed(seed))[groups]
    calibrating = int(_CALIBRATION_SHARE * count) if calibrate else 0

    def some(chosen: Tensor, size: int) -> Data | None:
        rows = chosen.nonzero().flatten()
        return pool[rows[:: -(-len(rows) // size)]] if len(rows) else None

    train = data if isinstance(validation, Data) else data[(places >= count).nonzero().flatten()]
    stopping = (places >= calibrating) & (places < count)
    return Split(train, some(stopping, 2 * most), some(places < calibrating, 4 * most))


def _count(distinct: int, fraction: float | None, calibrate: bool, most: int) -> int:
    if fraction is None:
        count = min(_DEFAULT_FRACTION * distinct, 3 * most) * (1 if calibrate else 1 - _CALIBRATION_SHARE)
        return round(count) if distinct >= MIN_TO_SPLIT else 0
    if isinstance(fraction, Real) and 0 <= fraction < 1:
        return min(max(round(fraction * distinct), fraction > 0), distinct - 1)
    raise InputError(f"validation must be a fraction from 0 up to 1, or data, not {fraction!r}")


def time_series(data: Data) -> Iterator[Caution]:
    """Each row's outputs are much like the last one's, and no sorted column says that this is a sweep."""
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
            " with no memory, and held-out rows flatter the scores. Cut the record into windows, one a run"
        )
        yield Caution("time-series", "the rows look like one time series", detail)
