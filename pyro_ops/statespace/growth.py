"""The same function in another form: with more states and units, in another basis, or on other windows."""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from pyro_ops.statespace.marquardt import Estimate
from pyro_ops.statespace.recurrence import Recurrence
from pyro_ops.statespace.starts import likeliest_states
from pyro_ops.statespace.windows import Windows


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
    scales = np.insert(estimate.group_scales, [1 + order] * states + [1 + old.read + order] * states, 1.0)
    return replace(estimate, network=network, centre=centre.weights, group_scales=scales, states=starts)


def standardised(linear: Estimate) -> Estimate:
    """The same linear model, in states that are uncorrelated, of unit variance, and ordered by their rates.

    The data leaves the states' basis open, but the priors on the weights depend on it.
    """
    old, seen = linear.network, linear.windows.seen.any(-1)
    order, prior = old.order, linear.state_prior
    changes = linear.run.features[seen] @ (old.rates[:, None] * old.outer[:order]).T
    squares, basis = eigh(changes.T @ changes / len(changes), np.linalg.inv(prior.precision))
    mean, rates = prior.mean * (not linear.from_origin), np.sqrt(squares.clip(1e-8, 1))
    matrix = old.gains[:, None] * old.outer
    matrix[:, -1] += matrix[:, :order] @ mean
    matrix[:, :order] = matrix[:, :order] @ np.linalg.inv(basis.T)
    matrix[:order] = basis.T @ matrix[:order] / rates[:, None]
    network = replace(old, weights=matrix.ravel(), rates=rates)
    return replace(linear, network=network, centre=network.weights, states=(linear.states - mean) @ basis)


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
