"""The peer of the grid benchmark: neuraloperator's FNO, trained for a given CPU time."""

from collections.abc import Callable

import numpy as np
import torch
from neuralop.models import FNO
from peer_training import train_for

MODES, BATCH = {1: 32, 2: 16}, {1: 32, 2: 8}  # by the grid's dimension


def train_peer(inputs: np.ndarray, outputs: np.ndarray, seconds: float) -> tuple[Callable, int]:
    """Returns the trained map on arrays, and the number of steps that it got."""
    dim = inputs.ndim - 1
    torch.manual_seed(0)
    x, y = (torch.as_tensor(array)[:, None] for array in (inputs, outputs))
    (x_scale, x_mean), (y_scale, y_mean) = torch.std_mean(x), torch.std_mean(y)
    network = FNO((MODES[dim],) * dim, in_channels=1, out_channels=1, hidden_channels=32)

    def run(batch):
        return y_mean + y_scale * network((batch - x_mean) / x_scale)

    def errors(chosen):
        return (run(x[chosen]) - y[chosen]).flatten(1).norm(dim=1) / y[chosen].flatten(1).norm(dim=1)

    steps = train_for(seconds, network, errors, len(x), BATCH[dim])
    return torch.no_grad()(lambda array: run(torch.as_tensor(array)[:, None])[:, 0].numpy()), steps
