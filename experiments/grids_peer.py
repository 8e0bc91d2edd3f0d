"""The peer of the grid benchmark: neuraloperator's FNO, trained for a given CPU time."""

import time
from collections.abc import Callable

import numpy as np
import torch
from neuralop.models import FNO
from tqdm.auto import tqdm

RATE = 5e-3
MODES, BATCH = {1: 32, 2: 16}, {1: 32, 2: 8}  # by the grid's dimension


def train_peer(inputs: np.ndarray, outputs: np.ndarray, seconds: float) -> tuple[Callable, int]:
    """Returns the trained map on arrays, and the number of steps that it got."""
    began, dim = time.process_time(), inputs.ndim - 1
    torch.manual_seed(0)
    x, y = (torch.as_tensor(array)[:, None] for array in (inputs, outputs))
    (x_scale, x_mean), (y_scale, y_mean) = torch.std_mean(x), torch.std_mean(y)
    network = FNO((MODES[dim],) * dim, in_channels=1, out_channels=1, hidden_channels=32)
    optimiser = torch.optim.AdamW(network.parameters(), RATE, weight_decay=1e-4)

    def run(batch):
        return y_mean + y_scale * network((batch - x_mean) / x_scale)

    steps, batches = 0, []
    with tqdm(desc="peer", total=round(seconds), unit="CPU s", mininterval=5) as bar:
        while (spent := time.process_time() - began) < seconds:
            batches = batches or list(torch.randperm(len(x)).split(BATCH[dim]))
            chosen = batches.pop()
            optimiser.param_groups[0]["lr"] = RATE * (1 - spent / seconds)
            optimiser.zero_grad()
            errors = (run(x[chosen]) - y[chosen]).flatten(1).norm(dim=1) / y[chosen].flatten(1).norm(dim=1)
            errors.mean().backward()
            optimiser.step()
            steps += 1
            bar.update(int(spent) - bar.n)
    return torch.no_grad()(lambda array: run(torch.as_tensor(array)[:, None])[:, 0].numpy()), steps
