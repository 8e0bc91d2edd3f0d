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
