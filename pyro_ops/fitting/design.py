"""The stages that fit the kernel model: cross-validate, choose the blend and α, then train on every run."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.reductions import RESOLUTION, ReductionErrors
from pyro_ops.decisions.space import fingerprints
from pyro_ops.errors import InputError
from pyro_ops.fitting import cross_validation, stages
from pyro_ops.fitting.cross_validation import TUNING_STEPS, Errors
from pyro_ops.fitting.holdout import MIN_TO_SPLIT, Split, hold_out, time_series
from pyro_ops.fitting.readout import ReadoutTrainer
from pyro_ops.fitting.remainder import Remainder, covering_factor, noise_variance
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.guides.exact import Exact
from pyro_ops.likelihoods import LocationScale
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.models import KernelDeepONet
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.models.kernel import REMAINDER
from pyro_ops.models.runs import Runs
from pyro_ops.networks.kernel_branch import Decomposition
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.left_out import LeftOut
from pyro_ops.predictors import Moments, residuals
from pyro_ops.training.checkpoint import fingerprint

SVI_OPTIONS = ("batch", "particles", "prior_weight")  # of `fit`, which this model refuses
_TRAINING_OPTIONS = ("steps", "learning_rate", "max_seconds")
_MIN_POINTS = 16  # for the read-out; fewer are a list of results, where nothing can move
_GOOD_ENOUGH = 0.005  # of the outputs' variation: an error that the read-out does not reach
_MIN_NOISE = 0.02  # of the error at a typical point, since a likelihood needs some
_MAX_RUNS_DRAWN = 200


@stages.stages_for.register
def _stages(model: KernelDeepONet, request: Request) -> list[Stage]:
    if not isinstance(request.guide, str):
        return stages.stages_for.dispatch(object)(model, request)
    for name in sorted(request.schedule.keys() & set(SVI_OPTIONS)):
        raise InputError(
            f"the kernel model is solved exactly, so {name} does not apply;"
            " leave it out, or use --model read-out"
        )
    own = _KernelStages()
    fitting = [own.cross_validate, own.add_readout, own.size_error_bars, own.allow_for_few]
    return [_split, *fitting, stages.assemble, own.calibrate, stages.score, own.score]


def _split(state: FitState) -> FitState:
    """Nothing is held out unless the user asks, since cross-validation tests every run."""
    request, data = state.request, state.split.train
    parts = hold_out(data, request.validation or 0, False, len(data), request.split_seed)
    model = state.model.rebuilt(parts.train, blended=False).to(state.run.device)
    train, validation = parts.train.to(model.device), parts.validation and parts.validation.to(model.device)
    state = state.but(model=model, split=Split(train, validation, None)).doubting(*time_series(data))
    if checkpoint := state.run.checkpoint:
        settings = {"data": fingerprint(*parts[:2]), "seed": state.run.seed}
        checkpoint.open(settings | model.config() | asdict(state.schedule))
    return state


class _KernelStages:
    """Stages, and what they hand on to one another."""

    model: KernelDeepONet
    runs: Runs
    results: Decomposition
    errors: Errors
    by_fold: Errors
    variance: Float[Tensor, "runs points channels"]  # of each cross-validated prediction, without noise
    noise: Float[Tensor, " channels"]
    reductions: ReductionErrors

    def cross_validate(self, state: FitState) -> FitState:
        assert isinstance(state.model, KernelDeepONet)
        self.model = model = state.model
        self.runs = model.runs_of(state.split.train)
        kernels = len(self.runs.parameters) ** 2 * (model.signature.channels + self.runs.parameters.shape[1])
        state.run.threads.suit(kernels + self.runs.results.numel())
        self.results = Decomposition.of(self.runs.results, model.rank)
        model.condition(self.runs, self.results, TUNING_STEPS)
        self.errors, self.by_fold = cross_validation.kernel_errors(model, self.runs, self.results, state.run)
        return state

    def add_readout(self, state: FitState) -> FitState:
        model, runs, data, asked = self.model, self.runs, state.split.train, self.model.options["readout"]
        relative = self.errors.residuals.square().mean((0, 1)) / runs.results.var(0, correction=0).mean(0)
        may_win = data.points >= _MIN_POINTS and (relative[model.scaling.varies > 0] > _GOOD_ENOUGH**2).any()
        if not (asked or (asked is None and may_win and len(runs.parameters) >= MIN_TO_SPLIT)):
            return state.ignoring("the kernels are solved, and no read-out is trained", *_TRAINING_OPTIONS)
        state.run.threads.suit(0)  # the read-out's steps are small
        trainer = ReadoutTrainer(state, data[runs.first], runs.results)
        if not (blend := cross_validation.blend(model, runs, self.by_fold, trainer)):
            model.share.zero_()
            return state
        every = torch.arange(len(runs.parameters), device=model.device)
        earlier = state.request.start.predictors.guide.centre().get(WEIGHTS) if state.request.start else None
        begun = blend.weights if earlier is None else earlier[0].to(model.device)
        weights, losses = trainer.train("read-out, every run", every, begun, 1.0, 0.2)
        self.model = blended = model.rebuilt(data, blended=True).to(model.device)
        blended.condition(runs, self.results, TUNING_STEPS)
        blended.correct(runs, trainer.residuals(weights), TUNING_STEPS // 2)
        blended.share, blended.solution[WEIGHTS], self.errors = blend.share, weights, blend.errors
        return state.but(model=blended, losses=losses)

    def size_error_bars(self, state: FitState) -> FitState:
        model, runs, errors, data = self.model, self.runs, self.errors, state.split.train
        likelihood, count = model.likelihood, len(runs.parameters)
        assert isinstance(likelihood, LocationScale)
        given = likelihood.fixed
        noise = noise_variance(model, data, runs, errors) if given is None else given.double().square()
        unresolved = (model.branch.nugget - noise).clamp(min=0)
        remainder = Remainder.of(runs, errors, unresolved, noise)
        variance = remainder.variance()
        factors = covering_factor(
            runs.results, errors.residuals, variance, noise / runs.repeats[:, None, None]
        )
        # Each channel gets a prior scale, and α is what they have in common.
        common = float(factors[model.scaling.varies > 0].log().mean().exp().nan_to_num(1.0))
        alpha = state.request.alpha or float(f"{1 / common:.3g}")
        factors = factors / common / alpha
        model.unresolved, model.focus = unresolved.float(), remainder.focus.float()
        model.set_modes(REMAINDER, remainder.modes(model.rank))
        guide = Exact(model)
        guide.scale.copy_(factors.sqrt().view(-1, 1, 1))
        self.variance = variance * factors
        noisy = (noise / errors.residuals.square().mean((0, 1))).nan_to_num(0, 0).clamp(max=1).tolist()
        state = state.noting(noise_share=dict(zip(data.channel_names, noisy, strict=True)))
        if given is None:
            typical = self.variance.flatten(0, 1).median(0).values
            noise = noise.maximum(_MIN_NOISE**2 * typical).clamp(min=(RESOLUTION / 2) ** 2)
            level = noise.log().float() / 2
            likelihood.pin_level(level, torch.full_like(level, (2 * count * data.points) ** -0.5))
            guide.set_moments(LEVEL, level)
        self.noise = noise
        self.reductions = ReductionErrors.of(model, self._drawn(data, remainder, factors))
        shares = dict(zip(data.channel_names, model.share.tolist(), strict=True))
        state = state.noting(alpha=alpha, alpha_chosen=not state.request.alpha, readout_share=shares)
        return state.but(guide=guide)

    def allow_for_few(self, state: FitState) -> FitState:
        if len(self.runs.parameters) >= MIN_TO_SPLIT:
            return state
        return stages.allow_for_few(state)

    def _drawn(
        self, data: Data, remainder: Remainder, factors: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        assert data.values is not None
        for run in range(0, len(self.runs.first), -(-len(self.runs.first) // _MAX_RUNS_DRAWN)):
            observed = self.model.scaling.outputs(data.values[self.runs.first[run]])
            draws = (
                self.runs.results[run] - self.errors.residuals[run] + factors.sqrt() * remainder.draws(run)
            )
            yield observed[None], draws[:, None].float(), self.noise.float()

    def _moments(self, posterior: Posterior) -> Moments:
        """Each training function's cross-validated prediction."""
        mean = self.runs.results - self.errors.residuals
        noise = self.noise.cpu() + (prior.constant if (prior := posterior.error_model.adjustment) else 0)
        mean, variance = (part[self.runs.of_each].float().cpu() for part in (mean, self.variance))
        return Moments(mean, variance, noise.float().expand_as(mean))

    def calibrate(self, state: FitState) -> FitState:
        assert state.posterior is not None
        if state.request.calibrate and len(self.runs.parameters) >= MIN_TO_SPLIT:
            moments = self._moments(state.posterior)
            scores = (
                residuals(self.model, state.split.train, moments.mean).abs().clamp(min=RESOLUTION / 2)
                / moments.std
            )
            first, shares = self.runs.first.cpu(), moments.aleatoric_variance / moments.std.square()
            state.posterior.calibrate_on_scores(scores[first], self.reductions, noise_share=shares[first])
        return state

    def score(self, state: FitState) -> FitState:
        posterior, data = state.posterior, state.split.train
        assert posterior is not None
        moments, first = self._moments(posterior), self.runs.first.cpu()
        prints = fingerprints(self.model, data[first].fields).float()
        left_out = LeftOut(prints, moments.mean[first], moments.epistemic_variance[first])
        posterior = posterior.with_parts(error_model=replace(posterior.error_model, left_out=left_out))
        scores = posterior.regression_scores(data, [(slice(None), moments)], 0.95)
        state = state.but(posterior=posterior).noting(cross_validation=scores)
        if state.split.validation:
            return state
        state = state.noting(validation=scores, cross_validated=True, ridge_nmse=None)
        return state.doubting(*stages.no_better_than_the_mean(scores))
