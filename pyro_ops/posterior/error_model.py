"""The error model: how the posterior's variance becomes the variance of a prediction.

For each channel, with v the posterior's variance at its α and σ² the likelihood's,

    variance = k² · (b · σ² + a · v + c).

Every coefficient is the smallest at which the Gaussian 95% interval covers functions that were not trained
on. That is a quantile (`covering_quantile`), and so it minimises the pinball loss, which is a proper score.

- a, b and c come from the validation functions, and stay at 1, 1 and 0 unless the intervals cover too little
  by more than chance. Then a grows if the guide comes from the curvature, whose v has the error's shape, and
  otherwise b does. With too few functions to hold any out, c is the variance of the outputs themselves.
  It is not fitted otherwise, since what it took from a · v would no longer grow on unfamiliar inputs.
- k, the conformal factor, comes from the calibration functions. `calibrated=False` leaves it out.

`std` is the root of that variance, and the 95% interval is mean ± 1.96 std. Draws are moved away from the
mean by k √a, so samples, reductions, sensitivities, `embed`, roll-outs and ONNX all carry the same variance.
Intervals at other levels, and bands, are other quantiles of the same errors (`Calibration`).

`epistemic_std` is k √(a v), and `aleatoric_std` is the rest. But what the user gave to `fit` is kept:

- With α given, `epistemic_std` is √v, and the remaining (k² a − 1) · v, if positive, counts as aleatoric.
- With the noise given, k does not multiply σ².

Where that leaves the variance unable to match the errors, the interval still does, and is not 1.96 std.

The maximum, minimum or mean of a field is predicted from the draws without k, and has its own k and a bias.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.decisions.reductions import ReductionErrors
from pyro_ops.errors import InputError
from pyro_ops.posterior.calibration import LEVEL, Calibration, covering_quantile, gaussian_width
from pyro_ops.posterior.left_out import LeftOut
from pyro_ops.predictors.moments import Adjustment, Channels, Field, Moments

_MIN_FACTOR = 1e-6  # below it the errors are rounding, as in a constant channel, and cannot size a variance
_MAX_SHORTFALL = 1e12
_PARTS: dict[str, Any] = {
    "adjustment": Adjustment,
    "calibration": Calibration,
    "left_out": LeftOut,
    "reductions": ReductionErrors,
    "rescaling": Adjustment,
}


class Widths(NamedTuple):
    """Half-widths, in predicted standard deviations."""

    pointwise: Float[Tensor, " #channels"]
    band: Float[Tensor, " #channels"]

    @classmethod
    def gaussian(cls, level: float) -> "Widths":
        return cls(*torch.tensor([[gaussian_width(level)], [math.inf]], dtype=torch.float32))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as in 0.95, not {level!r}")


def covering_factor(errors: Field, variance: Field, other: Tensor, level: float = LEVEL) -> Channels:
    """The f at which Gaussian intervals of variance `other` + f · `variance` cover `level` of new errors."""
    needed = ((errors.double() / gaussian_width(level)).square() - other) / variance.double().clamp(min=1e-40)
    functions = int((~errors.isnan()).flatten(1).any(1).sum())
    return covering_quantile(needed.flatten(0, 1), level, functions).nan_to_num(1.0)


def fitted_adjustment(errors: Field, moments: Moments, term: str) -> Adjustment | None:
    """Widen one term, which is a coefficient of `Adjustment`, in the channels that are covered too little."""
    inside = torch.where(errors.isnan(), torch.nan, errors.abs() <= gaussian_width(LEVEL) * moments.std)
    # A function's errors move together, so the sample is of functions.
    each = inside.nanmean(1)
    coverage, functions = each.nanmean(0), (~each.isnan()).sum(0)
    # A share whose mean is LEVEL has at most the variance of a Bernoulli variable with that mean.
    scatter = (each - coverage).square().nansum(0) / (functions - 1).clamp(min=1)
    short = coverage + 2 * (scatter.clamp(max=LEVEL * (1 - LEVEL)) / functions).sqrt() < LEVEL
    variances = moments[:0:-1] if term == "noise" else moments[1:]
    factor = covering_factor(errors, *variances).clamp(1, _MAX_SHORTFALL)
    factor = torch.where(short & (variances[0] > 0).flatten(0, 1).any(0), factor, 1)
    return Adjustment.of(**{term: factor - float(term == "excess")}) if (factor > 1).any() else None


@dataclass(frozen=True)
class ErrorModel:
    """A value: calibrating gives a new one. The empty one reports the posterior as it is."""

    adjustment: Adjustment | None = None  # a, b and c
    alpha_given: bool = False
    calibration: Calibration | None = None  # of the errors, in standard deviations without k
    reductions: ReductionErrors | None = None
    # What k does to the variances. Files before format 3 have none: there it sets the intervals alone.
    rescaling: Adjustment | None = None
    left_out: LeftOut | None = None  # cross-validated predictions, without k

    def calibrated(
        self,
        scores: Field,
        reductions: ReductionErrors | None,
        narrow: bool = True,
        given_noise: bool = False,
        noise_share: Field | float = 0.0,
    ) -> "ErrorModel":
        """`scores` are |error|/std without k, and `noise_share` is the aleatoric share of that variance.

        Without `narrow`, the scores may widen the Gaussian intervals but never narrow them.
        """
        if not narrow:
            # Scaled up whole, so that the band keeps its proportion to the interval.
            scores = scores / Calibration.from_scores(scores).factor().clamp(_MIN_FACTOR, 1)
        calibration = Calibration.from_scores(scores, narrow)
        square = torch.where((factor := calibration.factor()) > _MIN_FACTOR, factor, 1).square()
        rescaling = Adjustment.of(epistemic=square, noise=torch.ones_like(square) if given_noise else square)
        if self.alpha_given:
            # Calibration may remove the excess variance, but never narrows the posterior's own.
            own = self.adjustment.excess if self.adjustment else 0
            excess = (square - 1).maximum(-rescaling.noise * own)
            rescaling = rescaling._replace(epistemic=torch.ones_like(square), excess=excess)
        if given_noise or self.alpha_given:
            ratio = noise_share * rescaling.noise + (1 - noise_share) * rescaling.widening.square()
            calibration = Calibration.from_scores(scores * (square / ratio).sqrt(), narrow)
        calibration = replace(calibration, unit=square.sqrt())
        return replace(self, calibration=calibration, reductions=reductions, rescaling=rescaling)

    @property
    def narrows(self) -> bool:
        """Whether calibration may make an interval narrower than the Gaussian one."""
        return not self.calibration or self.calibration.narrows is None or bool(self.calibration.narrows)

    @property
    def median_score(self) -> Channels:
        """The held-out errors' median size in calibrated standard deviations, or NaN if there are none."""
        if not self.calibration:
            return torch.full((1,), math.nan)
        unit = 1 if self.calibration.unit is None else self.calibration.unit
        return self.calibration.quantiles.median(0).values / unit

    def adjustment_for(self, calibrated: bool) -> Adjustment | None:
        """What a predictor applies. It is the same object at every call, so predictors can be kept by it."""
        return self._with_factor if calibrated else self.adjustment

    @cached_property
    def _with_factor(self) -> Adjustment | None:
        if self.rescaling and self.adjustment:
            return self.rescaling.after(self.adjustment)
        return self.rescaling or self.adjustment

    def rescaled(self, uncalibrated: Moments) -> Moments:
        return self.rescaling(uncalibrated) if self.rescaling else uncalibrated

    def widths(self, level: float, calibrated: bool = True, points: int = 1) -> Widths:
        """The half-widths, in standard deviations of a predictor with the same `calibrated`."""
        require_level(level)
        if not (calibrated and self.calibration):
            return Widths.gaussian(level)
        pointwise = self.calibration.pointwise_width(level)
        band = pointwise.max().clamp(min=self.calibration.band_width(level, points))
        unit = 1 if self.calibration.unit is None else self.calibration.unit
        return Widths(pointwise / unit, band[None] / unit)

    def sections(self) -> dict[str, dict[str, Tensor]]:
        """As a model file holds it."""
        parts = {name: part for name in _PARTS if (part := getattr(self, name))}
        held = {
            name: own._asdict() if isinstance(own, Adjustment) else vars(own) for name, own in parts.items()
        }
        return held | {"error_model": {"alpha_given": torch.tensor(self.alpha_given)}}

    @classmethod
    def from_sections(cls, sections: dict[str, dict[str, Tensor]]) -> "ErrorModel":
        parts = {name: build(**sections[name]) for name, build in _PARTS.items() if name in sections}
        return cls(alpha_given=bool(sections["error_model"]["alpha_given"]), **parts)
