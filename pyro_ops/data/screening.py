"""Finding runs that failed, before they set the scale for the rest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyro_ops.data.arrays import squeezed
from pyro_ops.data.channels import are_unlike
from pyro_ops.data.columns import decode
from pyro_ops.data.dataset import Data
from pyro_ops.data.signature import Signature
from pyro_ops.errors import Caution, InputError, few

# What solvers and loggers write for "no value". The last is NetCDF's default.
_MARKERS: tuple[float, ...] = (-999, -999.25, -999.9, -9999, -9999.9, -99999, -999999, 9999, 99999, 999999)
_MARKERS += (-32767, -32768, 9.96921e36)
_DIVERGED, _SUSPECT = 3.0, 1.5  # decades above all the other runs
_ABSURD = 1e6  # times any other value
_SAMPLE = 100_000


def _markers(
    values: Float[Tensor, "functions points"], repeats: int
) -> Bool[Tensor, "functions points"] | None:
    """Where the values are a marker for "no value".

    A marker is a conventional number, such as −9999, that stands apart from the other values. A number
    from 1e9 up is one too, if it occurs `repeats` times and is a million times any other.
    """
    values = values.float()
    low, high = map(float, torch.where(values.isnan(), _centre(values), values).aminmax())
    usual = [marker for marker in torch.tensor(_MARKERS).tolist() if low <= marker <= high]
    huge = [end for end in (low, high) if abs(end) >= 1e9 and (values == end).sum() >= repeats]
    found = {value: where for value in usual + huge if (where := values == value).any()}
    rest = values[~torch.stack([values.isnan(), *found.values()]).any(0)] if found else values[:0]
    low, high = map(float, rest.aminmax()) if len(rest) else (0, 0)

    def stands_apart(value: float) -> bool:
        if value not in usual:
            return abs(value) > _ABSURD * max(-low, high)
        spike = found[value].sum() > 2 + 3 * ((rest - value).abs() < 2).sum() and rest.frac().any()
        return bool(max(low - value, value - high) > high - low or value < 0 <= low or spike)

    marked = [where for value, where in found.items() if low < high and stands_apart(value)]
    return torch.stack(marked).any(0) if marked else None


def _centre(values: Tensor) -> Tensor:
    return values.flatten()[:: 1 + values.numel() // _SAMPLE].nanmedian().nan_to_num()


def _outliers(values: Float[Tensor, "functions points"]) -> tuple[Tensor, bool]:
    """The runs above an empty range of sizes, and whether it is so wide that they must have diverged.

    The range is measured against the decades that the other runs span, so that a heavy tail is kept.
    """
    sizes, order = (values - _centre(values)).abs_().nan_to_num_(0).amax(1).double().sort()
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


def _filled_runs(data: Data) -> Iterator[tuple[float, Bool[Tensor, " functions"], bool]]:
    """Runs with a result of −1 or 0 throughout, far from the other runs, and whether they surely failed.

    That is certain only where all of a run's results are −1, and one of them cannot be. Zero is often real.
    """
    assert data.values is not None
    for marker in (-1.0, 0.0) if data.labels is None and data.runs is None else ():
        if not ((data.values[:, 0] == marker) | data.values[:, 0].isnan()).any():
            continue
        low, high = (end.cpu() for end in _ends(data.values))
        filled, seen = (low == marker) & (high == marker), low <= high
        distances = torch.maximum(high - marker, marker - low)
        apart, isolated = torch.zeros(2, filled.shape[1], dtype=torch.bool)
        for channel in filled.any(0).nonzero().flatten():
            others = seen[:, channel] & ~filled[:, channel]
            if len(sizes := distances[others, channel].unique()) > 4:
                apart[channel] = 2 * sizes[0] > sizes[-1] or marker < 0 <= low[others, channel].min()
                isolated[channel] = 2 * sizes[0] > sizes[max(len(sizes) // 4, 4)]
        whole = (filled | ~seen).all(1) & filled.any(1) & (apart | isolated).any()
        certain = whole & bool(marker and apart.any())
        doubtful = (whole | (filled & apart).any(1)) & ~certain
        # No load gives no response.
        unloaded = torch.cat([field.flatten(1) == 0 for field in data.fields], 1).cpu()
        explained = not marker and bool((unloaded == doubtful[:, None]).all(0).any())
        for rows, failed in ((certain, True), (doubtful & (not explained), False)):
            if rows.any():
                yield marker, rows, failed


def _ends(values: Float[Tensor, "functions points channels"]) -> tuple[Tensor, Tensor]:
    """Each run's lowest and highest observed values."""
    return values.nan_to_num(torch.inf).amin(1), values.nan_to_num(-torch.inf).amax(1)


def _without_a_reading(data: Data) -> Bool[Tensor, " functions"]:
    """Find the runs in which no sensor gave a reading.

    Once filled in, they would all have the same inputs, and the scatter of their outputs would be taken for
    noise.
    """
    if data.unfilled:
        return torch.stack([field.isnan().flatten(1).all(1) for field in data.fields]).all(0).cpu()
    return torch.zeros(len(data), dtype=torch.bool) if data.unread is None else data.unread.all(1).cpu()


def findings(data: Data, scale: Any = None, needs_outputs: bool = True) -> tuple[Data, list[Caution]]:
    """The data without its failed runs and markers, and what was found. It is not screened twice.

    Data that judges a model comes with the `scale` of that model's outputs. A run is then left out only if it
    is also absurd beside the training set, since dropping one that is merely hard would flatter the scores.
    """
    if data.values is None or data.keep_outliers or not len(data):
        return data, []
    given, notes = Signature.restore(data), []
    assert given.values is not None
    values, failed = data.values, data.values.isnan().flatten(1).all(1).cpu() & needs_outputs

    def runs(chosen: Tensor) -> str:
        rows = (chosen.nonzero().flatten() if chosen.dtype == torch.bool else chosen).sort().values.tolist()
        names = rows if data.ids is None else data.ids[rows]
        return f"the run{'s' * (len(rows) > 1)} with {'index' if data.ids is None else 'id'} {few(names, 10)}"

    if failed.any():
        notes.append(Caution("failed-runs", f"nothing was observed in {runs(failed)}", "left out"))
    if scale is None and (blind := _without_a_reading(data)).any():
        notes.append(Caution("failed-runs", f"no sensor gave a reading in {runs(blind)}", "left out"))
        failed |= blind
    keep = "; --keep-outliers keeps such values"
    for columns, field in zip(given.input_columns, given.fields, strict=True):
        for column, part in zip(columns, field.flatten(1).chunk(len(columns), 1), strict=True):
            if part.is_floating_point() and (marked := _markers(part, 1)) is not None:
                failed |= (rows := marked.any(1).cpu())
                claim = f"{column.name} has the marker {part[marked][0]:g} in {runs(rows)}"
                notes.append(Caution("failed-runs", claim, f"left out{keep}"))
    for marker, rows, certain in _filled_runs(given):
        claim = (
            f"{runs(rows)} {'have' if rows.sum() > 1 else 'has'} {marker:g} for a result, unlike any other"
        )
        kept = f"kept; if that marks a failure, pass --missing {marker:g}"
        notes.append(Caution("failed-runs", claim, f"left out{keep}" if certain else kept))
        failed |= rows & certain
    limits = torch.full((len(data.channel_names),), -1.0)
    if scale is not None:
        ends = torch.stack([scale.shift - 3 * scale.scale, scale.shift + 3 * scale.scale])
        limits = _ABSURD * decode(ends.cpu().double(), data.output_columns).abs().amax(0)
    for channel, name in enumerate(data.channel_names):
        own = given.values[..., channel]
        if (marked := _markers(own, 2)) is not None:
            claim = f"{name} has the marker {own[marked][0]:g} in {runs(marked.any(1))}"
            notes.append(Caution("failed-runs", claim, f"it is taken as not observed{keep}"))
            own, values = own.masked_fill(marked, torch.nan), values.clone()
            values[..., channel][marked] = torch.nan
        rows, diverged = _outliers(own.cpu())
        if len(rows) and not failed[rows].all():
            sizes = own[rows].nan_to_num().abs().amax(1).cpu()
            left_out = (sizes > limits[channel]) & diverged
            verdicts = {f"left out as diverged{keep}": left_out, "kept; check it, or try --log": ~left_out}
            for verdict, chosen in ((v, chosen) for v, chosen in verdicts.items() if chosen.any()):
                claim = f"{name} reaches {sizes[chosen].max():.3g} in {runs(rows[chosen])}"
                notes.append(Caution("failed-runs", f"{claim}, far beyond the others", verdict))
            failed[rows] |= left_out
    if values is not data.values:
        data, failed = (
            data.replace(values=values),
            failed | values.isnan().flatten(1).all(1).cpu() & needs_outputs,
        )
    if failed.all():
        raise InputError(f"no run is left: {'; '.join(map(str, notes))}")
    data = data.replace(keep_outliers=True)
    if failed.any() and data.ids is None:  # so that the others keep their numbers
        data.ids = np.arange(len(data)).astype(str)
    return (data[(~failed).nonzero().flatten()] if failed.any() else data), notes


def screened(data: Data, scale: Any = None, needs_outputs: bool = True) -> Data:
    """The data without its failed runs, each of which is named in a warning."""
    data, notes = findings(data, scale, needs_outputs)
    for note in notes:
        note.warn()
    return data


def doubtful_axes(data: Data) -> list[str]:
    """Signs that an axis of a grid is really the channels, or the runs."""
    if data.runs is not None and not data.runs.any() and len(squeezed(data.point_shape)) > 1:
        return [
            "the outputs are read as one run, with axis 1 as time; if axis 0 is only padding, and axis 1 "
            'counts the runs, drop it with a slice, as in --outputs "NAME[0]"'
        ]
    on_grid = data.implied_grid or data.stated_coords
    if data.values is None or not on_grid or len(data.channel_names) > 1 or len(data) < 4:
        return []
    grid, shape = data.values[:256].reshape(-1, *data.point_shape).nan_to_num().double(), data.point_shape
    for axis, option in ((len(shape), "--channels-last"), (1, "--channels-first")):
        if shape and 1 < shape[axis - 1] <= 8:
            spreads = grid.std(0).movedim(axis - 1, 0).reshape(shape[axis - 1], -1).mean(1)
            spreads = spreads[spreads > 1e-12 * spreads.max()].sort().values
            thin = axis < len(shape) > 2 and 4 * shape[0] <= min(shape[1:])
            if thin or (spreads[1:] > 100 * spreads[:-1]).any():
                return [
                    f"axis {axis} of the outputs is read as a grid axis; if it is channels, pass {option}"
                ]
    if data.implied_grid and len(shape) == 1 and shape[0] <= 32 and are_unlike(data.values[..., 0]):
        return ["the outputs are read as one curve; if they are unlike quantities, pass --channels-last"]
    if data.runs is None and shape and all(field.shape[-1] == shape[-1] > 4 for field in data.fields):
        down, across = (grid.diff(n=2, dim=axis).abs().mean() for axis in (0, -1))
        if down < across / 4:
            return ["the outputs are smooth along axis 0; if each column is a run, pass --runs-last"]
    return []
