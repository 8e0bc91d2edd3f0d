import numpy as np
import pytest
import torch
from scipy import stats

from pyro_ops.networks import cokriging, kernels
from pyro_ops.networks.tempering import tempered


def test_tempering_finds_a_gaussian_posterior_and_its_evidence():
    generator = torch.Generator().manual_seed(0)
    start, reading = torch.randn(1000, 2, generator=generator).double(), torch.distributions.Normal(1.5, 0.1)
    draws, log_evidence = tempered(lambda latents: reading.log_prob(latents[:, 0]), start, generator)
    assert log_evidence == pytest.approx(stats.norm.logpdf(1.5, scale=1.01**0.5), abs=0.2)
    np.testing.assert_allclose(draws.mean(0), [1.5 / 1.01, 0], atol=0.1)
    np.testing.assert_allclose(draws.std(0), [0.1, 1], rtol=0.12)


@pytest.mark.parametrize("helped", [0.0, 1.0])
def test_a_scalar_is_one_gaussian_process_with_a_vague_mean(helped):
    """The same model, written out as a dense covariance over six old runs and two new ones."""
    generator = torch.Generator().manual_seed(0)
    at, table, errors = (
        torch.randn(8, *shape, generator=generator).double() for shape in [(2,), (1, 5), (3,)]
    )
    noise, agreeing = torch.full((6,), 0.02).double(), torch.tensor(0.8).double()
    evidence = cokriging.Evidence(cokriging.DearRuns(at[:6], table[:6], errors[:6], noise, agreeing))
    kernel = 0.3 * torch.randn(2, kernels.hyperparameter_count(2), generator=generator).double()
    rest = torch.tensor(
        [[helped, 0.5, 0.01, 1, 0.2, 0.3, 0.4], [helped, 2, 0.1, 0.5, 0.1, 0.1, 0.7]]
    ).double()
    process = cokriging.Process(evidence, torch.cat([kernel, rest], 1))
    moments = process.moments(at[6:], table[6:, :, :4], errors[6:])

    features, results = table[:, 0, :4].numpy(), table[:6, 0, 4].numpy()
    slope, centre = np.polyfit(features[:6, 0], results, 1)[0], helped * 0.8 * features[:, 0]
    means, variances, likelihoods = [], [], []
    for smooth, (_, variance, nugget, *spreads) in zip(
        kernels.covariance(kernel, at, at), rest.tolist(), strict=True
    ):
        joint = 1e6 + variance * smooth.numpy() + features * np.square(spreads) @ features.T
        joint += helped * slope**2 * (errors @ errors.T).numpy()
        old = joint[:6, :6] + (nugget + 0.02) * np.eye(6)
        weights = np.linalg.solve(old, joint[:6, 6:])
        means.append(centre[6:] + (results - centre[:6]) @ weights)
        variances.append(np.diag(joint[6:, 6:] - joint[6:, :6] @ weights))
        likelihoods.append(stats.multivariate_normal.logpdf(results, centre[:6], old))

    mean = table[6:, 0, :4] @ moments.coefficients + (moments.weights * table[:6, 0]).sum((1, 2))
    np.testing.assert_allclose(mean, np.mean(means, 0), atol=1e-4)
    np.testing.assert_allclose(moments.variance, np.mean(variances, 0) + np.var(means, 0), rtol=1e-4)
    np.testing.assert_allclose(process.log_likelihood.diff(), np.diff(likelihoods), atol=1e-4)
    assert bool(moments.inherited.any()) == bool(helped)


def test_an_input_that_the_cheap_solver_ignores_is_found_among_ten():
    at = 2 * torch.rand(40, 10, generator=torch.Generator().manual_seed(0)).double() - 1
    cheap = at[:, :9].sum(1) / 2
    dear = cheap + 0.1 * at[:, 9]
    table = torch.stack([cheap, *torch.zeros(11, 40).double(), dear], 1)[:, None]
    kernel = torch.zeros(kernels.hyperparameter_count(10)).double()
    kernel[kernels.SCALARS + 9] = 3  # a length scale so long that the last input counts for nothing
    zeros = torch.zeros(40, 1).double()
    runs = cokriging.DearRuns(at[:8], table[:8], zeros[:8], zeros[:8, 0], torch.tensor(1.0).double())
    hyper, chance = cokriging.sample(runs, kernel, 32, seed=0)
    moments = cokriging.Process(cokriging.Evidence(runs), hyper).moments(at[8:], table[8:, :, :-1], zeros[8:])
    mean = table[8:, 0, :-1] @ moments.coefficients + (moments.weights * table[:8, 0]).sum((1, 2))
    assert chance > 0.99 and (mean - dear[8:]).std() < 0.25 * (dear - cheap).std()
