"""The next runs of an optimisation: one at a time, each with the most expected improvement given the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.decisions.bounds import Bounds
from pyro_ops.decisions.candidates import Suggestions, too_few
from pyro_ops.decisions.forecast import Forecaster
from pyro_ops.decisions.goal import Goal
from pyro_ops.decisions.history import History
from pyro_ops.decisions.improvement import Improvement
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.search import Rows, Search
from pyro_ops.decisions.space import DesignSpace, positions
from pyro_ops.errors import InputError, few, printable
from pyro_ops.models.surrogate import Surrogate

_STARTS = 32  # of the best runs so far
_GENERATIONS = (8, 4)  # for the first run of a batch, and for each later one
_MAX_REFINED = 24  # runs of a batch. The later ones are chosen from all that the search has found by then
# A further power of the chance of meeting the limits. Without it, a search finds where a Gaussian's tail
# overstates that chance, and spends whole batches on large improvements that break a limit.
_CAUTION = 3
_DECADES = 100  # a result's largest value over its least
_LIKELY = 0.5  # the least chance of success, since any chance at all would outweigh a small improvement


@dataclass(frozen=True)
class Optimisation:
    """A goal, the runs that may be made, and what the model and the runs so far say of them."""

    model: Surrogate
    space: DesignSpace
    history: History | None
    goal: Goal
    source: Region | Data
    forecaster: Forecaster

    @property
    def bounds(self) -> Bounds:
        return self.source.bounds if isinstance(self.source, Region) else Bounds()

    @property
    def feasible(self) -> Rows:
        """The rows of the history that meet the limits, the best first."""
        return self.history.ranked(self.goal, self.bounds) if self.history else np.zeros(0, dtype=int)

    def search(self, seed: int) -> Search:
        starts = self.history.inputs.numpy()[self.feasible[:_STARTS]] if self.history else np.zeros((0, 0))
        return Search(self.model, self.space, self.source, self.forecaster, starts, seed)

    def incumbent(self, search: Search) -> float:
        """The loss to improve on."""
        mean = search.forecast.mean
        if self.history and len(rows := self.feasible[:_STARTS]):
            if isinstance(self.source, Data):
                return float(self.goal.objective.to_loss(self.history.values(self.goal)[rows[0], 0]))
            # The model's value, since the best of several noisy results is partly luck.
            return float(self.forecaster(search.data_of(self.history.inputs.numpy()[rows])).mean[:, 0].min())
        if not self.history and (meets := (mean[:, 1:] <= self.goal.ceilings).all(1)).any():
            return float(mean[meets, 0].min())
        # Any run that meets the limits is then an improvement, and a better one a little more so.
        return float(np.nanmax(mean[:, 0]) + np.nanstd(mean[:, 0]))

    def next_rows(self, search: Search, count: int, progress: bool) -> list[int]:
        """The rows of `search` that make up the batch."""
        if (new := int(search.is_new.sum())) < count:
            raise InputError(too_few(new, self.source))
        draws, chosen = search.forecast.directions.shape[2], list[int]()
        improvement = Improvement.of(self.goal.ceilings, self.incumbent(search), draws)

        def ranking(rows: Rows) -> list[np.ndarray]:
            success, forecast = search.success[rows], search.forecast.of_runs(rows)
            gain = improvement.log_gain(forecast) + np.log(success.clip(min=1e-300))
            gain += _CAUTION * forecast.log_chance(self.goal.ceilings)
            taken = ~search.is_new[rows] | np.isin(rows, chosen)
            return [taken, success < _LIKELY, -np.nan_to_num(gain, nan=-math.inf)]

        for number in tqdm(range(count), desc="choosing runs", disable=not progress, delay=2, leave=False):
            chosen.append(search.first(ranking, _GENERATIONS[number > 0] * (number < _MAX_REFINED)))
            improvement = improvement.after(search.forecast.of_runs(chosen[-1:]), search.random)
        return chosen

    def edge_notes(self, runs: Data) -> Iterator[str]:
        """Which inputs of the first run are held back by nothing but the range of the runs so far."""
        if not isinstance(self.source, Region):
            return
        edges = [
            own.column.name
            for place, (own, value) in enumerate(
                zip(self.source.values, positions(self.model, runs.fields)[0].tolist(), strict=True)
            )
            if place not in self.bounds.ends and own.count > 2 and not own.levels
            if min(value - own.low, own.high - value) < 1e-6 * (own.high - own.low)
        ]
        if edges:
            yield f"At an end of the runs' range: {few(edges)}. --bounds NAME=LOW:HIGH widens that."

    def scale_notes(self) -> Iterator[str]:
        """Errors that suit a result's largest values swamp a limit or an optimum far below them."""
        values = self.history.values(self.goal).T if self.history else ()
        for quantity, own in dict(zip(self.goal.quantities, values, strict=False)).items():
            unlogged = quantity.reduction and not quantity.column.transformed and quantity.sign > 0
            if unlogged and 0 < _DECADES * np.nanmin(own) < np.nanmax(own):
                name = printable(quantity.column.name)
                yield f"{quantity.label} spans decades. If it is always above 0, fit with --log for {name}."

    def suggestions(self, count: int, seed: int, progress: bool) -> Suggestions:
        search, notes, cautions = self.search(seed), [], []
        rows = self.next_rows(search, count, progress)
        if self.history and not len(self.feasible):
            notes.append("No run so far meets the limits, so these seek one that does.")
        if search.failed and (near := int((search.success[rows] < _LIKELY).sum())):
            cautions.append(search.failed.caution(near, count))
        elif search.failed and (search.success < _LIKELY).any():
            notes.append(search.failed.note)
        runs = search.runs(rows)
        return Suggestions.of(
            self.model, self.source, runs, [*notes, *self.edge_notes(runs), *self.scale_notes()], cautions
        )
