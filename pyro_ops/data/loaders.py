"""`Data` from a torch `Dataset` or `DataLoader`, in bounded memory."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from pyro_ops.data.dataset import Data
from pyro_ops.errors import InputError

_BATCH, _MAX_BYTES, _MIN_KEPT = 16, 2**28, 64


def _functions(loader: DataLoader) -> Iterator[tuple[Tensor, ...]]:
    """Each function's inputs, and then its outputs."""
    for batch in loader:
        if isinstance(batch, Mapping) and {"x", "y"} <= batch.keys():
            batch = batch["x"], batch["y"]
        if isinstance(batch, Sequence) and len(batch) == 2 and isinstance(batch[0], Sequence):
            batch = *batch[0], batch[1]
        if not (isinstance(batch, Sequence) and batch[1:] and all(isinstance(own, Tensor) for own in batch)):
            raise InputError(
                'each item of a Dataset must be (inputs, outputs), or a dict with "x" and "y", of tensors or'
                " arrays; several inputs go before the outputs"
            )
        yield from zip(*batch, strict=True)


def sample_of(source: Dataset | DataLoader, most: int, progress: bool, **layout: Any) -> tuple[Data, int]:
    """Read every function once, and keep a random sample of at most `most`, in their order.

    Returns the sample, and how many functions there were. `layout` is for `Data`.
    """
    loader = source if isinstance(source, DataLoader) else DataLoader(source, _BATCH)
    kept: list[tuple[float, int, list[Tensor]]] = []  # a heap of those with the highest random keys
    count, shapes = 0, None
    reading = tqdm(
        _functions(loader), "reading", disable=not progress, delay=2, leave=False, unit=" functions"
    )
    for count, arrays in enumerate(reading, 1):
        if shapes is None:
            shapes = [tuple(own.shape) for own in arrays]
            most = min(most, max(_MIN_KEPT, _MAX_BYTES // sum(own.nbytes for own in arrays)))
        if (found := [tuple(own.shape) for own in arrays]) != shapes:
            raise InputError(
                f"item {count - 1} of the Dataset has shapes {found}, but the first has {shapes}; pad or"
                " resample them to one shape"
            )
        # Copied, since a row would keep its whole batch in memory.
        entry = (
            float(torch.rand((), dtype=torch.float64)),
            count,
            [own.detach().cpu().clone() for own in arrays],
        )
        (heapq.heappush if len(kept) < most else heapq.heappushpop)(kept, entry)
    if not kept:
        raise InputError("the Dataset is empty; give at least one function")
    kept.sort(key=lambda entry: entry[1])
    *inputs, outputs = map(torch.stack, zip(*(entry[2] for entry in kept), strict=True))
    return Data(tuple(inputs) if inputs[1:] else inputs[0], outputs=outputs, **layout), count
