"""A cubic radial basis function interpolant, with its gradient and its leave-one-out errors.

SciPy's `RBFInterpolator` gives neither of those two.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.spatial.distance import cdist

Points = Float[np.ndarray, "points dim"]
Values = Float[np.ndarray, "points outputs"]
_SMOOTHING = 1e-9  # keeps the system solvable where nodes nearly coincide
_NODES_A_TERM = 3


class Interpolant:
    """f(x) = Σ wᵢ |x − xᵢ|³ + p(x), where p is quadratic if there are enough nodes, and otherwise linear.

    Attributes:
        errors: at each node, its value less the interpolant of all the others (Rippa's formula).
    """

    def __init__(self, nodes: Points, values: Values) -> None:
        count, size = len(nodes), nodes.shape[1] + 1
        # Each term of p is a product of two entries of (1, x).
        first, second = np.triu_indices(size)
        terms = len(first) if count >= _NODES_A_TERM * len(first) else size
        self.nodes, self._first, self._second = (
            nodes,
            np.eye(size)[first[:terms]],
            np.eye(size)[second[:terms]],
        )
        polynomial = np.multiply(*self._factors(nodes))
        radial = cdist(nodes, nodes) ** 3 + _SMOOTHING * np.eye(count)
        system = np.block([[radial, polynomial], [polynomial.T, np.zeros((terms, terms))]])
        inverse = scipy.linalg.lu_solve(scipy.linalg.lu_factor(system), np.eye(len(system), count))
        self._weights, self._coefficients = np.split(inverse @ values, [count])
        self.errors = self._weights / inverse.diagonal()[:, None]

    def _factors(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        extended = np.column_stack([np.ones(len(points)), points])
        return extended @ self._first.T, extended @ self._second.T

    def __call__(self, points: Points) -> tuple[Values, Callable[[Values], Points]]:
        """The values, and a function from a scalar's gradient in them to its gradient in the points."""
        distances, (first, second) = cdist(points, self.nodes), self._factors(points)

        def pull_back(gradient: Values) -> Points:
            radial, terms = 3 * distances * (gradient @ self._weights.T), gradient @ self._coefficients.T
            polynomial = (terms * second) @ self._first + (terms * first) @ self._second
            return radial.sum(1)[:, None] * points - radial @ self.nodes + polynomial[:, 1:]

        return (distances * distances * distances) @ self._weights + (
            first * second
        ) @ self._coefficients, pull_back
