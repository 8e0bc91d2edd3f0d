"""Records cut into windows that all run at once, each from a state of its own."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from pyro_ops.statespace.recurrence import Inputs, Outputs


class Windows(NamedTuple):
    inputs: Inputs
    outputs: Outputs  # NaN where nothing was observed, or where it is held out
    record: Int[np.ndarray, " windows"]
    begin: Int[np.ndarray, " windows"]  # the time in its record at which each starts

    @classmethod
    def whole(cls, inputs: Inputs, outputs: Outputs) -> "Windows":
        return cls(inputs, outputs, np.arange(inputs.shape[1]), np.zeros(inputs.shape[1], int))

    @property
    def seen(self) -> Bool[np.ndarray, "times windows outputs"]:
        return ~np.isnan(self.outputs)

    @property
    def samples(self) -> int:
        return self.inputs.shape[0] * self.inputs.shape[1]

    def chosen(self, which: np.ndarray) -> "Windows":
        return Windows(self.inputs[:, which], self.outputs[:, which], self.record[which], self.begin[which])

    def cut(self, longest: int) -> "Windows":
        """Into equal lengths. A window in which nothing was observed is dropped."""
        pieces = -(-len(self.inputs) // longest)
        length = -(-len(self.inputs) // pieces)

        def folded(values: np.ndarray, filler: float) -> np.ndarray:
            values = np.pad(
                values, ((0, pieces * length - len(values)), (0, 0), (0, 0)), constant_values=filler
            )
            return (
                values.reshape(pieces, length, *values.shape[1:])
                .transpose(1, 2, 0, 3)
                .reshape(length, -1, values.shape[-1])
            )

        begin = (self.begin[:, None] + length * np.arange(pieces)).ravel()
        cut = Windows(folded(self.inputs, 0), folded(self.outputs, np.nan), self.record.repeat(pieces), begin)
        return cut.chosen(np.flatnonzero(cut.seen.any((0, 2))))

    def thinned(self, samples: int) -> "Windows":
        """Evenly spread windows, with about so many samples in all."""
        count = min(len(self.record), max(1, samples // len(self.inputs)))
        return self.chosen(np.linspace(0, len(self.record) - 1, count).round().astype(int))
