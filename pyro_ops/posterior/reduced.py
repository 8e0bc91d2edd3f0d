"""A prediction of each field's maximum, minimum or mean."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import encode
from pyro_ops.decisions.reductions import REDUCTIONS, RESOLUTION, ReductionErrors, reduced
from pyro_ops.posterior.calibration import Calibration, gaussian_width
from pyro_ops.posterior.prediction import Field, Prediction, Widths, laid_out, regression_prediction
from pyro_ops.predictors import Predictor

_MIN_FOR_BIAS = 10  # functions


@dataclass(frozen=True, repr=False, kw_only=True)
class Exceedance(Prediction):
    probability: Field  # that the reduction lies above the limit


def correction(errors: ReductionErrors, how: str) -> tuple[Float[Tensor, " channels"], Calibration]:
    """The bias, in standard deviations, and the calibration of what it leaves.

    The peak of a rough draw lies above that of the mean, and a smooth model rounds a sharp peak off, so
    a reduction's errors need not be centred. The bias is shrunk by its own standard error.
    """
    scores = errors.scores(how)
    bias = scores.nanmedian(0).values.nan_to_num(0) * (len(scores) >= _MIN_FOR_BIAS)
    variance = 3.5 * (scores - bias).square().nanmedian(0).values.nan_to_num(0) / len(scores)  # a median's
    bias = bias * (1 - variance / bias.square()).nan_to_num(0).clamp(min=0)
    # An error too small for single precision, as of a value fixed on a wall, must not narrow the interval.
    floor = 2 * RESOLUTION / errors.std[REDUCTIONS.index(how)]
    return bias, Calibration.from_scores((scores - bias).abs().maximum(floor)[:, None])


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
        bias, calibration = correction(errors, how)
        moments = moments._replace(mean=moments.mean + bias * moments.std)
        pointwise = calibration.pointwise_width(level)
        widths = Widths(pointwise, max(calibration.band_width(level), float(pointwise.max())))
        widening = calibration.pointwise_width(0.9) / gaussian_width(0.9)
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
