"""Cross-validating a network, so that it can then be trained on every run.

The first fold chooses the noise, the prior and α, as validation functions do. Each later network is trained
anew and takes those over. So the later folds test the very procedure that gives the last network, which
leaves nothing out, and the errors of all the folds calibrate it.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.reductions import ReductionErrors
from pyro_ops.fitting import stages
from pyro_ops.fitting.alpha import measure_curvature
from pyro_ops.fitting.holdout import Split
from pyro_ops.fitting.state import FitState, Stage
from pyro_ops.fitting.svi import train
from pyro_ops.guides import MeanField
from pyro_ops.models.architecture import WEIGHTS, Architecture
from pyro_ops.posterior.scoring import REDUCING_DRAWS
from pyro_ops.predictors import Moments, moments_of, residuals

RunNumbers = Int[Tensor, " runs"]


class Fold(NamedTuple):
    seen: RunNumbers
    tested: RunNumbers


class NetworkFolds:
    """`state` has an untrained model, and every run as its training data. Folds are added one at a time.

    `prepare` is applied to each split.
    """

    def __init__(self, state: FitState, prepare: Stage = lambda state: state) -> None:
        self.state, self.data, self.prepare = state, state.split.train, prepare
        self.first: FitState | None = None
        self.folds: list[Fold] = []
        self.moments: list[Moments] = []
        self.reductions: list[ReductionErrors] = []

    def add(self, fold: Fold) -> None:
        tested, state = (
            self.data[fold.tested],
            self._trained(self.data[fold.seen], f"fold {len(self.folds) + 1}"),
        )
        if self.first is None:
            # The noise's training is short, and has one name in every model, so it has no checkpoint.
            run = replace(state.run, checkpoint=None)
            state = state.but(split=Split(state.split.train, tested, None), run=run)
            state = self.first = stages.size_error_bars(self.prepare(state)).but(run=self.state.run)
        elif state.run.interrupt.received:
            return
        else:
            state = self._with_first_error_bars(state)
        posterior = stages.assemble(state).posterior
        assert posterior is not None
        self.folds.append(fold)
        self.moments.append(moments_of(posterior.predictor(calibrated=False), tested))
        drawn = posterior.predictor(min(REDUCING_DRAWS, posterior.summary["draws"]), calibrated=False)
        self.reductions.append(ReductionErrors.measured(drawn, tested))

    @property
    def tested(self) -> RunNumbers:
        return torch.cat([fold.tested for fold in self.folds])

    @property
    def reduction_errors(self) -> ReductionErrors:
        each = (vars(own).values() for own in self.reductions)
        return ReductionErrors(*(torch.cat(parts, 1) for parts in zip(*each, strict=True)))

    def errors(self, folds: int | None = None) -> Float[Tensor, " channels"]:
        """The mean over the first folds' runs of their root-mean-square errors, in the outputs' units."""
        pairs = zip(self.folds[:folds], self.moments, strict=False)
        each = torch.cat(
            [residuals(self.state.model, self.data[fold.tested], own.mean) for fold, own in pairs]
        )
        return each.square().nanmean(1).sqrt().mean(0) * self.state.model.scaling.outputs.scale.cpu()

    def finished(self) -> FitState:
        """Trained on every run and calibrated. If that is interrupted, the first fold's network stands in."""
        assert self.first is not None
        state = self._trained(self.data, "every run")
        state = stages.assemble(
            self.first if state.run.interrupt.received else self._with_first_error_bars(state)
        )
        posterior, tested = state.posterior, self.data[self.tested]
        assert posterior is not None
        moments = Moments(*map(torch.cat, zip(*self.moments, strict=True)))
        posterior.calibrate_on_scores(
            residuals(state.model, tested, moments.mean).abs() / moments.std,
            self.reduction_errors,
            noise_share=moments.aleatoric_variance / moments.std.square(),
        )
        scores = posterior.regression_scores(tested, [(slice(None), moments)], 0.95)
        functions = {"train": len(state.split.train), "validation": 0, "calibration": 0}
        state = state.noting(validation=scores, cross_validation=scores, cross_validated=True)
        return state.noting(functions=functions, ridge_nmse=None).with_cautions(
            *stages.no_better_than_the_mean(scores)
        )

    def _trained(self, data: Data, name: str) -> FitState:
        state = self.state.but(model=self.state.model.copied(), split=Split(data, None, None))
        return train(self.prepare(state), f"{state.model.kind}, {name}")

    def _with_first_error_bars(self, state: FitState) -> FitState:
        first = self.first
        assert first is not None and isinstance(first.model, Architecture)
        model = first.model.copied()
        model.anchor = None
        guide = MeanField(model)
        guide.set_moments(WEIGHTS, *state.guide.moments(WEIGHTS))
        for site in first.guide.noise.sites:
            guide.set_moments(site, *first.guide.noise.moments(site))
        state = measure_curvature(first.but(model=model, guide=guide, split=state.split, losses=state.losses))
        state.guide.solve(state.model, state.alpha, state.schedule.prior_weight)
        return state
