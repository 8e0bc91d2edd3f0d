"""Which α scored best, and whether that is more than the noise between seeds."""

from typing import NamedTuple

import numpy as np

_SIGNIFICANCE = 0.05


class Choice(NamedTuple):
    alpha: float
    tied: list[float]  # the others that cannot be told from it
    verdict: str


def _beaten(best: float, scores: dict[float, list[float]]) -> list[float]:
    """Tukey's test, which allows for the best having been picked from many."""
    from scipy.stats import tukey_hsd

    repeated = [alpha for alpha, values in scores.items() if len(values) > 1]
    if best not in repeated or len(repeated) < 2:
        return []
    with np.errstate(divide="ignore", invalid="ignore"):
        chances = tukey_hsd(*(scores[alpha] for alpha in repeated)).pvalue[repeated.index(best)]
    return [alpha for alpha, chance in zip(repeated, chances, strict=True) if chance < _SIGNIFICANCE]


def choose(scores: dict[float, list[float]], metric: str) -> Choice:
    """`scores` has each α's value for each seed. Lower is better."""
    best = min(scores, key=lambda alpha: (np.mean(scores[alpha]), abs(alpha - 1)))
    beaten = _beaten(best, scores)
    tied = [alpha for alpha in scores if alpha != best and alpha not in beaten]
    claim = f"α = {best:g} has the lowest validation {metric.upper()}"
    if len(scores) == 1:
        verdict = f"Only α = {best:g} has a score, so there is nothing to compare."
    elif not tied:
        verdict = f"{claim}, by more than the noise between seeds."
    elif any(len(scores[alpha]) < 2 for alpha in (best, *tied)):
        verdict = f"{claim}, but one seed cannot show whether that is noise; use --seeds 3 or more."
    else:
        others = ", ".join(f"{alpha:g}" for alpha in tied)
        verdict = f"{claim}, but its lead over α = {others} is within the noise between seeds."
    return Choice(best, tied, verdict)
