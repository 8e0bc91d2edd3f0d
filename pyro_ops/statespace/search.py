"""Choosing the order and the width: a linear model first, which then grows while held-out runs improve."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pyro_ops.statespace.marquardt import Estimate, descend
from pyro_ops.statespace.recurrence import Outputs, Recurrence
from pyro_ops.statespace.starts import likeliest_states
from pyro_ops.statespace.subspace import Subspace
from pyro_ops.statespace.windows import Windows

MAX_ORDER, MAX_WIDTH = 32, 64
_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_SHORT, _LONG = 256, 2048  # samples in a window. Short ones have fewer local minima, and long ones show drift
_LINEAR_SAMPLES, _SEARCH_SAMPLES, _FINAL_SAMPLES = 2**13, 2**15, 2**18
_FIRST_WIDTH, _FIRST_GAINS = 6, (0.5, 1.0, 2.0)
_LINEAR_STEPS, _FIRST_STEPS, _ROUND_STEPS, _FINAL_STEPS = 12, 12, 30, 20
_WORTHWHILE = 0.97  # of the held-out error, for a larger model to be kept
# What is tried in turn: the states to add, whether to add half as many units again, and a tempering.
_CHANGES = ((0, False, 0.1), (0, True, 1.0), (1, False, 1.0), (2, True, 1.0))
_MAX_OPTIMISM = 3.0  # so that one trial that blew up does not set every interval
_OVERFITTING = 1.5  # the held-out error over the training error
_MAX_WORK = 3e10  # see `_work`; about two minutes on one core


def _work(estimate: Estimate) -> float:
    """Roughly the cost of a step. The search is limited by this, so that no result depends on the clock."""
    network = estimate.network
    size, rows = len(network.weights), network.order + network.outputs
    return estimate.windows.samples * size * (rows + network.outputs * size / 60) + 1e4 * len(
        estimate.run.outputs
    )


def warm_up_for(outputs: Outputs) -> int:
    """How many samples set the state of a held-out run."""
    lengths = len(outputs) - (~np.isnan(outputs)).any(-1)[::-1].argmax(0)
    return int(min(50, np.median(lengths) // 4))


@dataclass
class HeldOut:
    """Whole records to run freely, and the outputs on which they are scored."""

    records: Windows  # with the outputs that may set the state
    scored: Outputs
    blocks: Int[np.ndarray, "times records"]  # which block or record each sample is in, or −1

    def errors(self, estimate: Estimate) -> Outputs:
        network, (inputs, outputs, *_) = estimate.network, self.records
        states = np.zeros((inputs.shape[1], network.order))
        if not estimate.from_origin:
            first = warm_up_for(outputs)
            states = likeliest_states(
                network, estimate.state_prior, estimate.noise, inputs[:first], outputs[:first]
            )
        run = network.run(inputs, states).outputs
        return np.nan_to_num(run, nan=1e6).clip(-1e6, 1e6) - self.scored

    def by_block(self, estimate: Estimate) -> Float[np.ndarray, "blocks outputs"]:
        """The sum of squared errors."""
        held = self.blocks >= 0
        squares = np.nan_to_num(self.errors(estimate)[held] ** 2)
        return np.stack([np.bincount(self.blocks[held], own) for own in squares.T], -1)

    def rmse(self, estimate: Estimate) -> Float[np.ndarray, " outputs"]:
        if not estimate.is_bounded:
            return np.full(estimate.network.outputs, np.inf)
        errors = self.errors(estimate)
        return np.sqrt(np.nansum(errors**2, (0, 1)) / np.maximum((~np.isnan(errors)).sum((0, 1)), 1))

    def score(self, estimate: Estimate) -> float:
        """The geometric mean over the outputs, so that a noisy one does not hide the others."""
        return float(np.exp(np.log(self.rmse(estimate) + 1e-6).mean()))


def _resized(network: Recurrence, weights: np.ndarray, states: int, units: int) -> Recurrence:
    """`weights` in the layout of a larger network, with zero for all that is new."""
    own, order = network.with_weights(weights), network.order
    inner = np.pad(np.insert(own.inner, [order] * states, 0, 1), ((0, units), (0, 0)))
    outer = np.insert(np.insert(own.outer, [order] * states, 0, 1), [order] * states, 0, 0)
    weights = np.concatenate([inner.ravel(), np.pad(outer, ((0, 0), (0, units))).ravel()])
    rates = np.concatenate([network.rates, np.full(states, min(network.rates.max(), 0.7))])
    return replace(network, weights=weights, rates=rates, width=network.width + units)


def grown(estimate: Estimate, states: int, units: int, gain: float, random: np.random.Generator) -> Estimate:
    """The same function with more states and hidden units, which nothing reads yet.

    A new unit has a random direction, and a new state lags a random mixture, so each has a gradient.
    """
    old, order = estimate.network, estimate.network.order
    network, centre = (_resized(old, weights, states, units) for weights in (old.weights, estimate.centre))
    visited = estimate.run.features[estimate.windows.seen.any(-1)][:, : old.read - 1]
    spread = np.where(visited.std(0) > 1e-9, visited.std(0), np.inf)

    def mixtures(count: int, gain: float) -> np.ndarray:
        slopes = gain * random.normal(size=(count, len(spread))) / (spread * len(spread) ** 0.5)
        offsets = gain * random.normal(size=count) / 2 - slopes @ visited.mean(0)
        return np.insert(np.column_stack([slopes, offsets]), [order] * states, 0, 1)

    new = np.arange(order, order + states)
    network.inner[old.width :] = mixtures(units, gain)
    network.outer[new, : network.read] = mixtures(states, 1.0)
    network.outer[new, new] = -1
    centre.outer[new, : network.read] = network.outer[new, : network.read]
    starts = np.pad(estimate.states, ((0, 0), (0, states)))
    return replace(estimate, network=network, centre=centre.weights, states=starts)


def on_windows(estimate: Estimate, windows: Windows) -> Estimate:
    """Each window starts where an old one passes through its first sample, or else where its outputs say."""
    old, network = estimate.windows, estimate.network
    states, known = np.zeros((len(windows.record), network.order)), np.zeros(len(windows.record), bool)
    for number, (record, begin) in enumerate(zip(windows.record, windows.begin, strict=True)):
        passing = np.flatnonzero(
            (old.record == record) & (old.begin <= begin) & (begin < old.begin + len(old.inputs))
        )
        if len(passing):
            states[number], known[number] = (
                estimate.run.states[begin - old.begin[passing[0]], passing[0]],
                True,
            )
    result = replace(estimate, windows=windows, states=states)
    if (wanted := ~known & result.free).any():
        own = windows.chosen(wanted)
        states[wanted] = likeliest_states(
            network, estimate.state_prior, estimate.noise, own.inputs, own.outputs
        )
    return result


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

    def linear(self) -> Estimate:
        """The lowest order that no higher one clearly beats."""
        sample = self.training.cut(_LONG).thinned(_SEARCH_SAMPLES)
        subspace, windows = Subspace(sample), sample.cut(_SHORT).thinned(_LINEAR_SAMPLES)
        best, misses = None, 0
        for order in [self.order] if self.order else _ORDERS:
            if best and (order > subspace.highest_order or misses == 2 or self.stopped):
                break
            network = subspace.network(min(order, subspace.highest_order))
            states = np.zeros((len(windows.record), network.order))
            estimate = Estimate(network, network.weights, np.ones(3), windows, states, self.from_origin)
            estimate = self.improved(self._started(estimate), _LINEAR_STEPS, tune_prior=False)
            if best and not _explains_more(estimate, best):  # the subspace method can start it badly
                estimate = grown(best, order - best.network.order, 0, 1.0, self.random)
                estimate = self.improved(estimate, _LINEAR_STEPS, tune_prior=False)
            if best is None or _explains_more(estimate, best):
                best, misses = estimate, 0
            else:
                misses += 1
        assert best is not None
        self.scored(best)
        return replace(best, centre=best.network.weights)

    @staticmethod
    def _started(linear: Estimate) -> Estimate:
        """With the states that suit each window, which for a linear network is ridge regression."""
        jacobian = linear.run.start_jacobian() * linear.windows.seen[..., None]
        curvature = np.einsum("tboi,tboj->bij", jacobian, jacobian) + 1e-2 * np.eye(linear.network.order)
        states = np.linalg.solve(curvature, -np.einsum("tboi,tbo->bi", jacobian, linear.errors)[..., None])
        return replace(linear, states=states[..., 0] * linear.free[:, None])

    def nonlinear(self, linear: Estimate) -> Estimate:
        """The best that was found, which may be `linear` itself."""
        long = self.training.cut(_LONG).thinned(_SEARCH_SAMPLES)
        states = (self.order or linear.network.order) - linear.network.order
        width = _FIRST_WIDTH if self.width is None else self.width
        firsts = [
            self.improved(grown(linear, states, width, gain, self.random), _FIRST_STEPS)
            for gain in _FIRST_GAINS
        ]
        first = min(firsts, key=lambda estimate: np.log(estimate.noise.level).sum())
        first = self.improved(on_windows(first, long.cut(_SHORT)), _FIRST_STEPS)
        latest = self.improved(on_windows(first, long), _ROUND_STEPS)
        latest = latest if latest.is_bounded else first
        least, misses = self.scored(latest), 0
        for change in cycle(_CHANGES):
            if misses == len(_CHANGES) or self.work > _MAX_WORK or self.stopped:
                break
            misses += 1
            if trial := self._changed(latest, least, *change):
                trial = self.improved(trial, _ROUND_STEPS)
                if (score := self.scored(trial)) < _WORTHWHILE * least:
                    latest, least, misses = trial, score, 0
        given = self.width is not None or latest.network.order == self.order != linear.network.order
        return latest if given or least < _WORTHWHILE * self.held_out.score(linear) else linear

    def _changed(
        self, estimate: Estimate, score: float, states: int, widen: bool, tempering: float
    ) -> Estimate | None:
        """None if the change is not allowed, or would not help."""
        if tempering < 1:
            overfits = score > _OVERFITTING * np.exp(np.log(estimate.noise.level).mean())
            return replace(estimate, tempering=tempering * estimate.tempering) if overfits else None
        network = estimate.network
        states = 0 if self.order else min(states, MAX_ORDER - network.order)
        units = min(-(-network.width // 2), MAX_WIDTH - network.width) if widen and self.width is None else 0
        return grown(estimate, states, units, 1.0, self.random) if states or units else None

    def best_linear_rmse(self, linear: Estimate) -> Float[np.ndarray, " outputs"]:
        """On what is held out, once `linear` has had the long windows that the nonlinear model had."""
        moved = on_windows(linear, self.training.cut(_LONG).thinned(_SEARCH_SAMPLES))
        moved = self.improved(moved, _LINEAR_STEPS, tune_prior=False)
        return np.minimum(self.held_out.rmse(moved), self.held_out.rmse(linear)).clip(max=1e6)

    def finished(self, estimate: Estimate, records: Windows) -> Estimate:
        """Trained on all of `records`, unless their free run is then clearly worse."""
        moved = on_windows(estimate, records.cut(_LONG).thinned(_FINAL_SAMPLES))
        moved = self.improved(moved, int(np.clip(_MAX_WORK / 2 / _work(moved), 3, _FINAL_STEPS)))
        return moved if self.held_out.score(moved) < 1.25 * self.held_out.score(estimate) else estimate
