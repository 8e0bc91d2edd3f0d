"""What held-out free runs show of a state-space model's errors, at each time and in a record's reductions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from pyro_ops.errors import InputError
from pyro_ops.posterior.calibration import LEVEL, Calibration, gaussian_width
from pyro_ops.statespace.noise import Noise

REDUCTIONS = ("max", "min", "mean", "absmax")


@dataclass(frozen=True)
class FreeRunErrors:
    """What held-out runs showed of the noise, and of errors in predicted standard deviations."""

    noise: Noise
    calibration: Calibration | None = None
    whole_records: bool = False  # were held out, so that there is a band. Blocks of time cannot give one
    peak_factors: Float[np.ndarray, "reductions outputs"] | None = None

    def widths(self, level: float, calibrated: bool, samples: int) -> tuple[Any, Any, float]:
        """The factor on the standard deviation; and in those, the interval's half-width and the band's."""
        if not isinstance(level, float) or not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, as in 0.95, not {level!r}")
        if not (calibrated and self.calibration):
            return 1.0, gaussian_width(level), math.inf
        factor, width = self.calibration.factor().numpy(), self.calibration.pointwise_width(level).numpy()
        band = self.calibration.band_width(level, samples) if self.whole_records else math.inf
        return factor, width / factor, np.maximum(band, width) / factor


def reductions_of(extremes: Float[np.ndarray, "3 ..."]) -> Float[np.ndarray, "reductions ..."]:
    """From the maximum, minimum and mean in the user's units."""
    return np.concatenate([extremes, np.maximum(extremes[:1], -extremes[1:2])])


def peak_factors(truth: np.ndarray, drawn: np.ndarray) -> Float[np.ndarray, "reductions outputs"]:
    """From each held-out record's reductions, and their draws with noise."""
    scores = torch.from_numpy(np.abs(truth - drawn.mean(1)) / drawn.std(1, ddof=1)).float()
    widths = [Calibration.from_scores(own[:, None]).pointwise_width(LEVEL) for own in scores]
    return torch.stack(widths).double().numpy() / gaussian_width(LEVEL)
