"""The errors that the kernel model makes on runs that it has not seen, and the blend that makes them least.

With P the inverse of the results' covariance, a set B of runs that is left out of a Gaussian process has the
residuals P_BB⁻¹ [P y]_B and the covariance P_BB⁻¹. Those flatter hyperparameters that were inferred with B.
So the residuals come from hyperparameters that are tuned again without B's fold, and the read-out is trained
anew without it. The variances are the posterior's own, since those are what the residuals are to size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.fitting.folds import Design, Fold
from pyro_ops.fitting.readout import ReadoutTrainer
from pyro_ops.models import KernelDeepONet
from pyro_ops.models.runs import Runs
from pyro_ops.networks import kernel_posterior, kernels
from pyro_ops.networks.kernel_branch import (
    Decomposition,
    Fields,
    Hyperparameters,
    KernelBranch,
    combined,
    squared_amplitudes,
)

TUNING_STEPS = 50
_RETUNING_STEPS = 25
_HOPELESS = 4.0  # the read-out's squared error over the kernels', on the first fold
_WORTHWHILE = 0.9  # the blend's squared error over the kernels'


class Errors(NamedTuple):
    """Of predictions made without the run, in standard units."""

    residuals: Fields
    variances: Float[Tensor, "runs channels"]  # the branch's posterior variance, for the same prediction


class Blend(NamedTuple):
    share: Float[Tensor, " channels"]
    residuals: Fields
    weights: Float[Tensor, " weights"]  # of the read-out, in the last fold


class Test(NamedTuple):
    tested: Fold
    hidden: Fold  # those, and any others that are left out with them


def tests_of(design: Design, device: torch.device) -> list[Test]:
    return [Test(fold.to(device), design.hidden_with(fold).to(device)) for fold in design.folds()]


def others(runs: Runs, hidden: Fold) -> Fold:
    every = torch.arange(len(runs.parameters), device=hidden.device)
    return every[~torch.isin(every, hidden)] if len(every) > 1 else every


def retuned(
    targets: kernel_posterior.Targets, mode: kernel_posterior.Latents, seen: Fold, most_runs: int
) -> kernels.Hyperparameters:
    latents = kernel_posterior.most_probable(targets.of(seen).thinned(most_runs), _RETUNING_STEPS, mode)
    return kernel_posterior.hyperparameters(latents, targets.plain)


class KernelErrors(NamedTuple):
    """Each kernel's predictions of the runs that it was not shown."""

    residuals: Float[Tensor, "channels kernels runs modes"]
    variances: Float[Tensor, "channels kernels runs"]  # without the nugget, at a field's typical point

    @classmethod
    def of(
        cls, branch: KernelBranch, hyper: Hyperparameters, results: Decomposition, tests: Sequence[Test]
    ) -> "KernelErrors":
        """Averaged over draws of the hyperparameters. A run that no test holds is left out alone."""
        coefficients = branch.targets(branch.runs, branch.repeats, results).coefficients
        energies, draws = branch.energies(results.modes).flatten(0, 1), []
        for own in hyper:
            precision = torch.cholesky_inverse(kernels.factor(own, branch.runs, branch.repeats))
            pulls = precision @ coefficients
            variances = 1 / precision.diagonal(dim1=1, dim2=2)
            residuals = pulls * variances[..., None]
            for tested, hidden in tests:
                covariance, places = precision[:, hidden][:, :, hidden].inverse(), torch.isin(hidden, tested)
                residuals[:, tested] = (covariance @ pulls[:, hidden])[:, places]
                variances[:, tested] = covariance.diagonal(dim1=1, dim2=2)[:, places]
            scales = (squared_amplitudes((pulls * coefficients).sum(1), len(branch.runs)) * energies).sum(1)
            variances = (variances - kernels.nugget(own)[:, None] / branch.repeats) * scales[:, None]
            draws.append((residuals, variances.clamp(min=0)))
        residuals, variances = map(torch.stack, zip(*draws, strict=True))
        mean = residuals.mean(0)
        variance = (variances + ((residuals - mean).square() * energies[:, None]).sum(-1)).mean(0)
        return cls(*(part.unflatten(0, branch.scales.shape) for part in (mean, variance)))

    @classmethod
    def validated(
        cls,
        branch: KernelBranch,
        draws: Hyperparameters,
        results: Decomposition,
        folds: list[tuple[Test, kernels.Hyperparameters]],
        together: bool,
    ) -> "KernelErrors":
        """Each fold has hyperparameters tuned without it. Its runs are left out `together`, or each alone."""
        residuals, variances = cls.of(branch, draws, results, [test for test, _ in folds if together])
        for test, hyper in folds:
            own = cls.of(branch, hyper[None], results, [test] if together else []).residuals
            residuals[:, :, test.tested] = own[:, :, test.tested]
        return cls(residuals, variances)

    def member_weights(
        self, branch: KernelBranch, results: Decomposition
    ) -> Float[Tensor, "channels members"]:
        """Softer than choosing the best, or than least squares, which a few hard runs would decide."""
        squares = torch.einsum(
            "ecrm,cm->ce", branch.by_member(self.residuals).square(), results.modes.square().sum(0)
        )
        return (-2 * (squares + 1e-300).log()).softmax(1)

    def errors(self, branch: KernelBranch, fields: Fields, results: Decomposition) -> Errors:
        residuals = torch.einsum("ecrm,ce->rcm", branch.by_member(self.residuals), branch.member_weights)
        predicted = results.mean + combined(results.coefficients - residuals, results.modes)
        variances = torch.einsum("ckr,ck->rc", self.variances, branch.member_weights[:, branch.members])
        return Errors(fields - predicted, variances)


def blend(
    model: KernelDeepONet, runs: Runs, tests: list[Test], of_kernels: Fields, trainer: ReadoutTrainer
) -> Blend | None:
    """None if the read-out is not worth its cost, which one fold may be enough to show."""
    optional, of_readout = model.options["readout"] is None, torch.zeros_like(of_kernels)
    correction = KernelBranch(
        len(runs.first), runs.parameters.shape[1], model.signature.channels, model.rank, ensemble=False
    ).to(model.device)
    for number, test in enumerate(tests, 1):
        name, seen, tested = (
            f"read-out, fold {number} of {len(tests)}",
            others(runs, test.hidden),
            test.tested,
        )
        weights, _ = trainer.train(name, seen, None, 1.0, 0.7 / len(tests))
        if trainer.state.run.interrupt.received:
            return None
        residuals = trainer.residuals(weights)
        left = Decomposition.of(residuals, model.rank, centred=False)
        correction.tune(runs.parameters, runs.repeats, left, TUNING_STEPS // 2, seen)
        left_out = KernelErrors.of(correction, correction.hyper[None], left, [test])
        of_readout[tested] = left_out.errors(correction, residuals, left).residuals[tested]
        hopeless = power(of_readout[tested]) >= _HOPELESS * power(of_kernels[tested])
        if optional and number == 1 and hopeless.all():
            return None
    change = of_readout - of_kernels
    share = (-(change * of_kernels).mean((0, 1)) / power(change)).nan_to_num(0).clamp(0, 1)
    residuals = of_kernels + share * change
    if optional and not (power(residuals) < _WORTHWHILE * power(of_kernels)).any():
        return None
    return Blend(share.float(), residuals, weights)


def power(fields: Fields) -> Float[Tensor, " channels"]:
    return fields.square().mean((0, 1))
