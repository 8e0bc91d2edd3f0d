"""Mean-field guides for several α, trained side by side on the network's draw axis.

The networks are so small that a step is mostly Python's overhead, which they then share. Each has its own
loss, and all start from the same weights and see the same batches and the same noise.
"""

import math

import torch
from paper_figures import POINT

import pyro_ops
from pyro_ops.guides import Draws
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.models.schedule import default_schedule
from pyro_ops.objective.divergence import gaussian_divergence
from pyro_ops.training.loop import Run, Trainer
from pyro_ops.training.soap import Group

BATCHES = {1: (128, None), 2: (64, 16)}  # functions and points in a step, by the number of coordinates
FIRST_SCALE, OWN_RATE, SHARED_RATE = 1e-4, 0.01, 0.1


def rows_columns_and_layers(matrices: list[tuple[int, int]]) -> torch.Tensor:
    """For each weight, the numbers of the three groups that it belongs to: `(3, weights)`."""
    groups, used = [], 0
    for rows, columns in matrices:
        row, column = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
        groups.append(used + torch.stack([row, rows + column, torch.full_like(row, rows + columns)]))
        used += rows + columns + 1
    return torch.cat(groups, 1)


class SideBySide:
    """A row of means, log scales and log noise for each method: an α, or the point estimate.

    One scale's gradient is nearly all noise, and scales that learn alone lag far behind their optimum. So a
    log scale is its own term plus terms that its row, its column and its layer share. The family is the same.
    """

    def __init__(self, model: pyro_ops.DeepONet, methods: list[str]) -> None:
        start, rows = model.initial_values(), len(methods)
        self.model, self.methods = model, methods
        self.means = start[WEIGHTS].repeat(rows, 1).requires_grad_()
        self.own = torch.full_like(self.means, math.log(FIRST_SCALE)).requires_grad_()
        self.groups = rows_columns_and_layers(model.network.matrices)
        self.shared = torch.zeros(rows, int(self.groups.max()) + 1, requires_grad=True)
        self.log_noise = start[LEVEL].repeat(rows, 1).requires_grad_()
        self.is_random = torch.tensor([[method != POINT] for method in methods])

    def scales(self) -> torch.Tensor:
        """At most the prior's, so that the divergence is finite for every α."""
        shared = self.shared.index_select(1, self.groups.flatten()).unflatten(1, self.groups.shape).sum(1)
        return (self.own + shared).clamp(max=0).exp()

    def nll(self, data: pyro_ops.Data, steps: torch.Tensor, batch=slice(None), point_batch=slice(None)):
        """For each method, of all the data, averaged over the weights `means + steps[k]`."""
        weights, levels = (self.means + steps).flatten(0, 1), self.log_noise.repeat(len(steps), 1)
        mean, noise = self.model.respond({WEIGHTS: weights, LEVEL: levels}, data.batch(batch, point_batch))
        errors = mean - self.model.scaling.outputs(data.values[batch][:, point_batch])
        each = errors.square().mean((1, 2, 3)) / (2 * noise.flatten().square()) + noise.flatten().log()
        return len(data) * data.points * each.view(len(steps), -1).mean(0)

    def divergences(self, scales: torch.Tensor) -> torch.Tensor:
        """From the prior N(0, 1). The point estimate has the prior's negative log density."""
        rows = zip(self.methods, scales.square(), self.means.square(), strict=True)
        each = [
            shifts / 2 if method == POINT else gaussian_divergence(variances, shifts, float(method))
            for method, variances, shifts in rows
        ]
        return torch.stack(each).sum(1)

    def expected_nll(self, data: pyro_ops.Data, scales: torch.Tensor, **subsample) -> torch.Tensor:
        """From a draw and its mirror image, between which most of the gradient's noise cancels."""
        step = scales * self.is_random * torch.randn(self.means.shape[1])
        return self.nll(data, torch.stack([step, -step]), **subsample)

    def loss(self, data: pyro_ops.Data, **subsample) -> torch.Tensor:
        scales = self.scales()
        return (self.expected_nll(data, scales, **subsample) + self.divergences(scales)).sum()

    def balance(self, data: pyro_ops.Data, pairs: int = 32) -> torch.Tensor:
        """The likelihood's pull on all the log scales together over the prior's push, which is 1 at rest."""
        pull = 0
        for batch in torch.randint(len(data), (pairs, 256)):
            nll = self.expected_nll(data, self.scales(), batch=batch)
            pull += torch.autograd.grad(nll.sum(), self.own)[0].sum(1) / pairs
        return -pull / torch.autograd.grad(self.divergences(self.scales()).sum(), self.own)[0].sum(1)

    def train(self, data: pyro_ops.Data, steps: int, seed: int) -> None:
        schedule = default_schedule(steps, *BATCHES[self.model.signature.dim])
        groups = [
            Group(self.means, schedule.rate, self.model.network.matrices * len(self.methods)),
            Group(self.own, OWN_RATE),
            Group(self.shared, SHARED_RATE),
            Group(self.log_noise, schedule.level_rate),
        ]
        Trainer(
            "guides", self.loss, groups, data, schedule, Run(seed, progress=False), None, lambda: None
        ).train()

    @torch.no_grad()
    def posterior(self, method: str, data: pyro_ops.Data, pairs: int) -> pyro_ops.Posterior:
        """Of draws and their mirror images, so that a wider guide's mean has no more Monte Carlo error."""
        row = self.methods.index(method)
        noise = torch.randn(pairs, self.means.shape[1], generator=torch.Generator().manual_seed(0))
        steps = (self.scales() * self.is_random)[row] * torch.cat([noise, -noise])
        latents = {WEIGHTS: self.means[row] + steps, LEVEL: self.log_noise[row].repeat(2 * pairs, 1)}
        return pyro_ops.Posterior.from_guide(self.model, Draws.holding(self.model, latents), data)


def trained(problem, data: pyro_ops.Data, methods: list[str], steps: int, seed: int) -> SideBySide:
    with isolated(seed, torch.device("cpu")):
        model = pyro_ops.DeepONet(data, preset="paper", noise="learned", periodic=problem.periodic)
        guides = SideBySide(model, methods)
        guides.train(model.observed(data), steps, seed)
    return guides
