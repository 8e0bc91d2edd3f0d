"""A posterior's predictions of a goal's quantities, with the error bars that `predict` would give them."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Data
from pyro_ops.data.columns import encode
from pyro_ops.decisions.forecast import Forecast
from pyro_ops.decisions.goal import Goal, Quantity
from pyro_ops.decisions.optimising import Optimisation
from pyro_ops.decisions.reductions import reduced
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import DesignSpace, positions
from pyro_ops.posterior.calibration import gaussian_width
from pyro_ops.posterior.parts import Parts
from pyro_ops.posterior.reduced import Correction, without_points
from pyro_ops.predictors.blocks import moments_of
from pyro_ops.predictors.moments import Channels

_TINY = 1e-30  # the standard deviation of what is known exactly, so that it can be divided by
_NARROWEST = 0.1  # of the error bars, so that errors of zero cannot stop all exploring


def _for_typical_errors(factor: Channels, median: Channels) -> Channels:
    """An interval is sized by the worst errors. A batch that expected those everywhere would only explore."""
    return (median / gaussian_width(0.5)).nan_to_num(math.inf).clamp(_NARROWEST * factor, factor)


@dataclass(frozen=True)
class Forecasts:
    """A `Forecaster`. Each standard deviation is that which gives the interval at `level`."""

    posterior: Parts
    goal: Goal
    level: float
    seed: int
    joint: bool  # for choosing a batch: with the correlations between runs, and sized by the median error

    def problem(self, space: DesignSpace, source: Region | Data) -> Optimisation:
        return Optimisation(
            self.posterior.model, space, self.posterior.domain.simulated, self.goal, source, self
        )

    @property
    def _of_fields(self) -> bool:
        return math.prod(self.posterior.model.signature.point_shape) > 1

    @torch.no_grad()
    def __call__(self, data: Data) -> Forecast:
        quantities = self.goal.quantities
        # Every reduction of a scalar is the scalar.
        needed = [own.reduction and (own.reduction if self._of_fields else "max") for own in quantities]
        results = {how: self._of_results(data, how) for how in {*needed} if how}
        draws = max((parts[-1].shape[-1] for parts in results.values()), default=1)
        each = [
            [part[:, own.place] for part in results[how]] if how else self._of_input(data, own, draws)
            for own, how in zip(quantities, needed, strict=True)
        ]
        mean, std, noise, directions = (torch.stack(parts, 1) for parts in zip(*each, strict=True))
        mean = mean * torch.tensor([own.sign for own in quantities])
        return Forecast(mean.numpy(), std.clamp(min=_TINY).numpy(), noise.numpy(), directions.numpy())

    def _of_results(self, data: Data, how: str) -> list[Tensor]:
        """A forecast's parts for every channel."""
        if (posterior := self.posterior.for_reduction(how)) is not self.posterior:
            data = posterior.model.conform(without_points(data))
        errors, units = posterior.error_model, posterior.model.scaling.outputs
        predictor = posterior.predictor(None, self.seed, calibrated=False)
        if self._of_fields or self.joint:
            moments, draws = reduced(predictor, data, how)
        else:  # a scalar's moments may be exact, and a search would seek out the error of sampled ones
            moments = moments_of(predictor, data)
        directions: Float[Tensor, "runs channels draws"] = moments.mean[:, 0, :, None][..., :0]
        if self.joint:
            deviations = (draws - moments.mean)[:, :, 0].permute(1, 2, 0)
            directions = nn.functional.normalize(deviations, dim=2, eps=_TINY).nan_to_num(0)
        if self._of_fields and errors.reductions:
            correction = Correction.of(errors.reductions, how, errors.narrows)
            moments = moments._replace(mean=moments.mean + correction.bias * moments.std)
            widths, median = correction.widths(self.level), correction.sizes.nanmedian(0).values
        else:
            moments, widths, median = errors.rescaled(moments), errors.widths(self.level), errors.median_score
        factor = widths.pointwise / gaussian_width(self.level)
        if self.joint:
            factor = _for_typical_errors(factor, median)
        shift, scale = units.shift.cpu().double(), units.scale.cpu().double()
        stds = (scale * factor * variance[:, 0].sqrt() for variance in moments[1:])
        return [shift + scale * moments.mean[:, 0], *stds, directions]

    def _of_input(self, data: Data, quantity: Quantity, draws: int) -> list[Tensor]:
        values = positions(self.posterior.model, data.fields)[:, quantity.place, None]
        mean = encode(values, (quantity.column,))[:, 0]
        mean = mean - quantity.sign * (1e-13 * mean.abs() + 1e-20)  # so that an input on its limit meets it
        return [mean, torch.zeros_like(mean), torch.zeros_like(mean), torch.zeros(len(mean), draws)]
