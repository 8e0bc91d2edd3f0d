import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from pyro_ops.inference import consistency, likelihood


@pytest.mark.parametrize("most_dense", [0, 256])
def test_whitening_gives_the_gaussians_density(monkeypatch, most_dense):
    monkeypatch.setattr(likelihood, "_MAX_DENSE", most_dense)
    values, variance, factor = torch.randn(7).double(), 1 + torch.rand(7).double(), torch.randn(7, 3).double()
    parts = likelihood.whiten(
        likelihood.Residuals(values[None], variance[None], factor[None], variance[None])
    )
    expected = multivariate_normal(cov=variance.diag() + factor @ factor.T).logpdf(values)
    found = likelihood.Whitened(*(part.numpy() for part in parts)).log_likelihood[0]
    assert found - 3.5 * np.log(2 * np.pi) == pytest.approx(expected)


def test_the_checks_p_value_is_uniform_on_a_linear_model_and_small_with_an_effect():
    generator, x = np.random.default_rng(0), np.linspace(-1, 1, 12)
    basis = np.linalg.qr(np.vander(x, 4, increasing=True)).Q
    fitted, patterns = basis[:, :3], np.stack([np.cos(2 * x), np.sin(3 * x)])

    def check(effect):
        readings = generator.normal(size=12) + effect
        draws = (readings @ fitted + generator.normal(size=(256, 3))) @ fitted.T
        return consistency.check(readings - draws, patterns, generator)

    p_values, misfits, spare = np.array([check(0) for _ in range(150)]).T
    # The bounds are about three standard errors.
    assert 0.37 < np.mean(p_values < 0.5) < 0.62 and 0.03 < np.mean(p_values < 0.1) < 0.17
    assert np.mean(misfits**2) == pytest.approx(1, abs=0.12) and spare.mean() == pytest.approx(9, abs=0.3)
    assert check(8 * basis[:, 3])[0] < 0.01
    assert check(80 * basis[:, 2])[0] > 0.01  # an effect that looks like a parameter's cannot be seen
