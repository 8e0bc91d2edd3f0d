"""A likelihood of one's own gets everything else from the core."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import stats

import pyro_ops
from pyro_ops.mcmc.density import Density

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


class StudentT(pyro_ops.likelihoods.LocationScale):
    variance, information = 3 / (3 - 2), (3 + 1) / (3 + 3)

    def distribution(self, output, noise):
        return dist.StudentT(3.0, output, noise, validate_args=False)


class RobustDeepONet(pyro_ops.DeepONet):
    noise_model = StudentT


@pytest.mark.usefixtures("hasty")
def test_it_shrugs_off_outliers_and_is_saved(small_operator, tmp_path):
    clean, generator = small_operator(150, own_points=True), np.random.default_rng(0)
    spikes = 3 * generator.normal(size=(150, 12)) * (generator.random((150, 12)) < 0.08)
    data = pyro_ops.Data(clean.inputs, clean.coords, clean.outputs + torch.tensor(spikes))
    plain, robust = (
        pyro_ops.fit(build(data, width=8, depth=2), data, steps=300, progress=False)
        for build in (pyro_ops.DeepONet, RobustDeepONet)
    )
    assert robust.evaluate(clean)["rmse"] < 0.5 * plain.evaluate(clean)["rmse"]

    robust.save(tmp_path / "model")
    loaded = pyro_ops.load(tmp_path / "model")
    assert isinstance(loaded.model.likelihood, StudentT)
    np.testing.assert_array_equal(loaded.predict(clean).std, robust.predict(clean).std)


def test_nuts_sees_its_density(small_operator):
    data = small_operator(5, 4)
    model = RobustDeepONet(data, width=2, depth=2, noise=0.3)
    density = Density(model, model.conform(data))
    position = 0.3 * torch.randn(len(density.loc))
    mean = poutine.condition(model, {"weights": position})(data)
    expected = stats.t.logpdf(data.outputs, 3, mean, 0.3 / 3**0.5).sum() + stats.norm.logpdf(position).sum()
    assert density.direct and -density.potential(position) - density.constant == pytest.approx(expected, 1e-5)
