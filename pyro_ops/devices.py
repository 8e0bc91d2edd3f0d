"""Where tensors live: the device that was asked for, whatever defaults the caller has given torch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from pyro_ops.errors import InputError

CPU = torch.device("cpu")


def usable_device(name: str | torch.device) -> torch.device:
    """Find out before any work that a device could not do it."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{name!r} is not a device; use cpu, cuda or cuda:N") from error
    if device.type == "cpu":
        return device
    if device.type == "mps":
        raise InputError("device mps has no double precision, which the error bars need; use --device cpu")
    if device.type != "cuda":
        raise InputError(f"device {name} is not supported; use cpu, cuda or cuda:N")
    if obstacle := _cuda_obstacle(device):
        raise InputError(f"device {name} {obstacle}; use --device cpu")
    return device


def _cuda_obstacle(device: torch.device) -> str | None:
    found = torch.cuda.device_count()
    if (device.index or 0) >= found:
        build = "" if torch.backends.cuda.is_built() else ", since it was built without CUDA"
        return f"is absent: torch finds {found} CUDA GPUs here{build}"
    # Cards are counted without starting CUDA, so a driver that is too old still shows them.
    if not torch.cuda.is_available():
        return f"cannot start: check that the driver supports this torch's CUDA {torch.version.cuda}"
    try:
        torch.ones(1, device=device).item()  # fails on a card that is full, or that torch was not built for
    except RuntimeError as error:
        return f"cannot compute ({str(error).splitlines()[0]})"
    return None


@contextmanager
def plain_torch() -> Iterator[None]:
    """Without the caller's default device, autocast or inference mode. It affects only this thread.

    The library makes small tensors on the CPU, beside generators that live there, and moves them itself. And
    an error bar may be a thousandth of its mean, which half precision cannot resolve.
    """
    with ExitStack() as stack:
        if torch.get_default_device() != CPU:  # only then, since a default slows every operation
            stack.enter_context(CPU)
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.is_inference_mode_enabled():  # whose tensors could never be differentiated afterwards
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
        yield
