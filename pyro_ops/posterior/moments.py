"""The one prediction path: a model's response to draws of its latents, a block at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Batch, Data
from pyro_ops.models.surrogate import Latents, Surrogate

_KEPT_CELLS = 2**21  # points times functions that are handed on at once


class Moments(NamedTuple):
    """Over the draws, in standard units."""

    mean: Float[Tensor, "functions points channels"]
    epistemic_variance: Float[Tensor, "functions points channels"]
    aleatoric_variance: Float[Tensor, "functions points channels"]

    @property
    def std(self) -> Float[Tensor, "functions points channels"]:
        return (self.epistemic_variance + self.aleatoric_variance).sqrt()


def count(latents: Latents) -> int:
    return len(next(iter(latents.values()))) if latents else 1


def _slices(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _responses(
    model: Surrogate, latents: Latents, batch: Batch, at_once: int
) -> Iterator[tuple[Tensor, Tensor]]:
    batch = Batch(
        tuple(field.to(model.device) for field in batch.fields),
        batch.locations.to(model.device),
        None if batch.index is None else batch.index.to(model.device),
    )
    # A point guide's draws are views of one value, which is worth computing once.
    alike = all(value.stride(0) == 0 for value in latents.values())
    for draws in _slices(count(latents), count(latents) if alike else at_once):
        asked = slice(1) if alike else draws
        with torch.no_grad():
            output, noise = model.respond({name: value[asked] for name, value in latents.items()}, batch)
        output = output.expand(draws.stop - draws.start, *output.shape[1:])
        yield output, output if noise is None else noise


def _moments(responses: Iterator[tuple[Tensor, Tensor]], draws: int) -> Moments:
    origin = total = squares = noise_power = None
    for mean, noise in responses:
        if origin is None:
            # Sums are taken about the first draw, since the spread may be a millionth of the mean.
            origin = mean[0].clone()
            total, squares, noise_power = (torch.zeros_like(origin) for _ in range(3))
        assert total is not None and squares is not None and noise_power is not None
        for one_mean, one_noise in zip(mean, noise.expand(len(mean), *noise.shape[1:]), strict=True):
            deviation = one_mean - origin
            total += deviation
            squares.addcmul_(deviation, deviation)
            noise_power.addcmul_(one_noise, one_noise)
    assert origin is not None and total is not None and squares is not None and noise_power is not None
    shift = total / draws
    return Moments(origin + shift, (squares / draws - shift.square()).clamp(min=0), noise_power / draws)


def moment_blocks(
    model: Surrogate, latents: Latents, data: Data, progress: bool = False
) -> Iterator[tuple[slice, Moments]]:
    """For a regression: ranges of functions, each with its moments at all its points, on the CPU."""
    draws = count(latents)
    block = model.block(data, draws)
    size = min(block.functions, max(64, 4 * _KEPT_CELLS // data.points))
    with tqdm(
        desc="predicting", total=len(data), disable=not progress, delay=2, mininterval=1, leave=False
    ) as bar:
        for functions in _slices(len(data), size):
            own = data[functions]
            pieces = [
                _moments(_responses(model, latents, own.batch(points=points), block.draws), draws)
                for points in _slices(data.points, block.points)
            ]
            whole = [torch.cat(parts, 1).cpu() for parts in zip(*pieces, strict=True)]
            for rows in _slices(len(own), max(1, _KEPT_CELLS // data.points)):
                kept = slice(functions.start + rows.start, functions.start + rows.stop)
                yield kept, Moments(*(part[rows] for part in whole))
            bar.update(len(own))


def moments_of(model: Surrogate, latents: Latents, data: Data) -> Moments:
    blocks = [moments for _, moments in moment_blocks(model, latents, data)]
    return Moments(*(torch.cat(parts) for parts in zip(*blocks, strict=True)))


def each_draw(
    model: Surrogate, latents: Latents, data: Data, progress: bool = False
) -> Float[Tensor, "draws functions ..."]:
    """Every draw's standard means `(…, points, channels)` or logits `(…, classes)`, on the CPU."""
    block = model.block(data, count(latents))
    shape = (model.classes,) if model.classes else (data.points, model.signature.channels)
    result = torch.empty(count(latents), len(data), *shape, dtype=torch.float32)
    ranges = _slices(len(data), block.functions)
    for functions in tqdm(
        ranges, desc="predicting", disable=not progress, delay=2, mininterval=1, leave=False
    ):
        own = data[functions]
        for points in [slice(None)] if model.classes else _slices(data.points, block.points):
            responses = _responses(model, latents, own.batch(points=points), block.draws)
            result[:, functions, points] = torch.cat([output for output, _ in responses])
    return result


def residuals(model: Surrogate, data: Data, mean: Tensor) -> Float[Tensor, "functions points channels"]:
    """Observed less predicted, in standard units; NaN where nothing was observed."""
    assert data.values is not None
    return model.scaling.outputs(data.values.to(model.device)).cpu() - mean
