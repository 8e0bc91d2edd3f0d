"""The points at which no training function was observed, such as a hole in a plate. They have no answer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import Caution, few
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.pod import Modes

_SAME_POINT = 1e-5  # the training coordinates span ±1
_FALSE_HOLE, _MAX_NEIGHBOURS = 0.05, 64  # the chance of finding a hole among gaps that are random


@dataclass
class Unobserved:
    """Any other point is judged by the training points nearest to it."""

    locations: Float[Tensor, "points dim"]  # in standard units
    missing: Bool[Tensor, "points channels"]
    neighbours: Int[Tensor, ""]  # that must all have been observed, for a point between them

    @classmethod
    def of(cls, model: Surrogate, data: Data) -> "Unobserved | None":
        if not data.has_gaps or model.fills_gaps:
            return None
        locations, counts = _observations(data.to("cpu"))
        if counts.all():
            return None
        locations = model.scaling.coords(locations.to(model.device)).cpu()
        # A model with modes has a separate value for each point, so it learns nothing about a point from its
        # neighbours.
        tabulated = any(isinstance(module, Modes) for module in model.modules())
        missing = counts == 0
        if not tabulated:
            missing = torch.stack([_beyond_chance(locations, own, len(data)) for own in counts.T], 1)
        neighbours = min(2 ** min(locations.shape[1], 3), len(locations)) if tabulated else 1
        return cls(locations, missing, torch.tensor(neighbours)) if missing.any() else None

    def at(self, model: Surrogate, data: Data) -> Bool[Tensor, "#functions points channels"]:
        """Where conformed data has no answer, on the CPU."""
        assert data.coords is not None
        asked = model.scaling.coords(data.coords.to(model.device)).cpu()
        if torch.equal(asked, self.locations):
            return self.missing[None]
        count = int(self.neighbours)
        distances, nearest = self._tree.query(asked.flatten(0, -2).numpy(), range(1, count + 1))
        nearest = np.where(distances[:, :1] < _SAME_POINT, nearest[:, :1], nearest)
        return self.missing[torch.from_numpy(nearest)].any(1).unflatten(0, (-1, data.points))

    def cautions(self, model: Surrogate, data: Data, consequence: str) -> Iterator[Caution]:
        missing = self.at(model, data)
        missing = missing if data.padding is None else missing & ~data.padding.cpu()[..., None]
        if count := int(missing.any(-1).sum(1).max()):
            names = np.array(model.signature.channel_names)[missing.any(1).any(0).numpy()]
            which = f" of {few(names)}" * (model.signature.channels > 1)
            claim = f"{count:,} of the {data.points:,} points lie where no training run has a value{which}"
            yield Caution("unobserved", claim, consequence)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.locations.numpy())


def _observations(data: Data) -> tuple[Float[Tensor, "points dim"], Int[Tensor, "points channels"]]:
    """The distinct points, and how many functions have a value at each. Padding is no point."""
    assert data.values is not None
    (_, locations, index), seen = data.batch(), ~data.values.isnan()
    if index is None:
        return locations, seen.sum(0)
    real = torch.ones_like(index, dtype=torch.bool) if data.padding is None else ~data.padding
    used, places = index[real].unique(return_inverse=True)
    counts = places.new_zeros(len(used), seen.shape[-1]).index_add_(0, places, seen[real].long())
    return locations[used], counts


def _beyond_chance(
    locations: Float[Tensor, "points dim"], counts: Int[Tensor, " points"], functions: int
) -> Bool[Tensor, " points"]:
    """The points without a value, less those that sparse sampling missed by chance.

    A network interpolates those, and its held-out functions test it there. Chao's estimator gives their
    number, from those seen once and twice. A hole is then a patch too large for chance to have left empty.
    """
    missing, once, twice = counts == 0, int((counts == 1).sum()), int((counts == 2).sum())
    by_chance = min((1 - 1 / functions) * once * (once - 1) / (2 * (twice + 1)), int(missing.sum()))
    if by_chance < _FALSE_HOLE:
        return missing
    size = math.ceil(math.log(_FALSE_HOLE / len(counts)) / math.log(by_chance / len(counts)))
    size = min(size, _MAX_NEIGHBOURS, len(counts))
    patches = torch.from_numpy(KDTree(locations).query(locations[missing], range(1, size + 1))[1])
    return torch.zeros_like(missing).index_fill_(0, patches[missing[patches].all(1)].flatten(), True)
