"""Stochastic variational inference with validation, recovery from divergence, and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyro
import torch
from jaxtyping import Float, Int
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.errors import Caution, FitError
from pyro_ops.isolation import reseed
from pyro_ops.models.schedule import Schedule
from pyro_ops.threads import Threads
from pyro_ops.training.checkpoint import Checkpoint
from pyro_ops.training.interrupt import Interrupt
from pyro_ops.training.pace import pace
from pyro_ops.training.process_group import ProcessGroup
from pyro_ops.training.soap import Group, Soap

_WINDOW = 50  # steps between readings of the loss, each of which makes a GPU wait
_CHECKPOINT_SECONDS = 5.0
_MAX_ROLLBACKS = 12
_BLOWN_UP = 100.0  # times the first loss


@dataclass
class Run:
    """What the stages of one fit share."""

    seed: int = 0
    progress: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    checkpoint: Checkpoint | None = None
    interrupt: Interrupt = field(default_factory=Interrupt)
    processes: ProcessGroup = field(default_factory=ProcessGroup)
    threads: Threads = field(default_factory=Threads)


class Trainer:
    """One stage of a fit. Every random choice follows from the seed and the step's number, so the state
    between steps is only a list of tensors, and a resumed run repeats an unbroken one exactly.

    Args:
        loss: the differentiable objective, called as a model is.
        score: the held-out error of the current parameters. The best-scoring ones are kept.
        constrain: called after each step, to project the parameters.
    """

    def __init__(
        self,
        name: str,
        loss: Callable[..., Float[Tensor, ""]],
        groups: list[Group],
        data: Data,
        schedule: Schedule,
        run: Run,
        score: Callable[[], float] | None = None,
        constrain: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self.loss, self.data, self.schedule, self.run = name, loss, data, schedule, run
        self.score, self.constrain = score, constrain
        self.parameters = [group.parameter for group in groups]
        self.device = data.fields[0].device
        eps = 1e-12 if schedule.precondition else 1e-8
        self.optimiser = Soap(groups, pace(schedule, 1, 0).betas, eps, nesterov=schedule.front_loaded)
        self.observations = len(data) * data.points
        self.losses = torch.zeros(schedule.steps, dtype=torch.float64, device=self.device)
        self.best = [parameter.detach().clone() for parameter in self.parameters]
        self.step, self.rollbacks, self.checks, self.seconds, self.best_score = 0, 0, 0, 0.0, math.inf
        self._order = (-1, torch.zeros(0))

    def train(
        self, max_seconds: float | None = None, score_start: bool = True
    ) -> Float[np.ndarray, " steps"]:
        """Leaves the best parameters in place, and returns the loss of each step.

        With `score_start`, the initial parameters may be the best.
        """
        run, steps = self.run, self.schedule.steps
        if run.checkpoint and (saved := run.checkpoint.load(self.name)):
            self._restore(saved)
        self._follow_first_process()
        if score_start and not self.step:
            self._validate()
        good = self._snapshot()
        began, saved_at = time.monotonic() - self.seconds, time.monotonic()
        hidden = not run.progress or run.processes.rank > 0
        with tqdm(desc=self.name, total=steps, initial=self.step, disable=hidden, mininterval=1) as bar:
            while True:
                self.seconds, stop = run.processes.maximum(time.monotonic() - began, run.interrupt.received)
                # The margin keeps a generous limit from changing the result.
                done = max(self.step / steps, 1.05 * self.seconds / (max_seconds or math.inf) - 0.05)
                last, since = done >= 1 or bool(stop), int(good["counters"][0])
                if self.step > since and (last or self.step % _WINDOW == 0):
                    self._follow_first_process()
                    if self._diverged(since):
                        good = self._roll_back(good)
                        continue
                    if last or done * self.schedule.checks >= self.checks + 1:
                        self.checks = int(done * self.schedule.checks)
                        self._validate()
                    bar.set_postfix_str(f"loss {self.losses[since : self.step].mean():.4g}", refresh=False)
                    if not stop:
                        good = self._snapshot()
                    if (
                        run.checkpoint
                        and not run.processes.rank
                        and (last or time.monotonic() - saved_at > _CHECKPOINT_SECONDS)
                    ):
                        run.checkpoint.save(self.name, good)
                        saved_at = time.monotonic()
                if last:
                    break
                run.threads.follow_load()
                self._take_step(done)
                bar.update(self.step - bar.n)
        if self.score:
            for parameter, best in zip(self.parameters, self.best, strict=True):
                parameter.data.copy_(best)
        return self.losses[: self.step].cpu().numpy()

    def _follow_first_process(self) -> None:
        """Processes on unlike hardware round differently, and the optimiser would magnify that."""
        if self.run.processes.size > 1:
            state = self._snapshot()
            self.run.processes.broadcast(state.values())
            self._restore(state)

    def _take_step(self, done: float) -> None:
        schedule, processes = self.schedule, self.run.processes
        reseed(self._seed(self.step, self.rollbacks), self.device)
        subsample: dict[str, Any] = {}
        weight = 1.0
        if processes.size > 1 or (schedule.batch or math.inf) < len(self.data):
            subsample["batch"], weight = processes.share(self._batch())
        if (schedule.point_batch or math.inf) < self.data.points:
            subsample["point_batch"] = torch.randperm(self.data.points, device=self.device)[
                : schedule.point_batch
            ]
        with pyro.validation_enabled(False):
            loss = self.loss(self.data, **subsample)
        (loss / self.observations).backward()
        self.losses[self.step] = processes.all_reduce(loss.detach(), self.parameters, weight)
        self.step += 1
        annealing, self.optimiser.betas = pace(schedule, self.step, done)
        self.optimiser.step(self.step, 0.5**self.rollbacks, annealing)
        self.constrain()

    def _seed(self, *parts: int) -> int:
        return int(np.random.SeedSequence([self.run.seed, *self.name.encode(), *parts]).generate_state(1)[0])

    def _batch(self) -> Int[Tensor, " functions"]:
        size = min(self.schedule.batch or len(self.data), len(self.data))
        epoch, position = divmod(self.step, len(self.data) // size)
        if self._order[0] != epoch:
            generator = torch.Generator(self.device).manual_seed(self._seed(epoch, _MAX_ROLLBACKS + 1))
            self._order = epoch, torch.randperm(len(self.data), generator=generator, device=self.device)
        return self._order[1][position * size : (position + 1) * size]

    def _validate(self) -> None:
        if self.score and (score := self.score()) < self.best_score:
            self.best_score = score
            self.best = [parameter.detach().clone() for parameter in self.parameters]

    def _diverged(self, since: int) -> bool:
        recent = self.losses[since : self.step]
        finite = torch.stack([tensor.isfinite().all() for tensor in (recent, *self.optimiser.state())]).all()
        return not bool(finite & (recent.median() < _BLOWN_UP * (self.losses[0].abs() + self.observations)))

    def _roll_back(self, good: dict[str, Tensor]) -> dict[str, Tensor]:
        failed_at, rollbacks = self.step, self.rollbacks + 1
        if rollbacks > _MAX_ROLLBACKS:
            raise FitError(
                f"the loss diverged {rollbacks} times, even at a tiny learning rate; check the data"
            )
        self._restore(good)
        self.rollbacks = rollbacks
        detail = f"going back to step {self.step} at half the learning rate"
        Caution("rollback", f"the loss diverged by step {failed_at}", detail).warn()
        return self._snapshot()

    def _tensors(self) -> dict[str, Tensor]:
        return {str(n): tensor for n, tensor in enumerate([*self.optimiser.state(), *self.best, self.losses])}

    def _snapshot(self) -> dict[str, Tensor]:
        counters = [self.step, self.rollbacks, self.checks, self.seconds, self.best_score]
        copies = {name: tensor.clone() for name, tensor in self._tensors().items()}
        return copies | {"counters": torch.tensor(counters, dtype=torch.float64)}

    def _restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])
        *counts, self.seconds, self.best_score = state["counters"].tolist()
        self.step, self.rollbacks, self.checks = map(int, counts)
