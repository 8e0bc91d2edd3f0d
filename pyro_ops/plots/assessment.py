"""The numbers behind a regression's figures, gathered without holding every prediction at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float

from pyro_ops.data import Data
from pyro_ops.data.columns import decode, decoded_std, logged
from pyro_ops.errors import InputError
from pyro_ops.posterior import Posterior
from pyro_ops.predictors import Predictor, moment_blocks, moments_of, residuals
from pyro_ops.predictors.completions import with_gap_variance

LEVELS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99)
Values = Float[np.ndarray, "*functions points channels"]


def regression_data(posterior: Posterior, data: Data) -> Data:
    if posterior.model.classes:
        raise InputError("a classifier has no intervals to draw; use plots.reliability")
    return posterior.model.observed(data)


@dataclass(frozen=True)
class Assessment:
    """Errors are in units of each channel's spread in training. NaN marks a function observed nowhere."""

    errors: Float[np.ndarray, " functions"]  # root mean square
    observed: Float[np.ndarray, "functions channels"]  # how many points
    covered: Float[np.ndarray, "functions channels"]  # how many of those the interval holds
    curves: dict[str, Float[np.ndarray, " levels"]]  # coverage at each of LEVELS

    @classmethod
    def of(
        cls, posterior: Posterior, data: Data, predictor: Predictor, level: float, progress: bool = False
    ) -> Self:
        """`predictor` is uncalibrated."""
        error_model = posterior.error_model
        kinds = {"calibrated": True} if error_model.calibration else {}
        widths = {
            name: [error_model.widths(each, calibrated).pointwise for each in LEVELS]
            for name, calibrated in (kinds | {"uncalibrated": False}).items()
        }
        own_width = error_model.widths(level).pointwise
        inside = dict.fromkeys(widths, torch.zeros(()))
        blocks = []
        for rows, moments in moment_blocks(predictor, data, progress):
            error = residuals(posterior.model, data[rows], moments.mean).abs()
            each = {"calibrated": error_model.rescaled(moments), "uncalibrated": moments}
            scores = {
                name: error / with_gap_variance(predictor, data[rows], own).std for name, own in each.items()
            }
            rms = error.double().square().flatten(1).nanmean(1).sqrt()
            blocks.append((rms, (~error.isnan()).sum(1), (scores["calibrated"] <= own_width).sum(1)))
            for name, ladder in widths.items():
                counts = [(scores[name] <= width).sum(1).sum(0) for width in ladder]
                inside[name] = inside[name] + torch.stack(counts).double()
        errors, observed, covered = (torch.cat(parts).double() for parts in zip(*blocks, strict=True))
        if not observed.any():
            raise InputError(
                "every output is NaN, so there is nothing to compare with; give observed outputs"
            )
        curves = {name: (counts / observed.sum(0)).nanmean(1).numpy() for name, counts in inside.items()}
        return cls(errors.numpy(), observed.numpy(), covered.numpy(), curves)


@dataclass(frozen=True)
class Predicted:
    """Some functions' predictions beside their truth, in the user's units. Padding is NaN."""

    truth: Values
    mean: Values
    std: Values
    interval: Float[np.ndarray, "*functions points channels 2"]  # its limits, less the mean
    band: Float[np.ndarray, "*functions points channels 2"]
    log: Bool[np.ndarray, "*functions points channels"]  # whether the logarithm was fitted

    @classmethod
    def of(cls, posterior: Posterior, data: Data, predictor: Predictor, level: float) -> Self:
        """`predictor` is uncalibrated."""
        moments, units = (
            with_gap_variance(predictor, data, posterior.error_model.rescaled(moments_of(predictor, data))),
            posterior.model.scaling.outputs,
        )
        mean, std = units.shift.cpu() + units.scale.cpu() * moments.mean, units.scale.cpu() * moments.std
        if data.padding is not None:
            mean = mean.masked_fill(data.padding.cpu()[..., None], torch.nan)
        assert data.values is not None
        columns = data.output_columns
        truth, centre = decode(data.values.cpu().double(), columns), decode(mean, columns)
        limits = [
            torch.stack([decode(mean + sign * width * std, columns) - centre for sign in (-1, 1)], -1)
            for width in posterior.error_model.widths(level, True, data.points)
        ]
        arrays = (truth, centre, decoded_std(mean, std, columns), *limits, logged(columns).expand(mean.shape))
        return cls(*(array.numpy() for array in arrays))

    def __getitem__(self, index: tuple[int | slice, ...]) -> Self:
        return type(self)(*(array[index] for array in vars(self).values()))
