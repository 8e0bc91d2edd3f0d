"""Functions that are not independent: overlapping windows, clusters of near copies, and a slow drift.

A held-out function with such a relative among the training ones is far easier than a new function is.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyro_ops.data.dataset import Data
from pyro_ops.data.windows import places_in_records

MIN_INDEPENDENT = 10  # fewer groups than this are more likely the levels of a sweep
_MAX_COMPARED, _MAX_COLUMNS, _MAX_PARAMETERS = 2000, 256, 16
_APART = 2.0  # the distance to an unrelated function, over that to a relative
_TIGHT = 0.1  # of an input's variance, the most that lies within clusters
_ALIKE, _CORRELATED_COLUMNS = 0.75, 64  # the correlation between consecutive functions of a drift
_MIN_CLUSTERED = 0.25  # of the functions


class Dependence(NamedTuple):
    """Two functions are related if they have one source, and are less than `reach` apart in it."""

    kind: str  # "windows", "clusters" or "drift"
    source: Int[Tensor, " functions"]  # the record or the cluster, numbered from 0
    place: Int[Tensor, " functions"]  # from 0 in each source
    reach: int

    @property
    def independent(self) -> int:
        """About how many functions can be chosen with no two related."""
        return len(torch.stack([self.source, self.place // self.reach]).unique(dim=1).T)

    def along(self, order: Int[Tensor, " sources"] | None = None) -> Int[Tensor, " functions"]:
        """Each function's position on one axis, along which the sources follow one another in `order`.

        Neighbouring sources are more than `reach` apart.
        """
        source = self.source if order is None else order[self.source]
        return source * (int(self.place.max()) // self.reach + 2) * self.reach + self.place

    def related_to(self, chosen: Bool[Tensor, " functions"]) -> Bool[Tensor, " functions"]:
        """The chosen functions, and all their relatives."""
        line = self.along()
        others = line[chosen].sort().values
        after = torch.searchsorted(others, line - self.reach, right=True)
        return torch.searchsorted(others, line + self.reach) > after


def copies(*arrays: Tensor) -> Int[Tensor, " functions"]:
    """A group number for each function. Functions share one if they are equal in all the arrays."""
    seen: dict[int, int] = {}
    return torch.tensor([seen.setdefault(key, len(seen)) for key in input_hashes(*arrays)], dtype=torch.long)


def input_hashes(*arrays: Tensor) -> list[int]:
    """A hash for each function. Hashes can be compared only within one process."""
    rows = zip(*(array.cpu().numpy() for array in arrays), strict=True)
    # Adding zero makes −0 and 0 the same bytes.
    return [hash(tuple((part + 0).tobytes() for part in row)) for row in rows]


def dependence_of(*parts: Data) -> Dependence | None:
    """Find any dependence among the functions of all the parts, taken in order.

    Exact copies get the same position, but do not count as dependence.
    """
    if any(part.labels is not None or part.runs is not None for part in parts):
        return None
    fields = [torch.cat(own).cpu() for own in zip(*(part.fields for part in parts), strict=True)]
    outputs = [part.values.cpu() for part in parts if part.values is not None]
    alike = len(outputs) == len(parts) and len({own.shape[1:] for own in outputs}) == 1
    distinct = copies(*fields)
    firsts = torch.as_tensor(np.unique(distinct, return_index=True)[1])
    if len(firsts) < MIN_INDEPENDENT:
        return None
    fields = [field[firsts] for field in fields]
    found = _windows(fields + ([torch.cat(outputs)[firsts]] if alike else []))
    if found is None:
        rows = torch.cat([_standardised(field) for field in fields], 1)
        found = _clusters(rows) or _drift(rows)
    return found and found._replace(source=found.source[distinct], place=found.place[distinct])


def _windows(arrays: list[Tensor]) -> Dependence | None:
    for array in arrays:
        for axis in {1, array.ndim - 1}:  # channels may come before time or after it
            if found := places_in_records(array.movedim(axis, 1).numpy()):
                source, place = map(torch.as_tensor, found)
                windows = Dependence("windows", source, place, array.shape[axis])
                sources = int(windows.source.max()) + 1
                # One pulse at several positions also overlaps itself, but spans less than two windows.
                if sources >= MIN_INDEPENDENT or windows.independent > sources:
                    return windows
    return None


def _standardised(field: Tensor) -> Float[Tensor, "functions columns"]:
    """Centre the columns and scale them: parameters each to unit variance, and a function by one factor."""
    rows = field.flatten(1)
    rows = rows[:, :: -(-rows.shape[1] // _MAX_COLUMNS)].double()
    variance = rows.var(0)
    indicators = ((rows == 0) | (rows == 1)).all(0).any()  # categories occur only among parameters
    variance = variance if rows.shape[1] <= _MAX_PARAMETERS or indicators else variance.mean()
    return (rows - rows.mean(0)) / variance.sqrt().where(variance > 0, 1)


def _clusters(rows: Float[Tensor, "functions columns"]) -> Dependence | None:
    """Find clusters by single linkage, cutting the tree where a link is much longer than all before it."""
    from scipy.cluster.hierarchy import fcluster, linkage  # SciPy is slow to import

    sample = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MAX_COMPARED]]
    tree = linkage(torch.cdist(sample, sample).numpy()[np.triu_indices(len(sample), 1)], "single")
    lengths = tree[int(_MIN_CLUSTERED * len(sample)) : len(sample) - MIN_INDEPENDENT + 1, 2]
    for length in lengths[:-1][lengths[1:] > _APART * lengths[:-1]][::-1]:
        radius = _APART * length
        cluster = torch.as_tensor(fcluster(tree, radius, "distance")).long() - 1
        sums = sample.new_zeros(int(cluster.max()) + 1, sample.shape[1]).index_add(0, cluster, sample)
        if (sample - (sums / cluster.bincount()[:, None])[cluster]).square().mean(0).max() < _TIGHT:
            nearest = [torch.cdist(block, sample).min(1) for block in rows.split(_MAX_COMPARED)]
            distance, member = map(torch.cat, zip(*nearest, strict=True))
            source = torch.where(distance <= radius, cluster[member], len(sums) + torch.arange(len(rows)))
            return Dependence("clusters", source.unique(return_inverse=True)[1], torch.zeros_like(source), 1)
    return None


def _drift(rows: Float[Tensor, "functions columns"]) -> Dependence | None:
    """Detect a slow drift, in which each function is much like the one before it.

    The reach is the lag at which their correlation halves. A sweep also changes slowly, but is not a drift:
    its correlation returns at a regular lag, and each line passes close to the one before.
    """
    count, columns = len(rows), rows[:, :: -(-rows.shape[1] // _CORRELATED_COLUMNS)]
    power = torch.fft.rfft(columns, 2 * count, 0).abs().square().sum(1)
    covariance = torch.fft.irfft(power)[: count // 2 + 1] / (count - torch.arange(count // 2 + 1))
    correlated = covariance > covariance[0] / 2
    reach = int(correlated.int().argmin())
    if not (covariance[1] > _ALIKE * covariance[0] and 1 < reach <= count / MIN_INDEPENDENT):
        return None
    if correlated[reach:].any():
        asked = torch.arange(0, count, -(-count // _MAX_COMPARED))
        distances = torch.cdist(rows[asked], rows[asked])
        distances[(asked[:, None] - asked).abs() < reach] = torch.inf
        if distances.amin(1).median() < _APART * rows.diff(dim=0).square().sum(1).mean().sqrt():
            return None
    return Dependence("drift", torch.zeros(count, dtype=torch.long), torch.arange(count), reach)
