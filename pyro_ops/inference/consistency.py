"""Whether any values of the unknown inputs explain the readings.

Let e be the readings less their posterior mean prediction, whitened by the likelihood's covariance, and H the
posterior covariance of the predictions in the same units. If the model holds and is nearly linear over the
posterior, e is N(0, I − H), for the fit has used up tr H of the readings. Three statistics of e are compared
with simulations of that: its sum of squares, its largest entry, and the smooth pattern that a discrepancy
would leave. The p-value is that of the most extreme of the three.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.stats import rankdata

from pyro_ops.inference import discrepancy
from pyro_ops.inference.approximation import leading_basis
from pyro_ops.inference.likelihood import Likelihood
from pyro_ops.inference.unknowns import Shares

SIGNIFICANCE = 0.02
_SIMULATIONS = 1000
_COVARIANCES, _MAX_RANK = 16, 256
_LEAST_VARIANCE = 0.1  # H is estimated from draws, so I − H is known no better than this


class Fit(NamedTuple):
    """The predictions at some posterior draws, and how they compare with the readings."""

    predictions: Float[np.ndarray, "draws readings"]  # the surrogate's mean
    replicates: Float[np.ndarray, "draws readings"]  # with every source of error drawn too
    surrogate_std: Float[np.ndarray, " readings"]
    error_std: Float[np.ndarray, " readings"]  # of a reading about the mean, from every source
    p_value: float
    misfit: float  # the root-mean-square of e, over that which is expected
    spare_readings: float  # those that the fit has not used up


def fit_of(likelihood: Likelihood, positions: Shares, generator: np.random.Generator) -> Fit:
    readings, parts = likelihood.readings, []
    factors: list[np.ndarray] = []
    for found in likelihood.residuals(positions):
        values, variance, factor, own = (part.numpy() for part in found)
        errors = (factor @ generator.normal(size=(len(factor), factor.shape[2], 1)))[..., 0]
        errors += np.sqrt(variance) * generator.normal(size=variance.shape)
        parts.append((values, variance, own, errors, variance + np.square(factor).sum(2)))
        factors += list(factor[: max(0, _COVARIANCES - len(factors))])
    residuals, variance, own, errors, total = map(np.concatenate, zip(*parts, strict=True))
    pattern = discrepancy.covariance_root(readings)
    mean_factor = np.hstack(factors) / np.sqrt(len(factors))
    whitened = _whitened(np.vstack([residuals, pattern.T]), variance.mean(0), mean_factor)
    predictions = readings.values - residuals * readings.noise
    return Fit(
        predictions,
        predictions + errors * readings.noise,
        np.sqrt(own.mean(0)) * readings.noise,
        np.sqrt(total.mean(0)) * readings.noise,
        *check(whitened[: len(residuals)], whitened[len(residuals) :], generator),
    )


def _whitened(
    rows: Float[np.ndarray, "rows readings"],
    variance: Float[np.ndarray, " readings"],
    factor: Float[np.ndarray, "readings rank"],
) -> Float[np.ndarray, "rows readings"]:
    """By the symmetric root of the correlation, which keeps each entry closest to its own reading."""
    rows, factor = rows / np.sqrt(variance), factor / np.sqrt(variance)[:, None]
    basis = leading_basis(factor, _MAX_RANK)
    vectors, strengths, _ = np.linalg.svd(basis.T @ factor, full_matrices=False)
    vectors = basis @ vectors
    return rows + (rows @ vectors) * ((1 + strengths**2) ** -0.5 - 1) @ vectors.T


def check(
    residuals: Float[np.ndarray, "draws readings"],
    patterns: Float[np.ndarray, "patterns readings"],
    generator: np.random.Generator,
) -> tuple[float, float, float]:
    """The last three fields of a `Fit`, from whitened residuals at the posterior's draws."""
    mean, count = residuals.mean(0), residuals.shape[1]
    _, strengths, directions = np.linalg.svd(residuals - mean, full_matrices=False)
    used = (strengths**2 / len(residuals)).clip(max=1)
    simulated = generator.normal(size=(_SIMULATIONS, count))
    simulated += (simulated @ directions.T) * (np.sqrt((1 - used).clip(_LEAST_VARIANCE)) - 1) @ directions
    both = np.vstack([mean, simulated])
    squares = np.square(both).sum(1)
    statistics = np.stack([squares, np.abs(both).max(1), np.square(both @ patterns.T).sum(1)])
    extremes = rankdata(-statistics, "max", axis=1).min(0)
    p_value = np.mean(extremes <= extremes[0])
    return float(p_value), float(np.sqrt(squares[0] / squares[1:].mean())), float(count - used.sum())
