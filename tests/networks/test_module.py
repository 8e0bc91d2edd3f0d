"""A user's module as a function of flat weights, against torch's own kernels and finite differences."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import pyro_ops
from pyro_ops.networks.module import ModulePart
from pyro_ops.networks.unfused import Unfused


class Spectral(nn.Module):
    """As in neuraloperator: complex weights, a spectrum filled in place, and a dict in its state."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 4, dtype=torch.complex64))

    def forward(self, x):
        spectrum = torch.zeros(len(x), 3, 4, dtype=torch.complex64)
        spectrum[:, :2] = torch.fft.rfft(x, dim=1)[:, :2] * self.weight
        return torch.fft.irfft(spectrum, 5, dim=1).tanh()

    def state_dict(self, **options):
        state = super().state_dict(**options)
        state["_metadata"] = {"modes": 2}
        return state


class LastStep(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, inputs):
        output = self.layer(inputs.unflatten(1, (5, 4)))
        return (output[0] if isinstance(output, tuple) else output)[:, -1]


LAYERS = {
    "LSTM": lambda: nn.LSTM(4, 4, batch_first=True),
    "Transformer": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1),
    "batch norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(5), nn.Tanh()),
    "complex": Spectral,
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_value_is_the_modules_and_the_tangents_are_its_slopes(name):
    module, inputs = LastStep(LAYERS[name]()), torch.randn(3, 20)
    part = ModulePart(module)
    at, steps = part.initial_weights()[None], torch.randn(2, part.size)
    value, changes = part.expanded({}, {}, at, steps, inputs)
    torch.testing.assert_close(value, module.eval()(inputs))

    def moved(step):
        other = copy.deepcopy(module)
        views = [own.detach() for own in other.parameters()]
        views = [torch.view_as_real(own) if own.is_complex() else own for own in views]
        for own, piece in zip(views, step.split([own.numel() for own in views]), strict=True):
            own += piece.view_as(own)
        return other(inputs)

    slopes = torch.stack([(moved(1e-3 * step) - moved(-1e-3 * step)) / 2e-3 for step in steps])
    torch.testing.assert_close(changes, slopes, atol=0.02, rtol=0.01)
    torch.testing.assert_close(part(at + steps, inputs), torch.stack([moved(step) for step in steps]))


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_any_layer_can_be_in_a_deeponets_branch(name, small_operator, tmp_path, monkeypatch):
    monkeypatch.setattr("pyro_ops.guides.curvature._PROBES", 4)
    monkeypatch.setattr("pyro_ops.guides.curvature._AXIS_PROBES", 2)
    data = small_operator(20)
    model = pyro_ops.DeepONet(data, branch=LastStep(LAYERS[name]()), width=4, depth=2, noise=1.0)
    posterior = pyro_ops.fit(model, data, steps=2, alpha=1.0, progress=False)
    posterior.save(tmp_path / "model")
    loaded = pyro_ops.load(tmp_path / "model", branch=LastStep(LAYERS[name]()))
    std = posterior.predict(data).epistemic_std
    assert std.min() > 0
    np.testing.assert_array_equal(loaded.predict(data).epistemic_std, std)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
        lambda: nn.LSTM(3, 4, bias=False, proj_size=2, batch_first=True),
        lambda: nn.GRU(3, 4, 2, bidirectional=True, batch_first=True),
        lambda: nn.RNN(3, 4, 2, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_layers_give_torchs_outputs_and_states(layer):
    layer, inputs = layer(), torch.randn(5, 2, 3)
    state = layer(inputs)[1]
    with Unfused():
        found = layer(inputs, state)
    torch.testing.assert_close(found, layer(inputs, state))


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.3},
        {"is_causal": True},
        {"attn_mask": torch.ones(3, 5, dtype=torch.bool).tril(-1)},
        {"attn_mask": torch.arange(15.0).view(3, 5).cos()},
    ],
)
def test_attention_is_torchs(options):
    arguments = torch.randn(2, 4, 3, 6), *torch.randn(2, 2, 2, 5, 6)
    with Unfused():
        found = functional.scaled_dot_product_attention(*arguments, enable_gqa=True, **options)
    expected = functional.scaled_dot_product_attention(*arguments, enable_gqa=True, **options)
    torch.testing.assert_close(found, expected)
