import numpy as np
import pytest
import torch

from pyro_ops.objective.divergence import site_divergence
from pyro_ops.paths.cuts import even_steps
from pyro_ops.paths.drift import Drift
from pyro_ops.paths.increments import ShiftedIncrements
from pyro_ops.paths.weight_path import StandardIncrements

SIGMA = 0.5


class LinearDrift:
    """f_q = −w + push − pull · (w − m), where m is the mean path."""

    state_size = 1

    def __init__(self, depth, start=0.0):
        self.steps = even_steps(start, 1.0, depth)

    def __call__(self, weights):
        push, pull = weights[0]
        return [push.expand(1, 1)] * len(self.steps), lambda _, state: -pull * state


def linear(push, pull, depth=8, start=0.0, **options):
    return ShiftedIncrements(LinearDrift(depth, start), torch.tensor([push, pull]), SIGMA, **options)


def hypernetwork(**options):
    drift = Drift([(1, 3)], even_steps(0.0, 1.0, 6), stretches=2, rank=2)
    weights = drift.initial_weights()
    weights = torch.where(weights == 0, 0.3 * torch.randn_like(weights), weights)
    return ShiftedIncrements(drift, weights.requires_grad_(), SIGMA, **options)


def prior_of(q):
    return StandardIncrements(torch.distributions.Normal(torch.zeros(q.event_shape), 1.0), 2)


def divergence(q, alpha, draws=1):
    q = q.expand((draws,))
    return site_divergence(q, prior_of(q), q.rsample(), alpha)


def chain(push, pull, depth):
    """The mean and covariance of w₁ … wₙ under the Euler chain, from w₀ = 0."""
    dt, means, mean, rows, row = 1 / depth, [], 0.0, [], np.zeros(depth)
    for step in range(depth):
        mean += (push - mean) * dt
        row = row * (1 - (1 + pull) * dt) + SIGMA * dt**0.5 * np.eye(depth)[step]
        means.append(mean)
        rows.append(row)
    return np.array(means), np.array(rows) @ np.array(rows).T


def exact(push, pull, alpha, depth=8):
    (shift, q), (_, p) = chain(push, pull, depth), chain(0, 0, depth)
    log_q, log_p = np.linalg.slogdet(q)[1], np.linalg.slogdet(p)[1]
    if alpha == 1:
        return (
            np.trace(np.linalg.solve(p, q)) - depth + shift @ np.linalg.solve(p, shift) + log_p - log_q
        ) / 2
    blend = alpha * p + (1 - alpha) * q
    spread = np.linalg.slogdet(blend)[1] - (1 - alpha) * log_q - alpha * log_p
    return shift @ np.linalg.solve(blend, shift) / 2 - spread / (2 * alpha * (alpha - 1))


@pytest.mark.parametrize("stick_the_landing", [False, True])
def test_the_kl_matches_that_of_two_gaussian_chains(stick_the_landing):
    q = linear(0.6, 2.0, stick_the_landing=stick_the_landing)
    assert divergence(q, 1, draws=100_000).mean() == pytest.approx(exact(0.6, 2.0, 1), rel=0.015)


@pytest.mark.parametrize("alpha", [0.25, 0.5, 1.5, 2.0])
def test_renyi_matches_that_of_two_gaussian_chains(alpha):
    q = linear(0.3, 1.0, renyi_paths=100_000)
    assert divergence(q, alpha).item() == pytest.approx(exact(0.3, 1.0, alpha), rel=0.015)


@pytest.mark.parametrize("alpha", [0.5, 1, 3.0])
def test_a_drift_that_ignores_the_weights_has_one_divergence_for_every_alpha(alpha):
    value = divergence(linear(0.6, 0.0, start=0.7), alpha).item()
    assert value == pytest.approx(0.3 * (0.6 / SIGMA) ** 2 / 2, rel=1e-5)


@pytest.mark.parametrize("alpha", [0.5, 1, 2.0])
def test_a_new_drift_is_the_prior(alpha):
    drift = Drift([(2, 3)], even_steps(0.0, 1.0, 5), stretches=2, rank=2)
    q = ShiftedIncrements(drift, drift.initial_weights(), SIGMA)
    assert divergence(q, alpha).item() == 0
    torch.testing.assert_close(q.log_prob(value := q.sample((3,))), prior_of(q).log_prob(value))


@pytest.mark.parametrize("alpha", [0.5, 1.5])
def test_renyi_agrees_with_the_direct_estimate_and_varies_less(alpha):
    q = hypernetwork(renyi_paths=400)
    with torch.no_grad():
        ours = torch.cat([divergence(q, alpha) for _ in range(20)])
        value = q.sample((20, 400))
        powers = (alpha - 1) * (q.log_prob(value) - prior_of(q).log_prob(value))
    direct = powers.exp().mean(1).log() / (alpha * (alpha - 1))
    assert (direct.mean() - ours.mean()).abs() < 3 * direct.std() / 20**0.5
    assert ours.std() < direct.std() / 3


@pytest.mark.parametrize("alpha", [1 - 1e-7, 1 + 1e-4])
def test_renyi_tends_to_the_kl_in_value_and_gradient(alpha):
    q = hypernetwork(renyi_paths=64)
    torch.manual_seed(1)
    kl = divergence(q, 1, draws=64).mean()
    # The same noise: drawing the particle itself would move the generator on.
    torch.manual_seed(1)
    near = site_divergence(q, prior_of(q), None, alpha)
    torch.testing.assert_close(near, kl, rtol=1e-3, atol=0)
    gradients = (torch.autograd.grad(value, q.weights)[0] for value in (near, kl))
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-3)


def test_the_solver_and_the_density_see_the_same_control():
    q = hypernetwork()
    noise, control = q.simulate(4)
    torch.testing.assert_close(q.control(noise + q.length**0.5 * control), control)


def test_the_divergence_follows_a_change_of_parameters():
    q = linear(0.6, 0.0)
    value = q.rsample()
    q.weights[0] = 0.0
    assert site_divergence(q, prior_of(q), value, 1) == 0


def test_sticking_the_landing_has_no_gradient_noise_at_the_exact_posterior():
    def gradient(stick_the_landing):
        q = linear(0.6, 1.0, stick_the_landing=stick_the_landing)
        posterior = linear(0.6, 1.0)
        q.weights.requires_grad_()
        value = q.rsample()
        log_likelihood = posterior.log_prob(value) - prior_of(q).log_prob(value)
        return torch.autograd.grad(site_divergence(q, prior_of(q), value, 1) - log_likelihood, q.weights)[0]

    assert gradient(True).norm() < 1e-5 < 0.1 < gradient(False).norm()


def test_sticking_the_landing_is_unbiased():
    q = linear(0.0, 1.0, stick_the_landing=True)
    q.weights.requires_grad_()
    gradient = torch.autograd.grad(divergence(q, 1, draws=100_000).mean(), q.weights)[0][1]
    assert gradient == pytest.approx((exact(0, 1.001, 1) - exact(0, 0.999, 1)) / 0.002, rel=0.05)


def test_another_prior_is_left_to_the_general_estimate():
    q = linear(0.6, 0.0)
    wider = torch.distributions.Independent(torch.distributions.Normal(torch.zeros(8, 1), 2.0), 2)
    assert site_divergence(q, wider, q.rsample(), 1) is None
