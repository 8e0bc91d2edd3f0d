"""A prediction of each field's maximum, minimum or mean."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float
from scipy.special import stdtrit
from torch import Tensor

from pyro_ops.data import Data, Signature
from pyro_ops.data.columns import encode
from pyro_ops.decisions.reductions import REDUCTIONS, RESOLUTION, ReductionErrors, reduced, reduced_moves
from pyro_ops.posterior.calibration import LEVEL, Calibration, gaussian_width
from pyro_ops.posterior.error_model import ErrorModel, Widths
from pyro_ops.posterior.prediction import Field, Prediction, laid_out, regression_prediction
from pyro_ops.predictors import Adjustment, Predictor

_MIN_FOR_BIAS, _MIN_IN_TAIL = 10, 3  # functions


@dataclass(frozen=True, repr=False, kw_only=True)
class Exceedance(Prediction):
    probability: Field  # that the reduction lies above the limit


class Correction(NamedTuple):
    """The bias and the spread of reductions on held-out functions, in predicted standard deviations.

    The peak of a rough draw lies above that of the mean, and a smooth model rounds a sharp peak off, so
    those errors need not be centred.
    """

    bias: Float[Tensor, " channels"]
    sizes: Float[Tensor, "functions channels"]  # of what the bias leaves
    narrows: bool = True

    @classmethod
    def of(cls, errors: ReductionErrors, how: str, narrows: bool = True) -> "Correction":
        scores = errors.scores(how)
        bias = scores.nanmedian(0).values.nan_to_num(0) * (len(scores) >= _MIN_FOR_BIAS)
        variance = (
            3.5 * (scores - bias).square().nanmedian(0).values.nan_to_num(0) / len(scores)
        )  # a median's
        bias = bias * (1 - variance / bias.square()).nan_to_num(0).clamp(min=0)
        # An error too small for single precision, as of a value fixed on a wall, must not narrow anything.
        sizes = (scores - bias).abs().maximum(2 * RESOLUTION / errors.std[REDUCTIONS.index(how)])
        return cls(bias, sizes, narrows)

    def widths(self, level: float) -> Widths:
        calibration, functions = Calibration.from_scores(self.sizes[:, None]), len(self.sizes)
        width = calibration.pointwise_width(level)
        if functions * (1 - level) < _MIN_IN_TAIL:
            # With few functions, the empirical quantile depends on only one or two. Student's uses them all,
            # but assumes thin tails.
            student = self.sizes.square().nanmean(0).sqrt() * stdtrit(functions, (1 + level) / 2)
            width = (width * student.nan_to_num(gaussian_width(level))).sqrt()
        width = width if self.narrows else width.clamp(min=gaussian_width(level))
        return Widths(width, width.max().clamp(min=calibration.band_width(level))[None])

    def factor(self, level: float = LEVEL) -> Float[Tensor, " channels"]:
        return self.widths(level).pointwise / gaussian_width(level)


def without_points(data: Data) -> Data:
    """The inputs alone, in the user's terms."""
    bare = dict.fromkeys(("coords", "values", "padding", "rows", "mesh", "meshes"))
    return Signature.restore(data).replace(**bare, coord_columns=(), point_shape=(), implied_grid=True)


def reduced_prediction(
    predictor: Predictor,
    data: Data,
    how: str,
    errors: ErrorModel,
    level: float,
    above: list[float] | None,
    novelty: Float[Tensor, " functions"],
    sampler: Predictor | None,
    progress: bool,
) -> Prediction:
    """The predictors are the uncalibrated ones."""
    # Before format 3 a reduction counted the excess variance twice, and its calibration allows for that.
    former = errors.reductions is not None and errors.rescaling is None
    twice = errors.adjustment.excess if former and errors.adjustment else None
    model, moments = predictor.model, reduced(predictor, data, how, progress, twice)[0]
    samples = reduced(sampler, data, how, progress)[1] if sampler else None
    widths, widening = Widths.gaussian(level), torch.ones(())
    if errors.reductions is not None:
        correction = Correction.of(errors.reductions, how, errors.narrows)
        drawn_mean, widths = moments.mean, correction.widths(level)
        moments = moments._replace(mean=drawn_mean + correction.bias * moments.std)
        if former:
            widening = correction.factor(0.8)
        else:
            factor = correction.factor()
            moments = Adjustment.of(epistemic=factor.square(), noise=factor.square())(moments)
            widths = Widths(*(width / factor for width in widths))
            samples = None if samples is None else moments.mean + factor * (samples - drawn_mean)
    if data.unread is not None:
        variance, shift = torch.var_mean(reduced_moves(predictor, data, how), 0)
        variance = moments.epistemic_variance + variance
        moments = moments._replace(mean=moments.mean + shift, epistemic_variance=variance)
        if sampler and samples is not None:
            samples = samples + reduced_moves(sampler, data, how, draws=len(samples), shared=False)
    assert data.coords is not None
    one = data.replace(
        coords=data.coords.flatten(0, -2)[:1], point_shape=(), values=None, padding=None, rows=None
    )
    prediction = regression_prediction(model, one, [(slice(None), moments)], widths, novelty, samples)
    if above is None:
        return prediction
    given = torch.tensor(above, dtype=torch.float64, device=model.device)
    # A channel that was fitted by its logarithm is positive, so it exceeds any limit that is not.
    limit = model.scaling.outputs(encode(given, model.signature.output_columns)).cpu().nan_to_num(-math.inf)
    limit = limit.masked_fill(given.isnan().cpu(), math.nan)
    probability = torch.special.ndtr((moments.mean - limit).double() / (widening * moments.std))
    return Exceedance(**vars(prediction), probability=laid_out(model, one, probability))
