"""What a model expects of a goal's quantities, for some runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from pyro_ops.data import Data

Losses = Float[np.ndarray, "runs quantities"]


class Forecast(NamedTuple):
    """A Gaussian for each quantity, on the scale of `Quantity.to_loss`. The objective comes first."""

    mean: Losses
    std: Losses  # of the model's own uncertainty
    noise: Losses  # the standard deviation that a run would add
    # Unit vectors, whose inner products are the correlations between runs.
    directions: Float[np.ndarray, "runs quantities draws"]

    @classmethod
    def joined(cls, parts: Sequence["Forecast"]) -> "Forecast":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def of_runs(self, rows: Int[np.ndarray, " chosen"] | list[int]) -> "Forecast":
        return Forecast(*(part[rows] for part in self))

    @property
    def total_std(self) -> Losses:
        return np.hypot(self.std, self.noise)

    def log_chance(self, ceilings: Float[np.ndarray, " limits"]) -> Float[np.ndarray, " runs"]:
        """That a run meets every limit."""
        return special.log_ndtr((ceilings - self.mean[:, 1:]) / self.total_std[:, 1:]).sum(1)


Forecaster = Callable[[Data], Forecast]  # of conformed inputs
