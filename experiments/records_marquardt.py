"""Would the state-space model's optimiser also suit small DeepONets and the read-out?"""

import time
from collections.abc import Callable

import torch
from record import record
from torch import Tensor
from torch.func import grad, vmap

import pyro_ops
from pyro_ops.data import Batch
from pyro_ops.models.readout import DEPTH
from pyro_ops.models.schedule import Schedule, default_schedule
from pyro_ops.networks.readout import Readout
from pyro_ops.problems import PROBLEMS
from pyro_ops.training.loop import Run, Trainer
from pyro_ops.training.soap import Group

METHOD = """Least squares on one network from one start, by the training loop's SOAP for 2,000 steps, and then
by Levenberg–Marquardt for as many CPU seconds. Each step of that takes a new sample of four errors for each
weight. The DeepONets have 100 functions of 30 points. The read-out has 40 runs of a front that moves with two
parameters, on 400 points. Errors are the test RMSE over the outputs' spread."""
Network = Callable[[Tensor, Tensor, Tensor], Tensor]  # from weights, a run and a point to a value
Pairs = tuple[Tensor, Tensor, Tensor]


def marquardt(network: Network, weights: Tensor, pairs: Pairs, seconds: float) -> tuple[Tensor, int]:
    values, rows = (vmap(own, (None, 0, 0)) for own in (network, grad(network)))
    began, damping, steps = time.process_time(), 1e-2, 0
    while time.process_time() - began < seconds:
        chosen = torch.randperm(len(pairs[0]))[: 4 * len(weights)]
        *asked, targets = (own[chosen] for own in pairs)
        jacobian, errors = rows(weights, *asked), values(weights, *asked) - targets
        curvature, gradient = (jacobian.T @ jacobian).double(), (errors @ jacobian).double()
        for _ in range(12):
            damped = curvature + damping * curvature.diag().mean() * torch.eye(len(weights))
            factor = torch.linalg.cholesky_ex(damped).L
            trial = weights - torch.cholesky_solve(gradient[:, None], factor)[:, 0].float()
            if (values(trial, *asked) - targets).norm() < errors.norm():
                weights, damping = trial, damping / 3
                break
            damping *= 4
        steps += 1
    return weights, steps


def raced(
    part, network: Network, loss: Callable, schedule: Schedule, data, train: Pairs, test: Pairs
) -> dict:
    def error(weights: Tensor) -> float:
        errors = vmap(network, (None, 0, 0))(weights.detach(), *test[:2]) - test[2]
        return float(errors.square().mean().sqrt() / test[2].std())

    start = part.initial_weights()
    group, began = Group(start.clone().requires_grad_(), schedule.rate, part.matrices), time.process_time()
    Trainer("race", lambda *_, **__: loss(group.parameter).log(), [group], data, schedule, Run()).train()
    seconds = time.process_time() - began
    weights, steps = marquardt(network, start, train, seconds)
    row = {"weights": len(start), "CPU s": seconds, "SOAP error": error(group.parameter)}
    return row | {"Levenberg–Marquardt error": error(weights), "its steps": steps}


def deeponet(problem: str, width: int) -> dict:
    sets = [PROBLEMS[problem].sample(split, 100, 30) for split in ("train", "test")]
    model = pyro_ops.DeepONet(sets[0], width=width, depth=3, components=12, trunk="mlp")
    batches = [model.encode(model.conform(own).batch()) for own in sets]
    targets = [model.scaling.outputs(own.values).float() for own in sets]
    train, test = (
        (batch.fields[0].repeat_interleave(30, 0), batch.locations[batch.index.flatten()], own.flatten())
        for batch, own in zip(batches, targets, strict=True)
    )

    def network(weights: Tensor, run: Tensor, point: Tensor) -> Tensor:
        return model.network(weights[None], Batch((run[None],), point[None], None)).sum()

    def loss(weights: Tensor) -> Tensor:
        return (model.network(weights[None], batches[0])[0] - targets[0]).square().mean()

    row = raced(model.network, network, loss, default_schedule(2000, None), sets[0], train, test)
    return {"network": f"DeepONet of width {width}", "problem": problem} | row


def read_out(width: int) -> dict:
    part, points = Readout(2, 2, 1, width, DEPTH), 2 * torch.rand(400, 2) - 1

    def pairs(parameters: Tensor) -> Pairs:
        runs, places = part.encode(Batch((parameters,), points, None))
        (shift, tilt), (x, y) = parameters.T[..., None], points.T
        front = torch.tanh(12 * (x - shift / 2 - tilt * y**2 / 2))
        return runs.repeat_interleave(len(points), 0), places.repeat(len(runs), 1), front.flatten()

    def network(weights: Tensor, run: Tensor, point: Tensor) -> Tensor:
        return part.mlp(weights[None], torch.cat([run, point])[None]).sum()

    def loss(weights: Tensor) -> Tensor:
        chosen = torch.randint(len(train[0]), (512,))
        runs, places, targets = (own[chosen] for own in train)
        return (part.mlp(weights[None], torch.cat([runs, places], 1)).flatten() - targets).square().mean()

    train, test = (pairs(2 * torch.rand(40, 2) - 1) for _ in range(2))
    data = PROBLEMS["antiderivative"].sample("train", 2)  # the loop reads only its size
    row = raced(part, network, loss, Schedule(2000, None, 0.02), data, train, test)
    return {"network": f"read-out of width {width}", "problem": "moving front"} | row


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = [deeponet(problem, width) for problem in ("antiderivative", "pendulum") for width in (8, 16)]
    rows += [read_out(width) for width in (12, 20)]
    record("134-records-marquardt", "Levenberg–Marquardt on other networks", METHOD, rows)
