"""The predictions that a posterior makes for given inputs."""

import math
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
from pyro_ops.guides import Draws, Guide
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior import cautions
from pyro_ops.posterior.calibration import LEVEL, gaussian_width
from pyro_ops.posterior.decisions import Decisions
from pyro_ops.posterior.embedding import Embedding
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.posterior.gradients import with_gradients
from pyro_ops.posterior.inference import MAX_DRAWS
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.posterior.prediction import (
    MeanPrediction,
    class_prediction,
    mean_prediction,
    regression_prediction,
)
from pyro_ops.posterior.reduced import reduced_prediction
from pyro_ops.posterior.rollout import Rollout, roll_out
from pyro_ops.predictors import each_draw, logit_draws, means_of, moment_blocks


class Predicting(Decisions):
    """The part of a `Posterior` that predicts. Any number of threads may call it at once."""

    def __init__(
        self,
        model: Surrogate,
        guide: Guide,
        novelty: Novelty,
        summary: dict[str, Any],
        data: Data | None = None,
    ) -> None:
        super().__init__(model, guide, summary, data)
        self._novelty = novelty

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
        above: float | None = None,
        mean_only: bool = False,
        calibrated: bool = True,
        seed: int = 0,
        progress: bool = False,
    ) -> Any:
        """A `Prediction`, or a classifier's `ClassPrediction`, for arrays or for a `Data`.

        Without `coords`, the points are those that the training functions shared. `draws` weight draws
        give the mean and spread. `samples` asks for that many whole-function draws, without noise.
        `reduce` is "max", "min" or "mean": it predicts that of each function and channel in place of the
        field, and with `above` also the `probability` that it exceeds that value.
        With `mean_only` the result holds `mean` and `novelty` alone.
        """
        require_count(MAX_DRAWS, samples=samples or None)
        if reduce is not None:
            self._require_regression("reduce", reduce)
        if above is not None and (reduce is None or math.isnan(above)):
            raise InputError(
                "above takes a number, and needs a value to compare; add --reduce max, min or mean"
            )
        if mean_only:
            self._require_regression("--mean-only")
            require_count(MAX_DRAWS, draws=draws)
            if samples or reduce:
                raise InputError("--samples and --reduce need the weights' draws; leave out --mean-only")
        model = self.model
        data = model.conform(self._asked(inputs, coords))
        if isinstance(self._sampler, Draws) and samples > self._sampler.draws:
            raise InputError(f"this posterior holds {self._sampler.draws} draws; ask for no more samples")
        novelty, widths = self._novelty(model, data), self._errors.widths(level, calibrated, data.points)
        for caution in self._cautions(data, novelty, level if calibrated and not mean_only else None):
            caution.warn()
        for caution in self._solver_cautions(data, draws, seed):
            caution.warn()
        if mean_only:
            return MeanPrediction(self._mean(data, draws, seed, progress).cpu().numpy(), novelty.numpy())
        rescaled = calibrated and reduce is None  # a reduction has a conformal factor of its own
        predictor = self.predictor(draws, seed, calibrated=rescaled)
        sampler = self.predictor(samples, seed, exactly=True, calibrated=rescaled) if samples else None
        if reduce is not None:
            if calibrated and self._errors.calibration and not self._errors.reductions:
                detail = "call calibrate with held-out functions, or fit again"
                Caution("uncalibrated", "this model file holds no calibration for reductions", detail).warn()
            errors = self._errors if calibrated else ErrorModel()
            return reduced_prediction(
                predictor, data, reduce, errors, level, above, novelty, sampler, progress
            )
        drawn = each_draw(sampler, data, progress) if sampler else None
        if model.classes:
            return class_prediction(logit_draws(predictor, data, progress), novelty, drawn)
        return regression_prediction(
            model, data, moment_blocks(predictor, data, progress), widths, novelty, drawn
        )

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
        data = self.model.conform(start)
        predictor = self.predictor(max(draws or self.summary["draws"], samples), seed)
        if samples > predictor.draws:
            raise InputError(f"this posterior holds {predictor.draws} draws; ask for no more samples")
        novelty, widths = self._novelty(self.model, data), self._errors.widths(level, True, data.points)
        known = self.summary["climate"]
        result = roll_out(predictor, data, steps, known, level, widths, novelty, samples, seed, progress)
        for caution in (*self._cautions(data, novelty, level), *result.cautions()):
            caution.warn()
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
        widening = self._errors.widths(LEVEL).pointwise / gaussian_width(LEVEL)
        return Embedding(self.predictor(draws, seed), coords, widening)

    def _cautions(
        self, data: Data, novelty: Float[Tensor, " functions"], level: float | None
    ) -> Iterator[Caution]:
        yield from cautions.of_inputs(novelty)
        yield from cautions.of_ranges(self.model, data, self._novelty)
        if not self.model.classes:
            yield from cautions.of_points(self.model, data)
            yield from cautions.of_band(self._errors.calibration, data, level) if level else ()
