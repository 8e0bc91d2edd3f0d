"""The next runs: those that, together, remove the most variance from the whole design space.

The draws give a covariance C between runs. A result at run j would lower the variance at run i by
Cᵢⱼ² / Cⱼⱼ, whatever that result is. So the best run is taken, C is conditioned on it, and so on.
"""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.candidates import FailedRuns, Suggestions, made_up, too_few
from pyro_ops.decisions.reductions import draw_blocks
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import DesignSpace, fingerprints
from pyro_ops.errors import Caution, InputError
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors import Predictor, moment_blocks

MAX_COUNT = 1000
_CANDIDATES, _POINTS = 1024, 96
_INDEPENDENT = 0.01  # of a run's variance, since a finite number of draws overstates every correlation


def _likely_to_succeed(
    model: Surrogate, space: DesignSpace, data: Data, count: int
) -> tuple[Int[Tensor, " kept"], list[str], list[Caution]]:
    """At least `count` of the runs, with what there is to say of the choice."""
    if (failed := FailedRuns.of(model, space)) is None:
        return torch.arange(len(data)), [], []
    avoided = failed.classifier.avoided(asked := failed.table_of(data))
    if (safe := int((~avoided).sum())) >= count:
        return torch.from_numpy(np.flatnonzero(~avoided)), [failed.note] if avoided.any() else [], []
    safest = np.lexsort((-failed.classifier.success(asked), avoided))[:count]
    return torch.from_numpy(safest), [], [failed.caution(count - safe, count)]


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
    predictor: Predictor, space: DesignSpace, count: int, source: Region | Data, seed: int, progress: bool
) -> Suggestions:
    """`count` new runs, the most informative first, from a region or from among given candidates."""
    model, signature = predictor.model, predictor.model.signature
    if isinstance(source, Region):
        table, weights = made_up(source, _CANDIDATES, seed)
        data = space.data(model, signature.encode_inputs(table))
    else:
        data, weights = source, torch.ones(len(source), dtype=torch.float64)
    prints = fingerprints(model, data.fields)
    _, copies, counts = prints.unique(dim=0, return_inverse=True, return_counts=True)
    firsts = copies.argsort(stable=True)[counts.cumsum(0) - counts].sort().values
    new = firsts[~space.holds(prints[firsts])]
    if len(new) < count:
        raise InputError(too_few(len(new), source))
    kept, notes, cautions = _likely_to_succeed(model, space, data[new], count)
    new = new[kept]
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
    return Suggestions.of(model, source, data[new[best]], notes, cautions)
