import torch

from pyro_ops.networks import kernel_posterior, kernels

RUNS = torch.tensor([[-1.0], [-0.7], [-0.1], [0.2], [0.3], [1.0]], dtype=torch.float64)
VALUES = torch.tensor([[-1.2], [-0.9], [0.5], [1.1], [0.9], [-0.4]], dtype=torch.float64)
NEW = torch.tensor([[-0.4], [0.65], [0.9]], dtype=torch.float64)
ONCE, FLEXIBLE = torch.ones(6, dtype=torch.long), torch.tensor([False])
TARGETS = kernel_posterior.Targets(RUNS, ONCE, VALUES[None], torch.ones(1, 1).double(), FLEXIBLE)


def from_the_prior(draws):
    return torch.randn(draws, 2, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def gram_of(latents):
    hyper = kernel_posterior.hyperparameters(latents, FLEXIBLE)[:, 0]
    return hyper, kernels.gram(hyper, RUNS, ONCE)


def log_likelihood(latents):
    """With the amplitude integrated numerically, under a flat prior on its logarithm."""
    amplitudes = torch.linspace(-6, 12, 90, dtype=torch.float64)[:, None]
    unit = torch.distributions.MultivariateNormal(0 * VALUES[:, 0], gram_of(latents)[1])
    return (unit.log_prob(VALUES.T / amplitudes[..., None].exp()) - 6 * amplitudes).logsumexp(0)


def test_the_potential_is_the_negative_log_posterior_and_its_gradient():
    latents = (from_the_prior(5) / 2).requires_grad_()
    expected = latents.square().sum((1, 2)) / 2 - log_likelihood(latents)
    energy, gradient = kernel_posterior.potential(latents.detach(), TARGETS)
    torch.testing.assert_close(energy - energy[0], expected - expected[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), latents)[0], atol=1e-3, rtol=0)


def test_the_chains_agree_with_importance_sampling_from_the_prior():
    def moments(latents, weights):
        hyper, gram = gram_of(latents)
        means = (kernels.covariance(hyper, NEW, RUNS) @ torch.linalg.solve(gram, VALUES))[..., 0]
        values = torch.cat([means, hyper[:, [0, 3]]], 1)  # with the overall length scale, and the nugget
        mean = weights @ values
        return mean, (weights @ (values - mean).square()).sqrt()

    prior = from_the_prior(20_000)
    mean, std = moments(prior, log_likelihood(prior).softmax(0))
    mode, generator = kernel_posterior.most_probable(TARGETS, 50), torch.Generator().manual_seed(0)
    draws = torch.cat([own for _ in range(3) for own in kernel_posterior.chains(TARGETS, mode, generator)])
    found, spread = moments(draws, torch.full((len(draws),), 1 / len(draws), dtype=torch.float64))
    assert ((found - mean).abs() < 0.35 * std).all() and ((spread / std).log().abs() < 0.3).all()
