"""Training on a `Stream`, a buffer at a time."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Int
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyro_ops.data import Data, Stream
from pyro_ops.data.formats.by_rows import Rows
from pyro_ops.training.loop import Trainer


class _StandingFor(Messenger):
    """Makes each function of a buffer count as `factor` of them. The priors count once."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def _pyro_sample(self, site: Any) -> None:
        if any(frame.name == "functions" for frame in site["cond_indep_stack"]):
            site["scale"] = self.factor * site["scale"]


class StreamTrainer(Trainer):
    """Each buffer is passed over once. Which one a step uses follows from the seed, so resuming is exact.

    Args:
        prepared: makes a buffer into what the model is called with.
    """

    def __init__(self, stream: Stream, prepared: Callable[[Data], Data], *given: Any) -> None:
        super().__init__(*given)
        self.stream, self.prepared, self.sample = stream, prepared, self.data
        self.observations = len(stream) * self.data.points
        self._buffers: tuple[int, list[Rows]] = 0, stream.shuffled(self._seed(0))
        smallest = min(map(len, self._buffers[1]))
        self._size = min(self.schedule.batch or smallest, smallest)
        self._steps_a_buffer = smallest // self._size

    def _take_step(self, done: float) -> None:
        number = self.step // self._steps_a_buffer
        if self._order[0] != number:
            epoch, place = divmod(number, len(self._buffers[1]))
            if self._buffers[0] != epoch:
                self._buffers = epoch, self.stream.shuffled(self._seed(epoch))
            self.data = self.sample  # which frees the last buffer before the next is read
            self.data = self.prepared(self.stream.read(self._buffers[1][place]))
            generator = torch.Generator().manual_seed(self._seed(epoch, place, 1))
            self._order = number, torch.randperm(len(self.data), generator=generator).to(self.device)
        with _StandingFor(len(self.stream) / len(self.data)):
            super()._take_step(done)

    def _batch(self) -> Int[Tensor, " functions"]:
        start = self.step % self._steps_a_buffer * self._size
        return self._order[1][start : start + self._size]
