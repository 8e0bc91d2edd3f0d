"""A free run with its uncertainty, to first order in the weights and the starting state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.recurrence import Outputs, Recurrence, Trajectory
from pyro_ops.statespace.starts import Start
from pyro_ops.statespace.windows import Windows

_RECORDS_AT_ONCE, _SAMPLES_AT_ONCE, _DRAWN_AT_ONCE = 32, 2**14, 2**16
BLOWN_UP = 1000.0  # in novelty
_MARGIN = 1.1


class Visited(NamedTuple):
    """Where training went, in its states, inputs and outputs."""

    centre: Float[np.ndarray, " order+inputs"]
    whitening: Float[np.ndarray, "order+inputs order+inputs"]  # puts the furthest training sample at 1
    ends: Float[np.ndarray, "2 inputs+outputs"]

    @classmethod
    def of(cls, run: Trajectory, seen: Bool[np.ndarray, "times records"]) -> "Visited":
        visited = run.features[seen][:, : run.network.read - 1]
        values, vectors = np.linalg.eigh(np.cov(visited.T))
        centre, whitening = (
            visited.mean(0),
            vectors / np.sqrt(np.maximum(values, 0) + 1e-3 * values.mean() + 1e-12),
        )
        furthest = np.linalg.norm((visited - centre) @ whitening, axis=1).max()
        signals = np.hstack([visited[:, run.network.order :], run.outputs[seen]])
        return cls(centre, whitening / max(furthest, 1e-6), np.stack([signals.min(0), signals.max(0)]))

    def novelty(self, run: Trajectory) -> Float[np.ndarray, "times records"]:
        """Above 1 where an input or output leaves its range, or the states and inputs their ellipsoid."""
        visited = run.features[..., : len(self.centre)]
        signals = np.concatenate([visited[..., run.network.order :], run.outputs], -1)
        reach = np.abs(signals - self.ends.mean(0)) / (np.ptp(self.ends, axis=0) / 2 + 1e-3)
        distance = np.linalg.norm((visited - self.centre) @ self.whitening, axis=-1)
        return np.nan_to_num(np.maximum(reach.max(-1), distance) / _MARGIN, nan=np.inf, posinf=np.inf)


class Moments(NamedTuple):
    mean: Outputs  # NaN from where a run blew up
    from_weights: Outputs  # a variance
    from_start: Outputs
    novelty: Float[np.ndarray, "times records"]


@dataclass(frozen=True)
class FreeRun:
    network: Recurrence
    root: Float[np.ndarray, "weights weights"]  # times its transpose, the weights' covariance
    visited: Visited
    records: Windows
    start: Callable[[Recurrence, Windows], Start]
    advance: Callable[[int], object] = lambda samples: None  # for a progress bar

    def _pieces(self) -> Iterator[tuple[slice, slice, Trajectory, np.ndarray]]:
        """Some times of some records, with the sensitivity that `Trajectory.jacobians` advances."""
        times, count, _ = self.records.inputs.shape
        for first in range(0, count, _RECORDS_AT_ONCE):
            some = slice(first, first + _RECORDS_AT_ONCE)
            own = self.records.chosen(np.arange(count)[some])
            (state, sensitivity), length = self.start(self.network, own), _SAMPLES_AT_ONCE // len(own.record)
            for begin in range(0, times, length):
                run = self.network.run(own.inputs[begin : begin + length], state)
                yield slice(begin, begin + length), some, run, sensitivity
                state = run.end
                self.advance(run.outputs[..., 0].size)

    @np.errstate(all="ignore")
    def moments(self, spread: bool = True) -> Moments:
        shape, size = self.records.outputs.shape, len(self.root)
        result = Moments(np.empty(shape), np.zeros(shape), np.zeros(shape), np.empty(shape[:2]))
        for times, some, run, sensitivity in self._pieces():
            mean, from_weights, from_start, novelty = (field[times, some] for field in result)
            mean[...], novelty[...] = run.outputs, self.visited.novelty(run)
            for stretch, jacobian in run.jacobians(sensitivity) if spread else ():
                whitened = jacobian[..., :size].reshape(-1, size) @ self.root
                from_weights[stretch] = np.einsum("ij,ij->i", whitened, whitened).reshape(jacobian.shape[:3])
                from_start[stretch] = (jacobian[..., size:] ** 2).sum(-1)
        result.mean[np.maximum.accumulate(result.novelty, 0) > BLOWN_UP] = np.nan
        return result

    def directions(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "weights+order draws"]:
        """Draws of the weights' deviation, and of the standard normals of a `Start`."""
        size = len(self.root)
        directions = random.normal(size=(size + self.network.order, count))
        directions[:size] = self.root @ directions[:size]
        return directions

    def deviations(
        self, directions: Float[np.ndarray, "weights+order draws"]
    ) -> Iterator[tuple[slice, slice, Float[np.ndarray, "times records outputs draws"]]]:
        """From the mean, for so few times and records at once that more draws need no more memory."""
        for times, some, run, sensitivity in self._pieces():
            for stretch, jacobian in run.jacobians(sensitivity):
                length = max(1, _DRAWN_AT_ONCE // (jacobian[0, ..., 0].size * directions.shape[1]))
                for begin in range(0, len(jacobian), length):
                    part, first = jacobian[begin : begin + length], times.start + stretch.start + begin
                    moved = part.reshape(-1, len(directions)) @ directions
                    yield slice(first, first + len(part)), some, moved.reshape(*part.shape[:3], -1)

    @np.errstate(all="ignore")
    def extremes(
        self, mean: Outputs, noise: Noise, inside: Bool[np.ndarray, "times records"], count: int, seed: int
    ) -> Float[np.ndarray, "3 2 records outputs draws"]:
        """The maximum, minimum and mean of each draw: without the noise, and with it as an autoregression."""
        random, shape = np.random.default_rng(seed), (*mean.shape[1:], count)
        result = np.stack([np.full((2, *shape), value) for value in (-np.inf, np.inf, 0.0)])
        latest = noise.drawn((1, *shape), random)[0]
        for times, some, deviations in self.deviations(self.directions(count, random)):
            coloured = noise.drawn(deviations.shape, random, latest[some])
            latest[some], runs = coloured[-1], mean[times, some, :, None] + deviations
            runs = np.stack([runs, runs + coloured])
            where, (high, low, total) = inside[times, some, None, None], result[:, :, some]
            np.maximum(high, runs.max(1, where=where, initial=-np.inf), out=high)
            np.minimum(low, runs.min(1, where=where, initial=np.inf), out=low)
            total += runs.sum(1, where=where)
        result[2] /= inside.sum(0)[:, None, None]
        return result
