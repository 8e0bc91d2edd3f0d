"""Forward-mode differentiation that is safe to call from several threads."""

import threading
from collections.abc import Callable
from typing import Any

import torch

# Torch has one forward-mode level a process, and the `jvp` that finishes first would close it on the others.
_ONE_AT_A_TIME = threading.RLock()


def jvp(function: Callable[..., Any], primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """As `torch.func.jvp`."""
    with _ONE_AT_A_TIME:
        return torch.func.jvp(function, primals, tangents)[:2]
