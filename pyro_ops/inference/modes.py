"""Separate groups among draws: the modes of a posterior."""

import numpy as np
from jaxtyping import Float, Int

Draws = Float[np.ndarray, "draws dim"]
_BINS = 24
_VALLEY = 0.1  # of the lower peak beside it
_LEAST_SHARE, _LEAST_PEAK = 0.01, 15


def modes_of(draws: Draws) -> list[Int[np.ndarray, " own"]]:
    """The draws in each, the largest first. A valley in the histogram of a coordinate, or of a principal
    component, parts two groups."""
    groups, pending = [], [np.arange(len(draws))]
    while pending:
        own = pending.pop()
        if (below := _split(draws[own], _LEAST_SHARE * len(draws))) is None:
            groups.append(own)
        else:
            pending += [own[below], own[~below]]
    return sorted(groups, key=len, reverse=True)


def _split(draws: Draws, least: float) -> np.ndarray | None:
    # A chain that stays put makes a spike, which is no mode.
    distinct = np.unique(draws, axis=0)
    if len(distinct) < 2 * _LEAST_PEAK:
        return None
    spread = distinct.std(0) + 1e-300
    components = np.linalg.svd((distinct - distinct.mean(0)) / spread, full_matrices=False).Vh
    for direction in np.vstack([np.eye(draws.shape[1]), components]) / spread:
        counts, edges = np.histogram(distinct @ direction, _BINS)
        peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
        # Two bins together, since one may be empty by chance.
        depths = np.where(peaks[1:] >= _LEAST_PEAK, (counts[1:] + counts[:-1]) / 2 / peaks[1:].clip(1), 1)
        below = draws @ direction < edges[1 + depths.argmin()]
        if depths.min() <= _VALLEY and least <= below.sum() <= len(draws) - least:
            return below
    return None
