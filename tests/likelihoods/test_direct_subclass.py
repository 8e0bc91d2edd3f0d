"""A likelihood that builds on the exported base alone."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch

import pyro_ops

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]


class WithoutNoise(pyro_ops.likelihoods.Likelihood):
    def distribution(self, output, noise):
        return dist.Laplace(output, noise, validate_args=False)

    def whiten(self, output, noise):
        return output / noise


class Widening(WithoutNoise):
    def noise(self, latents, batch):
        return (0.2 + 0.1 * batch.locations)[None, None]  # the coordinates span ±1


class Unscaled(pyro_ops.DeepONet):
    noise_model = WithoutNoise


class Scaled(pyro_ops.DeepONet):
    noise_model = Widening


@pytest.mark.parametrize("guide", ["gauss-newton", "point"])
def test_one_that_gives_its_noise_is_fitted_and_saved(small_operator, guide, tmp_path):
    data = small_operator(30)
    options = {"guide": guide, "steps": 10, "validation": 0, "progress": False}
    pyro_ops.fit(Scaled(data, width=4, depth=2), data, **options).save(tmp_path / "model")
    expected = 2**0.5 * torch.linspace(0.1, 0.3, 12) * data.values.std(correction=0)
    np.testing.assert_allclose(
        pyro_ops.load(tmp_path / "model").predict(data).aleatoric_std[0], expected, 1e-4
    )


def test_one_that_does_not_is_refused_by_name(small_operator):
    data = small_operator(30)
    with pytest.raises(pyro_ops.InputError, match=r"WithoutNoise gives no noise.*LocationScale"):
        pyro_ops.fit(Unscaled(data, width=4), data, progress=False)
