"""The kernel model's error bars, from its cross-validated errors.

Each error is divided by the size that the branch expected of it. What is left gives the remainder's modes.
A run is then judged against the modes of the other runs alone, as a new run will be, and α is the largest
at which the fields and their peaks are covered.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.fitting.cross_validation import Errors
from pyro_ops.fitting.nugget import repeat_variance, white_share
from pyro_ops.models import KernelDeepONet
from pyro_ops.models.runs import Runs
from pyro_ops.networks.kernel_branch import Basis, Decomposition, Fields, combined
from pyro_ops.posterior.calibration import allowing_for, gaussian_width

_LEVEL, _PEAK_LEVEL = 0.95, 0.9  # a few dozen peaks do not resolve a higher one
_MAX_FOR_PEAKS = 4.0  # times the variance that the fields need
_FOCUSES = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # over the outputs' variance between runs
_MAX_CELLS = 10**6  # that a quantile is taken over
_DRAWS = 64
_TINY = 1e-16


def noise_variance(
    model: KernelDeepONet, data: Data, runs: Runs, errors: Errors
) -> Float[Tensor, " channels"]:
    """From repeated runs if there are any. Otherwise a field's noise is the part of its error that is white
    over the mesh, and a scalar's is its kernels' nugget."""
    repeated = repeat_variance(model, data).to(errors.residuals)
    if data.points == 1:
        return repeated if len(runs.parameters) < len(data) else model.branch.nugget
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
        residuals, noises = _denoised(errors.residuals, noise), noise / runs.repeats[:, None, None]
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
            factor = covering_factor(runs.results[:, some], errors.residuals[:, some], variance, noises)
            variance = variance * factor + noises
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


def _denoised(residuals: Fields, noise: Float[Tensor, " channels"]) -> Fields:
    """Without the strength that white noise gives a mode."""
    runs, points, _ = residuals.shape
    if points == 1 or not noise.any():
        return residuals
    _, coefficients, modes = Decomposition.of(residuals, min(runs, points), centred=False)
    edge = noise[:, None] * (runs**0.5 + points**0.5) ** 2 / runs
    kept = (1 - edge / modes.square().sum(0).clamp(min=_TINY)).clamp(min=0.01)
    return combined(coefficients * kept.sqrt(), modes)


def _interval_score(residuals: Fields, variance: Fields) -> Float[Tensor, " channels"]:
    """Gneiting and Raftery's: the width, and a penalty for each miss. Unlike the NLL, it is not swayed by
    points where the error is as good as zero."""
    half = gaussian_width(_LEVEL) * variance.sqrt()
    return (half + (residuals.abs() - half).clamp(min=0) / (1 - _LEVEL)).mean((0, 1))


def covering_factor(
    results: Fields, residuals: Fields, variance: Fields, noise: Tensor
) -> Float[Tensor, " channels"]:
    """The factor on `variance` at which intervals cover the fields, and their highest and lowest values too.

    A peak is often the hardest point of its field. Calibration narrows the pointwise intervals again.
    """
    factors = [_shortfall(residuals, variance, noise, _LEVEL)]
    for sign in (1, -1) if results.shape[1] > 1 else ():
        peak, where = (sign * (results - residuals)).max(1, keepdim=True)
        # Noise raises the highest observed value, by up to this many variances.
        noises = noise * math.log(results.shape[1])
        errors = (sign * results).amax(1, keepdim=True) - peak
        factors.append(_shortfall(errors, variance.gather(1, where), noises, _PEAK_LEVEL))
    return torch.stack(factors).amax(0).minimum(_MAX_FOR_PEAKS * factors[0])


def _shortfall(
    residuals: Fields, variance: Fields, noise: Tensor, level: float
) -> Float[Tensor, " channels"]:
    """Where the errors are mostly noise they say little, and the kernels' own variance stands."""
    needed = ((residuals / gaussian_width(level)).square() - noise) / variance
    # Points that never vary, as on a wall, are covered at any width.
    needed = needed.masked_fill((residuals.abs() < 1e-7).all(0), torch.nan).flatten(0, 1)
    factor = needed[:: 1 + len(needed) // _MAX_CELLS].nanquantile(allowing_for(level, len(residuals)), 0)
    noisy = (noise.mean((0, 1)) / residuals.square().nanmean((0, 1))).nan_to_num(0, 0).clamp(1e-6, 1)
    return factor.nan_to_num(0).maximum(noisy)
