"""Cubic splines through scattered points, with an estimate of their own error."""

import numpy as np
from jaxtyping import Float
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

_NEIGHBOURS = 24
_FOLDS = 7  # prime, so that a fold is no line of a grid
_SAME_POINT = 1e-3  # of the spacing

Values = Float[np.ndarray, "points values"]


def _spline(points: np.ndarray, values: Values, queries: np.ndarray) -> Values:
    if len(points) <= points.shape[1] + 1 or not points.shape[1]:
        return values[KDTree(points).query(queries)[1]] if points.shape[1] else values[[0] * len(queries)]
    # A little smoothing keeps the system solvable where a point's neighbours lie in a line.
    return RBFInterpolator(points, values, _NEIGHBOURS, 1e-12, "cubic", degree=1)(queries)


class Interpolator:
    def __init__(self, points: Float[np.ndarray, "points dim"], values: Values) -> None:
        self.points, first = np.unique(points, axis=0, return_index=True)
        self.values, self.tree = values[first], KDTree(self.points)
        self.varying = np.ptp(points, axis=0) > 0
        self.spacing = np.minimum(self.tree.query(self.points, 2)[0][:, 1], 2.0)
        self._left_out: Values | None = None

    def remoteness(self, queries: Float[np.ndarray, "queries dim"]) -> tuple[np.ndarray, np.ndarray]:
        """The nearest point, and the distance to it over the local spacing.

        That is 0.5 midway between two.
        """
        distance, nearest = self.tree.query(queries)
        distance = distance / self.spacing[nearest]
        return nearest, np.where(distance > _SAME_POINT, distance, 0)

    def __call__(self, queries: Float[np.ndarray, "queries dim"]) -> tuple[Values, Values]:
        """The values, and a guess at their errors: those made nearby when a point is left out."""
        nearest, remoteness = self.remoteness(queries)
        values, between = self.values[nearest], remoteness > 0
        if not between.any():
            return values, np.zeros_like(values)
        known = self.points[:, self.varying]
        values[between] = _spline(known, self.values, queries[between][:, self.varying])
        if self._left_out is None:
            left_out, fold = np.zeros_like(self.values), np.arange(len(known)) % _FOLDS
            for out in (fold == number for number in range(min(_FOLDS, len(known)) * (len(known) > 1))):
                left_out[out] = _spline(known[~out], self.values[~out], known[out]) - self.values[out]
            self._left_out = left_out  # only when whole, since another thread may read it
        return values, (remoteness[:, None] * self._left_out[nearest]).astype(values.dtype)
