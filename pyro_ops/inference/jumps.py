"""Moves between modes, which no trajectory of NUTS crosses."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.cluster.vq import kmeans2
from scipy.special import logsumexp

from pyro_ops.inference.approximation import Positions, Scalars
from pyro_ops.inference.modes import modes_of

_MAX_PIECES, _DRAWS_A_DIMENSION = 16, 10
_PRIOR_SHARE = 0.05


@dataclass(frozen=True)
class Mixture:
    """Gaussians that cover some draws. The last is the prior, so that no region is out of reach."""

    weights: Float[np.ndarray, " pieces"]
    means: Float[np.ndarray, "pieces dim"]
    roots: Float[np.ndarray, "pieces dim dim"]  # of the covariances

    @classmethod
    def of(cls, draws: Positions, generator: np.random.Generator) -> "Mixture":
        dim, pieces = draws.shape[1], []
        for mode in modes_of(draws):
            own = draws[mode]
            whole = _scatter(own) / len(own)
            whole += np.diag(1e-4 * whole.diagonal() + 1e-14)
            count = int(np.clip(len(np.unique(own, axis=0)) / _DRAWS_A_DIMENSION / (dim + 1), 1, _MAX_PIECES))
            with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
                standard = np.linalg.solve(np.linalg.cholesky(whole), own.T).T
                labels = kmeans2(standard, count, minit="points", seed=generator)[1]
            for piece in (own[labels == label] for label in np.unique(labels)):
                # A cluster is cut off at its neighbours, so its Gaussian is widened to overlap theirs.
                covariance = (1 + 2 / dim) * (_scatter(piece) + 0.1 * whole) / len(piece)
                pieces.append(((1 - _PRIOR_SHARE) * len(piece) / len(draws), piece.mean(0), covariance))
        pieces.append((_PRIOR_SHARE, np.zeros(dim), np.eye(dim)))
        weights, means, covariances = map(np.array, zip(*pieces, strict=True))
        return cls(weights, means, np.linalg.cholesky(covariances))

    def log_density(self, positions: Positions) -> Scalars:
        standard = (positions - self.means[:, None]) @ np.linalg.inv(self.roots).mT
        heights = np.log(self.weights) - np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(1)
        return logsumexp(heights[:, None] - np.square(standard).sum(2) / 2, axis=0)

    def deviations(self, count: int, generator: np.random.Generator) -> tuple[Positions, Positions]:
        """The means of pieces chosen at random, and a draw's distance from each."""
        chosen = generator.choice(len(self.weights), count, p=self.weights)
        noise = generator.normal(size=(count, self.means.shape[1], 1))
        return self.means[chosen], (self.roots[chosen] @ noise)[..., 0]

    def jump(
        self,
        log_density: Callable[[Positions], Scalars],
        start: Positions,
        tries: int,
        generator: np.random.Generator,
    ) -> Positions:
        """So many Metropolis–Hastings steps, whose proposals are independent draws from the mixture."""
        count = len(start)
        candidates = np.vstack([start, np.add(*self.deviations(tries * count, generator))])
        log_weights, current = log_density(candidates) - self.log_density(candidates), np.arange(count)
        for proposed in np.arange(count, len(candidates)).reshape(tries, count):
            accepted = log_weights[proposed] - log_weights[current] > -generator.exponential(size=count)
            current = np.where(accepted, proposed, current)
        return candidates[current]


def _scatter(draws: Positions) -> Float[np.ndarray, "dim dim"]:
    deviations = draws - draws.mean(0)
    return deviations.T @ deviations
