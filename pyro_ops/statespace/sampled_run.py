"""A free run with its uncertainty, from draws of the weights that need not be Gaussian."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Float

from pyro_ops.statespace.free_run import BLOWN_UP, FreeRun, Moments

_FOR_MOMENTS, _NUMBERS_AT_ONCE = 128, 2**22


@dataclass(frozen=True)
class SampledRun(FreeRun):
    """Each draw has its own run. `network` is one of them, and gives the novelty; `root` is not read."""

    draws: Float[np.ndarray, "draws weights"] = field(kw_only=True)

    def directions(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "weights+order draws"]:
        """Evenly spaced draws, so that every chain takes part."""
        chosen = self.draws[np.arange(count) * len(self.draws) // count] - self.network.weights
        return np.vstack([chosen.T, random.normal(size=(self.network.order, count))])

    def runs(
        self, directions: Float[np.ndarray, "weights+order draws"]
    ) -> Iterator[tuple[slice, Float[np.ndarray, "some_times records outputs draws"]]]:
        size, networks, states = len(self.network.weights), [], []
        for direction in directions.T:
            networks.append(network := self.network.with_weights(self.network.weights + direction[:size]))
            start = self.start(network, self.records)
            states.append(start.state + start.sensitivity[..., size:] @ direction[size:])
        length = max(1, _NUMBERS_AT_ONCE // (self.records.outputs[0].size * len(networks)))
        for begin in range(0, len(self.records.inputs), length):
            times, outputs = slice(begin, begin + length), []
            for number, network in enumerate(networks):
                run = network.run(self.records.inputs[times], states[number])
                states[number] = run.end
                outputs.append(run.outputs)
            yield times, np.stack(outputs, -1)

    @cached_property
    @np.errstate(all="ignore")
    def _moments(self) -> Moments:
        result = super().moments(spread=False)
        directions = self.directions(min(len(self.draws), _FOR_MOMENTS), np.random.default_rng(0))
        for times, runs in self.runs(directions):
            runs[np.abs(runs) > BLOWN_UP] = np.nan
            result.mean[times], result.from_weights[times] = runs.mean(-1), runs.var(-1)
        result.mean[np.maximum.accumulate(np.isnan(result.mean).any(-1), 0)] = np.nan
        return result

    def moments(self, spread: bool = True) -> Moments:
        return self._moments

    def deviations(
        self, directions: Float[np.ndarray, "weights+order draws"]
    ) -> Iterator[tuple[slice, slice, Float[np.ndarray, "times records outputs draws"]]]:
        for times, runs in self.runs(directions):
            yield times, slice(None), runs - self._moments.mean[times, ..., None]
