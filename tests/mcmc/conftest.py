import pytest
import torch

import pyro_ops


@pytest.fixture
def data():
    """Six functions of three sensors, far from standard units, with one output missing."""
    generator = torch.Generator().manual_seed(0)
    inputs, coords = torch.randn(6, 3, generator=generator), torch.linspace(0, 1, 5)[:, None]
    outputs = 40 + 3 * inputs[:, :1] * coords.T + torch.randn(6, 5, generator=generator)
    outputs[1, 2] = torch.nan
    return pyro_ops.Data(inputs, coords, outputs)


@pytest.fixture
def model(data):
    return pyro_ops.DeepONet(data, width=2, depth=2, latent=2, noise=2.0, prior_scale=0.3)
