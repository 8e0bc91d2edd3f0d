import numpy as np
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

from pyro_ops import InputError
from pyro_ops.objective.divergence import log_mean_power, site_divergence


def by_quadrature(q, p, alpha):
    if alpha == 1:
        return integrate.quad(lambda x: q.pdf(x) * (q.logpdf(x) - p.logpdf(x)), -20, 20, points=[0])[0]
    power = integrate.quad(
        lambda x: np.exp(alpha * q.logpdf(x) + (1 - alpha) * p.logpdf(x)), -30, 30, points=[0]
    )[0]
    return np.log(power) / (alpha * (alpha - 1))


@pytest.mark.parametrize("alpha", [0.25, 0.5, 1, 1.25, 2, 3.5])
def test_the_closed_form_matches_quadrature(alpha):
    found = site_divergence(dist.Normal(0.7, 0.4), dist.Normal(-0.2, 1.5), None, alpha)
    assert float(found) == pytest.approx(
        by_quadrature(stats.norm(0.7, 0.4), stats.norm(-0.2, 1.5), alpha), rel=1e-5
    )


@pytest.mark.parametrize("step", [-1e-4, -1e-7, 1e-10, 1e-7, 1e-4])
def test_it_is_smooth_at_one_in_single_precision(step):
    q, p = dist.Normal(0.7, 0.4), dist.Normal(-0.2, 1.5)
    kl = float(torch.distributions.kl_divergence(q, p))
    assert float(site_divergence(q, p, None, 1 + step)) == pytest.approx(kl, abs=2 * abs(step) + 1e-6)
    ratios = torch.tensor([1000.0, 1001.0, 1005.0], dtype=torch.float64)
    assert float(log_mean_power(ratios, step)) == pytest.approx(1002, abs=3 * abs(step) + 1e-6)


def test_an_infinite_divergence_is_an_error():
    with pytest.raises(InputError, match="infinite"):
        site_divergence(dist.Normal(0.0, 1.5), dist.Normal(0.0, 1.0), None, 2.0)


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_a_multivariate_site_matches_its_rotated_coordinates(alpha):
    turn = torch.tensor([[0.6, -0.8], [0.8, 0.6]])
    loc, scale = torch.tensor([0.7, -0.1]), torch.tensor([0.4, 0.9])
    q = dist.MultivariateNormal(turn @ loc, turn @ scale.square().diag() @ turn.T)
    expected = sum(
        by_quadrature(stats.norm(m, s), stats.norm(0, 1.5), alpha) for m, s in zip(loc, scale, strict=True)
    )
    p = dist.Normal(torch.zeros(2), 1.5).to_event(1)
    assert float(site_divergence(q, p, None, alpha)) == pytest.approx(expected, rel=1e-4)


def by_dense_algebra(mean_q, cov_q, mean_p, cov_p, alpha):
    """The textbook formula, in double precision."""
    if alpha == 1:
        normals = dist.MultivariateNormal(mean_q, cov_q), dist.MultivariateNormal(mean_p, cov_p)
        return torch.distributions.kl_divergence(*normals)
    blend, shift = alpha * cov_p + (1 - alpha) * cov_q, mean_q - mean_p
    spread = blend.logdet() - (1 - alpha) * cov_q.logdet() - alpha * cov_p.logdet()
    return shift @ torch.linalg.solve(blend, shift) / 2 + spread / (2 * alpha * (1 - alpha))


@pytest.mark.parametrize("alpha", [0.25, 1 - 1e-6, 1, 2])
@pytest.mark.parametrize("correlated_prior", [False, True])
def test_a_low_rank_guide_matches_dense_algebra_with_its_gradient(alpha, correlated_prior):
    loc, factor, diagonal = given = [torch.randn(30), 0.1 * torch.randn(30, 3), 0.01 + 0.1 * torch.rand(30)]
    exact = [part.double().requires_grad_() for part in given]
    centre, root = (
        torch.randn(30),
        (1 + torch.rand(30)).diag() + correlated_prior * torch.rand(30, 30).tril() / 9,
    )
    p = dist.MultivariateNormal(centre, scale_tril=root)
    p = p if correlated_prior else dist.Normal(centre, root.diag()).to_event(1)
    q = dist.LowRankMultivariateNormal(*(part.requires_grad_() for part in (loc, factor, diagonal)))
    found = site_divergence(q.expand([4]), p.expand([4]), None, alpha)
    covariance = exact[1] @ exact[1].T + exact[2].diag()
    expected = by_dense_algebra(exact[0], covariance, centre.double(), (root @ root.T).double(), alpha)
    assert found.tolist() == pytest.approx([expected.item()] * 4, rel=1e-5)
    gradients = torch.autograd.grad(found[0], given), torch.autograd.grad(expected, exact)
    torch.testing.assert_close(*gradients, check_dtype=False, rtol=1e-3, atol=1e-3)


def test_a_low_rank_guide_needs_no_square_matrix():
    # A million coordinates, with one direction of variance 0.5 + 1 and the rest of 0.5.
    size = 10**6
    q = dist.LowRankMultivariateNormal(
        torch.zeros(size), torch.full((size, 1), 1e-3), torch.full((size,), 0.5)
    )
    each = [by_quadrature(stats.norm(0, variance**0.5), stats.norm(0, 1), 0.5) for variance in (0.5, 1.5)]
    found = site_divergence(q, dist.Normal(torch.zeros(size), 1.0).to_event(1), None, 0.5)
    assert float(found) == pytest.approx((size - 1) * each[0] + each[1], rel=1e-5)


def test_one_wide_direction_makes_it_infinite():
    # Each coordinate's variance is 0.35, but that along the diagonal is 2.6, and the limit at α = 2 is 2.
    q = dist.LowRankMultivariateNormal(torch.zeros(10), torch.full((10, 1), 0.5), torch.full((10,), 0.1))
    for guide in (q, dist.MultivariateNormal(q.loc, q.covariance_matrix)):
        with pytest.raises(InputError, match="infinite"):
            site_divergence(guide, dist.Normal(torch.zeros(10), 1.0).to_event(1), None, 2.0)


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_a_full_rank_guide_that_is_very_narrow_in_some_directions_keeps_its_digits(alpha):
    root = (torch.randn(40, 40).tril(-1) / 20 + torch.eye(40)) * torch.logspace(-0.3, -4, 40)
    q, p = dist.MultivariateNormal(torch.ones(40), scale_tril=root), dist.Normal(torch.zeros(40), 1.0)
    moments = torch.ones(40).double(), root.double() @ root.double().T, torch.zeros(40).double()
    expected = by_dense_algebra(*moments, torch.eye(40).double(), alpha).item()
    assert float(site_divergence(q, p.to_event(1), None, alpha)) == pytest.approx(expected, rel=1e-5)
