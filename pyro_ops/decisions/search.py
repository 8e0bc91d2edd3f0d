"""A search for the run that ranks first, by any ranking of forecasts.

It starts from an even sample of the region and from the best runs so far, and breeds new runs from those that
rank highest, as differential evolution does. That needs no gradient, so categories, steps and a field's peak
are no obstacle. Every forecast is kept, so a second ranking starts from all that the first one found.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from pyro_ops.data import Data
from pyro_ops.decisions.candidates import FailedRuns, made_up
from pyro_ops.decisions.forecast import Forecast, Forecaster
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import DesignSpace, fingerprints
from pyro_ops.decisions.values import Table
from pyro_ops.models.surrogate import Surrogate

Rows = Int[np.ndarray, " runs"]
# From rows of a search to keys to sort them by: the lowest comes first, and the first key counts most.
Ranking = Callable[[Rows], Sequence[np.ndarray]]
_EVEN, _CHILDREN, _PARENTS = 512, 96, 32
_STEPS = (1e-3, 0.3)  # the smallest and largest random moves, as shares of an input's range


class Search:
    """Given candidates are ranked as they are."""

    forecast: Forecast
    success: Float[np.ndarray, " runs"]  # as `Failures.relative_success` has it
    is_new: Bool[np.ndarray, " runs"]  # neither in the data, nor the same as an earlier row

    def __init__(
        self,
        model: Surrogate,
        space: DesignSpace,
        source: Region | Data,
        forecaster: Forecaster,
        starts: Table,
        seed: int,
    ) -> None:
        self.model, self.space, self.source, self.forecaster = model, space, source, forecaster
        self.failed, self.random = FailedRuns.of(model, space), np.random.default_rng(seed)
        self._seen: set[bytes] = set()
        if isinstance(source, Data):
            self.forecast, self.success, self.is_new = self._judged(source)
            return
        self._table = made_up(source, _EVEN, seed)[0].numpy()
        self._sample = len(self._table)
        if len(starts):
            starts, possible = source.nearest_runs(starts)
            self._table = np.concatenate([self._table, starts[possible]])
        self.forecast, self.success, self.is_new = self._judged(self.data_of(self._table))

    def data_of(self, table: Table) -> Data:
        return self.space.data(self.model, self.model.signature.encode_inputs(torch.from_numpy(table)))

    def runs(self, rows: Sequence[int]) -> Data:
        if isinstance(self.source, Data):
            return self.source[torch.tensor(rows)]
        return self.data_of(self._table[list(rows)])

    def _judged(self, data: Data) -> tuple[Forecast, np.ndarray, np.ndarray]:
        prints, success = fingerprints(self.model, data.fields), np.ones(len(data))
        is_new = ~self.space.holds(prints).numpy()
        for row, own in enumerate(prints.float().numpy()):
            is_new[row] &= own.tobytes() not in self._seen
            self._seen.add(own.tobytes())
        if self.failed:
            success = self.failed.classifier.relative_success(self.failed.table_of(data))
        return self.forecaster(data), success, is_new

    def first(self, ranking: Ranking, generations: int) -> int:
        """The row that ranks first, after so many generations of new runs."""
        keys = np.stack(ranking(np.arange(len(self.success))))
        for _ in range(generations if isinstance(self.source, Region) else 0):
            if len(rows := self._add(self._children(np.lexsort(keys[::-1])))):
                keys = np.concatenate([keys, np.stack(ranking(rows))], 1)
        return int(np.lexsort(keys[::-1])[0])

    def _add(self, proposed: Table) -> Rows:
        assert isinstance(self.source, Region)
        table, possible = self.source.nearest_runs(proposed)
        known = {row.tobytes() for row in self._table}
        table = np.unique(table[possible & [row.tobytes() not in known for row in table]], axis=0)
        if len(table):
            forecast, success, is_new = self._judged(self.data_of(table))
            self.forecast = Forecast.joined([self.forecast, forecast])
            self.success, self.is_new = np.append(self.success, success), np.append(self.is_new, is_new)
            self._table = np.concatenate([self._table, table])
        return np.arange(len(self._table) - len(table), len(self._table))

    def _children(self, order: Rows) -> Table:
        """Each is a parent, moved along the difference of two others or at random."""
        assert isinstance(self.source, Region)
        values, random, best = self.source.values, self.random, self._table[order[:_PARENTS]]
        parent = best[(len(best) * random.random(_CHILDREN) ** 3).astype(int)]
        one, other = best[random.integers(len(best), size=(2, _CHILDREN))]
        # An input that spans decades moves in proportion to its value.
        widths = np.array([own.high - own.low for own in values])
        widths = np.where([own.column.log for own in values], np.minimum(widths, 3 * np.abs(parent)), widths)
        least, most = np.log(_STEPS)
        sizes = np.exp(random.uniform(least, most, (_CHILDREN, 1)))
        jumps = sizes * widths * random.standard_normal(parent.shape) * (random.random(parent.shape) < 0.6)
        along = random.uniform(0.3, 1.2, (_CHILDREN, 1)) * (one - other)
        children = parent + np.where(random.random((_CHILDREN, 1)) < 0.5, along, jumps)
        # A small move never changes a category, so some inputs are taken from a random run.
        strangers = self._table[random.integers(self._sample, size=_CHILDREN)]
        children = np.where(random.random(parent.shape) < 0.2 / len(values), strangers, children)
        for curve in self.source.curves:  # a weighted mean of two curves is as smooth as they are
            blend = parent + random.random((_CHILDREN, 1)) * (one - parent)
            children[:, curve.places] = blend[:, curve.places]
        return children
