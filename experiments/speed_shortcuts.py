"""What each shortcut of prediction and of NUTS saves. One that saves little is not worth its code."""

import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from unittest import mock

import numpy as np
import torch
from record import record

import pyro_ops
from pyro_ops.mcmc.density import Density
from pyro_ops.mcmc.leapfrog import compiled_leapfrog, plain_leapfrog
from pyro_ops.problems import PROBLEMS

METHOD = """The median CPU time of a call, over half a second of calls. Predictions are those of the default
DeepONet on diffusion-reaction, with 64 draws, at points that it has been asked for before. The leapfrog step
is that of a DeepONet of width 8 and depth 2 on 30 antiderivatives. The last column is the median relative
change in `std`, whose two estimates from the same draws agree only in expectation."""
WITHOUT = {
    "keeping the draws and the trunk": ("pyro_ops.posterior.snapshot.Snapshot.matches", False),
    "keeping the trunk": ("pyro_ops.predictors.factored._KEPT_BYTES", 0),
    "the factored variance": ("pyro_ops.guides.base.is_factored", False),
}


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    while sum(times) < 0.5:
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return 1e3 * statistics.median(times)


def compared(shortcut: str, call: str, taken: float, without: float) -> dict:
    times = {"with (ms)": taken, "without (ms)": without, "times faster": round(without / taken, 1)}
    return {"shortcut": shortcut, "call": call} | times


def predictions() -> list[dict]:
    problem, rows = PROBLEMS["diffusion-reaction"], []
    train = problem.sample("train", 100)
    posterior = pyro_ops.fit(pyro_ops.DeepONet(train), train, steps=20, progress=False)

    def timed(functions: int, points: int, context: AbstractContextManager) -> tuple[float, np.ndarray]:
        asked = train.inputs[:functions], problem.coords[:: len(problem.coords) // points]
        with context:
            posterior.to("cpu")  # which drops what is kept
            std = posterior.predict(*asked).std
            return milliseconds(lambda: posterior.predict(*asked)), std

    for functions, points in ((1, 100), (100, 2000)):
        taken, std = timed(functions, points, nullcontext())
        for shortcut, (target, value) in WITHOUT.items():
            patch = mock.patch(target, return_value=False) if value is False else mock.patch(target, value)
            without, other = timed(functions, points, patch)
            row = compared(shortcut, f"`predict`, {functions} × {points} points", taken, without)
            rows.append(row | {"change in std": f"{np.median(np.abs(other / std - 1)):.1%}"})
    return rows


def leapfrog() -> dict:
    data = PROBLEMS["antiderivative"].sample("train", 30)
    model = pyro_ops.DeepONet(data, width=8, depth=2, components=4, noise=0.01).requires_grad_(False)
    density = Density(model, model.conform(data))
    size = len(density.loc)
    arguments = *(0.1 * torch.randn(3, size)), torch.tensor(0.01), torch.eye(size)
    steps = compiled_leapfrog(density), plain_leapfrog(density)
    with torch.inference_mode():
        times = [milliseconds(lambda step=step: step(*arguments)) for step in steps]
    return compared("tracing with TorchScript", "a leapfrog step", *times)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    record("77-speed-shortcuts", "What each shortcut saves", METHOD, [*predictions(), leapfrog()])
