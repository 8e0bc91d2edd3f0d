import numpy as np
import pytest
import torch
from scipy.special import eval_legendre
from torch.distributions import Independent, MultivariateNormal, Normal

from pyro_ops.objective.divergence import site_divergence
from pyro_ops.paths.narrowing import NarrowedNormal

SIZE = 4


def narrowed(scale=None, **options):
    scale = 0.3 + 0.5 * torch.rand(SIZE) if scale is None else scale
    return NarrowedNormal(torch.randn(SIZE), scale, 1.5 * torch.randn(2, SIZE), **options)


def dense(q):
    covariance = torch.linalg.inv(torch.eye(SIZE) + q.directions.T @ q.directions) * q.scale.outer(q.scale)
    return MultivariateNormal(q.loc.double(), covariance)


def prior(scale=1.0):
    return Independent(Normal(torch.zeros(SIZE), scale), 1)


def test_draws_and_density_are_the_gaussians():
    q = narrowed()
    value, exact = q.sample((40_000,)), dense(q)
    torch.testing.assert_close(value.T.cov().double(), exact.covariance_matrix, atol=0.01, rtol=0)
    torch.testing.assert_close(q.log_prob(value[:9]), exact.log_prob(value[:9].double()).float())


@pytest.mark.parametrize("alpha", [1e-3, 0.5, 1.0, 1 + 1e-6, 3.0])
def test_the_divergence_is_that_of_the_dense_gaussians(alpha):
    q, p = narrowed(), prior(0.9)
    exact = dense(q)
    ours, theirs, shift = exact.covariance_matrix, 0.81 * torch.eye(SIZE).double(), exact.mean
    if abs(alpha - 1) < 1e-4:
        expected = torch.distributions.kl_divergence(exact, MultivariateNormal(0 * shift, theirs))
    else:
        blend = alpha * theirs + (1 - alpha) * ours
        spread = blend.logdet() - (1 - alpha) * ours.logdet() - alpha * theirs.logdet()
        expected = shift @ torch.linalg.solve(blend, shift) / 2 - spread / (2 * alpha * (alpha - 1))
    assert site_divergence(q, p, q.sample(), alpha).item() == pytest.approx(expected.item(), rel=1e-4)


def steered(q, strength, paths=4000, steps=400):
    """dB = strength · u dt + dW in many small steps. Returns B's coefficients and the energy ½ ∫u² dt."""
    degrees, times = np.arange(SIZE), (np.arange(steps)[:, None] + 0.5) / steps
    basis = torch.tensor(np.sqrt(2 * degrees + 1) * eval_legendre(degrees, 2 * times - 1))
    reactions, trend = basis @ q.directions.T, basis @ q.loc.double()
    remaining = (reactions[:, :, None] * reactions[:, None]).flip(0).cumsum(0).flip(0) / steps
    gains = torch.linalg.solve(torch.eye(2) + remaining, reactions)
    seen, energy, moves = torch.zeros(paths, 2).double(), 0, []
    for reaction, mean, gain in zip(reactions, trend, gains, strict=True):
        control = mean - seen @ gain
        moves.append(strength * control / steps + torch.randn(paths) / steps**0.5)
        seen = seen + (moves[-1] - mean / steps)[:, None] * reaction
        energy = energy + control.square() / 2 / steps
    return torch.stack(moves, 1) @ basis, energy


def test_the_stated_drift_gives_this_law_and_girsanovs_theorem_its_divergences():
    q = narrowed(torch.ones(SIZE))
    coefficients, energy = steered(q, 1.0)
    torch.testing.assert_close(coefficients.mean(0), dense(q).mean, atol=0.06, rtol=0)
    torch.testing.assert_close(coefficients.T.cov(), dense(q).covariance_matrix, atol=0.06, rtol=0)
    assert energy.mean() == pytest.approx(site_divergence(q, prior(), None, 1.0).item(), rel=0.05)
    renyi = (-steered(q, 0.5)[1] / 4).exp().mean().log() * -4
    assert renyi == pytest.approx(site_divergence(q, prior(), None, 0.5).item(), rel=0.05)


def test_sticking_the_landing_has_no_gradient_noise_at_the_exact_posterior():
    posterior = narrowed()
    directions = posterior.directions.clone().requires_grad_()
    q = NarrowedNormal(posterior.loc, posterior.scale, directions, stick_the_landing=True)
    value = q.rsample()
    log_likelihood = posterior.log_prob(value) - prior().log_prob(value)
    assert (
        torch.autograd.grad(site_divergence(q, prior(), value, 1) - log_likelihood, directions)[0].norm()
        < 1e-4
    )
