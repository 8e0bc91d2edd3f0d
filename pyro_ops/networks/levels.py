"""What a design that repeats a few levels of its inputs cannot tell.

A kernel's likelihood counts every run as evidence about its length scales. But a grid shows an input's
effect at the same few levels again and again, and says no more about what lies between them than one line
of it does. So the kernels' variance has a floor, which is zero at the runs and has two parts.

Between levels. The response along an input is taken for one draw of a Gaussian process that is seen at the
levels alone. Its smoothness, length scale and amplitude are integrated out, so the prior decides at two or
three levels, and the data at ten. Inputs that only ever change together are one input of several dimensions.

Interactions. Where inputs i and j never leave their base values b together, c (xᵢ − bᵢ)(xⱼ − bⱼ) is zero in
every run, so c keeps its prior. If no pair does, these terms are expected to vary about half as much as the
main effects.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.networks.kernels import DesignMatrix, correlations

_ROUNDING = 1e-3  # of half an input's range; values that close are one level
_MAX_LEVELS = 64
_LOG_LENGTH = (math.log(2), 0.6)  # the prior's mean and standard deviation: about an input's whole range
_NODES = 9  # of the quadrature over it
PROCESSES = 2 * _NODES  # squared exponential and Matérn
_OFFSET, _JITTER = 10.0, 1e-11  # variances, over that which a process has within the range
_LINES = 24  # along an input, at the settings of so many runs
_UNIFORM_VARIANCE = 1 / 3


class Factor(NamedTuple):
    """Inputs whose values the runs share."""

    inputs: list[int]
    levels: Float[Tensor, "levels inputs"]  # in rising order
    of_each: Int[Tensor, " runs"]  # each run's level


def rounded(runs: DesignMatrix) -> DesignMatrix:
    return (runs / _ROUNDING).round() + 0


def factors(runs: DesignMatrix) -> list[Factor]:
    """Those with at least two runs a level, on average."""
    partitions: dict[tuple[int, ...], tuple[list[int], Tensor, Tensor]] = {}
    for place, values in enumerate(rounded(runs).T):
        _, of_each, counts = values.unique(return_inverse=True, return_counts=True)
        if 1 < len(counts) <= min(len(runs) / 2, _MAX_LEVELS):
            first = of_each.argsort(stable=True)[counts.cumsum(0) - counts]
            partitions.setdefault(tuple(first[of_each].tolist()), ([], first, of_each))[0].append(place)
    return [Factor(inputs, runs[first][:, inputs], of_each) for inputs, first, of_each in partitions.values()]


def never_varied_together(runs: DesignMatrix) -> tuple[Float[Tensor, " parameters"], Tensor]:
    """The commonest value of each input, and a strict upper triangle that marks those pairs."""
    values = rounded(runs)
    base, place = values.cpu().mode(0)
    moved = (values != base.to(runs.device)).double()
    varies = moved.any(0)
    pairs = ((moved.T @ moved == 0) & varies.outer(varies)).triu(1)
    return runs.gather(0, place[None].to(runs.device))[0], pairs


def _spread_over_ranges(count: int, like: Tensor) -> Tensor:
    return torch.quasirandom.SobolEngine(like.shape[1], True, 0).draw(count).to(like) * 2 - 1


class _Processes:
    """The quadrature's Gaussian processes, given their values at some levels."""

    def __init__(self, levels: Float[Tensor, "levels inputs"]) -> None:
        nodes = torch.linspace(-2.5, 2.5, _NODES, dtype=levels.dtype, device=levels.device)
        self.levels, self.log_prior = levels, -nodes.square().repeat(2) / 2
        self.lengths = (_LOG_LENGTH[0] + _LOG_LENGTH[1] * nodes).exp()[:, None, None]
        # Each is scaled to vary by one over the range, so that one prior serves all their amplitudes.
        anywhere = _spread_over_ranges(32, levels)
        self.sizes = 1 / (1 - self._correlation(anywhere, anywhere).mean((1, 2), keepdim=True))
        gram = self._covariance(levels)
        gram.diagonal(dim1=1, dim2=2).add_(_JITTER)
        self.root = torch.linalg.cholesky(gram)

    def _correlation(self, left: Tensor, right: Tensor) -> Float[Tensor, "processes left right"]:
        squared = (left[:, None] - right).square().sum(-1).clamp(min=1e-30)
        return torch.cat(correlations(squared / self.lengths**2))

    def _covariance(self, new: Tensor) -> Float[Tensor, "processes levels new"]:
        return _OFFSET + self.sizes * self._correlation(self.levels, new)

    def variance(self, new: Float[Tensor, "new inputs"]) -> Float[Tensor, "processes new"]:
        explained = torch.linalg.solve_triangular(self.root, self._covariance(new), upper=False)
        return (_OFFSET + self.sizes[:, 0] - explained.square().sum(1) - _JITTER).clamp(min=0)

    def weights(
        self, scatter: Float[Tensor, "channels levels levels"], expected: Float[Tensor, " channels"]
    ) -> Float[Tensor, "channels processes"]:
        """Each one's probability times its squared amplitude, whose prior is one observation's worth."""
        count = len(self.levels)
        squares = torch.einsum("pij,cij->cp", torch.cholesky_inverse(self.root), scatter).clamp(min=0)
        squares = squares + expected[:, None] + 1e-300
        volumes = self.root.diagonal(dim1=1, dim2=2).log().sum(1)
        return (self.log_prior - count / 2 * squares.log() - volumes).softmax(1) * squares / count


class Sizes(NamedTuple):
    """Of the floor's parts, in the outputs' standard units."""

    between_levels: Float[Tensor, "parameters channels processes"]  # at each factor's first input
    interactions: Float[Tensor, " channels"]

    @classmethod
    def of(
        cls,
        runs: DesignMatrix,
        response: Callable[[DesignMatrix], Float[Tensor, "runs channels modes"]],
        variance: Float[Tensor, " channels"],
    ) -> "Sizes":
        """`response` is the kernels' mean, in modes of equal size. `variance` is that between the runs."""
        parameters = runs.shape[1]
        # Runs that stay near a base vary less than the response does over the ranges.
        total = response(_spread_over_ranges(128, runs)).var(0).sum(-1).maximum(variance)
        between = runs.new_zeros(parameters, len(total), PROCESSES)
        settings = runs[torch.randperm(len(runs), generator=torch.Generator().manual_seed(0))[:_LINES]]
        for inputs, levels, _ in factors(runs):
            lines = settings.repeat(len(levels), 1, 1)
            lines[:, :, inputs] = levels[:, None]
            values = torch.stack([response(points) for points in lines])
            values = values - values.mean(0)
            scatter = torch.einsum("iscm,jscm->cij", values, values) / len(settings)
            between[inputs[0]] = _Processes(levels).weights(scatter, total * len(inputs) / parameters)
        return cls(between, total / (parameters * _UNIFORM_VARIANCE) ** 2)


class Floor:
    """Called with new runs, it gives the least variance that they can have, `(runs, channels)`."""

    def __init__(self, runs: DesignMatrix, sizes: Sizes, kept: Int[Tensor, " kept"] | None = None) -> None:
        """With `kept`, only the levels of those runs are known."""
        self.sizes, self.parts = sizes, []
        for inputs, levels, of_each in factors(runs):
            self.parts.append(
                (inputs, _Processes(levels if kept is None else levels[of_each[kept].unique()]))
            )
        self.base, pairs = never_varied_together(runs)
        self.pairs = pairs.double()

    def __call__(self, new: DesignMatrix) -> Float[Tensor, "runs channels"]:
        moves = (new - self.base).square()
        variance = (moves @ self.pairs * moves).sum(1, keepdim=True) * self.sizes.interactions
        for inputs, processes in self.parts:
            variance = (
                variance + (self.sizes.between_levels[inputs[0]] @ processes.variance(new[:, inputs])).T
            )
        return variance
