"""Levenberg–Marquardt on the free run's error, over the weights and every window's starting state."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dsyrk

from pyro_ops.statespace.noise import Noise, Weighting
from pyro_ops.statespace.recurrence import (
    ROWS_IN_LEAP,
    Outputs,
    Recurrence,
    States,
    Trajectory,
    Weights,
    unit_sensitivity,
)
from pyro_ops.statespace.starts import StatePrior
from pyro_ops.statespace.windows import Windows

_WINDOWS_AT_ONCE = 2**15  # times the rows and columns of one leap's derivatives
_SKETCHED_LEAP = 32  # samples
_FEWEST_ROWS, _ROWS_A_WEIGHT, _ROWS_A_STATE = 4096, 12, 3  # of a sketch; the last is in each window
_TRIALS, _RETUNE_EVERY = 12, 5
_SCALES = (0.01, 100.0)  # the range of a prior's standard deviation
_CONVERGED = 0.02  # nats gained in a step


@dataclass(frozen=True)
class Estimate:
    """A network and its priors, with the state in which it starts each window."""

    network: Recurrence
    centre: Weights  # the prior's mean
    group_scales: Float[np.ndarray, " groups"]  # its standard deviation for each of `groups`
    windows: Windows
    states: States
    from_origin: bool  # whether every record starts in the state zero
    least_noise: Float[np.ndarray, " #outputs"] | float = 0.0  # see `Weighting.of`
    autoregressive: bool = True  # whether the likelihood expects each error to keep some of the last

    @cached_property
    def run(self) -> Trajectory:
        return self.network.run(self.windows.inputs, self.states)

    @cached_property
    def errors(self) -> Outputs:
        """Zero where nothing was observed."""
        return np.where(self.windows.seen, self.run.outputs - self.windows.outputs, 0)

    @cached_property
    def noise(self) -> Noise:
        return Noise.of(np.where(self.windows.seen, self.errors, np.nan))

    @cached_property
    def weighting(self) -> Weighting:
        errors = np.where(self.windows.seen, self.errors, np.nan)
        return Weighting.of(errors, self.noise.kept * self.autoregressive, self.least_noise)

    @cached_property
    def state_prior(self) -> StatePrior:
        return StatePrior.of(self.run.states[self.windows.seen.any(-1)])

    @property
    def is_bounded(self) -> bool:
        return bool(np.abs(self.run.states).max() < 1e6)

    @property
    def groups(self) -> Int[np.ndarray, " weights"]:
        """0 for the linear weights. Then one for what the units read of each element of z, and one for what
        they add to each state and output, so that the evidence can switch any of those off."""
        network = self.network
        inner, outer = np.tile(1 + np.arange(network.read), network.width), np.zeros(network.outer.shape, int)
        outer[:, network.read :] = 1 + network.read + np.arange(len(outer))[:, None]
        return np.concatenate([inner, outer.ravel()])

    @property
    def scales(self) -> Weights:
        return self.group_scales[self.groups]

    @property
    def free(self) -> Bool[np.ndarray, " windows"]:
        return (self.windows.begin > 0) | (not self.from_origin)

    def moved(self, weights: Weights, states: States) -> "Estimate":
        network = self.network.with_weights(self.network.weights + weights)
        return replace(self, network=network, states=self.states + states)


def _rows(at: Estimate, sketched: bool) -> Iterator[tuple[slice, Float[np.ndarray, "leaps windows sums _"]]]:
    """Of the whitened errors' Jacobian, for some windows at a time; or random sums of neighbouring rows.

    A window's first rows are never summed, since they may be all that there is to know of its state.
    """
    network, (times, count, outputs) = at.network, at.errors.shape
    size, order = len(network.weights), network.order
    sums = max(_FEWEST_ROWS, _ROWS_A_WEIGHT * size) * _SKETCHED_LEAP // at.windows.samples + 1
    sums = max(sums, _ROWS_A_STATE * order * _SKETCHED_LEAP // times + 1)
    head = min(times, _SKETCHED_LEAP) if sketched and sums < ROWS_IN_LEAP else times
    signs = (
        2 * np.random.default_rng(0).integers(2, size=(times - head, count, sums, outputs), dtype=np.int8) - 1
    )
    at_once = max(
        1, _WINDOWS_AT_ONCE // ((order + (sums if head < times else ROWS_IN_LEAP)) * (size + order))
    )

    def part(when: slice, some: slice) -> tuple[Trajectory, Weighting]:
        run, weighting = at.run, at.weighting
        return (
            Trajectory(network, run.features[when, some], run.outputs[when, some], run.end[some]),
            weighting._replace(now=weighting.now[when, some], before=weighting.before[when, some]),
        )

    for some in (slice(first, first + at_once) for first in range(0, count, at_once)):
        sensitivity = unit_sensitivity(network, len(at.states[some]))
        run, weighting = part(slice(head), some)
        for rows in weighting.whitened_jacobians(run.jacobians(sensitivity)):
            yield some, rows
        if head < times:
            run, weighting = part(slice(head, None), some)
            mixtures = weighting.within_leaps(signs[:, some] / sums**0.5, _SKETCHED_LEAP)
            for _, rows in run.summed_jacobians(sensitivity, mixtures, _SKETCHED_LEAP):
                yield some, rows


class Quadratic:
    """The Gauss–Newton expansion of the negative log posterior about an estimate.

    With `sketched`, the curvature comes from random sums of neighbouring errors, which is far quicker on long
    records. The gradient is exact either way, so a descent ends in the same place.
    """

    def __init__(self, at: Estimate, sketched: bool = False, prior: StatePrior | None = None) -> None:
        size, order = len(at.network.weights), at.network.order
        self.at, self.prior, self.weighting = at, prior or at.state_prior, at.weighting
        products = np.zeros((size + order, size + order), order="F")
        of_states = np.zeros((len(at.states), order, size + order))
        for windows, rows in _rows(at, sketched):
            by_window = rows.swapaxes(0, 1).reshape(rows.shape[1], -1, size + order)
            dsyrk(1.0, by_window.reshape(-1, size + order).T, 1.0, products, overwrite_c=True)
            of_states[windows] += by_window[..., size:].mT @ by_window
        self.of_weights = (products + np.triu(products, 1).T)[:size, :size]
        self.mixed = of_states[..., :size] * at.free[:, None, None]
        self.of_states = of_states[..., size:] + self.prior.precision

    def cost(self, estimate: Estimate) -> float:
        deviations = (estimate.network.weights - estimate.centre) / estimate.scales
        of_data = (self.weighting.whitened(estimate.errors) ** 2).sum()
        total = (of_data + deviations @ deviations + self.prior.cost(estimate.states) @ estimate.free) / 2
        return float(total) if estimate.is_bounded else np.inf

    def gradient(self, estimate: Estimate) -> tuple[Weights, States]:
        """Of the cost at `estimate`, but through the Jacobian of the expansion."""
        weights, states = self.at.run.pull_back(self.weighting.gradient(estimate.errors))
        weights = weights + (estimate.network.weights - estimate.centre) / estimate.scales**2
        states = states + (estimate.states - self.prior.mean) @ self.prior.precision
        return weights, states * estimate.free[:, None]

    def eliminated(self, damping: float = 0.0) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
        """The data's curvature in the weights once the states follow them, which is a Schur complement.

        Also the inverse of each state's damped curvature, and the damping of the weights and of the states.
        """
        order = self.at.network.order
        of_states = (damping + 1e-13) * self.of_states.trace(0, 1, 2) / order
        inverses = np.linalg.inv(self.of_states + of_states[:, None, None] * np.eye(order))
        flat = self.mixed.reshape(-1, self.mixed.shape[-1])
        curvature = self.of_weights - flat.T @ (inverses @ self.mixed).reshape(flat.shape)
        return curvature, inverses, damping * float(self.of_weights.diagonal().mean()), of_states

    def covariance_root(self, scales: Weights) -> Float[np.ndarray, "weights weights"]:
        """Of the weights' Laplace approximation, under a prior with those standard deviations."""
        values, vectors = np.linalg.eigh(scales[:, None] * self.eliminated()[0] * scales)
        return scales[:, None] * vectors / np.sqrt(1 + np.maximum(values, 0))

    def likelier_scales(self) -> Float[np.ndarray, " groups"]:
        """One of MacKay's steps towards the prior under which the data is likeliest."""
        at = self.at
        determined = 1 - (self.covariance_root(at.scales) ** 2).sum(1) / at.scales**2
        squares, counts = (
            np.bincount(at.groups, own, len(at.group_scales))
            for own in ((at.network.weights - at.centre) ** 2, determined)
        )
        return np.sqrt((squares + at.group_scales**2) / (counts + 1)).clip(*_SCALES)

    def trials(self, gradient: tuple[Weights, States], damping: float) -> list[Estimate]:
        """A damped step, and the same corrected for the bend in its errors (geodesic acceleration)."""
        at = self.at
        curvature, inverses, of_weights, of_states = self.eliminated(damping)
        factor = cho_factor(curvature + np.diag(at.scales**-2 + of_weights), check_finite=False)

        def descent(weights: Weights, states: States) -> tuple[Weights, States]:
            followed = np.einsum("bij,bj->bi", inverses, states)
            step = cho_solve(factor, np.tensordot(followed, self.mixed, 2) - weights, check_finite=False)
            return step, -np.einsum("bij,bj->bi", inverses, states + self.mixed @ step)

        step, state_step = descent(*gradient)
        plain = at.moved(step, state_step)
        if not plain.is_bounded:
            return [plain]
        weights, states = self.gradient(plain)
        return [
            plain,
            plain.moved(*descent(weights + of_weights * step, states + of_states[:, None] * state_step)),
        ]


def descend(estimate: Estimate, tune_prior: bool = True) -> Iterator[Estimate]:
    """Each step's estimate, until no step helps. The noise is measured again before each.

    The states' prior is not. The data leaves their scale open, so each step would shrink them to suit it.
    """
    if not estimate.is_bounded:
        return
    damping, steps, slow, prior = 1e-4, 0, 0, estimate.state_prior
    while slow < 3:
        with np.errstate(all="ignore"):
            quadratic, steps = Quadratic(estimate, sketched=True, prior=prior), steps + 1
            if not np.isfinite(quadratic.of_weights).all():
                return
            cost, gradient = quadratic.cost(estimate), quadratic.gradient(estimate)
            for _ in range(_TRIALS):
                try:
                    best = min(quadratic.trials(gradient, damping), key=quadratic.cost)
                except np.linalg.LinAlgError:  # rounding has outweighed the damping
                    best = estimate
                if (gain := cost - quadratic.cost(best)) > 0:
                    break
                damping *= 4
            else:
                return
            estimate, damping, slow = best, max(damping / 4, 1e-16), (slow + 1) * (gain < _CONVERGED)
            if tune_prior and steps % _RETUNE_EVERY == 0:
                estimate = replace(estimate, group_scales=quadratic.likelier_scales())
        yield estimate
