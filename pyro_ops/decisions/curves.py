"""Inputs that are the samples of a curve, and new curves like those that were run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import stats
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pyro_ops.data.columns import Column, curves
from pyro_ops.decisions.regression import FALSE_ALARM
from pyro_ops.decisions.values import Table

_CORRELATED = 0.6
_MIN_NUMBERED, _MIN_SAMPLES = 5, 8  # with names that differ only in a number, and with any names
_MIN_EVIDENCE = 40  # neighbouring pairs times runs, below which chance can correlate most neighbours
_NEIGHBOURS = 3
_GAUSSIAN = 0.1  # the least share of Gaussian curves that must look like the examples
Rows = Float[np.ndarray, "runs samples"]


@dataclass(frozen=True)
class Curve:
    places: list[int]
    examples: Rows

    def draw(self, count: int, random: np.random.Generator) -> Rows:
        """Gaussian curves with the examples' covariance, or blends where those would look unlike them.

        Both are weighted sums of the examples, so they are as smooth, and keep any fixed end or total. A
        Gaussian reaches farther, but cannot imitate a bump that moves. A blend of neighbours nearly can.
        """
        examples, runs = self.examples, len(self.examples)
        centre, spread = examples.mean(0), examples.std(0)
        apart = cdist(examples / spread, examples / spread)
        neighbours = apart.argsort(1, kind="stable")[:, 1 : _NEIGHBOURS + 1]
        first = random.integers(runs, size=count)
        second = neighbours[first, random.integers(neighbours.shape[1], size=count)]
        reach = apart[range(runs), neighbours[:, 0]].max()  # as far as any example lies from all the others
        second = np.where(apart[first, second] <= reach, second, neighbours[first, 0])
        blends = examples[first] + random.random((count, 1)) * (examples[second] - examples[first])

        drawn = centre + random.standard_normal((count, runs)) @ (examples - centre) / runs**0.5
        alike = cdist(drawn / spread, examples / spread).min(1) <= reach
        for order in range(3):  # values, slopes and bends, which keep a curve positive, monotonic or convex
            own, known = np.diff(drawn, order), np.diff(examples, order)
            slack = 1e-9 * np.abs(examples).max()
            alike &= ((own >= known.min(0) - slack) & (own <= known.max(0) + slack)).all(1)
        # Where few pass, the examples are not Gaussian, and those few pass by luck.
        return np.where(alike[:, None], drawn, blends) if alike.mean() >= _GAUSSIAN else blends

    def describe(self, names: Sequence[str]) -> str:
        return f"{names[self.places[0]]} to {names[self.places[-1]]} as a curve like those that were run"


def sampled_curves(table: Table, places: list[int], columns: Sequence[Column]) -> list[Curve]:
    """Many inputs that move together. A parameter that moves with them, such as an amplitude, joins them."""
    if len(places) < _MIN_NUMBERED or (runs := len(table)) < 4:
        return []
    correlations = np.corrcoef(stats.rankdata(table[:, places], axis=0).T)
    by_chance = 2 * stats.beta.isf(FALSE_ALARM / len(places) ** 2, runs / 2 - 1, runs / 2 - 1) - 1
    linked, numbered = np.abs(correlations) > max(_CORRELATED, by_chance), np.zeros(len(places), dtype=bool)
    for group in curves([columns[place] for place in places]).values():
        enough = len(group) >= _MIN_NUMBERED and (len(group) - 1) * (runs - 2) >= _MIN_EVIDENCE
        if enough and np.median(correlations[group[:-1], group[1:]]) > _CORRELATED:
            linked[group[:-1], group[1:]] = numbered[group] = True
    count, labels = connected_components(linked, directed=False)
    groups = [
        np.array(places)[own].tolist()
        for own in (labels == label for label in range(count))
        if own.sum() >= _MIN_SAMPLES or numbered[own].any()
    ]
    return [Curve(group, np.unique(table[:, group], axis=0)) for group in groups]
