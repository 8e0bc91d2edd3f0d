"""Forward-mode differentiation that several threads may run at once."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch._functorch import eager_transforms
from torch.autograd import forward_ad


class _SharedLevel:
    """Torch has one forward-mode level a process, and the outermost `jvp` closes it on every other thread.

    Tangents belong to tensors, so threads can share the level. It is held open here until the last has
    finished, and counted as an enclosing `jvp`, so that torch's own leaves it alone.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._level = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not eager_transforms.JVP_NESTING:
                self._level.enter_context(forward_ad.dual_level())
            eager_transforms.JVP_NESTING += 1
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            eager_transforms.JVP_NESTING -= 1
            self._users -= 1
            if not self._users:
                self._level.close()


_SHARED_LEVEL = _SharedLevel()


def jvp(function: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """As `torch.func.jvp`."""
    with _SHARED_LEVEL:
        return torch.func.jvp(function, primals, tangents)[:2]
