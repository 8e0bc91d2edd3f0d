"""Comparing a posterior's predictions with outputs that are known."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pyro_ops.data import Data
from pyro_ops.data.columns import logged
from pyro_ops.data.screening import screened
from pyro_ops.decisions.reductions import ReductionErrors
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError
from pyro_ops.metrics import RegressionScores, auroc, classification_scores
from pyro_ops.posterior import cautions
from pyro_ops.posterior.calibration import gaussian_width
from pyro_ops.posterior.parts import Parts
from pyro_ops.posterior.prediction import class_prediction
from pyro_ops.predictors import Moments, logit_draws, moment_blocks, moments_of, residuals
from pyro_ops.predictors.completions import calibration_std, gap_variance, with_gap_variance
from pyro_ops.predictors.moments import Field

_REDUCING_FUNCTIONS, REDUCING_DRAWS = 60, 24  # that calibrate the reductions


class Scoring(Parts):
    """The methods of a `Posterior` that calibrate and evaluate."""

    @plain_torch()
    def calibrate(self, data: Data) -> None:
        """Set the intervals and bands, from functions that played no part in training or validation."""
        if self.model.classes:
            raise InputError("a classifier has no intervals to calibrate")
        data = screened(self.model.observed(data), self.model.scaling.outputs)
        moments = moments_of(self.predictor(calibrated=False), data)
        predictor = self.predictor(min(REDUCING_DRAWS, self.summary["draws"]), calibrated=False)
        errors, std = residuals(self.model, data, moments.mean), moments.std
        if data.unread is not None:
            std = calibration_std(errors, std, gap_variance(predictor, data))
        self.calibrate_on_scores(
            errors.abs() / std,
            ReductionErrors.measured(predictor, data[:_REDUCING_FUNCTIONS]),
            noise_share=moments.aleatoric_variance / moments.std.square(),
        )

    def calibrate_on_scores(
        self,
        scores: Field,
        reductions: ReductionErrors | None,
        *,
        narrow: bool = True,
        noise_share: Field | float = 0.0,
    ) -> None:
        """See `ErrorModel.calibrated`. `noise_share` matters only if the user gave the noise or α."""
        given_noise = getattr(self.model.likelihood, "fixed", None) is not None
        self.error_model = self.error_model.calibrated(scores, reductions, narrow, given_noise, noise_share)
        assert self.error_model.calibration is not None
        names, factors = self.model.signature.channel_names, self.error_model.calibration.factor()
        self.summary["conformal_factor"] = dict(zip(names, factors.tolist(), strict=True))

    @plain_torch()
    def evaluate(
        self,
        data: Data,
        *,
        level: float = 0.95,
        draws: int | None = None,
        shifted: Data | None = None,
        progress: bool = False,
    ) -> dict[str, Any]:
        """Score the predictions for `data`. With `shifted` inputs, also how well they are told apart."""
        model, given = self.model, self.model.observed(data)
        predictor = self.predictor(draws, calibrated=False)
        data = screened(given, model.scaling.outputs)
        assert data.values is not None
        for caution in (
            *cautions.of_extent(model, data),
            *self.predictors.solver_cautions(predictor, 0, data),
        ):
            caution.warn()
        if (unobserved := self.domain.unobserved) and (
            unobserved.at(model, data) & ~data.values.isnan().cpu()
        ).any():
            self._warn_of_unobserved(data, "they are not scored")
        self._repeat_cautions(cautions.OF_READING_OR_SCREENING)

        def alarms(data: Data) -> dict[str, np.ndarray]:
            novelty = self.domain.novelty(model, data)
            if not model.classes:
                return {"novelty": novelty.numpy()}
            return vars(class_prediction(logit_draws(predictor, data, progress), novelty, None))

        own = alarms(data)
        if model.classes:
            assert data.labels is not None
            result = classification_scores(own["probs"], data.labels.cpu().numpy())
            result |= {name: float(own[name].mean()) for name in ("entropy", "mutual_information")}
            result["functions"] = len(data)
        else:
            result = self.regression_scores(data, moment_blocks(predictor, data, progress), level)
        if len(data) < len(given):
            result["left_out"] = len(given) - len(data)
        result["novel_fraction"] = float((own["novelty"] > 1).mean())
        if shifted is not None:
            other = alarms(model.conform(shifted))
            result |= {
                f"{name}_auroc": auroc(own[name], other[name])
                for name in own
                if name not in ("probs", "samples")
            }
        return result

    def regression_scores(
        self, data: Data, blocks: Iterable[tuple[slice, Moments]], level: float
    ) -> dict[str, Any]:
        """`blocks` are uncalibrated."""
        model = self.model
        assert data.values is not None
        scores, units = RegressionScores(logged(data.output_columns)), model.scaling.outputs
        widths = self.error_model.widths(level, True, data.points)
        shift, scale = units.shift.cpu(), units.scale.cpu()
        for rows, moments in blocks:
            rescaled = self.error_model.rescaled(moments)
            if data.unread is not None:
                predictor, own = self.predictor(calibrated=False), data[rows]
                moments, rescaled = (with_gap_variance(predictor, own, each) for each in (moments, rescaled))
            std = rescaled.std
            gaussian = gaussian_width(level) * moments.std / std
            truth, mean = data.values[rows].cpu(), shift + scale * moments.mean
            scores.add(truth, mean, scale * std, widths.pointwise, gaussian, widths.band)
        shared = data.coords is not None and data.coords.ndim == 2
        result: dict[str, Any] = scores.summary(model.signature.channel_names, shared) | {"level": level}
        if widths.band.isinf().any():
            for scored in (result, *result["channels"].values()):
                scored["band_coverage"] = None
        return result
