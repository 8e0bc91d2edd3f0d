"""Running Pyro code without touching the caller's random numbers or parameter store."""

import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pyro
import torch

from pyro_ops.devices import plain_torch


def unique_name(prefix: str) -> str:
    """A name for Pyro's parameter store, where modules of one name would share their values."""
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def state_for_a_copy(module: torch.nn.Module, prefix: str) -> dict[str, Any]:
    """A model's or guide's state for pickling or copying, with a store name of its own."""
    for parameter in module.parameters():
        vars(parameter).pop("unconstrained", None)  # Pyro's weak reference cannot be pickled
    return vars(module) | {"store_name": unique_name(prefix)}


def reseed(seed: int, device: torch.device) -> None:
    """Only inside `forked_generators`, which puts the caller's back."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def forked_generators(*devices: torch.device) -> AbstractContextManager[None]:
    """The CPU's generator, and those of `devices`, are afterwards as they were before."""
    return torch.random.fork_rng({device for device in devices if device.type == "cuda"}, device_type="cuda")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with forked_generators(device):
        reseed(seed, device)
        yield


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Seeded, with an empty parameter store, and hidden from the caller's effect handlers and defaults."""
    precision = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)  # a seed gives other numbers in another precision
    try:
        with seeded(seed, device), pyro.get_param_store().scope(), pyro.poutine.block(), plain_torch():
            yield
    finally:
        torch.set_default_dtype(precision)
