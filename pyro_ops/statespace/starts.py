"""The state in which a record begins: from its first outputs, or at rest."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.recurrence import Inputs, Outputs, Recurrence, States, unit_sensitivity

TYPICAL = 16
LONGEST_WARM_UP = 2048  # samples. Later ones say little about the first state
_ITERATIONS = 25
_STILL, _NEAR_ZERO = 1e-3, 3e-2  # how closely rest is an equilibrium, and has no output, in standard units


class StatePrior(NamedTuple):
    """The Gaussian of the states that training visited, and a few of those states."""

    mean: Float[np.ndarray, " order"]
    precision: Float[np.ndarray, "order order"]
    typical: Float[np.ndarray, "typical order"]

    @classmethod
    def of(cls, states: Float[np.ndarray, "samples order"]) -> "StatePrior":
        covariance = np.atleast_2d(np.cov(states.T))
        covariance = covariance + (1e-6 * covariance.trace() + 1e-12) * np.eye(len(covariance))
        typical = states[np.linspace(0, len(states) - 1, TYPICAL).astype(int)]
        return cls(states.mean(0), np.linalg.inv(covariance), typical)

    def cost(self, states: States) -> Float[np.ndarray, " records"]:
        return (((states - self.mean) @ self.precision) * (states - self.mean)).sum(-1)


class Start(NamedTuple):
    """A Gaussian: `state`, plus `sensitivity` times the weights' deviation and `order` standard normals."""

    state: States
    sensitivity: Float[np.ndarray, "records order weights+order"]

    @classmethod
    def at_origin(cls, network: Recurrence, records: int) -> "Start":
        return cls(np.zeros((records, network.order)), 0 * unit_sensitivity(network, records))


@np.errstate(all="ignore")
def likeliest_states(
    network: Recurrence, prior: StatePrior, noise: Noise, inputs: Inputs, outputs: Outputs
) -> States:
    """By Levenberg–Marquardt for each record, from whichever typical state explains its outputs best."""
    seen = ~np.isnan(outputs)

    def cost_of(states: States) -> Float[np.ndarray, " records"]:
        errors = noise.whitened((network.run(inputs, states).outputs - outputs)[..., None], seen)
        return np.nan_to_num((errors**2).sum((0, 2, 3)) + prior.cost(states), nan=np.inf, posinf=np.inf)

    guesses = np.vstack([prior.mean, prior.typical])
    costs = np.stack([cost_of(np.tile(guess, (inputs.shape[1], 1))) for guess in guesses])
    states, cost, damping = guesses[costs.argmin(0)], costs.min(0), np.full(inputs.shape[1], 1e-3)
    for _ in range(_ITERATIONS):
        run = network.run(inputs, states)
        both = np.concatenate([run.start_jacobian(), (run.outputs - outputs)[..., None]], -1)
        both = noise.whitened(both, seen)
        products = np.nan_to_num(np.einsum("tboi,tboj->bij", both[..., :-1], both), posinf=0, neginf=0)
        curvature, gradient = products[..., :-1] + prior.precision, products[..., -1]
        gradient = gradient + (states - prior.mean) @ prior.precision
        damped = curvature * (1 + damping[:, None, None] * np.eye(network.order))
        trial = states - np.linalg.solve(damped, gradient[..., None])[..., 0]
        gain = cost - (trial_cost := cost_of(trial))
        states, cost = np.where(gain[:, None] > 0, trial, states), np.minimum(cost, trial_cost)
        damping = np.where(gain > 0, np.maximum(damping / 10, 1e-10), damping * 10)
        if (np.abs(gain) < 1e-3).all():
            break
    return states


@np.errstate(all="ignore")
def warmed_up(
    network: Recurrence, prior: StatePrior, noise: Noise, inputs: Inputs, outputs: Outputs
) -> Start:
    """Other weights would need another state to explain the same outputs, which the sensitivity holds."""
    inputs, outputs = inputs[:LONGEST_WARM_UP], outputs[:LONGEST_WARM_UP]
    states = likeliest_states(network, prior, noise, inputs, outputs)
    stretches = network.run(inputs, states).jacobians(unit_sensitivity(network, len(states)))
    jacobian = noise.whitened(np.concatenate([own for _, own in stretches]), ~np.isnan(outputs))
    rows = np.nan_to_num(jacobian.transpose(1, 0, 2, 3).reshape(len(states), -1, jacobian.shape[-1]))
    return Start(states, _sensitivity(rows, len(network.weights), prior))


def _sensitivity(
    rows: Float[np.ndarray, "records rows weights+order"], size: int, prior: StatePrior
) -> np.ndarray:
    """Of the state that minimises a sum of squares, whose Jacobian is `rows`."""
    products = rows[..., size:].mT @ rows
    root = _inverse_root(products[..., size:] + prior.precision)
    return np.concatenate([-root @ root.mT @ products[..., :size], root], -1)


def _inverse_root(precision: Float[np.ndarray, "*records order order"]) -> np.ndarray:
    values, vectors = np.linalg.eigh(np.nan_to_num(precision, posinf=0, neginf=0))
    return vectors / np.sqrt(np.maximum(values, 1e-15 * values[..., -1:] + 1e-300))[..., None, :]


def at_rest(
    network: Recurrence,
    prior: StatePrior,
    inputs: Float[np.ndarray, "records inputs"],
    outputs: Float[np.ndarray, " outputs"],
) -> Start:
    """An equilibrium under steady `inputs`. Of several, as an integrator has, the one nearest `outputs`."""
    root, wanted = np.linalg.cholesky(prior.precision).T, ~np.isnan(outputs)

    def misfit(state: np.ndarray, steady: np.ndarray) -> np.ndarray:
        run = network.run(steady[None, None], state[None])
        motion, offset = (run.end[0] - state) / network.rates, (run.outputs[0, 0] - outputs)[wanted]
        return np.concatenate([motion / _STILL, offset / _NEAR_ZERO, root @ (state - prior.mean)])

    distinct, which = np.unique(inputs, axis=0, return_inverse=True)
    found = [least_squares(misfit, prior.mean, args=(steady,), method="lm") for steady in distinct]
    states, size = np.stack([own.x for own in found]), len(network.weights)
    # Other weights would have their equilibrium elsewhere, so the misfit's derivative in them is needed too.
    unit = unit_sensitivity(network, len(states))
    ((_, of_outputs),) = network.run(distinct[None], states).jacobians(after := unit.copy())
    of_motion = (after - unit) / network.rates[:, None]
    rows = np.concatenate([of_motion / _STILL, of_outputs[0][:, wanted] / _NEAR_ZERO], 1)
    return Start(states[which], _sensitivity(rows, size, prior)[which])
