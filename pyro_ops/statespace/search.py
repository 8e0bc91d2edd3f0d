"""Choosing the order and the width: a linear model first, which then grows while held-out runs improve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from pyro_ops.statespace.growth import grown, on_windows, standardised
from pyro_ops.statespace.held_out import HeldOut
from pyro_ops.statespace.marquardt import Estimate, descend
from pyro_ops.statespace.recurrence import Outputs
from pyro_ops.statespace.subspace import Subspace
from pyro_ops.statespace.windows import Windows

MAX_ORDER, MAX_WIDTH = 32, 64
_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_SHORT, _LONG = 256, 2048  # samples in a window. Short ones have fewer local minima, and long ones show drift
_LINEAR_SAMPLES, _SEARCH_SAMPLES, _FINAL_SAMPLES = 2**13, 2**15, 2**18
FIRST_WIDTH, FIRST_GAINS = 6, (0.5, 1.0, 2.0)
_LINEAR_STEPS, _FIRST_STEPS, _ROUND_STEPS, _FINAL_STEPS = 12, 12, 30, 40
_WORTHWHILE = 0.97  # of the held-out error, for a larger model to be kept
# What is tried in turn: the states to add, and whether to add half as many units again.
# With neither, an overfitted model is given a tenth of the evidence.
_CHANGES = ((0, False), (0, True), (1, False), (2, True))
_LUCK = 3.0  # over the independent samples held out, is the least gain in the log of the error that counts
_FAR = 3.0  # a ratio of held-out errors that overrules training, however little was held out
_PERSISTENT = 0.7  # of an output's spread; see `_drifting`
_MAX_OPTIMISM = 3.0  # so that one trial that blew up does not set every interval
_OVERFITTING = 1.5  # the held-out error over the training error
BUDGET = 160.0  # for a search; see `_work`


def long_windows(records: Windows) -> Windows:
    return records.cut(_LONG).thinned(_SEARCH_SAMPLES)


def _work(estimate: Estimate) -> float:
    """Roughly a step's CPU seconds. The search is limited by this, so that no result depends on the clock."""
    network, times = estimate.network, len(estimate.windows.inputs)
    size = len(network.weights)
    arithmetic = estimate.windows.samples * (size * (network.order + 6) + 500) + 0.4 * size**3
    return 1.5e-9 * arithmetic + 2e-5 * times


def _drifting(linear: Estimate) -> Bool[np.ndarray, " outputs"]:
    """The outputs that keep most of their offset from the start of a short window to its end, as a position
    does. Averaging over its second half leaves out a lightly damped oscillation."""
    run = linear.network.run(np.zeros((_SHORT, 1, linear.network.inputs)), 0 * linear.states[:1])
    responses = run.start_jacobian()[:, 0] @ np.linalg.cholesky(np.linalg.inv(linear.state_prior.precision))
    first, later = responses[0], responses[_SHORT // 2 :].mean(0)
    return (later * first).sum(-1) > _PERSISTENT * (first**2).sum(-1)


def _explains_more(larger: Estimate, smaller: Estimate) -> bool:
    """Clearly, and by Akaike's criterion. A free run cannot judge this, since any linear model may drift."""
    gains = np.log(smaller.noise.level / larger.noise.level)
    independent = larger.windows.seen.sum((0, 1)) / smaller.noise.span
    added = len(larger.centre) - len(smaller.centre) + larger.states[larger.free].size
    added -= smaller.states[smaller.free].size
    return bool(gains.mean() > -np.log(_WORTHWHILE) and gains @ independent > added)


@dataclass
class Search:
    """`order` and `width` are None if they are to be chosen. `proceed` sees each step, and can stop it."""

    training: Windows  # whole records
    held_out: HeldOut
    from_origin: bool
    order: int | None
    width: int | None
    random: np.random.Generator
    proceed: Callable[[Estimate], bool]
    trials: list[dict[str, Any]] = field(default_factory=list)
    squares: list[Float[np.ndarray, "blocks outputs"]] = field(default_factory=list)  # of each trial
    work: float = 0.0
    stopped: bool = False

    def preferred(self, nonlinear: Estimate, linears: list[Estimate]) -> Estimate:
        """The best linear model, unless it is beaten on what was held out or lacks the sizes given."""
        linear = min(linears, key=self.held_out.score)
        beaten = self.held_out.score(nonlinear) < _WORTHWHILE * self.held_out.score(linear)
        return nonlinear if beaten or self.width or self.order not in (None, linear.network.order) else linear

    def improved(self, estimate: Estimate, steps: int, tune_prior: bool = True) -> Estimate:
        for estimate in islice(descend(estimate, tune_prior), 0 if self.stopped else steps):  # noqa: B020
            self.work += _work(estimate)
            if not self.proceed(estimate):
                self.stopped = True
                break
        return estimate

    def scored(self, estimate: Estimate) -> float:
        network, score = estimate.network, self.held_out.score(estimate)
        self.trials.append({"order": network.order, "width": network.width, "error": min(score, 1e6)})
        if estimate.is_bounded:
            self.squares.append(self.held_out.by_block(estimate))
        return score

    def optimism(self, chosen: Estimate) -> Float[np.ndarray, " outputs"]:
        """The factor by which choosing on held-out runs flatters their error.

        To find it, each block is predicted by the trial that the other blocks would have chosen.
        """
        squares = np.stack([*self.squares, own := self.held_out.by_block(chosen)])
        if len(own) < 2:
            return np.ones(own.shape[1])
        elsewhere = np.log(np.abs(squares.sum(1, keepdims=True) - squares) + 1e-12).sum(-1)
        unflattered = squares[elsewhere.argmin(0), np.arange(len(own))].sum(0)
        return np.sqrt(unflattered / (own.sum(0) + 1e-12)).clip(1, _MAX_OPTIMISM)

    def wandering(self, chosen: Estimate) -> Outputs:
        """For an output that drifts, the gap between the runs of models of the earlier and the later half.

        Training sees both ends of a record, which pins such an output's error in the blocks between them. So
        those blocks cannot show how a slow disturbance, or a slow change in the system, adds up in a new run.
        """
        if not np.any(self.held_out.drifts):
            return np.zeros(self.held_out.scored.shape)
        counts, runs = self.training.seen.cumsum(0), []
        for half in (counts <= counts[-1] / 2, counts > counts[-1] / 2):
            records = self.training._replace(outputs=np.where(half, self.training.outputs, np.nan))
            own = self.improved(on_windows(chosen, long_windows(records)), _ROUND_STEPS, tune_prior=False)
            runs.append(self.held_out.errors(own))
        return np.subtract(*runs).clip(-1, 1) * self.held_out.drifts  # so that a blow-up sets no interval

    def linear(self) -> list[Estimate]:
        """One or two to start from: the lowest order that no higher one clearly beats in training. Before it
        comes any lower one whose held-out run is far better, since more states may only mimic a nonlinearity.
        """
        found = list(self._of_rising_order())
        self.held_out.drifts = _drifting(found[-1])
        found = [replace(own, autoregressive=True) for own in found]
        if self.held_out.drifts.any():
            found = [self.improved(own, _LINEAR_STEPS, tune_prior=False) for own in found]
        found = list(map(standardised, found))
        scores = np.array(list(map(self.scored, found)))
        best = found[scores.argmin()]
        return [best, found[-1]] if _FAR * scores.min() < scores[-1] else found[-1:]

    def _of_rising_order(self) -> Iterator[Estimate]:
        """Linear models, each of which clearly beats the last in the size of its errors."""
        sample = long_windows(self.training)
        # On a short record, the free states of short windows would let an unstable mode pass for a trend.
        windows = sample.cut(_SHORT).thinned(_LINEAR_SAMPLES) if sample.samples > _LINEAR_SAMPLES else sample
        subspace = Subspace(sample)
        best, misses = None, 0
        for order in [self.order] if self.order else _ORDERS:
            if best and (order > subspace.highest_order or misses == 2 or self.stopped):
                break
            network = subspace.network(min(order, subspace.highest_order))
            states, scales = (
                np.zeros((len(windows.record), network.order)),
                np.ones(1 + network.read + len(network.outer)),
            )
            estimate = Estimate(
                network, network.weights, scales, windows, states, self.from_origin, autoregressive=False
            )
            estimate = self.improved(self._started(estimate), _LINEAR_STEPS, tune_prior=False)
            if best and not _explains_more(estimate, best):  # the subspace method can start it badly
                estimate = grown(best, order - best.network.order, 0, 1.0, self.random)
                estimate = self.improved(estimate, _LINEAR_STEPS, tune_prior=False)
            misses += 1
            if best is None or _explains_more(estimate, best):
                best, misses = estimate, 0
                yield best

    @staticmethod
    def _started(linear: Estimate) -> Estimate:
        """With the states that suit each window, which for a linear network is ridge regression."""
        jacobian = linear.run.start_jacobian() * linear.windows.seen[..., None]
        curvature = np.einsum("tboi,tboj->bij", jacobian, jacobian) + 1e-2 * np.eye(linear.network.order)
        states = np.linalg.solve(curvature, -np.einsum("tboi,tbo->bi", jacobian, linear.errors)[..., None])
        return replace(linear, states=states[..., 0] * linear.free[:, None])

    def _with_units(self, linear: Estimate) -> Estimate:
        """The best of a few first tries, trained on ever longer windows."""
        long = long_windows(self.training)
        states = (self.order or linear.network.order) - linear.network.order
        width = FIRST_WIDTH if self.width is None else self.width
        firsts = [
            self.improved(grown(linear, states, width, gain, self.random), _FIRST_STEPS)
            for gain in FIRST_GAINS
        ]
        first = min(firsts, key=lambda estimate: np.log(estimate.weighting.level).sum())
        first = self.improved(on_windows(first, long.cut(_SHORT)), _FIRST_STEPS)
        latest = self.improved(on_windows(first, long), _ROUND_STEPS)
        return latest if latest.is_bounded else first

    def chosen(self, linears: list[Estimate]) -> Estimate:
        """The best that was found, which may be one of `linears`."""
        latest, misses = self._with_units(linears[0]), 0
        self.scored(latest)
        bar = self._bar(latest)

        def consider(trial: Estimate) -> None:
            nonlocal latest, bar, misses
            if self.scored(trial) < bar:
                latest, bar, misses = trial, self._bar(trial), 0

        for linear in linears[1:]:
            consider(self._with_units(linear))
        for change in cycle(_CHANGES):
            if misses == len(_CHANGES) or self.stopped:
                break
            misses += 1
            trial = self._changed(latest, *change)
            if trial and self.work + _ROUND_STEPS * _work(trial) < BUDGET:
                consider(self.improved(trial, _ROUND_STEPS))
        return self.finished(self.preferred(latest, linears), self.training)

    def _bar(self, estimate: Estimate) -> float:
        """The score that a rival must get under. The fewer samples it rests on, the more of it is luck."""
        luck = _LUCK / self.held_out.independent(estimate)
        return self.held_out.score(estimate) * min(_WORTHWHILE, float(np.exp(-luck)))

    def _changed(self, estimate: Estimate, states: int, widen: bool) -> Estimate | None:
        """None if the change is not allowed, or would not help."""
        if not (states or widen):
            overfits = np.log(self.held_out.rmse(estimate) / estimate.noise.level).mean() > np.log(
                _OVERFITTING
            )
            return replace(estimate, least_noise=3 * estimate.weighting.size) if overfits else None
        network = estimate.network
        states = 0 if self.order else min(states, MAX_ORDER - network.order)
        units = min(-(-network.width // 2), MAX_WIDTH - network.width) if widen and self.width is None else 0
        return grown(estimate, states, units, 1.0, self.random) if states or units else None

    def best_linear_rmse(self, linears: list[Estimate]) -> Float[np.ndarray, " outputs"]:
        """On what is held out, once the best has had the long windows that the nonlinear model had."""
        linear = min(linears, key=self.held_out.score)
        moved = on_windows(linear, long_windows(self.training))
        moved = self.improved(moved, _LINEAR_STEPS, tune_prior=False)
        return np.minimum(self.held_out.rmse(moved), self.held_out.rmse(linear)).clip(max=1e6)

    def finished(self, estimate: Estimate, records: Windows) -> Estimate:
        """Trained on all of `records`, unless their free run is then clearly worse."""
        moved = on_windows(estimate, records.cut(_LONG).thinned(_FINAL_SAMPLES))
        moved = self.improved(moved, int(np.clip(BUDGET / 6 / _work(moved), 3, _FINAL_STEPS)))
        return moved if self.held_out.score(moved) < 1.25 * self.held_out.score(estimate) else estimate
