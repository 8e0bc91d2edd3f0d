"""The kernel model's error bars, from its cross-validated errors.

Each error is divided by the size that the branch expected of it. What is left gives the remainder's modes.
A run is then judged against the modes of the other runs alone, as a new run will be, and α is the largest
at which the fields and their peaks are covered. It exceeds 1 only by what the read-out gains.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.reductions import RESOLUTION, ReductionErrors
from pyro_ops.fitting.cross_validation import Errors, power
from pyro_ops.fitting.kernel_study import Study
from pyro_ops.fitting.nugget import repeat_variance, white_share
from pyro_ops.guides.exact import Exact
from pyro_ops.likelihoods import LocationScale
from pyro_ops.likelihoods.regression import LEVEL as LOG_NOISE
from pyro_ops.models.kernel import REMAINDER
from pyro_ops.models.runs import Runs
from pyro_ops.networks.kernel_branch import Basis, Decomposition, Fields
from pyro_ops.posterior.calibration import LEVEL, gaussian_width
from pyro_ops.posterior.error_model import covering_factor

_PEAK_LEVEL = 0.9  # a few dozen peaks do not resolve a higher one
_MAX_FOR_PEAKS = 4.0  # times the variance that the fields need
_FOCUSES = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # over the outputs' variance between runs
_MAX_CELLS = 10**6  # that a quantile is taken over
_DRAWS, _MAX_RUNS_DRAWN = 64, 200
_MIN_NOISE = 0.02  # of the error at a typical point, since a likelihood needs some
_TINY = 1e-16


def _noise_variance(study: Study, data: Data) -> Float[Tensor, " channels"]:
    """From repeated runs if there are any. Otherwise a field's noise is the part of its error that is white
    over the mesh, and a scalar's is its kernels' nugget."""
    model, runs, errors = study.model, study.runs, study.errors
    repeated = repeat_variance(model, data).to(errors.residuals)
    if data.points == 1:
        return repeated if len(runs.parameters) < len(data) else study.nugget
    share = white_share(model, data[runs.first], errors.residuals.cpu()).to(repeated)
    # Noise gives every mode a certain strength. The weak modes bound it, whatever a coarse mesh looks like.
    centred = (runs.results - runs.results.mean(0)).permute(2, 0, 1)
    noise = torch.randn(centred.shape[1:], generator=torch.Generator().manual_seed(0)).to(centred)
    weak = int(0.8 * min(len(noise) - 1, data.points))
    bound = (torch.linalg.svdvals(centred)[:, weak] / torch.linalg.svdvals(noise)[weak]).square()
    return repeated.maximum((share * errors.residuals.square().mean((0, 1))).minimum(bound))


class Remainder(NamedTuple):
    """Before α, and for each run as if it were new."""

    focus: Float[Tensor, " channels"]
    shapes: Fields  # each run's error over its expected size
    scales: Fields  # of the remainder, at each run and point

    @classmethod
    def of(
        cls, runs: Runs, errors: Errors, unresolved: Tensor, noise: Float[Tensor, " channels"]
    ) -> "Remainder":
        variances = (errors.variances + unresolved + _TINY)[:, None]
        departures = (runs.results - errors.residuals - runs.results.mean(0)).square()
        residuals, noises = errors.residuals, noise / runs.repeats[:, None, None]
        between = runs.results.var(0, correction=0).mean(0) + _TINY

        def trial(focus: Tensor, points: slice) -> "Remainder":
            scales = (variances * (1 + focus * departures[:, points])).sqrt()
            shapes = residuals[:, points] / (scales.square() + noises).sqrt()
            size = shapes.square().mean((0, 1)).sqrt()
            return cls(focus, torch.where(size > 0, shapes / size, 1), scales)

        some = slice(None, None, 1 + residuals.numel() // _MAX_CELLS)
        focuses = torch.stack(
            [focus / between for focus in _FOCUSES[: None if residuals.shape[1] > 1 else 1]]
        )
        scores = []
        for focus in focuses:
            variance = trial(focus, some).variance()
            variance = variance * _needed_factor(errors.residuals[:, some], variance, noises) + noises
            scores.append(_interval_score(errors.residuals[:, some], variance))
        return trial(focuses.gather(0, torch.stack(scores).argmin(0, keepdim=True))[0], slice(None))

    def variance(self) -> Fields:
        squares = self.shapes.square()
        of_others = (squares.sum(0) - squares).clamp(min=0) / max(len(squares) - 1, 1)
        return self.scales.square() * (of_others if squares.shape[1] > 1 else 1) + _TINY

    def modes(self, rank: int) -> Basis:
        return Decomposition.of(self.shapes, rank, centred=False).modes

    def draws(self, run: int) -> Float[Tensor, "draws points channels"]:
        weights = torch.randn(_DRAWS, len(self.shapes), generator=torch.Generator().manual_seed(run))
        weights[:, run] = 0
        weights = (weights - weights.mean(0)) / max(len(self.shapes) - 1, 1) ** 0.5
        return self.scales[run] * torch.einsum("dr,rpc->dpc", weights.to(self.shapes), self.shapes)


def _interval_score(residuals: Fields, variance: Fields) -> Float[Tensor, " channels"]:
    """Gneiting and Raftery's: the width, and a penalty for each miss. Unlike the NLL, it is not swayed by
    points where the error is as good as zero."""
    half = gaussian_width(LEVEL) * variance.sqrt()
    return (half + (residuals.abs() - half).clamp(min=0) / (1 - LEVEL)).mean((0, 1))


def _needed_factor(
    residuals: Fields, variance: Fields, noise: Tensor, level: float = LEVEL
) -> Float[Tensor, " channels"]:
    """Where the errors are mostly noise they say little, and the kernels' own variance stands."""
    # Points that never vary, as on a wall, are covered at any width.
    varying = residuals.masked_fill((residuals.abs() < 1e-7).all(0), torch.nan)
    noisy = (noise.mean((0, 1)) / power(residuals)).nan_to_num(0, 0).clamp(1e-6, 1)
    return covering_factor(varying, variance, noise, level).maximum(noisy)


def _covering_peaks_too(
    results: Fields, residuals: Fields, variance: Fields, noise: Tensor
) -> Float[Tensor, " channels"]:
    """The factor on `variance` that covers the fields and their peaks, which are often the hardest points."""
    factors = [_needed_factor(residuals, variance, noise)]
    for sign in (1, -1) if results.shape[1] > 1 else ():
        peak, where = (sign * (results - residuals)).max(1, keepdim=True)
        # Noise raises the highest observed value, by up to this many variances.
        noises = noise * math.log(results.shape[1])
        errors = (sign * results).amax(1, keepdim=True) - peak
        factors.append(_needed_factor(errors, variance.gather(1, where), noises, _PEAK_LEVEL))
    return torch.stack(factors).amax(0).minimum(_MAX_FOR_PEAKS * factors[0])


class Sized(NamedTuple):
    guide: Exact
    alpha: float
    variance: Fields  # of each cross-validated prediction, without noise
    noise: Float[Tensor, " channels"]  # its variance
    noise_share: Float[Tensor, " channels"]  # of the squared error
    reductions: ReductionErrors


def sized(study: Study, data: Data, alpha: float | None) -> Sized:
    """The posterior at `alpha`, or at the one that covers. The model is given its remainder and its noise."""
    model, runs, errors, likelihood = study.model, study.runs, study.errors, study.model.likelihood
    assert isinstance(likelihood, LocationScale)
    given = likelihood.fixed
    noise = _noise_variance(study, data) if given is None else given.double().square()
    unresolved = (study.nugget - noise).clamp(min=0)
    remainder = Remainder.of(runs, errors, unresolved, noise)
    variance = remainder.variance()
    # The focus moves variance between points, and this factor restores the posterior's total.
    bayes = (errors.variances + unresolved + _TINY).mean(0) / variance.mean((0, 1))
    factors = _covering_peaks_too(
        runs.results, errors.residuals, variance, noise / runs.repeats[:, None, None]
    )
    factors = (factors / bayes).maximum(study.least_factor)
    # Each channel gets a prior scale, and α is what they have in common.
    common = float(factors[model.scaling.varies > 0].log().mean().exp().nan_to_num(1.0))
    alpha = alpha or float(f"{1 / common:.3g}")
    factors = bayes * factors / common / alpha
    model.unresolved, model.focus = unresolved.float(), remainder.focus.float()
    model.set_modes(REMAINDER, remainder.modes(model.rank))
    guide, variance = Exact(model), variance * factors
    guide.scale.copy_(factors.sqrt().view(-1, 1, 1))
    for site, values in study.draws.items():
        guide.set_moments(site, values)
    noise_share = (noise / power(errors.residuals)).nan_to_num(0, 0).clamp(max=1)
    if given is None:
        typical = variance.flatten(0, 1).median(0).values
        noise = noise.maximum(_MIN_NOISE**2 * typical).clamp(min=(RESOLUTION / 2) ** 2)
        level = noise.log().float() / 2
        likelihood.pin_level(level, torch.full_like(level, (2 * len(runs.first) * data.points) ** -0.5))
        guide.set_moments(LOG_NOISE, level)

    def drawn() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        assert data.values is not None
        for run in range(0, len(runs.first), -(-len(runs.first) // _MAX_RUNS_DRAWN)):
            draws = runs.results[run] - errors.residuals[run] + factors.sqrt() * remainder.draws(run)
            yield (
                model.scaling.outputs(data.values[runs.first[run]])[None],
                draws[:, None].float(),
                noise.float(),
            )

    return Sized(guide, alpha, variance, noise, noise_share, ReductionErrors.of(model, drawn()))
