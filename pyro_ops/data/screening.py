"""Finding runs that failed, before they set the scale for the rest."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyro_ops.data.dataset import Data
from pyro_ops.data.signature import Signature
from pyro_ops.errors import Caution, InputError, few

# What solvers and loggers write for "no value". The last is NetCDF's default.
_MARKERS = (
    -999,
    -999.25,
    -999.9,
    -9999,
    -9999.9,
    -99999,
    -999999,
    9999,
    99999,
    999999,
    -32767,
    -32768,
    9.96921e36,
)
_DIVERGED, _SUSPECT = 3.0, 1.5  # decades above all the other runs
_SAMPLE = 100_000


def _markers(values: Float[Tensor, "functions points"]) -> Bool[Tensor, "functions points"] | None:
    """A marker is one of the usual numbers, at one extreme, where the other values do not lead up to it."""
    known = values.nan_to_num(float(values.flatten()[:: 1 + values.numel() // _SAMPLE].nanmedian()))
    for extreme in map(float, known.aminmax()):
        if any(math.isclose(extreme, marker, rel_tol=1e-7) for marker in _MARKERS):
            rest = values[(values != extreme) & ~values.isnan()]
            low, high = map(float, rest.aminmax()) if len(rest) else (0, 0)
            if low < high and (max(low - extreme, extreme - high) > high - low or extreme < 0 <= low):
                return values == extreme
    return None


def _outliers(values: Float[Tensor, "functions points"]) -> tuple[Tensor, bool]:
    """The runs above an empty range of sizes, and whether it is so wide that they must have diverged.

    The range is measured against the decades that the other runs span, so that a heavy tail is kept.
    """
    centre = values.flatten()[:: 1 + values.numel() // _SAMPLE].nanmedian()
    sizes, order = (values - centre).abs_().nan_to_num_(0).amax(1).double().sort()
    decades, order = sizes[sizes > 0].log10(), order[sizes > 0]
    count = len(decades)
    first = torch.arange(max(count // 2 + 1, 3), max(count, 3))  # of the runs above each gap
    gaps, spans = decades[first] - decades[first - 1], decades[first - 1] - decades[(first - 1) // 2]
    # Rounding error with a few ordinary values among it is a threshold, such as the onset of contact.
    plausible = (gaps > 2 * spans) & ~((decades[first - 1] < -9) & (decades[first] < 6))
    rare = count - first <= max(count // 10, 1)  # or else they may be a second regime
    for found, certain in ((gaps > _DIVERGED * (2 - rare.double()), True), ((gaps > _SUSPECT) & rare, False)):
        if (found & plausible).any():
            return order[first[found & plausible][0] :], certain
    return order[:0], False


def findings(data: Data) -> tuple[Data, list[Caution]]:
    """The data without its failed runs and markers, and what was found. It is not screened twice."""
    if data.values is None or data.keep_outliers or not len(data):
        return data, []
    given, notes = Signature.restore(data), []
    assert given.values is not None
    values, failed = data.values, data.values.isnan().flatten(1).all(1).cpu()

    def runs(chosen: Tensor) -> str:
        rows = (chosen.nonzero().flatten() if chosen.dtype == torch.bool else chosen).sort().values.tolist()
        names = rows if data.ids is None else data.ids[rows]
        return f"the run{'s' * (len(rows) > 1)} with {'index' if data.ids is None else 'id'} {few(names, 10)}"

    if failed.any():
        notes.append(Caution("failed-runs", f"nothing was observed in {runs(failed)}", "left out"))
    keep = "; --keep-outliers keeps such values"
    for columns, field in zip(given.input_columns, given.fields, strict=True):
        for column, part in zip(columns, field.flatten(1).chunk(len(columns), 1), strict=True):
            if part.is_floating_point() and (marked := _markers(part)) is not None:
                failed |= (rows := marked.any(1).cpu())
                claim = f"{column.name} has the marker {part[marked][0]:g} in {runs(rows)}"
                notes.append(Caution("failed-runs", claim, f"left out{keep}"))
    for channel, name in enumerate(data.channel_names):
        own = given.values[..., channel]
        if (marked := _markers(own)) is not None:
            claim = f"{name} has the marker {own[marked][0]:g} in {runs(marked.any(1))}"
            notes.append(Caution("failed-runs", claim, f"it is taken as not observed{keep}"))
            own, values = own.masked_fill(marked, torch.nan), values.clone()
            values[..., channel][marked] = torch.nan
        rows, diverged = _outliers(own.cpu())
        if len(rows) and not failed[rows].all():
            size = own[rows].nan_to_num().abs().max()
            verdict = f"left out as diverged{keep}" if diverged else "check it, or try --log"
            claim = f"{name} reaches {size:.3g} in {runs(rows)}, far beyond the others"
            notes.append(Caution("failed-runs", claim, verdict))
            failed[rows] |= diverged
    if values is not data.values:
        data, failed = data.replace(values=values), failed | values.isnan().flatten(1).all(1).cpu()
    if failed.all():
        raise InputError(f"no run is left: {'; '.join(map(str, notes))}")
    data = data.replace(keep_outliers=True)
    if failed.any() and data.ids is None:  # so that the others keep their numbers
        data.ids = np.arange(len(data)).astype(str)
    return (data[(~failed).nonzero().flatten()] if failed.any() else data), notes


def screened(data: Data) -> Data:
    """The data without its failed runs, each of which is named in a warning."""
    data, notes = findings(data)
    for note in notes:
        note.warn()
    return data


def doubtful_axes(data: Data) -> list[str]:
    """Signs that an axis of a grid is really the channels, or the runs."""
    if data.values is None or not data.implied_grid or len(data.channel_names) > 1 or len(data) < 4:
        return []
    grid, shape = data.values[:256].reshape(-1, *data.point_shape).nan_to_num().double(), data.point_shape
    for axis, option in ((len(shape), "--channels-last"), (1, "--channels-first")):
        if shape and 1 < shape[axis - 1] <= 8:
            spreads = grid.std(0).movedim(axis - 1, 0).reshape(shape[axis - 1], -1).mean(1)
            spreads = spreads[spreads > 1e-12 * spreads.max()].sort().values
            if (spreads[1:] > 100 * spreads[:-1]).any() or (
                axis < len(shape) > 2 and 4 * shape[0] <= min(shape[1:])
            ):
                return [
                    f"axis {axis} of the outputs is read as a grid axis; if it is channels, pass {option}"
                ]
    if (
        data.runs is None
        and shape
        and shape[-1] > 4
        and all(field.shape[-1] == shape[-1] for field in data.fields)
    ):
        down, across = (grid.diff(n=2, dim=axis).abs().mean() for axis in (0, -1))
        if down < across / 4:
            return [
                "the outputs are smooth along axis 0, not the last; if each column is a run, pass --runs-last"
            ]
    return []
