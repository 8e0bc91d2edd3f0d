"""A quick approximation of the posterior, whose draws the true one then weighs.

A gradient through a surrogate and its error takes 15 ms or more, and NUTS needs many thousands. So the
likelihood's whitened residuals are interpolated between a few hundred positions. The interpolant's own error
is added to their covariance, so that no region is ruled out before it has been resolved.

Positions are standard normal under the prior: Φ(position) is a share of each prior's range.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from pyro_ops.inference.interpolant import Interpolant
from pyro_ops.inference.likelihood import Whitened

Positions = Float[np.ndarray, "positions dim"]
Scalars = Float[np.ndarray, " positions"]
_MAX_COMPONENTS = 48
_ERROR_INFLATION = 2.0  # of the variance, since a proposal is better too wide than too narrow
_LEAST_STRETCH = 0.1


def leading_basis(columns: Float[np.ndarray, "size count"], rank: int) -> Float[np.ndarray, "size rank"]:
    """Orthonormal vectors that nearly span the strongest `rank` directions, by a random projection."""
    if len(columns) <= rank:
        return np.eye(len(columns))
    sketch = columns @ np.random.default_rng(0).normal(size=(columns.shape[1], rank))
    return np.linalg.qr(columns @ (columns.T @ np.linalg.qr(sketch).Q)).Q


class Approximation:
    def __init__(self, nodes: Positions, exact: Whitened, latest: int) -> None:
        """The last `latest` nodes lie nearest to the posterior, and the error is measured at those."""
        residuals, lengths = exact.residuals, np.linalg.norm(exact.residuals, axis=1, keepdims=True)
        kept = residuals @ leading_basis((residuals / (1 + lengths)).T, _MAX_COMPONENTS)
        rest = exact.log_scale + (np.square(lengths[:, 0]) - np.square(kept).sum(1)) / 2
        points, values = ndtr(nodes) - 0.5, np.column_stack([kept, rest])
        self._stretch = _stretch(points, kept, latest)
        self._interpolant = Interpolant(points @ self._stretch, values)
        errors = self._interpolant.errors[-latest:, :-1]
        covariance = np.eye(errors.shape[1]) + _ERROR_INFLATION * errors.T @ errors / len(errors)
        self._precision = np.linalg.inv(covariance)

    def log_likelihood(self, positions: Positions) -> Scalars:
        values = self._interpolant((ndtr(positions) - 0.5) @ self._stretch)[0]
        return -(values[:, :-1] @ self._precision * values[:, :-1]).sum(1) / 2 - values[:, -1]

    def log_density(self, positions: Positions) -> Scalars:
        return self.log_likelihood(positions) - np.square(positions).sum(1) / 2

    def potential(self, positions: Positions) -> tuple[Scalars, Positions]:
        """−`log_density`, and its gradient."""
        values, pull_back = self._interpolant((ndtr(positions) - 0.5) @ self._stretch)
        weighted, squares = values[:, :-1] @ self._precision, np.square(positions)
        potential = ((weighted * values[:, :-1]).sum(1) + squares.sum(1)) / 2 + values[:, -1]
        slopes = pull_back(np.column_stack([weighted, np.ones(len(positions))])) @ self._stretch.T
        return potential, positions + slopes * np.exp(-squares / 2) / np.sqrt(2 * np.pi)


def _stretch(points: Positions, residuals: np.ndarray, latest: int) -> Float[np.ndarray, "dim dim"]:
    """A metric in which the directions that move the residuals most are longest."""
    some, own = points[-latest:], residuals[-latest:]
    slopes = np.linalg.lstsq(some - some.mean(0), own - own.mean(0))[0]
    vectors, strengths, _ = np.linalg.svd(slopes)
    strengths = np.pad(strengths, (0, len(vectors) - len(strengths)))
    return vectors * np.sqrt(strengths / max(strengths[0], 1e-300) + _LEAST_STRETCH**2)
