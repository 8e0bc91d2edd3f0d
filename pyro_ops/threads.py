"""How many of the processor's threads a piece of work gets.

Torch's threads wait for one another after every operation. When one of them has lost its core to another
program, each operation takes a time slice of the scheduler, and a fit becomes many times slower than on one
thread. So small work gets one thread, and large work only the cores that other programs leave free.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import joblib
import psutil
import torch
from threadpoolctl import threadpool_limits
from torch.overrides import TorchFunctionMode

VALUES_A_THREAD = 2**21  # that one step computes
_FIRST_LOOK, _BETWEEN_LOOKS = 0.2, 2.0  # seconds; the system counts processor time in hundredths
_IDLE_LOAD = 0.4  # cores: a desktop's background work, which displaces no thread for long


class _Clocks(NamedTuple):
    wall: float
    others: float  # the processor time of other programs, on the cores that this one may use
    cores: int

    @classmethod
    def read(cls) -> "_Clocks":
        process, cores = psutil.Process(), psutil.cpu_times(percpu=True)
        if hasattr(process, "cpu_affinity"):  # macOS has none
            allowed = set(process.cpu_affinity())
            cores = [core for number, core in enumerate(cores) if number in allowed] or cores
        busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in cores)
        return cls(time.monotonic(), busy - time.process_time(), len(cores))


class Threads:
    """Sets torch's thread count, never above `ceiling`. Made by `fewer_threads`, which puts it back."""

    def __init__(self, ceiling: int = 1) -> None:
        self.ceiling, self._useful = ceiling, 1
        self._clocks: _Clocks | None = None

    def suit(self, values: float) -> None:
        """Choose the thread count for work that computes this many values in each step."""
        if self.ceiling == 1:
            return
        # Unlike torch's own count, joblib's heeds a container's quota.
        self._useful = max(1, int(min(values / VALUES_A_THREAD, self.ceiling, joblib.cpu_count())))
        if self._useful == 1 or torch.are_deterministic_algorithms_enabled():
            self._clocks = None
            torch.set_num_threads(self._useful)
        else:
            self._clocks = _Clocks.read()
            time.sleep(_FIRST_LOOK)
            self._look(self._clocks)

    def follow_load(self) -> None:
        """Give up or take back cores as other programs use them. It is cheap enough to call between steps."""
        if self._clocks and time.monotonic() - self._clocks.wall >= _BETWEEN_LOOKS:
            self._look(self._clocks)

    def _look(self, before: _Clocks) -> None:
        self._clocks = now = _Clocks.read()
        load = (now.others - before.others) / (now.wall - before.wall)
        threads = max(1, min(self._useful, math.floor(now.cores - load + _IDLE_LOAD)))
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)


@contextmanager
def fewer_threads() -> Iterator[Threads]:
    """One thread until `suit` finds a use for more. The caller's count is the most, and is restored."""
    given = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield Threads(given)
    finally:
        torch.set_num_threads(given)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products in NumPy or SciPy, whose threads are not torch's and stall in the same way."""
    with threadpool_limits(1, "blas"):
        yield


def values_computed(work: Callable[[], object]) -> int:
    """The size of all the new tensors that `work` makes. Unlike a timing, it is the same in every run."""
    sizes = []

    class Counting(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result._base is None:
                sizes.append(0 if args and result is args[0] else result.numel())
            return result

    with Counting():
        work()
    return sum(sizes)
