import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops import Data, DeepONet
from pyro_ops.fitting.nugget import repeat_variance, white_share

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


@pytest.mark.parametrize("layout", ["grid", "scattered", "plane"])
@pytest.mark.parametrize("white", [0.0, 0.4, 1.0])
def test_the_white_share_of_a_smooth_field_plus_noise(layout, white):
    generator = np.random.default_rng(0)
    coords = {
        "grid": np.broadcast_to(np.linspace(0, 1, 60)[:, None], (150, 60, 1)),
        "scattered": generator.random((150, 30, 1)),
        "plane": generator.random((150, 150, 2)),
    }[layout]
    waves = 6 * generator.normal(size=(150, coords.shape[-1], 40))
    smooth = np.cos(coords @ waves + 7 * generator.random((150, 1, 40))).sum(-1) / 20**0.5
    errors = (1 - white) ** 0.5 * smooth + white**0.5 * generator.normal(size=smooth.shape)
    data = Data(generator.normal(size=(150, 2)), coords.copy(), errors)
    sizes = torch.randn(150, 1, 1).exp()  # some functions are far harder than others
    found = white_share(DeepONet(data, width=2), data, sizes * data.values)
    assert float(found) == pytest.approx(white, abs=0.1)


@pytest.mark.usefixtures("hasty")
def test_repeated_runs_show_noise_that_is_smooth_over_the_points():
    generator = np.random.default_rng(0)
    inputs, x = np.repeat(generator.normal(size=(200, 1)), 3, 0), np.linspace(0, 1, 10)
    data = Data(inputs, x, inputs * x + 0.2 * generator.normal(size=(600, 1)))
    model = DeepONet(data, width=4, depth=2)
    assert float(repeat_variance(model, data).sqrt() * model.scaling.outputs.scale) == pytest.approx(0.2, 0.1)
    posterior = pyro_ops.fit(model, data, steps=150, progress=False)
    assert np.median(posterior.predict(data).aleatoric_std) == pytest.approx(0.2, rel=0.2)


def test_noise_that_varies_is_followed_and_a_clean_channel_beside_it_is_covered(small_operator):
    clean = small_operator(400, own_points=True)
    level = 0.02 + 0.2 * clean.coords[..., 0]
    outputs = {"measured": clean.outputs + level * torch.randn_like(level), "solved": clean.outputs}
    data = Data(clean.inputs, clean.coords, outputs)
    posterior = pyro_ops.fit(DeepONet(data, width=16, depth=3), data, steps=400, progress=False)
    prediction = posterior.predict(data)
    ratio = prediction.aleatoric_std[..., 0] / level.numpy()
    assert np.quantile(ratio, 0.1) > 0.7 and np.quantile(ratio, 0.9) < 1.4
    assert posterior.summary["noise_share"]["solved"] == 0
    for scores in posterior.evaluate(data)["channels"].values():
        assert 0.88 < scores["uncalibrated_coverage"] < 0.985


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_one_value_a_function_has_its_neighbours_among_the_inputs(noise):
    generator = np.random.default_rng(0)
    inputs = generator.uniform(-2, 2, (1500, 1))
    data = Data(inputs, outputs=np.sin(inputs[:, 0]) + noise * generator.normal(size=1500))
    prediction = pyro_ops.fit(DeepONet(data, width=12, depth=3), data, steps=300, progress=False).predict(
        data
    )
    if noise:
        assert np.median(prediction.aleatoric_std) == pytest.approx(noise, rel=0.2)
    else:
        assert np.median(prediction.aleatoric_std / prediction.std) < 0.3
