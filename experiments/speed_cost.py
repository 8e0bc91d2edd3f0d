"""What a step, an epoch and a prediction cost."""

import argparse
import gc
import json
import math
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import speed_calls
import torch
from record import ROOT, record
from torch.utils.flop_counter import FlopCounterMode
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.fitting.svi import objective_for, parameter_groups, step_loss
from pyro_ops.problems import PROBLEMS
from pyro_ops.training.loop import Run, Trainer

PROBLEM = PROBLEMS["diffusion-reaction"]
RELEASE = "8883bf0"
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
        trainer, began = self._trainer(loss, steps), time.process_time()
        taken = len(trainer.train(most_seconds))
        return (time.process_time() - began) / taken

    def in_turns(self, losses, turns: int) -> list[float]:
        """Each loss's median milliseconds a step. Short turns share any drift in the machine's speed."""
        steps = [partial(self._trainer(loss, turns * _STEPS_A_TURN)._take_step, 0.5) for loss in losses]
        times = [
            [timeit.timeit(step, gc.enable, time.process_time, number=_STEPS_A_TURN) for step in steps]
            for _ in range(turns)
        ]
        return [1e3 * statistics.median(own) / _STEPS_A_TURN for own in zip(*times, strict=True)]


def overhead(options) -> None:
    rows, turns = [], max(2, round(_TURNS * options.scale))
    for name in tqdm(options.problems, "overhead"):
        stepper = Stepper(PROBLEMS[name], PROBLEMS[name].sample())
        losses = stepper.pyro_loss, stepper.bare_loss
        torch.testing.assert_close(*(loss(stepper.data).float() for loss in losses), rtol=1e-3, atol=0)
        ours, bare = stepper.in_turns(losses, turns)
        row = {"problem": name, "batch": stepper.schedule.batch, "Pyro (ms)": ours, "bare torch (ms)": bare}
        rows.append(row | {"added (ms)": ours - bare})
    method = f"""A whole step at the default batch, optimiser included: the median of {turns} alternating
    turns of {_STEPS_A_TURN} steps. Both sides share the network, the optimiser and the loop, and their losses
    agree."""
    record("73-speed-overhead", "What Pyro adds to a step", method, rows, ("problem",))


def _epoch(functions: int, points: int, width: int, seconds: float) -> dict:
    torch.set_num_threads(1)
    stepper = Stepper(PROBLEM, PROBLEM.sample("train", functions, points), width)
    stepper.seconds_a_step(stepper.pyro_loss, 2)
    step, schedule = stepper.seconds_a_step(stepper.pyro_loss, 400, seconds), stepper.schedule
    memory = _peak_megabytes()
    with FlopCounterMode(display=False) as counter:
        stepper.seconds_a_step(stepper.pyro_loss, 2)
    square = torch.randn(1024, 1024)
    peak = (
        2
        * 1024**3
        / min(timeit.repeat(lambda: square @ square, timer=time.process_time, number=1, repeat=10))
    )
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


def _calls(package: Path, folder: str) -> list[list[float]]:
    command = [sys.executable, speed_calls.__file__, folder]
    environment = os.environ | {"PYTHONPATH": str(package), "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def prediction(_) -> None:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder) / "release.zip"
        subprocess.run(["git", "archive", "--output", archive, RELEASE, "pyro_ops"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        # In turns, since a shared machine's speed drifts by more than a run's own spread.
        turns = [_calls(package, folder) for package in tqdm((Path(folder), ROOT) * 5, "prediction")]
    before, now = (torch.tensor(turns[first::2]).median(0).values.tolist() for first in (0, 1))
    rows = [
        {"functions": functions, "points": points, "result": "intervals" if intervals else "mean"}
        | {"at": at, "release (ms)": old, "now (ms)": new, "times faster": old / new}
        for (functions, points, intervals), *times in zip(speed_calls.CASES, before, now, strict=True)
        for at, old, new in zip(("the same points", "new points"), *times, strict=True)
    ]
    method = f"""The release ({RELEASE}) fits its default DeepONet to diffusion-reaction for 50 steps. It and
    this code then load that file in turn, five times, on one thread, with 64 draws and a noise field. A turn
    gives the median CPU time of calls for two seconds, after one call to warm up, and each figure is the
    median of the turns. Intervals are all the fields of `predict`. The mean is `posterior.mean`, against the
    release's `predict`, since it has no other way."""
    record("75-speed-prediction", "Prediction", method, rows)


def start(_) -> None:
    times = []
    for _ in range(9):
        began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, "-m", "pyro_ops", "--help"], check=True, capture_output=True)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began)
    method = "`pyro-ops --help`, the median of nine runs."
    record("76-speed-start", "Starting the command", method, [{"seconds": statistics.median(times)}])


if __name__ == "__main__":
    sections = {section.__name__: section for section in (overhead, scaling, prediction, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the steps that are timed")
    options = parser.parse_args()
    torch.set_num_threads(1)
    sections[options.section](options)
