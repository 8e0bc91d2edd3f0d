import pytest
import torch

from pyro_ops.nuts_kernel import SITE, StridingNUTS


def log_gamma_leapfrog(position, momentum, gradient, size, _):
    """For the logarithm of a Gamma(2) variable, whose skew would show a biased sampler."""
    momentum = momentum - size / 2 * gradient
    position = position + size * momentum
    gradient = position.exp() - 2
    return position, momentum - size / 2 * gradient, gradient, (position.exp() - 2 * position).sum()


def test_leaves_of_several_steps_keep_the_target():
    kernel = StridingNUTS(log_gamma_leapfrog, torch.eye(40), 0.14, None)
    kernel.initial_params = sites = {SITE: torch.zeros(40)}
    kernel.setup(0)
    draws = torch.stack([(sites := kernel.sample(sites))[SITE] for _ in range(400)])[20:]
    assert kernel.statistics["n_steps"] % 8 == 0
    assert draws.mean() == pytest.approx(0.4228, abs=0.03)  # ψ(2)
    assert draws.var() == pytest.approx(0.6449, abs=0.05)  # ψ′(2)


def test_a_step_that_is_too_long_is_reported_as_diverging():
    kernel = StridingNUTS(log_gamma_leapfrog, torch.eye(40), 30.0, None)
    kernel.initial_params = sites = {SITE: torch.zeros(40)}
    kernel.setup(0)
    assert torch.equal(kernel.sample(sites)[SITE], torch.zeros(40))
    assert kernel.statistics["diverging"]
