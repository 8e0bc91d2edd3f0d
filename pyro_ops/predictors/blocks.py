"""A predictor over a whole data set, a block at a time, so that memory stays bounded."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Batch, Data
from pyro_ops.devices import plain_torch
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors.sampled import Field, Moments, Predictor, slices

_KEPT_CELLS = 2**21  # points times functions that are handed on at once


def on_device(batch: Batch, device: torch.device) -> Batch:
    index = None if batch.index is None else batch.index.to(device)
    return Batch(tuple(field.to(device) for field in batch.fields), batch.locations.to(device), index)


def _progress(ranges: list[slice], shown: bool) -> Iterator[slice]:
    return iter(tqdm(ranges, desc="predicting", delay=2, mininterval=1, leave=False) if shown else ranges)


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


def _batches(model: Surrogate, data: Data, functions: slice, points: int) -> list[Batch]:
    """Some functions, at so many of their points at a time."""
    own = data if functions.stop - functions.start == len(data) else data[functions]
    return [on_device(own.batch(points=some), model.device) for some in slices(data.points, points)]


def blanked(predictor: Predictor, data: Data, *fields: Tensor) -> list[Tensor]:
    """Fields `(…, functions, points, channels)` of `data`, with NaN where there is no answer."""
    if predictor.unobserved is None:
        return list(fields)
    missing = predictor.unobserved.at(predictor.model, data)
    return [field.masked_fill(missing.to(field.device), torch.nan) for field in fields]


def means_of(predictor: Predictor, data: Data, progress: bool = False) -> Field:
    """On the model's device, and differentiable in the data's fields."""
    model, rows = predictor.model, []
    block = model.block(data, predictor.draws)
    for functions in _progress(slices(len(data), block.functions), progress):
        batches = _batches(model, data, functions, block.points)
        rows.append(_joined([predictor.mean(batch, block.draws) for batch in batches], 1))
    return blanked(predictor, data, _joined(rows, 0))[0]


@torch.no_grad()
def moment_blocks(
    predictor: Predictor, data: Data, progress: bool = False
) -> Iterator[tuple[slice, Moments]]:
    """For a regression: ranges of functions, each with its moments at all its points, on the CPU."""
    model = predictor.model
    block = model.block(data, predictor.draws)
    size = min(block.functions, max(64, 4 * _KEPT_CELLS // data.points))
    for functions in _progress(slices(len(data), size), progress):
        with plain_torch():
            pieces = predictor.moments_along(_batches(model, data, functions, block.points), block.draws)
        whole = [_joined(parts, 1).cpu() for parts in zip(*pieces, strict=True)]
        if predictor.unobserved:
            whole = blanked(predictor, data[functions], *whole)
        for rows in slices(len(whole[0]), max(1, _KEPT_CELLS // data.points)):
            kept = slice(functions.start + rows.start, functions.start + rows.stop)
            yield kept, Moments(*(part[rows] for part in whole))


def moments_of(predictor: Predictor, data: Data) -> Moments:
    blocks = [moments for _, moments in moment_blocks(predictor, data)]
    return Moments(*(torch.cat(parts) for parts in zip(*blocks, strict=True)))


@torch.no_grad()
def each_draw(
    predictor: Predictor, data: Data, progress: bool = False
) -> Float[Tensor, "draws functions ..."]:
    """Every draw's standard means `(…, points, channels)` or logits `(…, classes)`, on the CPU."""
    model = predictor.model
    block = model.block(data, predictor.draws)
    shape = (model.classes,) if model.classes else (data.points, model.signature.channels)
    result = torch.empty(predictor.draws, len(data), *shape, dtype=torch.float32)
    for functions in _progress(slices(len(data), block.functions), progress):
        own = data[functions]
        for points in [slice(None)] if model.classes else slices(data.points, block.points):
            batch = on_device(own.batch(points=points), model.device)
            with plain_torch():
                result[:, functions, points] = torch.cat(list(predictor.widened(batch, block.draws)))
    return blanked(predictor, data, result)[0]


def residuals(model: Surrogate, data: Data, mean: Field) -> Field:
    """Observed less predicted, in standard units; NaN where nothing was observed."""
    assert data.values is not None
    return model.scaling.outputs(data.values.to(model.device)).cpu() - mean
