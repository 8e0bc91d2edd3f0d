"""The next runs: those that, together, remove the most variance from the whole design space.

The draws give a covariance C between runs. A result at run j would lower the variance at run i by
Cᵢⱼ² / Cⱼⱼ, whatever that result is. So the best run is taken, C is conditioned on it, and so on.
"""

import math

import torch
from jaxtyping import Float, Int
from scipy.stats import qmc
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.reductions import draw_blocks
from pyro_ops.decisions.space import MAX_PARAMETERS, DesignSpace, fingerprints
from pyro_ops.errors import InputError
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors import Predictor, moment_blocks

MAX_COUNT = 1000
_CANDIDATES, _POINTS = 1024, 96
_INDEPENDENT = 0.01  # of a run's variance, since a finite number of draws overstates every correlation


def _within_ranges(
    model: Surrogate, space: DesignSpace, seed: int
) -> tuple[Data, Float[Tensor, " candidates"]]:
    """Candidates, and their weights in the variance that is to be lowered."""
    if not space.parameters:
        raise InputError(
            f"the inputs are more than {MAX_PARAMETERS} numbers, so they are taken for functions, which"
            " cannot be made up from their ranges; give some to choose from with --candidates"
        )
    unit = torch.from_numpy(qmc.Sobol(space.parameters, seed=seed).random(2 * _CANDIDATES))
    # The best runs often lie near faces and corners, which an even sample seldom reaches.
    unit[_CANDIDATES:] = (1 - (math.pi * unit[_CANDIDATES:]).cos()) / 2
    table, (low, high) = space.table(model, unit), space.ranges
    digits = 10 ** (4 - torch.minimum(table.abs(), high - low).clamp(min=1e-100).log10().floor())
    table = ((table * digits).round() / digits).clamp(low, high)
    return space.data(model, model.signature.encode_inputs(table)), (
        torch.arange(len(unit)) < _CANDIDATES
    ).double()


def _covariance(predictor: Predictor, data: Data, seed: int, progress: bool) -> Float[Tensor, "runs runs"]:
    """Summed over a sample of the points, and over the channels, each of which counts the same."""
    points = torch.randperm(data.points, generator=torch.Generator().manual_seed(seed))[:_POINTS]
    points = points[: max(8, _POINTS // predictor.model.signature.channels)]
    blocks = (draws - draws[:1] for _, draws in draw_blocks(predictor, data, points, progress))
    deviations = torch.cat([(draws - draws.mean(0)).nan_to_num(0) for draws in blocks], 1)
    deviations /= deviations.square().mean((0, 1, 2)).sqrt().clamp(min=1e-30)
    rows = deviations.transpose(0, 1).flatten(1)
    return (rows @ rows.T).double() / rows.shape[1]


def most_informative(
    covariance: Float[Tensor, "runs runs"], weights: Float[Tensor, " runs"], count: int
) -> Int[Tensor, " count"]:
    covariance = covariance + _INDEPENDENT * covariance.diagonal().diag()
    chosen: list[int] = []
    for _ in range(count):
        gains = weights @ covariance.square() / covariance.diagonal().clamp(min=1e-12)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance -= covariance[best].outer(covariance[best] / covariance[best, best].clamp(min=1e-12))
    return torch.tensor(chosen)


def _farthest(
    space: DesignSpace, prints: Float[Tensor, "runs projections"], count: int
) -> Int[Tensor, " count"]:
    distances, chosen = space.distances(prints), []
    for _ in range(count):
        chosen.append(int(distances.argmax()))
        distances = distances.minimum((prints - prints[chosen[-1]]).norm(dim=1))
    return torch.tensor(chosen)


def suggest(
    predictor: Predictor, space: DesignSpace, count: int, candidates: Data | None, seed: int, progress: bool
) -> tuple[Tensor, ...]:
    """The model's input fields for `count` new runs, the most informative first."""
    model = predictor.model
    if candidates is None:
        data, weights = _within_ranges(model, space, seed)
    else:
        data, weights = candidates, torch.ones(len(candidates), dtype=torch.float64)
    prints = fingerprints(model, data.fields)
    _, copies, counts = prints.unique(dim=0, return_inverse=True, return_counts=True)
    firsts = copies.argsort(stable=True)[counts.cumsum(0) - counts].sort().values
    new = firsts[~space.holds(prints[firsts])]
    if len(new) < count:
        source = "the training ranges hold" if candidates is None else "the candidates hold"
        remedy = "ask for fewer" if len(new) else "give new runs to choose from with --candidates"
        raise InputError(f"{source} only {len(new)} runs that are not in the data already; {remedy}")
    weights = weights.new_zeros(len(counts)).index_add_(0, copies, weights)[copies]
    if len(new) > 2 * _CANDIDATES:  # the least certain, and a sample of the rest that stands for them all
        blocks = moment_blocks(predictor, data[new], progress)
        order = torch.cat([part.epistemic_variance.nanmean((1, 2)) for _, part in blocks]).argsort(
            descending=True
        )
        rest = order[torch.linspace(_CANDIDATES, len(order) - 1, _CANDIDATES).long()]
        weights[new[rest]] *= len(order) / _CANDIDATES - 1
        new = new[torch.cat([order[:_CANDIDATES], rest])]
    covariance = _covariance(predictor, data[new], seed, progress)
    # A point estimate has no uncertainty to go by, so it fills the space.
    best = (
        most_informative(covariance, weights[new], count)
        if covariance.any()
        else _farthest(space, prints[new], count)
    )
    return data[new[best]].fields
