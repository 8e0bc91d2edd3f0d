"""One number for each function and channel: a field's maximum, minimum or mean over its points."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.data.columns import decode, encode
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors import Moments, Predictor, each_draw
from pyro_ops.predictors.blocks import blanked, on_device
from pyro_ops.predictors.completions import calibration_std, completed_means
from pyro_ops.predictors.low_rank import LowRankPredictor
from pyro_ops.predictors.sampled import slices

REDUCTIONS = ("max", "min", "mean")
_CELLS = 2**23
_MAX_NOISE_POINTS = 1024
_MAX_DRAWN_WHOLE = 4096  # points. With fewer, many functions at once are quicker than one at a time
RESOLUTION = 1e-6  # of single precision, in standard units
Reduced = Float[Tensor, "*draws functions 1 channels"]


def reduce(model: Surrogate, fields: Float[Tensor, "*draws functions points channels"], how: str) -> Reduced:
    """From standard units to standard units. NaN counts for nothing."""
    if how != "mean":  # every transform of the outputs is increasing
        sign = 1 if how == "max" else -1
        peak = (sign * fields).nan_to_num(-torch.inf).amax(-2, keepdim=True)
        return (sign * peak).masked_fill(peak.isneginf(), torch.nan)
    columns, units = model.signature.output_columns, model.scaling.outputs
    if not any(column.transformed for column in columns):
        return fields.nanmean(-2, keepdim=True)
    mean = decode(units.restore(fields.to(model.device)), columns).nanmean(-2, keepdim=True)
    return units(encode(mean, columns)).to(fields.device)


def draw_blocks(
    predictor: Predictor, data: Data, points: Int[Tensor, " chosen"] | None = None, progress: bool = False
) -> Iterator[tuple[Data, Float[Tensor, "draws functions points channels"]]]:
    """Some functions at a time, with their draws. Points that only pad a function are NaN."""
    if points is not None and predictor.model.pointwise:
        assert data.coords is not None
        data = data.replace(
            coords=data.coords[..., points, :], point_shape=(len(points),), values=None, padding=None
        )
        points = None
    size = max(1, _CELLS // (predictor.draws * data.points * predictor.model.signature.channels))
    for functions in tqdm(
        slices(len(data), size), desc="predicting", disable=not progress, delay=2, leave=False
    ):
        own = data[functions]
        draws = each_draw(predictor, own)
        if own.padding is not None:
            draws.masked_fill_(own.padding[..., None].cpu(), torch.nan)
        yield own, draws if points is None else draws[:, :, points]


def reduced_blocks(
    predictor: Predictor, data: Data, how: str, progress: bool = False
) -> Iterator[tuple[Data, Reduced]]:
    """Some functions at a time, with each draw's reduction."""
    model = predictor.model
    linear = how != "mean" or not any(column.transformed for column in model.signature.output_columns)
    if not (isinstance(predictor, LowRankPredictor) and linear and data.points > _MAX_DRAWN_WHOLE):
        for own, draws in draw_blocks(predictor, data, progress=progress):
            yield own, reduce(model, draws, how)
        return
    for function in tqdm(range(len(data)), desc="predicting", disable=not progress, delay=2, leave=False):
        own = data[function : function + 1]
        with torch.no_grad():
            channels = predictor.low_rank(on_device(own.batch(), model.device))
        means = blanked(predictor, own, torch.stack([part.mean for part in channels], 1)[None])[0][0]
        if own.padding is not None:
            means = means.masked_fill(own.padding[0, :, None].to(means.device), torch.nan)
        parts = [part._replace(mean=mean).reduced(how) for part, mean in zip(channels, means.T, strict=True)]
        yield own, torch.stack(parts, 1)[:, None, None].cpu()


def moments(draws: Reduced, noise_variance: Tensor) -> Moments:
    variance, mean = torch.var_mean(draws, 0, correction=int(len(draws) > 1))
    return Moments(mean, variance + RESOLUTION**2, noise_variance.expand_as(mean))


@torch.no_grad()
def _noise_variance(predictor: Predictor, data: Data) -> Reduced:
    """Its mean over the points. Only a calibration can say how much of it a peak or a mean keeps."""
    points = slice(None, None, 1 + data.points // _MAX_NOISE_POINTS)
    batch = on_device(data.batch(points=points), predictor.model.device)
    noise = predictor.undrawn_variance(batch, 16).cpu()
    if noise.shape[1] > 1:  # a noise field is arbitrary where nothing was observed
        assert data.coords is not None
        some = data.replace(coords=data.coords[..., points, :], values=None, padding=None)
        known = blanked(predictor, some, noise)[0].nanmean(1, keepdim=True)
        noise = torch.where(known.isnan(), noise.mean(1, keepdim=True), known)
    return noise.expand(len(data), -1, -1)


def reduced(
    predictor: Predictor, data: Data, how: str, progress: bool = False, as_noise: Tensor | None = None
) -> tuple[Moments, Reduced]:
    """The moments and the draws. `as_noise` times the draws' variance at a point is added to the noise's."""
    blocks = []
    if as_noise is None:
        for own, draws in reduced_blocks(predictor, data, how, progress):
            blocks.append((draws, _noise_variance(predictor, own)))
    else:
        for own, draws in draw_blocks(predictor, data, progress=progress):
            excess = as_noise * draws.var(0, correction=0).nanmean(1, keepdim=True)
            blocks.append((reduce(predictor.model, draws, how), _noise_variance(predictor, own) + excess))
    draws = torch.cat([draws for draws, _ in blocks], 1)
    return moments(draws, torch.cat([noise for _, noise in blocks])), draws


def reduced_moves(predictor: Predictor, data: Data, how: str, **options: Any) -> Reduced:
    """How far each draw of the missing readings moves the reduction. `options` are `completed_means`'s."""
    moves = []
    for own, *fields in completed_means(predictor, data, **options):
        if own.padding is not None:
            fields = [field.masked_fill(own.padding[..., None].cpu(), torch.nan) for field in fields]
        centre, drawn = (reduce(predictor.model, field, how) for field in fields)
        moves.append(drawn - centre)
    return torch.cat(moves, 1)


@dataclass
class ReductionErrors:
    """How the reductions of unseen functions compared with their predictions, in standard units."""

    truth: Float[Tensor, "reductions functions channels"]
    mean: Float[Tensor, "reductions functions channels"]
    std: Float[Tensor, "reductions functions channels"]

    @classmethod
    def of(cls, model: Surrogate, blocks: Iterator[tuple[Tensor, Tensor, Tensor]]) -> "ReductionErrors":
        """Each block is some functions' observed fields, their draws and their noise's variance."""
        parts = []
        for observed, draws, noise in blocks:
            observed = observed.masked_fill(draws[0].isnan(), torch.nan)
            draws = draws.masked_fill(observed.isnan(), torch.nan)
            each = [
                (reduce(model, observed, how), moments(reduce(model, draws, how), noise))
                for how in REDUCTIONS
            ]
            parts.append(torch.stack([torch.stack([truth, own.mean, own.std]) for truth, own in each], 1))
        return cls(*torch.cat(parts, 2)[:, :, :, 0].float().cpu())

    @classmethod
    def measured(cls, predictor: Predictor, data: Data) -> "ReductionErrors":
        model = predictor.model
        blocks = (
            (
                model.scaling.outputs(own.values.to(model.device)).cpu(),
                draws,
                _noise_variance(predictor, own),
            )
            for own, draws in draw_blocks(predictor, data)
            if own.values is not None
        )
        found = cls.of(model, blocks)
        for number, how in enumerate(REDUCTIONS if data.unread is not None else ()):
            gaps, shift = torch.var_mean(reduced_moves(predictor, data, how), 0)
            found.mean[number] += shift[:, 0]
            errors, std = (found.truth - found.mean)[number, :, None], found.std[number, :, None]
            found.std[number] = calibration_std(errors, std, gaps)[:, 0]
        return found

    def scores(self, how: str) -> Float[Tensor, "functions channels"]:
        """Signed errors, in predicted standard deviations."""
        return ((self.truth - self.mean) / self.std)[REDUCTIONS.index(how)]
