"""The network, its run through time, and that run's derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Float

Inputs = Float[np.ndarray, "times records inputs"]  # a record's parameters are inputs that never change
Outputs = Float[np.ndarray, "times records outputs"]
States = Float[np.ndarray, "records order"]
Weights = Float[np.ndarray, " weights"]
ROWS_IN_LEAP, _CACHED_NUMBERS = 16, 2**18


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

    @property
    def bounded_outputs(self) -> Outputs:
        """Huge but finite where the run blew up, so that it can still be ranked among others."""
        return np.nan_to_num(self.outputs, nan=1e6).clip(-1e6, 1e6)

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
        times, records, outputs = self.outputs.shape
        steps, mixtures = _singly(times, outputs)
        for stretch, sums in self.summed_jacobians(sensitivity, mixtures, steps):
            by_time = sums.reshape(len(sums), records, steps, outputs, -1).swapaxes(1, 2)
            yield stretch, by_time.reshape(-1, *by_time.shape[2:])[: stretch.stop - stretch.start]

    def summed_jacobians(
        self,
        sensitivity: Float[np.ndarray, "records order columns"],
        mixtures: Float[np.ndarray, "times #records sums outputs"],
        steps: int,
    ) -> Iterator[tuple[slice, Float[np.ndarray, "leaps records sums columns"]]]:
        """As `jacobians`, but of a few weighted sums of the outputs in each leap of so many `steps`."""
        network, times, (records, order, columns) = self.network, len(mixtures), sensitivity.shape
        targets, inner = order + mixtures.shape[2], network.inner.size
        in_leap = records * targets * (columns + steps * len(network.gains))
        length, whole = steps * max(1, _CACHED_NUMBERS // in_leap), times - times % steps
        for stretch in (slice(*ends) for ends in pairwise(sorted({*range(0, whole, length), whole, times}))):
            by_start, by_inner, by_outer = self._leaps(stretch, mixtures, min(steps, times - stretch.start))
            result, latest = np.empty((*by_start.shape[:-1], columns)), sensitivity
            for number, both in enumerate(result):
                np.matmul(by_start[number], latest, both)
                both[..., :inner] += by_inner[number]
                both[..., inner : len(network.weights)] += by_outer[number]
                latest = both[:, :order]
            sensitivity[...] = latest
            yield stretch, result[:, :, order:]

    def _leaps(
        self, stretch: slice, mixtures: Float[np.ndarray, "times #records sums outputs"], steps: int
    ) -> tuple[Float[np.ndarray, "leaps records order+sums _"], ...]:
        """The derivatives of the state after each leap and of its sums, in the state before it, W and M.

        The adjoint equation gives them for all leaps at once. Sums over a leap's steps are then matrix
        products, and the state's large sensitivity is advanced once a leap and not once a step.
        """
        network, records = self.network, self.features.shape[1]
        order, read = network.order, network.read
        features, slopes, by_state, mixtures = (
            own[stretch].reshape(len(own[stretch]) // steps, steps, *own.shape[1:]).swapaxes(1, 2)
            for own in (self.features, self._slopes, self._by_state, mixtures)
        )
        targets, batch = order + mixtures.shape[-2], (len(features), records)
        adjoint = np.zeros((*batch, steps, targets, len(network.gains)))
        adjoint[..., order:, order:], adjoint[:, :, -1, :order, :order] = mixtures, np.eye(order)
        for step in range(steps - 1, 0, -1):
            np.matmul(adjoint[:, :, step], by_state[:, :, step], adjoint[:, :, step - 1, :, :order])
        by_start = adjoint[:, :, 0] @ by_state[:, :, 0]
        units = adjoint.reshape(-1, len(network.gains)) @ network.step[:, read:]
        units = units.reshape(*batch, steps, targets, network.width) * slopes[..., None, :]
        by_inner = units.reshape(*batch, steps, -1).mT @ features[..., :read]
        by_outer = (adjoint.reshape(*batch, steps, -1) * np.tile(network.gains, targets)).mT @ features
        return by_start, by_inner.reshape(*batch, targets, -1), by_outer.reshape(*batch, targets, -1)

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


def _singly(times: int, outputs: int) -> tuple[int, Float[np.ndarray, "times 1 sums outputs"]]:
    """The steps in a leap, and the mixtures under which each of its sums is one output at one time."""
    steps = max(2, ROWS_IN_LEAP // outputs)
    each = np.eye(steps * outputs, dtype=np.int8).reshape(steps, outputs, -1).mT
    return steps, each[np.arange(times) % steps, None]
