"""A network of one's own gets everything else from the core."""

import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops.guides import GaussNewton

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


class Joint(pyro_ops.Part):
    """One hidden layer over the inputs and the coordinates together."""

    def __init__(self, features, width):
        super().__init__()
        self.matrices = [(features + 1, width), (width, 1)]

    def initial_weights(self):
        return 0.3 * torch.randn(self.size)

    def forward(self, weights, batch):
        hidden, last = self.unpacked(weights)
        a, y = batch.fields[0], batch.locations
        from_inputs, from_coords, bias = hidden.split([a.shape[1], y.shape[1], 1], 1)
        return torch.tanh((a @ from_inputs + bias)[:, :, None] + (y @ from_coords)[:, None]) @ last[:, None]


class JointNet(pyro_ops.Architecture):
    kind = "joint"

    def __init__(self, data, width=4, **options):
        super().__init__(data, **options)
        self.set_network(Joint(self.signature.input_shapes[0][0] + self.signature.dim, width))


def test_it_is_trained_gets_its_alpha_and_is_saved(small_operator, tmp_path):
    data, test = small_operator(300), small_operator(300, seed=1)
    posterior = pyro_ops.fit(JointNet(data, 12), data, steps=400, progress=False)
    assert isinstance(posterior.guide, GaussNewton) and posterior.summary["alpha"] < 0.1
    prediction = posterior.predict(test)
    errors = np.abs(prediction.mean - test.outputs.numpy())
    assert np.median(errors) < 0.05 and 0.88 < (errors < 1.96 * prediction.epistemic_std).mean() < 0.995

    posterior.save(tmp_path / "model")
    loaded = pyro_ops.load(tmp_path / "model")
    assert type(loaded.model) is JointNet
    np.testing.assert_array_equal(loaded.predict(test).upper, prediction.upper)


def test_nuts_samples_it(small_operator):
    data = small_operator(20, 6, noise=0.2)
    model = JointNet(data, 1, noise=0.2, prior_scale=0.5)
    posterior = pyro_ops.nuts(model, data, chains=1, draws=30, warmup=30, workers=1, progress=False)
    assert posterior.evaluate(data)["r2"] > 0.5
