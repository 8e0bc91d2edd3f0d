"""What a step, an epoch and a prediction cost."""

import gc
import math
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from record import record
from torch.utils.flop_counter import FlopCounterMode
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.fitting.svi import objective_for, parameter_groups, step_loss
from pyro_ops.problems import PROBLEMS
from pyro_ops.training.loop import Run, Trainer

PROBLEM = PROBLEMS["diffusion-reaction"]
MAX_OVERHEAD, MAX_OVERHEAD_MS, MAX_HELP_SECONDS = 0.2, 2.5, 0.5
_TURNS, _STEPS_A_TURN = 50, 20  # a turn has one refresh of the preconditioner


def _alone(function, *arguments):
    """In a fresh process, so that the peak memory is this measurement's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peak_megabytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's `ru_maxrss` starts from the parent's
        return int(status.read_text().split("VmHWM:")[1].split()[0]) // 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**20


class Stepper:
    """The first stage of a default fit, with Pyro's loss or with the same arithmetic in bare torch."""

    def __init__(self, problem, data, width: int | None = None) -> None:
        torch.manual_seed(0)
        self.model = pyro_ops.DeepONet(data, width=width, periodic=problem.periodic, noise="learned")
        self.guide, self.data = pyro_ops.guides.mean_field(self.model), self.model.conform(data)
        self.schedule = self.model.schedule(self.data)
        self.groups = parameter_groups(self.model, [self.model, self.guide], self.schedule)
        self.pyro_loss = step_loss(self.model, self.guide, objective_for(self.schedule, 1.0))
        raw = dict(self.guide.named_parameters())
        self.sites = {
            site: (raw[f"locs.{site}_unconstrained"], raw[f"scales.{site}_unconstrained"], p.mean, p.stddev)
            for site, p in self.model.priors().items()
        }

    def bare_loss(self, data, batch=slice(None), point_batch=slice(None)):
        latents, divergence, units = {}, 0, self.model.scaling.outputs
        for site, (loc, raw, prior_mean, prior_scale) in self.sites.items():
            scale = torch.nn.functional.softplus(raw)
            latents[site] = (loc + scale * torch.randn_like(loc))[None]
            ratio, shift = (scale / prior_scale).square(), ((loc - prior_mean) / prior_scale).square()
            divergence = divergence + (ratio - 1 - ratio.log() + shift).sum() / 2
        mean, noise = self.model.respond(latents, data.batch(batch, point_batch))
        values, noise = data.values[batch][:, point_batch], units.scale * noise
        misfit = ((units.restore(mean) - values) / noise).square() / 2 + noise.log()
        return len(data) * data.points * (misfit.mean() + math.log(2 * math.pi) / 2) + divergence

    def _trainer(self, loss, steps: int) -> Trainer:
        return Trainer("timing", loss, self.groups, self.data, replace(self.schedule, steps=steps), Run())

    def seconds_a_step(self, loss, steps: int, most_seconds: float | None = None) -> float:
        trainer, began = self._trainer(loss, steps), time.perf_counter()
        taken = len(trainer.train(most_seconds))
        return (time.perf_counter() - began) / taken

    def in_turns(self, losses, turns: int) -> list[float]:
        """Each loss's median milliseconds a step. Short turns share any drift in the machine's speed."""
        steps = [partial(self._trainer(loss, turns * _STEPS_A_TURN)._take_step, 0.5) for loss in losses]
        times = [
            [timeit.timeit(step, gc.enable, number=_STEPS_A_TURN) for step in steps] for _ in range(turns)
        ]
        return [1e3 * statistics.median(own) / _STEPS_A_TURN for own in zip(*times, strict=True)]


def overhead(options) -> None:
    rows = []
    for name in tqdm(options.problems, "overhead"):
        stepper = Stepper(PROBLEMS[name], PROBLEMS[name].sample())
        losses = stepper.pyro_loss, stepper.bare_loss
        torch.testing.assert_close(*(loss(stepper.data).float() for loss in losses), rtol=1e-3, atol=0)
        ours, bare = stepper.in_turns(losses, max(2, round(_TURNS * options.scale)))
        met = ours - bare <= max(MAX_OVERHEAD * bare, MAX_OVERHEAD_MS)
        row = {"problem": name, "batch": stepper.schedule.batch, "Pyro (ms)": ours, "bare torch (ms)": bare}
        rows.append(row | {"added (ms)": ours - bare, "target": "met" if met else "missed"})
    method = f"""A whole step at the default batch, optimiser included: the median of {_TURNS} alternating
    turns of {_STEPS_A_TURN} steps. Both sides share the network, the optimiser and the loop, and their losses
    agree. The target is at most {MAX_OVERHEAD:.0%} or {MAX_OVERHEAD_MS} ms, whichever is larger."""
    record("73-speed-overhead", "What Pyro adds to a step", method, rows, ("problem",))


def _epoch(functions: int, points: int, width: int, seconds: float) -> dict:
    stepper = Stepper(PROBLEM, PROBLEM.sample("train", functions, points), width)
    stepper.seconds_a_step(stepper.pyro_loss, 2)
    step, schedule = stepper.seconds_a_step(stepper.pyro_loss, 400, seconds), stepper.schedule
    memory = _peak_megabytes()
    with FlopCounterMode(display=False) as counter:
        stepper.seconds_a_step(stepper.pyro_loss, 2)
    square = torch.randn(1024, 1024)
    peak = 2 * 1024**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=10))
    steps = functions / schedule.batch * points / (schedule.point_batch or points)
    row = {"functions": functions, "points": points, "width": width, "batch": schedule.batch}
    row |= {"step (ms)": 1e3 * step, "epoch (s)": steps * step, "peak memory (MB)": memory}
    rate = counter.get_total_flops() / 2 / step
    return row | {"GFLOP/s": rate / 1e9, "machine's GFLOP/s": peak / 1e9, "share": f"{rate / peak:.0%}"}


def scaling(options) -> None:
    sizes = [(500, 100, 64), (5000, 100, 64), (500, 1000, 64), (500, 100, 640)]
    rows = [_alone(_epoch, *size, 5 * options.scale) for size in tqdm(sizes, "scaling")]
    method = """Diffusion-reaction, then ten times the functions, the points and the width. An epoch is
    one pass over the observations. Memory is the whole process's. The share is the step's matrix
    products, counted by torch, against a product of two 1024 × 1024 matrices in single precision."""
    record("74-speed-scaling", "Cost at ten times the size", method, rows)


def _prediction(functions: int, draws: int | None) -> dict:
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    train = PROBLEM.sample()
    posterior = pyro_ops.fit(pyro_ops.DeepONet(train), train, steps=50, progress=False)
    inputs, before = PROBLEM.sample("test", functions, points=1).inputs, _peak_megabytes()
    began = time.perf_counter()
    result = posterior.predict(inputs, PROBLEM.coords, draws=draws)
    seconds, values = time.perf_counter() - began, functions * len(PROBLEM.coords)
    size = sum(array.nbytes for array in vars(result).values() if array is not None) // 2**20
    row = {
        "functions": functions,
        "points": len(PROBLEM.coords),
        "draws": draws or posterior.summary["draws"],
    }
    row |= {"seconds": seconds, "million values a second": values / seconds / 1e6}
    return row | {"result (MB)": size, "peak before (MB)": before, "peak memory (MB)": _peak_megabytes()}


def prediction(options) -> None:
    row = _alone(_prediction, max(1, round(10_000 * options.scale)), options.draws)
    method = """`predict` with the default diffusion-reaction model, briefly fitted: mean, spreads,
    intervals and bands for every value. Memory is the whole process's."""
    record("75-speed-prediction", "Prediction", method, [row], ("draws",))


def start(_) -> None:
    command = [Path(sys.executable).with_name("pyro-ops"), "--help"]
    times = timeit.repeat(
        lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=9
    )
    seconds = statistics.median(times)
    row = {"seconds": seconds, "target": "met" if seconds <= MAX_HELP_SECONDS else "missed"}
    method = f"`pyro-ops --help`, the median of nine runs. The target is {MAX_HELP_SECONDS} s."
    record("76-speed-start", "Starting the command", method, [row])
