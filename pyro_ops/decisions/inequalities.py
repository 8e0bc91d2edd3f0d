"""Inequalities that every run obeys: one input below another, or fractions that leave room for a balance."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from pyro_ops.decisions.relations import TOTALS
from pyro_ops.decisions.values import Table

_FALSE_ALARM = 0.01
_MAX_SUBSETS = 500  # of each size


class Inequality(NamedTuple):
    """The sum of the `lesser` inputs is at most the `greater` input, or else the `total`."""

    lesser: tuple[int, ...]
    greater: int | None = None
    total: float = 0.0
    strict: bool = False

    def holds(self, table: Table) -> Bool[np.ndarray, " runs"]:
        limit = self.total * (1 + 1e-12) if self.greater is None else table[:, self.greater]
        return (np.less if self.strict else np.less_equal)(table[:, self.lesser].sum(1), limit)

    def describe(self, names: Sequence[str]) -> str:
        limit = f"{self.total:g}" if self.greater is None else names[self.greater]
        return f"{' + '.join(names[place] for place in self.lesser)} {'<' if self.strict else '<='} {limit}"


def _conceivable(table: Table, places: list[int]) -> Iterator[Inequality]:
    for lesser, greater in permutations(places, 2):
        yield Inequality((lesser,), greater, strict=bool((table[:, lesser] != table[:, greater]).all()))
    for total in TOTALS:
        parts = [place for place in places if table[:, place].min() >= 0 and table[:, place].max() <= total]
        for size in range(2, len(parts) + 1):
            if math.comb(len(parts), size) <= _MAX_SUBSETS:
                yield from (Inequality(subset, total=total) for subset in combinations(parts, size))


def inequalities(table: Table, places: list[int], shuffled: Table) -> list[Inequality]:
    """Those among `places` that the runs would hardly all obey if they were like the `shuffled` ones."""
    conceivable, found = list(_conceivable(table, places)), []
    obeyed = np.array([each.holds(table).all() for each in conceivable], dtype=bool)
    while obeyed.any() and len(shuffled):
        chances = np.array([each.holds(shuffled).mean() for each in conceivable]) ** len(table)
        best = np.flatnonzero(obeyed)[chances[obeyed].argmin()]
        # This sum bounds the chance that any inequality so unlikely holds by luck.
        if chances[chances <= chances[best]].sum() > _FALSE_ALARM:
            break
        found.append(conceivable[best])
        shuffled = shuffled[found[-1].holds(shuffled)]
    return found
