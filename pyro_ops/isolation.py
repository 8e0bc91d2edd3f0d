"""Running Pyro code without touching the caller's random numbers or parameter store."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyro
import torch

from pyro_ops.errors import InputError


def unique_name(prefix: str) -> str:
    """A name for Pyro's parameter store, where modules of one name would share their values."""
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def state_for_a_copy(module: torch.nn.Module, prefix: str) -> dict[str, Any]:
    """A model's or guide's state for pickling or copying, with a store name of its own."""
    for parameter in module.parameters():
        vars(parameter).pop("unconstrained", None)  # Pyro's weak reference cannot be pickled
    return vars(module) | {"store_name": unique_name(prefix)}


def reseed(seed: int, device: torch.device) -> None:
    """Only inside `isolated`, which puts the caller's generators back."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Seeded, with an empty parameter store, and hidden from the caller's effect handlers."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), pyro.get_param_store().scope(), pyro.poutine.block():
        reseed(seed, device)
        yield


def usable_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device; use cpu, cuda or cuda:N") from error
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"device {name} is not supported; use cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise InputError(f"device {name} is absent: torch finds {found} CUDA GPUs here; use --device cpu")
    return device
