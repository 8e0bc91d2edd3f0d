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

FOLDS, TUNING_STEPS = 5, 50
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


def _errors(
    branch: KernelBranch, fields: Fields, parts: Decomposition, fold: Tensor, left_out: tuple[Tensor, Tensor]
) -> Errors:
    residuals = torch.einsum("ecrm,ce->rcm", left_out[0], branch.member_weights)
    predicted = parts.mean + combined(parts.coefficients[fold] - residuals, parts.modes)
    return Errors(fields[fold] - predicted, branch.pooled(left_out[1]))


def _in_order(parts: list[Errors], folds: list[Tensor]) -> Errors:
    order = torch.cat(folds).argsort()
    return Errors(*(torch.cat(part)[order] for part in zip(*parts, strict=True)))


def kernel_errors(
    model: KernelDeepONet, runs: Runs, results: Decomposition, run: Run
) -> tuple[Errors, Errors]:
    """With each run left out alone, and with its whole fold. It weights the branch's members by the first."""
    folds, every = folds_of(runs), torch.arange(len(runs.first), device=model.device)
    branches, alone, together = [], [], []
    for fold in tqdm(folds, desc="cross-validating", disable=not run.progress, delay=3, leave=False):
        run.threads.follow_load()
        branches.append(branch := copy.deepcopy(model.branch))
        if not run.interrupt.received:
            branch.tune(runs.parameters, runs.repeats, results, TUNING_STEPS, others(runs, fold))
        alone.append(branch.left_out(results.coefficients, every, False))
        together.append(branch.left_out(results.coefficients, fold, True))
        branch.forget()
    residuals = torch.cat([own[:, :, fold] for (own, _), fold in zip(alone, folds, strict=True)], 2)
    squares = torch.einsum("ecrm,cm->ce", residuals.square(), results.modes.square().sum(0))
    # Softer than choosing, or than least squares, which a few hard runs would decide.
    model.branch.member_weights = (-2 * (squares + 1e-300).log()).softmax(1)

    def level(branch: KernelBranch, variances: Tensor) -> Float[Tensor, " channels"]:
        return (branch.pooled(variances) + 1e-30).log().mean(0).exp()

    final = level(model.branch, model.branch.left_out(results.coefficients, every, False)[1])
    found: tuple[list[Errors], list[Errors]] = [], []
    for branch, fold, (own, variances), (joint, joint_variances) in zip(
        branches, folds, alone, together, strict=True
    ):
        branch.member_weights = model.branch.member_weights
        # Kernels tuned on every run expect less error than a fold's do, and α will be applied to them.
        branch.scales = branch.scales * (final / level(branch, variances))[:, None]
        found[0].append(_errors(branch, runs.results, results, fold, (own[:, :, fold], variances[..., fold])))
        found[1].append(_errors(branch, runs.results, results, fold, (joint, joint_variances)))
    return _in_order(found[0], folds), _in_order(found[1], folds)


def blend(model: KernelDeepONet, runs: Runs, kernels: Errors, trainer: ReadoutTrainer) -> Blend | None:
    """None if the read-out is not worth its cost, which one fold may be enough to show."""
    folds, parts, optional = folds_of(runs), [], model.options["readout"] is None
    correction = KernelBranch(
        len(runs.first), runs.parameters.shape[1], model.signature.channels, model.rank, ensemble=False
    )
    for number, fold in enumerate(folds, 1):
        name, seen = f"read-out, fold {number} of {len(folds)}", others(runs, fold)
        weights, _ = trainer.train(name, seen, None, 1.0, 0.7 / len(folds))
        if trainer.state.run.interrupt.received:
            return None
        residuals = trainer.residuals(weights)
        left = Decomposition.of(residuals, model.rank, centred=False)
        correction.to(model.device).tune(runs.parameters, runs.repeats, left, TUNING_STEPS // 2, seen)
        parts.append(
            _errors(correction, residuals, left, fold, correction.left_out(left.coefficients, fold, True))
        )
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
