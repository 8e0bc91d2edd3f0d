"""A design study's results as the kernels need them: on one set of nodes, with no gaps and no repeats."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.networks import kernel_posterior, kernels
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.kernel_branch import Fields

_MAX_COMPARED = 2000  # coordinates of a mesh


def nodes_correspond(data: Data) -> bool:
    """Whether the runs' own coordinates are one mesh, deformed by the parameters.

    Such coordinates follow the parameters, and move in few ways. Those of separate meshes do neither.
    """
    if data.coords is None or data.coords.ndim == 2 or data.padding is not None:
        return False
    nodes = data.coords.flatten(1).double()
    nodes = nodes[:, :: 1 + nodes.shape[1] // _MAX_COMPARED]
    moves, runs = nodes - nodes.mean(0), flattened(data.fields).double()
    if (total := moves.square().sum()) <= 1e-12 * nodes.square().sum():
        return True
    energies = torch.linalg.svdvals(moves).square()
    runs = (runs - runs.mean(0)) / runs.std(0).clamp(min=1e-300)
    unexplained = (moves - runs @ torch.linalg.pinv(runs, rtol=1e-8) @ moves).square().sum() / total
    by_chance = 1 - torch.linalg.matrix_rank(runs, rtol=1e-8) / max(len(runs) - 1, 1)
    few_ways = energies[2 * len(data) // 3 :].sum() <= 1e-3 * total
    return bool(few_ways and unexplained <= 0.7 * by_chance + 1e-9)


class Runs(NamedTuple):
    """The distinct runs, in standard units."""

    parameters: kernels.DesignMatrix
    results: Fields  # the mean of a run's repeats, with gaps filled
    repeats: Int[Tensor, " runs"]
    of_each: Int[Tensor, " functions"]  # which of these each of the data's functions is
    first: Int[Tensor, " runs"]  # the first function that is each of these

    @classmethod
    def of(
        cls, parameters: kernels.DesignMatrix, values: Float[Tensor, "functions points channels"]
    ) -> "Runs":
        distinct, of_each, repeats = parameters.unique(dim=0, return_inverse=True, return_counts=True)
        sums, counts = (
            part.new_zeros(len(distinct), *part.shape[1:]).index_add_(0, of_each, part)
            for part in (values.double().nan_to_num(0), values.isfinite().double())
        )
        first = of_each.argsort(stable=True)[repeats.cumsum(0) - repeats]
        return cls(distinct, _filled(distinct, sums / counts), repeats, of_each, first)


def _filled(parameters: kernels.DesignMatrix, results: Fields) -> Fields:
    """Each gap gets a Gaussian process's mean, given the other runs at that point."""
    if not (missing := results.isnan().flatten(1)).any():
        return results
    mean = results.nanmean(0).nan_to_num(0)
    centred = (results - mean).nan_to_num(0).flatten(1)
    patterns, pattern_of = missing.unique(dim=1, return_inverse=True)
    once = torch.ones(len(results), dtype=torch.long, device=results.device)
    hyper = parameters.new_zeros(1, kernels.hyperparameter_count(parameters.shape[1]))
    for tuned in (False, True):
        if tuned:
            some = centred[None, :, :: 1 + centred.shape[1] // 32]
            weights, plain = some.new_ones(1, some.shape[2]) / some.shape[2], once[:1] > 0
            targets = kernel_posterior.Targets(parameters, once, some, weights, plain).thinned(200)
            hyper = kernel_posterior.hyperparameters(kernel_posterior.most_probable(targets, 40), plain)
        precision = torch.cholesky_inverse(kernels.factor(hyper, parameters, once))[0]
        pull = precision @ centred
        by_pattern = pattern_of.argsort().split(pattern_of.bincount().tolist())
        for gaps, points in zip(patterns.T, by_pattern, strict=True):
            runs = gaps.nonzero()
            centred[runs, points] -= torch.linalg.solve(precision[runs, runs.T], pull[runs, points])
    return mean + centred.view_as(results)
