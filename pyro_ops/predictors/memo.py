"""Keeping recent results, within a bound on their memory, for any number of threads."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

Value = TypeVar("Value")


class _Entry(NamedTuple):
    key: Hashable
    array: Tensor | None
    value: Any
    size: int  # in bytes


def same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.dtype == second.dtype and first.device == second.device and torch.equal(first, second)


class Memo(Generic[Value]):
    """The entries are replaced whole and never changed, so a race only makes a result be computed twice."""

    def __init__(self, max_entries: int, max_bytes: int, tensors: Callable[[Value], Iterable[Any]]) -> None:
        """`tensors` lists those that a value holds."""
        self._max_entries, self._max_bytes, self._tensors = max_entries, max_bytes, tensors
        self._entries: tuple[_Entry, ...] = ()

    def get(self, compute: Callable[[], Value], key: Hashable, array: Tensor | None = None) -> Value:
        """The value for `key` and the contents of `array`, which is copied, since its owner may change it."""
        # The sum tells most arrays apart, far sooner than comparing each would.
        entries, key = self._entries, (key, None if array is None else array.sum().item())
        found = next((entry for entry in entries if entry.key == key and same(entry.array, array)), None)
        if found is None:
            # A later call may differentiate through the value, which inference mode would forbid.
            with torch.inference_mode(False), torch.no_grad():
                value, copy = compute(), None if array is None else array.clone()
            size = sum(part.nbytes for part in (copy, *self._tensors(value)) if isinstance(part, Tensor))
            found = _Entry(key, copy, value, size)
        if found.size <= self._max_bytes:
            kept = [found, *(entry for entry in self._entries if entry is not found)][: self._max_entries]
            while sum(entry.size for entry in kept) > self._max_bytes:
                kept.pop()
            self._entries = tuple(kept)
        return found.value
