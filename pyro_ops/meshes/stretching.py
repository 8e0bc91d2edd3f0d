"""A smooth map of each axis that magnifies the region where graded meshes have their nodes.

A small body in a far field is a speck to any description that spans the whole domain. The meshes already
say where the detail is, so an axis whose nodes crowd together is mapped by asinh((x − centre) / width).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# The share of an axis that the middle half of the nodes span: below which it is stretched, and afterwards.
_CROWDED, _EVEN = 0.3, 0.5
_WIDTHS = np.geomspace(1 / 16, 4, 50)  # that are tried, over the length which that half spans
_SAMPLED = 1000  # nodes of each mesh

Nodes = Float[np.ndarray, "nodes 3"]


class Stretch(NamedTuple):
    """It leaves `low` and `high` where they are."""

    axis: int
    centre: float
    width: float
    low: float
    high: float

    def __call__(self, positions: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
        mapped = np.arcsinh((np.r_[self.low, self.high, positions] - self.centre) / self.width)
        return self.low + (self.high - self.low) * (mapped[2:] - mapped[0]) / (mapped[1] - mapped[0])


def stretches_for(meshes: Sequence[Nodes], axes: Sequence[int]) -> tuple[Stretch, ...]:
    # A stride would take whole rows of a structured mesh, so each mesh gives its own quantiles.
    levels, found = np.linspace(0, 1, _SAMPLED), []
    for axis in axes:
        pooled = np.concatenate([np.quantile(nodes[:, axis].astype(float), levels) for nodes in meshes])
        low, first, centre, third, high = np.quantile(pooled, [0, 0.25, 0.5, 0.75, 1]).tolist()
        if 0 < third - first < _CROWDED * (high - low):
            tried = [
                Stretch(axis, centre, width, low, high) for width in ((third - first) * _WIDTHS).tolist()
            ]
            shares = np.array([np.ptp(own(np.array([first, third]))) for own in tried]) / (high - low)
            found.append(tried[np.abs(shares - _EVEN).argmin()])
    return tuple(found)


def stretched(nodes: Nodes, stretches: Sequence[Stretch]) -> Nodes:
    nodes = nodes.astype(float)
    for stretch in stretches:
        nodes[:, stretch.axis] = stretch(nodes[:, stretch.axis])
    return nodes
