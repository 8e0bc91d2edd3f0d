"""Data-parallel training: the processes of a `torch.distributed` group, or one process alone.

The group uses gloo on CPUs and NCCL on GPUs. All take the first process's seed and starting weights, and its
whole state again every 50 steps, so that unlike hardware cannot draw them apart. It alone writes files.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as distributed
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.devices import usable_device


class ProcessGroup:
    """Each member takes a share of the batch. Its loss, scaled up by the plate, estimates the whole
    objective, so the members' mean has the likelihood of the whole batch and the prior term once."""

    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if joined else 0
        self.size = distributed.get_world_size() if joined else 1
        # A caller's own group may have NCCL alone, which carries nothing that is on the CPU.
        self._carrier = "cuda" if joined and distributed.get_backend() == "nccl" else "cpu"

    def share(self, batch: Int[Tensor, " functions"]) -> tuple[Int[Tensor, " share"], float]:
        """This member's functions, and their weight in the mean. A member with none still takes a step."""
        own = batch[self.rank :: self.size]
        return (own if len(own) else batch[:1]), len(own) / len(batch)

    def all_reduce(
        self, loss: Float[Tensor, ""], parameters: list[Tensor], weight: float
    ) -> Float[Tensor, ""]:
        """Replace every gradient by the group's, and return the group's loss."""
        if self.size == 1:
            return loss
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        flat = weight * torch.cat([loss.float()[None], *(gradient.flatten() for gradient in gradients)])
        distributed.all_reduce(flat)
        for gradient, pooled in zip(gradients, flat[1:].split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(pooled.view(gradient.shape))
        return flat[0]

    def maximum(self, *values: float) -> list[float]:
        """Agree on what differs between processes, such as the clock."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64, device=self._carrier)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared.tolist()

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give every member the first one's values, in place."""
        if self.size == 1:
            return
        by_type: dict[torch.dtype, list[Tensor]] = {}
        for tensor in tensors:
            by_type.setdefault(tensor.dtype, []).append(tensor.detach())
        for alike in by_type.values():
            flat = torch.cat([tensor.flatten().to(self._carrier) for tensor in alike])
            distributed.broadcast(flat, 0)
            for tensor, first in zip(alike, flat.split([each.numel() for each in alike]), strict=True):
                tensor.copy_(first.view(tensor.shape))

    def of_first(self, *values: int) -> list[int]:
        agreed = list(values)
        if self.size > 1:
            distributed.broadcast_object_list(agreed, 0, device=torch.device(self._carrier))
        return agreed


@contextmanager
def launched(device: str) -> Iterator[tuple[ProcessGroup, str]]:
    """Join the other processes if `torchrun` started this one. Yields the group, and this member's device."""
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield ProcessGroup(), device
        return
    on_gpus = usable_device(device).type == "cuda"
    if on_gpus:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(usable_device(device))
    # The clock is shared through gloo even on GPUs, so that no step waits for the device.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo")
    try:
        yield ProcessGroup(), device
    finally:
        distributed.destroy_process_group()
