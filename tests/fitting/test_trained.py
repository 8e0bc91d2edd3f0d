"""`error_bars`, on modules that were trained without this library."""

import copy
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import pyro_ops
from pyro_ops import Data, InputError, ReliabilityWarning
from pyro_ops.data.loaders import sample_of
from pyro_ops.models import TrainedModule
from pyro_ops.models.discrepancy import Discrepancy

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def functions(count, decay=1.5, seed=0):
    """Curves, and a running sum of them that is far from standard units."""
    weights = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    orders = torch.arange(8.0)
    inputs = weights * (-decay * orders).exp() @ torch.cos(orders[:, None] * torch.linspace(0, torch.pi, 16))
    return inputs, 5 + 3 * inputs.cumsum(1).div(8).tanh()


class Convolution(nn.Module):
    def __init__(self, gain=3.0):
        super().__init__()
        first = [nn.Conv1d(1, 8, 15, padding="same"), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.01)]
        self.layers, self.gain = nn.Sequential(*first, nn.Conv1d(8, 1, 21, padding="same")), gain

    def forward(self, inputs):
        return 5 + self.gain * self.layers(inputs[:, None])[:, 0]


def train(module, inputs, outputs, loss=nn.functional.mse_loss):
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(60):
        optimiser.zero_grad()
        loss(module(inputs), outputs).backward()
        optimiser.step()
    return module


@pytest.fixture(scope="module")
def fitted():
    torch.manual_seed(0)
    module = train(Convolution(), *functions(150))
    module.layers[0].eval()
    before = copy.deepcopy(module), torch.get_rng_state()
    dataset = TensorDataset(*functions(150))
    posterior = pyro_ops.error_bars(module, dataset, validation=functions(150, seed=1), progress=False)
    return posterior, module, before, torch.get_rng_state()


@pytest.fixture
def brief(hasty, monkeypatch):
    monkeypatch.setattr("pyro_ops.fitting.noise._FIELD_STEPS", 2)


def test_the_module_is_left_as_it_was(fitted):
    _, module, (before, generator), generator_after = fitted
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [own.training for own in module.modules()] == [own.training for own in before.modules()]
    assert all(own.requires_grad for own in module.parameters()) and torch.equal(generator, generator_after)


def test_the_mean_is_the_modules_to_the_last_digit(fitted):
    inputs = functions(20, seed=2)[0]
    expected = copy.deepcopy(fitted[1]).eval()(inputs).detach()
    np.testing.assert_array_equal(fitted[0].predict(inputs).mean, expected)
    np.testing.assert_array_equal(fitted[0].mean(inputs), expected)


def test_it_covers_new_functions_and_rougher_ones_which_it_flags(fitted):
    familiar, rough = (functions(200, decay, seed=2) for decay in (1.5, 0.5))
    familiar, rough = (fitted[0].evaluate(Data(x, outputs=y)) for x, y in (familiar, rough))
    assert 0.92 < familiar["coverage"] < 0.98 and familiar["novel_fraction"] < 0.05
    assert 0.8 < rough["coverage"] < 0.999 and rough["novel_fraction"] > 0.9
    assert not fitted[0].summary["cautions"] and fitted[0].summary["steps"] == 0


def test_samples_carry_the_whole_epistemic_variance(fitted):
    prediction = fitted[0].predict(functions(3, 0.2, seed=2)[0], samples=32)
    np.testing.assert_allclose(prediction.samples.std(0), prediction.epistemic_std, rtol=1e-3)


def test_it_predicts_at_its_own_points_alone(fitted):
    inputs, places = functions(3, seed=2)[0], np.array([9, 2])
    whole, some = fitted[0].predict(inputs), fitted[0].predict(inputs, places[:, None] / 16)
    np.testing.assert_allclose(some.upper, whole.upper[:, places], rtol=1e-5)
    with pytest.raises(InputError, match="only at the data's 16 points"):
        fitted[0].predict(inputs, np.array([[0.01], [0.5]]))


def test_a_file_needs_the_same_code_but_not_the_weights(fitted, tmp_path):
    posterior, inputs = fitted[0], functions(3, seed=2)[0]
    posterior.save(path := tmp_path / "model")
    loaded = pyro_ops.load(path, module=Convolution())
    np.testing.assert_equal(vars(loaded.predict(inputs)), vars(posterior.predict(inputs)))
    with pytest.raises(InputError, match="module=module"):
        pyro_ops.load(path)
    with pytest.raises(InputError, match="gives other outputs"):
        pyro_ops.load(path, module=Convolution(gain=1.0))


def test_decisions_and_the_report_work(fitted, tmp_path, hasty):
    posterior, (inputs, outputs) = fitted[0], functions(60, seed=2)
    peaks = posterior.predict(inputs, reduce="max")
    truth = outputs.amax(1).numpy()
    assert np.mean((peaks.lower <= truth) & (truth <= peaks.upper)) > 0.8
    assert np.linalg.norm(peaks.std) / np.linalg.norm(peaks.mean - truth) < 2
    assert pyro_ops.write_report(posterior, Data(inputs, outputs=outputs), tmp_path / "report.html")


def test_the_discrepancy_has_the_variance_of_bayesian_linear_regression():
    spreads, errors, new = torch.tensor([2, 0.1, 1e-3]), 0.1 * torch.randn(20, 5, 1), torch.randn(4, 3)
    discrepancy, variance = Discrepancy(3, 5, 1), errors.square().mean(0)
    discrepancy.measure(
        torch.zeros(3), torch.eye(3), torch.cat([spreads, spreads[2:]]), 50, errors, torch.ones(1)
    )
    found = discrepancy(torch.eye(Discrepancy.size), discrepancy.features(new)).square().sum(0)
    # Slopes of prior variance 1/3 give inputs of unit spread an output of unit spread.
    precision = 50 * spreads.square().diag() / variance.mean() + 3 * torch.eye(3)
    expected = (new @ precision.inverse() @ new.T).diag()
    torch.testing.assert_close(found, expected[:, None, None] * variance / variance.mean())


@pytest.mark.usefixtures("hasty")
def test_a_classifier_keeps_its_logits_and_may_have_classes_that_the_data_lack(tmp_path):
    inputs = torch.randn(300, 4)
    labels = (inputs[:, 0] + 0.5 * torch.randn(300) > 0).long()
    module = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    train(module, inputs[:100], labels[:100], nn.functional.cross_entropy)
    posterior = pyro_ops.error_bars(
        module, (inputs[:100], labels[:100]), validation=(inputs[100:200], labels[100:200]), progress=False
    )
    posterior.save(tmp_path / "model")
    prediction = pyro_ops.load(tmp_path / "model", module=module).predict(inputs[200:], samples=32)
    logits, drawn = module(inputs[200:]).detach(), torch.tensor(prediction.samples).log().mean(0)
    expected = (logits / posterior.summary["temperature"]).log_softmax(1)
    torch.testing.assert_close(drawn.log_softmax(1), expected, atol=1e-3, rtol=1e-3)
    assert prediction.probs.shape == (100, 3) and prediction.mutual_information.min() > 0
    assert (prediction.probs.argmax(1) == labels[200:].numpy()).mean() > 0.75


class Around(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, *inputs):
        return self.call(self.layer, *inputs)


def rows(*shape, **options):
    return torch.randn(40, *shape, generator=torch.Generator().manual_seed(0), **options)


LAYOUTS = {
    "channels first": (lambda: nn.Conv1d(2, 3, 1), [rows(2, 3)], {"channels_first": True}),
    "double, with an offset": (
        lambda: Around(nn.Linear(3, 4).double(), lambda layer, x: 1e9 + layer(x - 1e9)),
        [1e9 + rows(3, dtype=torch.float64)],
        {},
    ),
    "tokens": (lambda: nn.Sequential(nn.Embedding(9, 2), nn.Flatten()), [(2 * rows(6)).abs().long()], {}),
    "complex": (lambda: nn.Linear(3, 4, dtype=torch.complex64), [rows(3, dtype=torch.complex64)], {}),
    "two inputs, squeezed outputs": (
        lambda: Around(nn.Linear(3, 2), lambda layer, x, gain: (layer(x) * gain).squeeze()),
        [rows(3), rows(1).cos()],
        {},
    ),
    "frozen, and writes to its inputs": (
        lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 4)).requires_grad_(False),
        [rows(3)],
        {},
    ),
    "logarithms": (
        lambda: Around(nn.Linear(3, 4), lambda layer, x: layer(x).exp()),
        [rows(3).abs()],
        {"log": ["inputs", "outputs"]},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_module_is_called_as_its_user_calls_it(name, brief):
    build, inputs, layout = LAYOUTS[name]
    module, given = build(), [own.clone() for own in inputs]
    expected = module(*(own.clone() for own in inputs)).detach()
    outputs, asked = expected + 0.01 * torch.randn_like(expected), tuple(inputs) if inputs[1:] else inputs[0]
    posterior = pyro_ops.error_bars(module, (asked, outputs), noise=0.01, progress=False, **layout)
    with pytest.warns(ReliabilityWarning, match="may have been trained on"):
        mean = posterior.predict(asked).mean
    np.testing.assert_allclose(mean, expected.mT if "channels_first" in layout else expected, 0, 1e-5)
    torch.testing.assert_close(inputs, given, rtol=0, atol=0)


def test_validating_on_the_training_functions_is_a_caution(fitted, brief):
    data = functions(40)
    with warnings.catch_warnings(record=True, action="always") as caught:
        pyro_ops.error_bars(fitted[1], data, validation=data, noise=0.1, progress=False)
    assert "leak" in [getattr(own.message, "kind", None) for own in caught]


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(_, inputs):
        return inputs.round()


REFUSED = {
    "fails on inputs of shape": lambda layer, x: layer(x[:, :2]),
    "must return one tensor": lambda layer, x: (layer(x), x),
    "gives shape": lambda layer, x: layer(x)[:, :2],
    "depends on the others in its batch": lambda layer, x: layer(x.cumsum(0)),
    "draws random numbers": lambda layer, x: nn.functional.dropout(layer(x)),
    "not all finite": lambda layer, x: layer(x).log(),
    "does not run under": lambda layer, x: Rounded.apply(layer(x)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_module_that_cannot_be_used_is_refused_with_the_cause(cause):
    with pytest.raises(InputError, match=cause):
        pyro_ops.error_bars(Around(nn.Linear(3, 4), REFUSED[cause]), (rows(3), rows(4)), progress=False)


def test_a_classifier_must_give_a_logit_for_each_class():
    data = Data(rows(3), outputs=torch.arange(40) % 2)
    with pytest.raises(InputError, match="drop its softmax"):
        TrainedModule(data, nn.Sequential(nn.Linear(3, 2), nn.Softmax(1)))
    with pytest.raises(InputError, match="two logits"):
        TrainedModule(data, nn.Linear(3, 1))


def test_a_large_dataset_is_sampled_evenly_and_never_held_whole():
    class Counted(Dataset):
        alive, most = weakref.WeakValueDictionary(), 0

        def __len__(self):
            return 1000

        def __getitem__(self, number):
            self.alive[number] = inputs = np.full(3, float(number))
            self.most = max(self.most, len(self.alive))
            return {"x": inputs, "y": -inputs}

    data, count = sample_of(source := Counted(), 200, False)
    numbers = data.inputs[:, 0]
    assert (count, len(data)) == (1000, 200) and source.most <= 32
    assert (numbers.diff() > 0).all() and 430 < numbers.mean() < 570 and data.outputs.equal(-data.inputs)
    with pytest.raises(InputError, match="must be \\(inputs, outputs\\)"):
        sample_of(DataLoader(TensorDataset(rows(3))), 200, False)
