"""The training loop of the FNO peers, which get a given CPU time."""

import time
from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor
from tqdm.auto import tqdm

RATE = 5e-3
Errors = Callable[[Int[Tensor, " batch"]], Float[Tensor, " batch"]]  # of the runs with these numbers


def train_for(seconds: float, network: torch.nn.Module, errors: Errors, runs: int, batch: int) -> int:
    """AdamW on the mean error, at a rate that reaches zero with the time. Returns the number of steps."""
    optimiser = torch.optim.AdamW(network.parameters(), RATE, weight_decay=1e-4)
    began, steps, batches = time.process_time(), 0, []
    with tqdm(desc="peer", total=round(seconds), unit="CPU s", mininterval=5) as bar:
        while (spent := time.process_time() - began) < seconds:
            batches = batches or list(torch.randperm(runs).split(batch))
            optimiser.param_groups[0]["lr"] = RATE * (1 - spent / seconds)
            optimiser.zero_grad()
            errors(batches.pop()).mean().backward()
            optimiser.step()
            steps += 1
            bar.update(int(spent) - bar.n)
    return steps
