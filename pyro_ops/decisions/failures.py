"""Where runs fail: a Gaussian-process classifier, under Laplace's approximation.

The equations are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning", section 3.4.
The marginal likelihood chooses the inputs that failure depends on, which is none if runs fail at random.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy import linalg, special
from scipy.spatial.distance import cdist

from pyro_ops.decisions.values import Samples, Table

_MAX_RUNS, _MAX_INPUTS = 128, 8  # of each outcome; that failure may depend on
_RATES = (0.0, 1.0, 3.0)  # inverse length scales, with each input's range as the unit
_AMPLITUDES = (3.0, 10.0, 30.0)  # of the log odds; the largest draws a sharp edge
_BASE_VARIANCE = 4.0  # of the log odds of failing anywhere
SAFE = 0.9  # of the best chance of success among the candidates
_NEWTON_STEPS = 30
Rates = Float[np.ndarray, " inputs"]


def _covariance(
    these: Table, those: Table, rates: Rates, amplitude: float
) -> Float[np.ndarray, "these those"]:
    squares = cdist(these * rates, those * rates, "sqeuclidean")
    return _BASE_VARIANCE + rates.any() * amplitude**2 * np.exp(-squares / 2)


def laplace(
    covariance: Float[np.ndarray, "runs runs"], failed: Bool[np.ndarray, " runs"]
) -> tuple[float, Samples]:
    """The log marginal likelihood, and the weights w for which the likeliest log odds are covariance @ w."""
    odds = np.zeros(len(failed))
    for _ in range(_NEWTON_STEPS):
        chance = special.expit(odds)
        root = np.sqrt(chance * (1 - chance))
        factor = linalg.cho_factor(np.eye(len(odds)) + root[:, None] * covariance * root)
        pull = root**2 * odds + failed - chance
        weights = pull - root * linalg.cho_solve(factor, root * (covariance @ pull))
        odds, before = covariance @ weights, odds
        if np.abs(odds - before).max() < 1e-3:
            break
    fit = special.log_expit(np.where(failed, odds, -odds)).sum()
    return float(fit - weights @ odds / 2 - np.log(factor[0].diagonal()).sum()), weights


def _likeliest(runs: Table, failed: Bool[np.ndarray, " runs"]) -> tuple[Rates, float]:
    """By coordinate ascent, from no input and from several, since two may matter only together."""
    inputs, known = runs.shape[1], dict[tuple[float, ...], float]()

    def score(choice: tuple[float, ...]) -> float:
        if choice not in known:
            rates = np.array(choice[:-1])
            evidence = laplace(_covariance(runs, runs, rates, choice[-1]), failed)[0]
            known[choice] = evidence - np.count_nonzero(rates) * math.log(1 + inputs)
        return known[choice]

    def changed(choice: tuple[float, ...], place: int, value: float) -> tuple[float, ...]:
        return (*choice[:place], value, *choice[place + 1 :])

    none = (*[0.0] * inputs, _AMPLITUDES[1])
    telling = sorted(range(inputs), key=lambda place: -score(changed(none, place, _RATES[1])))[:_MAX_INPUTS]
    moves = [(place, rate) for place in telling for rate in _RATES] + [(inputs, each) for each in _AMPLITUDES]
    for choice in (none, (*(_RATES[place in telling] for place in range(inputs)), _AMPLITUDES[1])):
        while score(better := max((changed(choice, *move) for move in moves), key=score)) > score(choice):
            choice = better
    *rates, amplitude = max(known, key=score)
    return np.array(rates), amplitude


@dataclass(frozen=True)
class Failures:
    """Its inputs are as a model reads them, with logarithms taken and an indicator for each category."""

    runs: Table  # in units of the successful runs' ranges
    failed: Bool[np.ndarray, " runs"]
    low: Rates
    width: Rates
    rates: Rates
    amplitude: float
    weights: Samples

    @classmethod
    def of(cls, succeeded: Table, failed: Table) -> "Failures":
        """Each table is in a random order, so that its first rows stand for it."""
        low, width = succeeded.min(0), np.ptp(succeeded, axis=0)
        width = np.where(
            width > 0, width, np.ptp(np.concatenate([succeeded, failed]), axis=0).clip(min=1e-300)
        )
        succeeded, failed = succeeded[:_MAX_RUNS], failed[:_MAX_RUNS]
        runs = (np.concatenate([succeeded, failed]) - low) / width
        outcomes = np.arange(len(runs)) >= len(succeeded)
        rates, amplitude = _likeliest(runs, outcomes)
        weights = laplace(_covariance(runs, runs, rates, amplitude), outcomes)[1]
        return cls(runs, outcomes, low, width, rates, amplitude, weights)

    def success(self, table: Table) -> Samples:
        """The probability, at the likeliest log odds."""
        covariance = _covariance((table - self.low) / self.width, self.runs, self.rates, self.amplitude)
        return special.expit(-covariance @ self.weights)

    def relative_success(self, table: Table) -> Samples:
        """The chance of success, as a share of the best among the runs that were made.

        Where the failures show no pattern, it is 0 if the nearest run failed, and otherwise 1.
        """
        if not self.rates.any():
            return 1.0 - self.avoided(table)
        return (self.success(table) / self.success(self.low + self.width * self.runs).max()).clip(max=1)

    def avoided(self, table: Table) -> Bool[np.ndarray, " runs"]:
        """Runs that may well fail. Where the failures show no pattern, those whose nearest run failed."""
        success = self.success(table)
        if self.rates.any():
            return success < SAFE * success.max()
        return self.failed[cdist((table - self.low) / self.width, self.runs).argmin(1)]
