"""The kernel model's posterior given a design study, and its cross-validated errors."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.fitting.cross_validation import (
    TUNING_STEPS,
    Errors,
    KernelErrors,
    Test,
    blend,
    others,
    power,
    retuned,
    tests_of,
)
from pyro_ops.fitting.folds import Design
from pyro_ops.fitting.holdout import MIN_TO_SPLIT
from pyro_ops.fitting.readout import ReadoutTrainer
from pyro_ops.fitting.state import FitState
from pyro_ops.likelihoods import Latents
from pyro_ops.models import KernelDeepONet
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.models.kernel import BRANCH
from pyro_ops.models.runs import Runs
from pyro_ops.networks import kernel_posterior, kernels, levels
from pyro_ops.networks.kernel_branch import Decomposition
from pyro_ops.training.loop import Run

_MIN_POINTS = 16  # for the read-out; fewer are a list of results, where nothing can move
_GOOD_ENOUGH = 0.005  # of the outputs' variation: an error that the read-out does not reach


@dataclass(frozen=True)
class Study:
    model: KernelDeepONet
    runs: Runs
    results: Decomposition
    design: Design
    draws: Latents  # of the hyperparameters' sites, and of the branch's given each
    nugget: Float[Tensor, " channels"]
    errors: Errors  # of runs left out alone, or by whole levels if the design has them
    folds: list[tuple[Test, kernels.Hyperparameters]]  # each with hyperparameters tuned without it
    gain: Float[Tensor, " #channels"]  # the blend's squared error over the kernels'
    losses: Float[np.ndarray, " steps"] = field(default_factory=lambda: np.zeros(0))

    @property
    def least_factor(self) -> Float[Tensor, " #channels"]:
        """On the kernels' variance. Runs that are left out may widen it, but are too few to narrow it.

        The kernels know nothing of the read-out, so its gain counts, where those runs are like new ones.
        """
        return self.gain if self.design.scattered else torch.ones_like(self.gain)

    def errors_by_fold(self) -> Errors:
        """The kernels' errors with whole folds left out. A level that is hidden lies between the others."""
        model, runs, hyper = self.model, self.runs, self.model.hyperparameters(self.draws)
        left_out = KernelErrors.validated(model.branch, hyper, self.results, self.folds, together=True)
        residuals, variances = left_out.errors(model.branch, runs.results, self.results)
        sizes = levels.Sizes(model.between_levels, model.interactions)
        for (tested, hidden), _ in self.folds:
            floor = levels.Floor(runs.parameters, sizes, others(runs, hidden))
            variances[tested] = variances[tested].maximum(floor(runs.parameters[tested]))
        return Errors(residuals, variances)

    def wants_readout(self, data: Data) -> bool:
        if (asked := self.model.options["readout"]) is not None:
            return asked
        relative = power(self.errors.residuals) / self.runs.results.var(0, correction=0).mean(0)
        may_win = (relative[self.model.scaling.varies > 0] > _GOOD_ENOUGH**2).any()
        return bool(may_win) and data.points >= _MIN_POINTS and len(self.runs.first) >= MIN_TO_SPLIT


def _sample(targets: kernel_posterior.Targets, mode: kernel_posterior.Latents, run: Run) -> Tensor:
    """The chains' draws. If they are interrupted before they have any, the mode stands in."""
    chains, draws = kernel_posterior.chains(targets, mode, torch.Generator().manual_seed(run.seed)), []
    shown = tqdm(chains, "sampling kernels", kernel_posterior.STEPS, False, disable=not run.progress, delay=3)
    for positions in shown:
        draws += positions
        run.threads.follow_load()
        if run.interrupt.received:
            break
    return torch.stack(draws or [mode]).float()


def sampled(state: FitState) -> Study:
    """The kernels alone."""
    model = state.model
    assert isinstance(model, KernelDeepONet)
    runs, branch = model.runs_of(state.split.train), model.branch
    entries = len(runs.first) ** 2 * (model.signature.channels + runs.parameters.shape[1])
    state.run.threads.suit(entries + runs.results.numel())
    results, design = Decomposition.of(runs.results, model.rank), Design(runs.parameters, state.split.train)
    mode = model.condition(runs, results, TUNING_STEPS).double()
    targets = branch.targets(runs.parameters, runs.repeats, results)
    chain = _sample(targets.thinned(branch.most_runs), mode, state.run)
    draws = model.by_site(chain[torch.linspace(0, len(chain) - 1, model.kernel_draws).round().long()])
    hyper, folds = model.hyperparameters(draws), []
    draws[BRANCH] = branch.whitened(hyper, targets).float()

    tests = tests_of(design, model.device)
    for test in tqdm(tests, "cross-validating", disable=not state.run.progress, delay=3, leave=False):
        state.run.threads.follow_load()
        seen, stopped = others(runs, test.hidden), state.run.interrupt.received
        folds.append((test, branch.hyper if stopped else retuned(targets, mode, seen, branch.most_runs)))
    left_out = KernelErrors.validated(branch, hyper, results, folds, together=False)
    branch.member_weights = left_out.member_weights(branch, results)
    processes = branch.processes(draws[BRANCH], results.modes, hyper)
    model.between_levels, model.interactions = levels.Sizes.of(
        runs.parameters,
        lambda new: processes.mean(new) * processes.energies.sqrt(),
        processes.energies.sum(1),
    )
    errors = left_out.errors(branch, runs.results, results)
    study = Study(model, runs, results, design, draws, processes.nugget, errors, folds, mode.new_ones(1))
    return replace(study, errors=study.errors_by_fold()) if design.levels_to_hold_out else study


def with_readout(state: FitState, study: Study) -> Study:
    """The blend, trained on every run; or the kernels alone, if cross-validation prefers them."""
    model, runs, data = study.model, study.runs, state.split.train
    tests, by_fold = [test for test, _ in study.folds], study.errors_by_fold()
    state.run.threads.suit(0)  # the read-out's steps are small
    trainer = ReadoutTrainer(state, data[runs.first], runs.results)
    if not (found := blend(model, runs, tests, by_fold.residuals, trainer)):
        model.share.zero_()
        return study
    earlier = state.request.start.predictors.guide.centre().get(WEIGHTS) if state.request.start else None
    begun = found.weights if earlier is None else earlier[0].to(model.device)
    every = torch.arange(len(runs.first), device=model.device)
    weights, losses = trainer.train("read-out, every run", every, begun, 1.0, 0.2)
    blended = model.rebuilt(data, blended=True).to(model.device)
    blended.branch, blended.solution = model.branch, blended.solution | model.solution | {WEIGHTS: weights}
    blended.between_levels, blended.interactions = model.between_levels, model.interactions
    blended.share = found.share
    blended.correct(runs, trainer.residuals(weights), TUNING_STEPS // 2)
    gain = (power(found.residuals) / power(by_fold.residuals)).nan_to_num(1.0)
    return replace(
        study, model=blended, errors=Errors(found.residuals, by_fold.variances), gain=gain, losses=losses
    )
