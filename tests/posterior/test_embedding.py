import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS

import pyro_ops
from pyro_ops.guides import MeanField

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.errors.ReliabilityWarning")


def unfitted(inputs, outputs):
    data = pyro_ops.Data(inputs, torch.linspace(0, 1, 4)[:, None], outputs)
    model = pyro_ops.DeepONet(data, width=3, depth=2, latent=2, noise=0.5)
    return pyro_ops.Posterior.from_guide(model, MeanField(model, init_scale=0.3), data)


@pytest.fixture
def posterior():
    return unfitted(100 + 5 * torch.randn(30, 3), 7 + 3 * torch.randn(30, 4))


@pytest.mark.parametrize("points", [1, 5, 300])
def test_it_has_the_mean_and_covariance_of_the_prediction(posterior, points):
    inputs, coords = 100 + 5 * torch.randn(2, 3), torch.rand(points, 1)
    found = posterior.embed(coords, draws=32)(inputs, noise=0.2)
    expected = posterior.predict(inputs, coords, draws=32, samples=32)
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-5)
    covariance = np.cov(expected.samples[:, 1].T, bias=True) + (0.5**2 + 0.2**2) * np.eye(points)
    np.testing.assert_allclose(found.covariance_matrix[1], covariance, atol=1e-4)


def test_a_loaded_posterior_keeps_its_calibrated_width(posterior, tmp_path):
    posterior.calibrate(pyro_ops.Data(posterior.data.inputs, posterior.data.coords, 9 * torch.randn(30, 4)))
    posterior.save(tmp_path / "model.safetensors")
    inputs = posterior.data.inputs[:2]
    found = pyro_ops.load(tmp_path / "model.safetensors").embed()(inputs)
    np.testing.assert_allclose(found.mean + 1.96 * found.stddev, posterior.predict(inputs).upper, rtol=1e-4)


def test_several_inputs_broadcast_and_channels_are_flattened():
    posterior = unfitted({"a": torch.randn(9, 3), "b": torch.randn(9, 2)}, torch.randn(9, 4, 2))
    a, b = torch.randn(5, 1, 3), torch.randn(2)
    found = posterior.embed()(a, b)
    assert (found.batch_shape, found.event_shape) == ((5, 1), (8,))
    expected = posterior.predict({"a": a[:, 0], "b": b.expand(5, 2)}).mean
    np.testing.assert_allclose(found.mean.view(5, 4, 2), expected, atol=1e-5)


def test_the_gradient_matches_differences(posterior):
    surrogate, readings = posterior.embed(), 7 + torch.randn(4)
    inputs = torch.tensor([98.0, 103.0, 101.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: surrogate(x).log_prob(readings), inputs, eps=1e-2, atol=1e-3)


def test_stock_nuts_runs_through_it_and_sees_only_the_users_sites(posterior):
    surrogate = posterior.embed(draws=8)

    def model():
        inputs = pyro.sample("inputs", dist.Normal(100.0, 5.0).expand([3]).to_event(1))
        noise = pyro.sample("noise", dist.HalfNormal(1.0))
        pyro.sample("readings", surrogate(inputs, noise=noise), obs=torch.full((4,), 7.0))

    mcmc = MCMC(NUTS(model, max_tree_depth=2), 8, warmup_steps=8, disable_progbar=True)
    mcmc.run()
    assert mcmc.get_samples().keys() == {"inputs", "noise"} and mcmc.get_samples()["inputs"].std(0).min() > 0


@pytest.mark.parametrize("inputs", [(torch.zeros(4),), (np.zeros(3),), (torch.zeros(3), torch.zeros(3)), ()])
def test_inputs_of_another_shape_are_refused(posterior, inputs):
    with pytest.raises(pyro_ops.InputError, match=r"end in \[\(3,\)\]"):
        posterior.embed()(*inputs)
