"""The errors that the kernel model makes on runs that it has not seen, and the blend that makes them least.

Leaving a run out of a Gaussian process is exact and free, but flatters kernels that were tuned on it. So
they are tuned again without each of a few folds, and the read-out is trained again without each.
"""

import copy
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.fitting.readout import ReadoutTrainer
from pyro_ops.models import KernelDeepONet
from pyro_ops.models.runs import Runs
from pyro_ops.networks.kernel_branch import Decomposition, Fields, KernelBranch, combined
from pyro_ops.training.loop import Run

FOLDS, TUNING_STEPS = 5, 60
_MAX_RUNS_TO_RETUNE = 150  # beyond this, one run hardly moves the hyperparameters
_HOPELESS = 4.0  # the read-out's squared error over the kernels', on the first fold
_WORTHWHILE = 0.9  # the blend's squared error over the kernels'


class Errors(NamedTuple):
    """Of predictions made without the run, in standard units."""

    residuals: Fields
    variances: Float[Tensor, "runs channels"]  # the branch's posterior variance, for the same prediction


class Blend(NamedTuple):
    share: Float[Tensor, " channels"]
    errors: Errors
    weights: Float[Tensor, " weights"]  # of the read-out, in the last fold


def folds_of(runs: Runs) -> list[Int[Tensor, " fold"]]:
    """The runs are sorted, so each fold spans the first parameter. They are the same for every seed."""
    count, generator = len(runs.parameters), torch.Generator().manual_seed(0)
    fold = torch.rand(-(-count // FOLDS), FOLDS, generator=generator).argsort(1).flatten()[:count]
    return [(fold == number).nonzero()[:, 0].to(runs.repeats.device) for number in fold.unique()]


def others(runs: Runs, fold: Int[Tensor, " fold"]) -> Int[Tensor, " others"]:
    every = torch.arange(len(runs.parameters), device=fold.device)
    return every[~torch.isin(every, fold)] if len(every) > 1 else every


def _left_out(
    branch: KernelBranch, fields: Fields, parts: Decomposition, fold: Tensor, together: bool
) -> Errors:
    residuals, variances = branch.left_out(parts.coefficients, fold, together)
    return Errors(
        fields[fold] - parts.mean - combined(parts.coefficients[fold] - residuals, parts.modes), variances
    )


def _in_order(parts: list[Errors], folds: list[Tensor]) -> Errors:
    order = torch.cat(folds).argsort()
    return Errors(*(torch.cat(part)[order] for part in zip(*parts, strict=True)))


def _level(branch: KernelBranch, results: Decomposition) -> Float[Tensor, " channels"]:
    """The typical variance that a branch expects. Kernels tuned on every run expect less than a fold's do,
    and the factor that is found here will be applied to them."""
    every = torch.arange(len(branch.runs), device=branch.runs.device)
    return (branch.left_out(results.coefficients, every, False)[1] + 1e-30).log().mean(0).exp()


def kernel_errors(
    model: KernelDeepONet, runs: Runs, results: Decomposition, run: Run
) -> tuple[Errors, Errors]:
    """With each run left out alone, and with its whole fold."""
    folds = folds_of(runs)
    alone: list[Errors] = []
    together: list[Errors] = []
    for fold in tqdm(folds, desc="cross-validating", disable=not run.progress, delay=2, leave=False):
        branch = model.branch
        if len(runs.parameters) <= _MAX_RUNS_TO_RETUNE and not run.interrupt.received:
            branch = copy.deepcopy(branch)
            branch.tune(runs.parameters, runs.repeats, results, TUNING_STEPS, others(runs, fold))
        rescaling = 1.0 if branch is model.branch else _level(model.branch, results) / _level(branch, results)
        for parts, jointly in ((alone, False), (together, True)):
            residuals, variances = _left_out(branch, runs.results, results, fold, jointly)
            parts.append(Errors(residuals, variances * rescaling))
    return _in_order(alone, folds), _in_order(together, folds)


def blend(model: KernelDeepONet, runs: Runs, kernels: Errors, trainer: ReadoutTrainer) -> Blend | None:
    """None if the read-out is not worth its cost, which one fold may be enough to show."""
    folds, parts, optional = folds_of(runs), [], model.options["readout"] is None
    correction = KernelBranch(
        len(runs.first), runs.parameters.shape[1], model.signature.channels, model.rank, grouped=False
    )
    for number, fold in enumerate(folds, 1):
        name, seen = f"read-out, fold {number} of {len(folds)}", others(runs, fold)
        weights, _ = trainer.train(name, seen, None, 1.0, 0.7 / len(folds))
        if trainer.state.run.interrupt.received:
            return None
        residuals = trainer.residuals(weights)
        left = Decomposition.of(residuals, model.rank, centred=False)
        correction.to(model.device).tune(runs.parameters, runs.repeats, left, TUNING_STEPS // 2, seen)
        parts.append(_left_out(correction, residuals, left, fold, True))
        hopeless = _power(parts[0].residuals) >= _HOPELESS * _power(kernels.residuals[folds[0]])
        if optional and hopeless.all():
            return None
    change = _in_order(parts, folds).residuals - kernels.residuals
    share = (-(change * kernels.residuals).mean((0, 1)) / _power(change)).nan_to_num(0).clamp(0, 1)
    residuals = kernels.residuals + share * change
    if optional and not (_power(residuals) < _WORTHWHILE * _power(kernels.residuals)).any():
        return None
    return Blend(share.float(), Errors(residuals, kernels.variances), weights)


def _power(fields: Fields) -> Float[Tensor, " channels"]:
    return fields.square().mean((0, 1))
