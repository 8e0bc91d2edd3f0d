"""`Stream`: more functions than memory holds, as a sample and a source of the rest."""

import copy
import math
import warnings
from collections import defaultdict
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Shaped
from tqdm.auto import tqdm

from pyro_ops.data.dataset import Data
from pyro_ops.data.dependence import dependence_of, input_hashes
from pyro_ops.data.formats.by_rows import Rows
from pyro_ops.data.screening import findings
from pyro_ops.data.signature import Signature
from pyro_ops.errors import Caution, InputError, ReliabilityWarning

_PROBED, _MIN_BUFFER, _MAX_SAMPLE = 8, 16, 5000  # functions
_RANGES_A_BUFFER = 64  # of consecutive functions, which are quicker to read than scattered ones
_MAX_NOTES = 5


class Source(Protocol):
    """Functions in the user's units, by number. It knows nothing of a model's names, scales or transforms."""

    ids: Shaped[np.ndarray, " functions"]  # distinct, and carried by what `read` returns

    def read(self, rows: Rows) -> Data: ...


class Stream:
    """What `stream_data` returns. A model is built from it, and `fit` trains on it.

    Opening it reads every function once, so that bad data is refused before any training.

    Attributes:
        sample: random functions that stay in memory. They give a model its scales and bases.
        buffer: how many functions training holds at once.
    """

    def __init__(self, source: Source, rows: Rows, buffer_bytes: float, progress: bool = True) -> None:
        self.source, self.rows = source, rows  # failed runs are left out of `rows`
        self.cautions: list[Caution] = []
        self._markers: dict[int, set[float]] = defaultdict(set)  # by channel
        some = self.read(rows[:: math.ceil(len(rows) / _PROBED)])
        own_coords = [some.coords] if some.coords is not None and some.coords.ndim == 3 else []
        each = sum(array[0].nbytes for array in (*some.fields, some.values, *own_coords) if array is not None)
        self.buffer = max(_MIN_BUFFER, int(buffer_bytes / each))
        self._hashes = np.zeros(len(source.ids), np.int64)
        self._screen(progress)
        size = min(self.buffer, _MAX_SAMPLE)
        # Relatives that are neighbours in the files would be missed among the sample's scattered functions.
        related = dependence_of(self.read(self.rows[:size])) if len(self) > size else None
        self.dependence = related and related.kind
        self.sample = self.read(np.sort(np.random.default_rng(0).permutation(self.rows)[:size]))

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Stream(functions={len(self)}, buffer={self.buffer}, sample={self.sample!r})"

    def __getitem__(self, functions: slice) -> Data:
        """Load a range of the functions."""
        if not isinstance(functions, slice):
            raise InputError(f"a stream is loaded a range at a time, as stream[:100], not [{functions!r}]")
        return self.read(self.rows[functions])

    def read(self, rows: Rows) -> Data:
        """Read functions by their numbers in the source. The warnings given on opening are not repeated."""
        with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
            data = self.source.read(rows)
        for channel, markers in self._markers.items():
            assert data.values is not None
            values = data.values[..., channel]
            values.masked_fill_(torch.isin(values, values.new_tensor(list(markers))), torch.nan)
        return data.replace(keep_outliers=True, values=data.values)

    def shuffled(self, seed: int) -> list[Rows]:
        """All the functions, as buffers whose sizes differ by at most one."""
        ranges = np.array_split(
            self.rows, min(len(self), math.ceil(len(self) / self.buffer) * _RANGES_A_BUFFER)
        )
        order = np.random.default_rng(seed).permutation(len(ranges))
        mixed = np.concatenate([ranges[number] for number in order])
        return [np.sort(rows) for rows in np.array_split(mixed, math.ceil(len(self) / self.buffer))]

    def without(self, ids: Shaped[np.ndarray, " functions"]) -> "Stream":
        """Without these functions, and any others that have the same inputs."""
        result = copy.copy(self)
        unwanted = self._hashes[np.isin(self.source.ids, ids)]
        result.rows = self.rows[~np.isin(self._hashes[self.rows], unwanted)]
        return result

    def _screen(self, progress: bool) -> None:
        """Find the failed runs, a buffer at a time, and check that all buffers have the first one's form."""
        signature, usable, notes = None, [], []
        for rows in tqdm(self.shuffled(0), "checking the data", disable=not progress, delay=1, leave=False):
            data = self.source.read(rows)
            signature = signature or Signature.of(data)
            self._hashes[rows] = input_hashes(*data.fields)
            kept, found = findings(data)
            signature.conform(kept, kept.coords)
            assert data.values is not None and kept.values is not None and kept.ids is not None
            is_kept = np.isin(self.source.ids[rows], kept.ids)
            for channel in range(signature.channels if found else 0):
                given = data.values[torch.from_numpy(is_kept), :, channel]
                if markers := given[kept.values[..., channel].isnan() & ~given.isnan()].unique().tolist():
                    self._markers[channel].update(markers)
            usable.append(rows[is_kept])
            notes += found
            del data, kept  # before the next buffer is read
        opened, self.rows = len(self), np.sort(np.concatenate(usable))
        self.cautions = notes[:_MAX_NOTES]
        if more := len(notes) - len(self.cautions):
            claim = f"the data gave {more} more warnings of this kind"
            self.cautions.append(
                Caution("failed-runs", claim, f"in all, {opened - len(self)} runs are left out")
            )
