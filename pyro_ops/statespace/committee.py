"""For records too short to choose between models: train several, and teach one to give their median run.

Networks that fit a short record equally well differ widely on other inputs, and some are unstable there.
Their errors have little in common, so their median beats the one that a few held-out samples would pick.
"""

from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np

from pyro_ops.statespace.growth import grown, on_windows
from pyro_ops.statespace.held_out import FEW_INDEPENDENT
from pyro_ops.statespace.marquardt import Estimate
from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.recurrence import Inputs
from pyro_ops.statespace.search import BUDGET, FIRST_GAINS, FIRST_WIDTH, MAX_ORDER, Search, long_windows
from pyro_ops.statespace.windows import Windows

_MEMBERS, _ADDED_STATES, _STEPS = 12, (1, 2), 40
_LINEAR_SCALE = 0.3  # of the prior on the linear weights. So few samples cannot tune a prior
_MOST_COPIES, _SPLICED_SAMPLES = 12, 2**15
_SHORTEST_PIECES = 32  # samples, on average


def spliced_inputs(windows: Windows, random: np.random.Generator) -> Inputs:
    """Each window's inputs, cut at random and joined in another order.

    A piece lasts about as long as the outputs stay correlated, so that the system has time to respond to it.
    """
    result, usual = windows.inputs.copy(), max(_SHORTEST_PIECES, Noise.of(windows.outputs).span.max())
    for inputs, seen in zip(result.swapaxes(0, 1), windows.seen.max(-1).T, strict=True):
        own = inputs[: np.flatnonzero(seen)[-1] + 1]
        pieces = np.split(own, np.sort(random.integers(len(own), size=int(len(own) / usual) + 1)))
        own[...] = np.concatenate([pieces[number] for number in random.permutation(len(pieces))])
    return result


@dataclass
class Committee:
    """It stands in for the last two stages of a `Search`, and keeps to its budget and its given sizes."""

    search: Search
    members: list[Estimate] = field(default_factory=list)

    def is_needed(self, linears: list[Estimate]) -> bool:
        """Never for an output that drifts, which other inputs take to where no member knows anything."""
        held_out = self.search.held_out
        too_few = held_out.independent(linears[0]) < FEW_INDEPENDENT
        return too_few and self.search.width != 0 and not np.any(held_out.drifts)

    def chosen(self, linears: list[Estimate]) -> Estimate:
        search, starts = self.search, zip(cycle(linears), cycle(_ADDED_STATES), cycle(FIRST_GAINS))
        for linear, added, gain in islice(starts, _MEMBERS):
            states = (search.order or min(linear.network.order + added, MAX_ORDER)) - linear.network.order
            member = grown(linear, states, search.width or FIRST_WIDTH, gain, search.random)
            member.group_scales[0] = _LINEAR_SCALE
            # A prior about zero would erase the units before they had found anything. One about their random
            # start also keeps the members apart, as in an anchored ensemble.
            member = on_windows(replace(member, centre=member.network.weights), long_windows(search.training))
            self.members.append(search.improved(member, _STEPS, tune_prior=False))
            if search.stopped or search.work > BUDGET / 2:
                break
        search.scored(student := self._student())
        if (preferred := search.preferred(student, linears)) is student:
            return student
        self.members = []
        return search.finished(preferred, search.training)

    def finished(self, estimate: Estimate, records: Windows) -> Estimate:
        if not self.members or self.search.stopped:
            return self.search.finished(estimate, records)
        moved = (on_windows(member, long_windows(records)) for member in self.members)
        self.members = [self.search.improved(member, _STEPS // 2, tune_prior=False) for member in moved]
        return self._student()

    def _student(self) -> Estimate:
        """The member nearest the median on spliced inputs, widened, and trained on that and on the records.

        It is returned on the records alone, so that the median is never taken for evidence.
        """
        search, real = self.search, self.members[0].windows
        count, copies = len(real.record), int(np.clip(_SPLICED_SAMPLES // real.samples, 1, _MOST_COPIES))
        inputs = np.concatenate([spliced_inputs(real, search.random) for _ in range(copies)], 1)
        runs = np.stack(
            [
                own.network.run(inputs, np.tile(own.states, (copies, 1))).bounded_outputs
                for own in self.members
            ]
        )
        median = np.median(runs, 0)
        nearest = self.members[((runs - median) ** 2).sum((1, 2, 3)).argmin()]
        if search.stopped:
            return nearest
        lessons = real.chosen(np.tile(np.arange(count), 1 + copies))
        before_end = lessons.seen[::-1, count:].cumsum(0)[::-1] > 0
        lessons.inputs[:, count:], lessons.outputs[:, count:] = inputs, np.where(before_end, median, np.nan)
        student = grown(nearest, 0, 0 if search.width else FIRST_WIDTH, 1.0, search.random)
        student = replace(student, windows=lessons, states=np.tile(student.states, (1 + copies, 1)))
        student = search.improved(student, _STEPS, tune_prior=False)
        return replace(student, windows=real, states=student.states[:count])
