"""The predictions that a posterior makes for given inputs."""

from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.arrays import as_tensor
from pyro_ops.data.trajectories import steps_of_runs, transitions
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, InputError, require_count
from pyro_ops.guides import Draws
from pyro_ops.posterior import cautions
from pyro_ops.posterior.calibration import LEVEL, gaussian_width
from pyro_ops.posterior.embedding import Embedding
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.posterior.gradients import with_gradients
from pyro_ops.posterior.limits import Limits, channel_limits, limit_cautions
from pyro_ops.posterior.parts import MAX_DRAWS, Parts
from pyro_ops.posterior.prediction import (
    MeanPrediction,
    PredictionWithResiduals,
    class_prediction,
    mean_prediction,
    regression_prediction,
)
from pyro_ops.posterior.reduced import reduced_prediction
from pyro_ops.posterior.residuals import checked_residuals, require_residuals
from pyro_ops.posterior.rollout import Rollout, roll_out
from pyro_ops.predictors import each_draw, logit_draws, means_of, moment_blocks
from pyro_ops.predictors.completions import with_gap_variance, with_gaps_drawn


class Predicting(Parts):
    """The methods of a `Posterior` that predict. Any number of threads may call them at once."""

    @plain_torch()
    def predict(
        self,
        inputs: Any,
        coords: Any = None,
        *,
        level: float = 0.95,
        draws: int | None = None,
        samples: int = 0,
        reduce: str | None = None,
        above: Limits | None = None,
        mean_only: bool = False,
        residuals: bool = False,
        calibrated: bool = True,
        seed: int = 0,
        progress: bool = False,
    ) -> Any:
        """A `Prediction`, or a classifier's `ClassPrediction`, for arrays or for a `Data`.

        Without `coords`, the points are those that the training functions shared. `draws` weight draws
        give the mean and spread. `samples` asks for that many whole-function draws, without noise.
        `reduce` is "max", "min" or "mean": it predicts that of each function and channel in place of the
        field, and with `above` also the `probability` that it exceeds that value, or each channel's own
        in a dict by name.
        With `mean_only` the result holds `mean` and `novelty` alone. With `residuals` it also holds what
        the mean leaves of each `Residual`, at that term's own points.
        """
        if residuals:
            require_residuals(self.model, self.summary, whole_field=not mean_only and reduce is None)
        require_count(MAX_DRAWS, samples=samples or None)
        if reduce is not None:
            self._require_regression("reduce", reduce)
        if above is not None and reduce is None:
            raise InputError("--above compares one number for each function; add --reduce max, min or mean")
        channels = self.model.signature.output_columns
        limits = None if above is None else channel_limits(above, channels)
        for caution in () if above is None else limit_cautions(above, channels):
            caution.warn()
        if mean_only:
            self._require_regression("--mean-only")
            require_count(MAX_DRAWS, draws=draws)
            if samples or reduce:
                raise InputError("--samples and --reduce need the weights' draws; leave out --mean-only")
            if level != 0.95 or not calibrated:
                option = "--level" if calibrated else "--no-calibrate"
                Caution("no-effect", f"{option} has no effect", "--mean-only gives no intervals").warn()
        model = self.model
        data = model.conform(self._asked(inputs, coords))
        if isinstance(guide := self.predictors.guide, Draws) and samples > guide.draws:
            raise InputError(f"this posterior holds {guide.draws} draws; ask for no more samples")
        novelty, widths = (
            self.domain.novelty(model, data),
            self.error_model.widths(level, calibrated, data.points),
        )
        for caution in self.cautions_for(data, novelty, level if calibrated and not mean_only else None):
            caution.warn()
        if self.predictors.refinement:
            for caution in self.predictors.solver_cautions(self.predictor(draws, seed), seed, data):
                caution.warn()
        self._warn_of_unobserved(data, f"the {reduce} leaves them out" if reduce else "they are NaN")
        self._repeat_cautions(cautions.OF_READING_OR_SCREENING)
        if mean_only:
            return MeanPrediction(self._mean(data, draws, seed, progress).cpu().numpy(), novelty.numpy())
        rescaled = calibrated and reduce is None  # a reduction has a conformal factor of its own
        predictor = self.predictor(draws, seed, calibrated=rescaled)
        sampler = self.predictor(samples, seed, exactly=True, calibrated=rescaled) if samples else None
        if reduce is not None:
            if calibrated and self.error_model.calibration and not self.error_model.reductions:
                detail = "call calibrate with held-out functions, or fit again"
                Caution("uncalibrated", "this model file holds no calibration for reductions", detail).warn()
            errors = self.error_model if calibrated else ErrorModel()
            return reduced_prediction(
                predictor, data, reduce, errors, level, limits, novelty, sampler, progress
            )
        drawn = with_gaps_drawn(sampler, data, each_draw(sampler, data, progress), seed) if sampler else None
        if model.classes:
            return class_prediction(logit_draws(predictor, data, progress), novelty, drawn)
        blocks = moment_blocks(predictor, data, progress)
        if data.unread is not None:
            blocks = ((rows, with_gap_variance(predictor, data[rows], own)) for rows, own in blocks)
        prediction = regression_prediction(model, data, blocks, widths, novelty, drawn)
        if residuals:
            return PredictionWithResiduals(**vars(prediction), residuals=checked_residuals(predictor, data))
        return prediction

    @plain_torch()
    def mean(self, inputs: Any, coords: Any = None) -> Any:
        """The `mean` of `predict`, with no error bars and no warnings, for an optimiser's inner loop.

        Tensors give a tensor, which is differentiable in `inputs`. Anything else gives a NumPy array.
        """
        self._require_regression("mean")
        if isinstance(coords, Tensor) and coords.requires_grad:
            raise InputError("mean is differentiable in its inputs alone; give coords.detach()")
        asked = self._asked(inputs, coords)
        live = with_gradients(asked, inputs)
        mean = self._mean(
            self.model.conform(asked if live is None else live), differentiable=live is not None
        )
        return mean.cpu().numpy() if live is None else mean.to(live.fields[0].device)

    def _mean(
        self,
        data: Data,
        draws: int | None = None,
        seed: int = 0,
        progress: bool = False,
        differentiable: bool = False,
    ) -> Tensor:
        predictor = self.predictor(1, exactly=True)
        if not predictor.exact_mean:
            predictor = self.predictor(draws, seed)
        with torch.set_grad_enabled(differentiable and torch.is_grad_enabled()):
            return mean_prediction(self.model, data, means_of(predictor, data, progress))

    @plain_torch()
    def rollout(
        self,
        start: Any,
        steps: int,
        *,
        inputs: Any = None,
        level: float = 0.95,
        draws: int | None = None,
        samples: int = 0,
        seed: int = 0,
        progress: bool = False,
    ) -> Rollout:
        """Predict the `steps` frames that follow `start`, for a model that was fitted to `transitions`.

        `start` is a frame for each run, `(runs, points…)`, with the runs' `inputs` if they have any; or
        `transitions` of whole runs, whose first frames are taken. `samples` asks for that many whole runs.
        """
        self.require_stepping()
        require_count(MAX_DRAWS, steps=steps, samples=samples or None)
        if not isinstance(start, Data):
            start = transitions(as_tensor("start", start)[:, None], inputs)
        if start.runs is not None:
            start = start[torch.stack([rows[0] for rows in steps_of_runs(start)])]
        if self.domain.unobserved:
            raise InputError(
                "some points have no value in any training run, so a predicted frame cannot be the next"
                " step's input; fit to frames that are whole"
            )
        data = self.model.conform(start)
        predictor = self.predictor(max(draws or self.summary["draws"], samples), seed)
        if samples > predictor.draws:
            raise InputError(f"this posterior holds {predictor.draws} draws; ask for no more samples")
        novelty, widths = (
            self.domain.novelty(self.model, data),
            self.error_model.widths(level, True, data.points),
        )
        known = self.summary["climate"]
        result = roll_out(predictor, data, steps, known, level, widths, novelty, samples, seed, progress)
        for caution in (*self.cautions_for(data, novelty, level), *result.cautions()):
            caution.warn()
        self._repeat_cautions(cautions.OF_READING_OR_SCREENING)
        return result

    def require_stepping(self) -> None:
        if "climate" not in self.summary:
            raise InputError("this model does not step through time; fit one with --trajectories")

    @plain_torch()
    def embed(self, coords: Any = None, *, draws: int | None = None, seed: int = 0) -> Embedding:
        """The prediction at `coords` as a differentiable function from inputs to a Pyro distribution.

        The same `draws` weight draws serve every call, so that a sampler sees one smooth density.
        """
        if self.model.classes:
            raise InputError("a classifier has no Gaussian prediction to embed; this is for a regression")
        widening = self.error_model.widths(LEVEL).pointwise / gaussian_width(LEVEL)
        embedding = Embedding(self.predictor(draws, seed), coords, widening)
        self._warn_of_unobserved(
            embedding.points, "the distribution leaves them out, as its `observed` shows"
        )
        self._repeat_cautions()
        return embedding

    def cautions_for(
        self, data: Data, novelty: Float[Tensor, " functions"], level: float | None
    ) -> Iterator[Caution]:
        """Warnings about conformed inputs, and about a band at `level`."""
        yield from self.domain.cautions(self.model, data, novelty)
        if level and not self.model.classes:
            yield from cautions.of_band(self.error_model.calibration, data, level)
