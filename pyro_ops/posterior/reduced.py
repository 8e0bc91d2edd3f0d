"""A prediction of each field's maximum, minimum or mean."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float
from scipy.special import stdtrit
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import encode
from pyro_ops.decisions.reductions import REDUCTIONS, RESOLUTION, ReductionErrors, reduced
from pyro_ops.posterior.calibration import Calibration, gaussian_width
from pyro_ops.posterior.prediction import Field, Prediction, Widths, laid_out, regression_prediction
from pyro_ops.predictors import Predictor

_MIN_FOR_BIAS, _MIN_IN_TAIL = 10, 3  # functions


@dataclass(frozen=True, repr=False, kw_only=True)
class Exceedance(Prediction):
    probability: Field  # that the reduction lies above the limit


class Correction(NamedTuple):
    """From the errors of reductions that the model had not seen, in predicted standard deviations.

    The peak of a rough draw lies above that of the mean, and a smooth model rounds a sharp peak off, so
    those errors need not be centred.
    """

    bias: Float[Tensor, " channels"]
    sizes: Float[Tensor, "functions channels"]  # of what the bias leaves

    @classmethod
    def of(cls, errors: ReductionErrors, how: str) -> "Correction":
        scores = errors.scores(how)
        bias = scores.nanmedian(0).values.nan_to_num(0) * (len(scores) >= _MIN_FOR_BIAS)
        variance = (
            3.5 * (scores - bias).square().nanmedian(0).values.nan_to_num(0) / len(scores)
        )  # a median's
        bias = bias * (1 - variance / bias.square()).nan_to_num(0).clamp(min=0)
        # An error too small for single precision, as of a value fixed on a wall, must not narrow anything.
        return cls(bias, (scores - bias).abs().maximum(2 * RESOLUTION / errors.std[REDUCTIONS.index(how)]))

    def widths(self, level: float) -> Widths:
        calibration, functions = Calibration.from_scores(self.sizes[:, None]), len(self.sizes)
        width = calibration.pointwise_width(level)
        if functions * (1 - level) < _MIN_IN_TAIL:
            # The quantile then rests on one or two functions. Student's rests on all, but on thin tails too.
            student = self.sizes.square().nanmean(0).sqrt() * stdtrit(functions, (1 + level) / 2)
            width = (width * student.nan_to_num(gaussian_width(level))).sqrt()
        return Widths(width, max(calibration.band_width(level), float(width.max())))


def reduced_prediction(
    predictor: Predictor,
    data: Data,
    how: str,
    errors: ReductionErrors | None,
    level: float,
    above: float | None,
    novelty: Float[Tensor, " functions"],
    sampler: Predictor | None,
    progress: bool,
) -> Prediction:
    model, moments = predictor.model, reduced(predictor, data, how, progress)[0]
    widths, widening = Widths(torch.tensor([gaussian_width(level)]), math.inf), torch.ones(())
    if errors is not None:
        correction = Correction.of(errors, how)
        moments = moments._replace(mean=moments.mean + correction.bias * moments.std)
        widths, widening = correction.widths(level), correction.widths(0.8).pointwise / gaussian_width(0.8)
    assert data.coords is not None
    one = data.replace(
        coords=data.coords.flatten(0, -2)[:1], point_shape=(), values=None, padding=None, rows=None
    )
    samples = reduced(sampler, data, how, progress)[1] if sampler else None
    prediction = regression_prediction(model, one, [(slice(None), moments)], widths, novelty, samples)
    if above is None:
        return prediction
    limit = torch.full((model.signature.channels,), float(above), dtype=torch.float64, device=model.device)
    # Every value of a logarithm's exponential lies above a limit that is not positive.
    limit = model.scaling.outputs(encode(limit, model.signature.output_columns)).cpu().nan_to_num(-math.inf)
    probability = torch.special.ndtr((moments.mean - limit).double() / (widening * moments.std))
    return Exceedance(**vars(prediction), probability=laid_out(model, one, probability))
