"""Running Pyro code without touching the caller's random numbers or parameter store."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch

from pyro_ops.errors import InputError


def unique_name(prefix: str) -> str:
    """A name for Pyro's parameter store, where modules of one name would share their values."""
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Seeded, with an empty parameter store, and hidden from the caller's effect handlers."""
    with seeded(seed, device), pyro.get_param_store().scope(), pyro.poutine.block():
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
