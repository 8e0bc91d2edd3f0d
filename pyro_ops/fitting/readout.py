"""Training the kernel model's read-out on pairs of a run and a point."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Batch, Data
from pyro_ops.fitting.state import FitState
from pyro_ops.models import KernelDeepONet
from pyro_ops.networks.kernel_branch import Fields
from pyro_ops.training.loop import Trainer
from pyro_ops.training.soap import Group

_POOL, _POOL_STEPS = 2**15, 100  # pairs whose errors are known, and the steps that they serve


class ReadoutTrainer:
    """Maximum likelihood under one unknown noise level. A prior on the weights only slowed it.

    The error gathers at a few points, around a front or a peak, so half of each batch is drawn in proportion
    to it, with the weights that keep the gradient unbiased.
    """

    def __init__(self, state: FitState, data: Data, results: Fields) -> None:
        assert isinstance(state.model, KernelDeepONet)
        self.state, self.data, self.results = state, data, results.float()
        self.batch = state.model.encode(data.batch())
        self.network = state.model.new_readout().to(state.model.device)
        self.network.measure(self.batch.locations)
        self.runs, self.points = self.network.encode(self.batch)
        # A channel counts by how it varies between runs, which may be far less than it varies over the mesh.
        variation = self.results.var(0, correction=0).mean(0)
        self.importance = (variation.max() / variation.clamp(min=1e-3 * variation.max() + 1e-30)).sqrt()

    def train(
        self, name: str, runs: Int[Tensor, " chosen"], start: Tensor | None, length: float, share: float
    ) -> tuple[Float[Tensor, " weights"], Float[np.ndarray, " steps"]]:
        """For `length` times the schedule's steps, in at most `share` of the fit's time."""
        schedule = self.state.schedule
        size = schedule.batch or 1
        weights = self.network.initial_weights().to(runs.device) if start is None else start.clone()
        batches: list[tuple[Tensor, Tensor, Tensor]] = []

        def errors(rows: Tensor, targets: Tensor) -> Float[Tensor, " pairs"]:
            return (self.network.mlp(weights[None], rows)[0] - targets).square() @ self.importance

        def loss(_: Data, batch: Tensor | None = None) -> Float[Tensor, ""]:
            """It draws its own pairs, so several processes all take the same step."""
            if not batches:
                run = runs[torch.randint(len(runs), (_POOL,), device=runs.device)]
                point = torch.randint(len(self.points), (_POOL,), device=runs.device)
                rows, targets = torch.cat([self.runs[run], self.points[point]], 1), self.results[run, point]
                with torch.no_grad():
                    sizes = torch.cat(list(map(errors, rows.split(4096), targets.split(4096)))).sqrt()
                odds = 0.5 + 0.5 * (sizes / sizes.mean()).nan_to_num(1.0)
                drawn = torch.multinomial(odds, _POOL_STEPS * size, replacement=True).view(-1, size)
                batches.extend(zip(rows[drawn], targets[drawn], odds[drawn], strict=True))
            rows, targets, odds = batches.pop()
            return (
                len(self.data) * self.data.points * ((errors(rows, targets) / odds).mean() + 1e-14).log() / 2
            )

        group = Group(weights.requires_grad_(), schedule.rate, self.network.matrices)
        schedule = replace(schedule, steps=max(1, round(length * schedule.steps)), batch=None)
        losses = Trainer(name, loss, [group], self.data, schedule, self.state.run).train(
            self.state.seconds(share)
        )
        return weights.detach(), losses

    def residuals(self, weights: Float[Tensor, " weights"]) -> Fields:
        """Of every run, whether it was trained on or not."""
        fields, locations, _ = self.batch
        each = [
            Batch(tuple(field[[run]] for field in fields), locations, None) for run in range(len(self.data))
        ]
        return (self.results - torch.cat([self.network(weights[None], run)[0] for run in each])).double()
