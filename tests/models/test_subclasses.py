"""What a user adds to a model is honoured everywhere, or refused before training."""

import numpy as np
import pyro
import pytest
import torch

import pyro_ops
from pyro_ops import Data, DeepONet, InputError
from pyro_ops.training.loop import Trainer

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]


class Shifted(DeepONet):
    def __init__(self, data, shift=0.0, **options):
        super().__init__(data, **options)
        self.shift = shift

    def network_output(self, latents, batch):
        return super().network_output(latents, batch) + self.shift


class Pulled(DeepONet):
    def forward(self, data, *args, **kwargs):
        mean = super().forward(data, *args, **kwargs)
        pyro.factor("pull", -((mean.mean() - 2) ** 2) / (2 * 0.05**2))
        return mean


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Trainer, "train", lambda *_: pytest.fail("training began"))


@pytest.mark.parametrize("shift", [3.0, torch.full((1, 1), 3.0).expand(12, 1)], ids=["number", "tensor"])
def test_a_subclass_keeps_its_class_and_arguments(small_operator, tmp_path, shift):
    data = small_operator(30)
    posterior = pyro_ops.fit(Shifted(data, shift, width=4), data, guide="point", steps=5, progress=False)
    posterior.save(tmp_path / "model")
    loaded = pyro_ops.load(tmp_path / "model", **({"shift": shift} if torch.is_tensor(shift) else {}))
    assert type(loaded.model) is Shifted and torch.as_tensor(loaded.model.shift).mean() == 3
    np.testing.assert_array_equal(loaded.predict(data).mean, posterior.predict(data).mean)


def test_a_file_whose_class_is_not_defined_names_it(small_operator, tmp_path):
    data = small_operator(30)
    model = type("Fleeting", (DeepONet,), {})(data, width=4)
    pyro_ops.fit(model, data, guide="point", steps=2, progress=False).save(tmp_path / "model")
    type(model).__name__ = type(model).__qualname__ = "Renamed"
    with pytest.raises(InputError, match="Fleeting, whose code is not stored"):
        pyro_ops.load(tmp_path / "model")


def test_a_subclass_that_could_not_be_loaded_is_refused_at_once(small_operator, no_training):
    class Rigid(DeepONet):
        def __init__(self, data):
            super().__init__(data, width=4)

    with pytest.raises(InputError, match="Rigid could not be loaded"):
        pyro_ops.fit(Rigid(small_operator()), small_operator())


class Doubled(torch.autograd.Function):
    """It has no forward-mode derivative."""

    @staticmethod
    def forward(_, inputs):
        return 2 * inputs

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient


def test_a_branch_that_error_bars_cannot_use_is_refused_with_a_guide_that_can(small_operator, monkeypatch):
    class Branch(torch.nn.Linear):
        def forward(self, inputs):
            return Doubled.apply(super().forward(inputs))

    data = small_operator(30)
    model = DeepONet(data, branch=Branch(20, 4), width=4)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="use guide='") as refusal:
        patch.setattr(Trainer, "train", lambda *_: pytest.fail("training began"))
        pyro_ops.fit(model, data, progress=False)
    posterior = pyro_ops.fit(model, data, guide=str(refusal.value).split("'")[-2], steps=3, progress=False)
    assert np.isfinite(posterior.predict(data).upper).all()


def test_nuts_honours_a_factor():
    inputs = np.linspace(-1, 1, 10)
    data = Data(inputs, np.zeros(1), inputs[:, None])
    model = Pulled(data, depth=1, trunk="pod", noise=1.0, prior_scale=100.0)
    posterior = pyro_ops.nuts(model, data, chains=1, draws=60, warmup=60, workers=1, progress=False)
    # Under a flat prior, the mean output has precision 10 about 0 from the data, and 400 about 2.
    assert posterior.predict(data).mean.mean() == pytest.approx(800 / 410, abs=0.03)
