"""What held-out free runs show of a state-space model's errors, at each time and in a record's reductions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from pyro_ops.errors import InputError
from pyro_ops.posterior.calibration import LEVEL, Calibration, gaussian_width
from pyro_ops.statespace.free_run import Moments
from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.recurrence import Outputs

REDUCTIONS = ("max", "min", "mean", "absmax")


@dataclass(frozen=True)
class FreeRunErrors:
    """What held-out runs showed of the noise, and of errors in predicted standard deviations."""

    noise: Noise
    calibration: Calibration | None = None
    whole_records: bool = False  # were held out, so that there is a band. Blocks of time cannot give one
    peak_factors: Float[np.ndarray, "reductions outputs"] | None = None

    def calibrated(
        self, errors: Outputs, moments: Moments, blocks: Int[np.ndarray, "times records"], whole_records: bool
    ) -> "FreeRunErrors":
        """On the errors of held-out runs. `blocks` says which block or record each sample is in, or −1."""
        scores = np.abs(errors) / np.sqrt(moments.from_weights + moments.from_start + self.noise.level**2)
        parts = [torch.from_numpy(scores[blocks == block]) for block in np.unique(blocks[blocks >= 0])]
        by_block = torch.nn.utils.rnn.pad_sequence(parts, True, torch.nan).float()
        return replace(self, calibration=Calibration.from_scores(by_block), whole_records=whole_records)

    def factors(self, names: Sequence[str]) -> dict[str, float]:
        assert self.calibration is not None
        return dict(zip(names, self.calibration.factor().tolist(), strict=True))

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
