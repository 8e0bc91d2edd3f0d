"""The network, its run through time, and that run's derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

Inputs = Float[np.ndarray, "times records inputs"]  # a record's parameters are inputs that never change
Outputs = Float[np.ndarray, "times records outputs"]
States = Float[np.ndarray, "records order"]
Weights = Float[np.ndarray, " weights"]
_CACHED_NUMBERS = 2**17


def weight_count(order: int, width: int, inputs: int, outputs: int) -> int:
    read = order + inputs + 1
    return width * read + (order + outputs) * (read + width)


@dataclass(frozen=True)
class Recurrence:
    """With z = [x, u, 1], the next state x′ and the outputs y are [(x′ − x) / rates, y] = M [z, tanh(W z)].

    `weights` holds W and then M, by rows. `rates` is each state's usual change in a step, so that the weights
    have the same size however finely a record is sampled.
    """

    weights: Weights
    rates: Float[np.ndarray, " order"]
    width: int
    inputs: int
    outputs: int

    @property
    def order(self) -> int:
        return len(self.rates)

    @property
    def read(self) -> int:
        """The length of z."""
        return self.order + self.inputs + 1

    @property
    def inner(self) -> Float[np.ndarray, "width read"]:
        return self.weights[: self.width * self.read].reshape(self.width, self.read)

    @property
    def outer(self) -> Float[np.ndarray, "order+outputs features"]:
        return self.weights[self.width * self.read :].reshape(-1, self.read + self.width)

    @property
    def gains(self) -> Float[np.ndarray, " order+outputs"]:
        return np.concatenate([self.rates, np.ones(self.outputs)])

    @cached_property
    def step(self) -> Float[np.ndarray, "order+outputs features"]:
        """From [z, tanh(W z)] to [x′, y]."""
        matrix = self.gains[:, None] * self.outer
        matrix[: self.order, : self.order] += np.eye(self.order)
        return matrix

    def with_weights(self, weights: Weights) -> "Recurrence":
        return replace(self, weights=weights)

    @np.errstate(all="ignore")  # an unstable run overflows, and the caller sees that in its outputs
    def run(self, inputs: Inputs, start: States) -> "Trajectory":
        order, read = self.order, self.read
        features = np.empty((len(inputs) + 1, read + self.width, len(start)))
        features[0, :order], features[:, read - 1] = start.T, 1
        features[:-1, order : read - 1] = inputs.transpose(0, 2, 1)
        inner, advance, dot, tanh = self.inner, self.step[:order], np.dot, np.tanh
        views = features[:, :read], features[:, read:], features, features[1:, :order]
        for z, hidden, both, following in zip(*views, strict=False):
            tanh(dot(inner, z, hidden), hidden)
            dot(advance, both, following)
        end, features = features[-1, :order].T.copy(), features[:-1].transpose(0, 2, 1).copy()
        outputs = features.reshape(-1, features.shape[-1]) @ self.step[order:].T
        return Trajectory(self, features, outputs.reshape(*features.shape[:2], -1), end)


@dataclass(frozen=True)
class Trajectory:
    network: Recurrence
    features: Float[np.ndarray, "times records features"]
    outputs: Outputs
    end: States  # after the last step

    @property
    def states(self) -> Float[np.ndarray, "times records order"]:
        return self.features[..., : self.network.order]

    @cached_property
    def _slopes(self) -> Float[np.ndarray, "times records width"]:
        return 1 - self.features[..., self.network.read :] ** 2

    @cached_property
    def _by_state(self) -> Float[np.ndarray, "times records order+outputs order"]:
        """The derivative of [x′, y] in x."""
        network, (times, records, width) = self.network, self._slopes.shape
        direct, order = network.step[:, : network.order], network.order
        paths = np.einsum("ih,hj->hij", network.step[:, network.read :], network.inner[:, :order])
        through_units = self._slopes.reshape(times * records, width) @ paths.reshape(width, direct.size)
        return through_units.reshape(times, records, *direct.shape) + direct

    def start_jacobian(self) -> Float[np.ndarray, "times records outputs order"]:
        order = self.network.order
        result, latest = np.empty_like(self._by_state), np.eye(order)
        for by_state, both in zip(self._by_state, result, strict=True):
            latest = np.matmul(by_state, latest, both)[:, :order]
        return result[:, :, order:]

    def jacobians(
        self, sensitivity: Float[np.ndarray, "records order columns"]
    ) -> Iterator[tuple[slice, Float[np.ndarray, "some_times records outputs columns"]]]:
        """The outputs' derivatives, a stretch of time at once, by the forward sensitivity equation.

        `sensitivity` is the starting state's derivative in the weights, and then in anything else. It is
        advanced in place, so that a later trajectory can go on from it.
        """
        network, (times, records, features) = self.network, self.features.shape
        order, read, inner = network.order, network.read, network.inner.size
        by_unit = np.repeat(network.step[:, read:], read, 1)
        shape = (records, len(by_unit), sensitivity.shape[-1])
        length, carried = max(4, _CACHED_NUMBERS // int(np.prod(shape))), np.empty(shape)
        for begin in range(0, times, length):
            stretch = slice(begin, min(begin + length, times))
            own = self.features[stretch]
            result = np.zeros((len(own), *shape))
            units = np.einsum("tbh,tbk->tbhk", self._slopes[stretch], own[..., :read])
            np.multiply(units.reshape(len(own), records, 1, inner), by_unit, result[..., :inner])
            for row, gain in enumerate(network.gains):
                result[:, :, row, inner + row * features : inner + (row + 1) * features] = gain * own
            latest = sensitivity
            for by_state, both, state in zip(
                self._by_state[stretch], result, result[:, :, :order], strict=True
            ):
                both += np.matmul(by_state, latest, carried)
                latest = state
            sensitivity[...] = latest
            yield stretch, result[:, :, order:]

    def pull_back(self, cotangent: Outputs) -> tuple[Weights, States]:
        """The gradient of Σ cotangent · outputs in the weights and in the start, by the adjoint equation."""
        network, (times, records, features) = self.network, self.features.shape
        order, read = network.order, network.read
        adjoint = np.zeros((times + 1, records, 1, order + network.outputs))
        adjoint[1:, :, 0, order:] = cotangent
        views = adjoint[:0:-1], self._by_state[::-1], adjoint[-2::-1, :, :, :order]
        for later, by_state, earlier in zip(*views, strict=True):
            np.matmul(later, by_state, earlier)
        rows, flat = adjoint[1:].reshape(times * records, -1), self.features.reshape(-1, features)
        units = (rows @ network.step[:, read:]) * self._slopes.reshape(len(rows), network.width)
        inner, outer = units.T @ flat[:, :read], network.gains[:, None] * (rows.T @ flat)
        return np.concatenate([inner.ravel(), outer.ravel()]), adjoint[0, :, 0, :order]


def unit_sensitivity(network: Recurrence, records: int) -> Float[np.ndarray, "records order weights+order"]:
    """For derivatives in the weights and then in the starting state."""
    size, order = len(network.weights), network.order
    return np.tile(np.eye(order, size + order, size), (records, 1, 1))
