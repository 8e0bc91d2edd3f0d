"""From the moments of a free run to intervals and scores in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from pyro_ops.metrics import RegressionScores
from pyro_ops.models import StateSpace
from pyro_ops.posterior.calibration import gaussian_width
from pyro_ops.posterior.limits import Limits, channel_limits, limit_cautions
from pyro_ops.posterior.prediction import Prediction
from pyro_ops.posterior.records_errors import FreeRunErrors
from pyro_ops.posterior.reduced import Exceedance
from pyro_ops.statespace.free_run import Moments


@dataclass(frozen=True)
class Intervals:
    model: StateSpace
    errors: FreeRunErrors

    def units(self) -> tuple[Float[np.ndarray, " outputs"], Float[np.ndarray, " outputs"]]:
        units = self.model.scaling.outputs
        return units.shift.cpu().numpy(), units.scale.cpu().numpy()

    def laid_out(self, values: Float[np.ndarray, "... outputs"]) -> np.ndarray:
        return np.ascontiguousarray(values if self.model.signature.channel_axis else values[..., 0])

    def fields(self, moments: Moments, level: float, calibrated: bool = True) -> dict[str, Any]:
        """Those of a `Prediction` that have the outputs' shape."""
        (shift, scale), noise = self.units(), self.errors.noise.level
        factor, width, band = self.errors.widths(level, calibrated, len(moments.mean))
        epistemic = (factor * scale) ** 2 * (moments.from_weights + moments.from_start).swapaxes(0, 1)
        mean = (shift + scale * moments.mean).swapaxes(0, 1)
        return self.spread(mean, epistemic, (factor * scale * noise) ** 2, width, band)

    def spread(
        self, mean: np.ndarray, epistemic: Any, aleatoric: Any, width: Any, band: Any
    ) -> dict[str, Any]:
        epistemic, aleatoric = (variance + 0 * mean for variance in (epistemic, aleatoric))  # NaN where it is
        std = np.sqrt(epistemic + aleatoric)
        own = {"mean": mean, "std": std, "epistemic_std": epistemic**0.5, "aleatoric_std": aleatoric**0.5}
        own |= {"lower": mean - width * std, "upper": mean + width * std}
        own |= {"band_lower": mean - band * std, "band_upper": mean + band * std}
        return {name: self.laid_out(values) for name, values in own.items()}

    def exceedance(self, prediction: Prediction, above: Limits | None) -> Prediction:
        if above is None:
            return prediction
        channels = self.model.signature.output_columns
        for caution in limit_cautions(above, channels):
            caution.warn()
        excess = (prediction.mean - np.array(channel_limits(above, channels))) / prediction.std
        return Exceedance(
            **vars(prediction), probability=torch.special.ndtr(torch.from_numpy(excess)).numpy()
        )

    def scores(self, truth: np.ndarray, moments: Moments, level: float, warm_up: int) -> dict[str, Any]:
        """Against standard outputs. Where a run blew up, it is scored as if it gave the training mean."""
        (shift, scale), scores = self.units(), RegressionScores()
        factor, width, band = self.errors.widths(level, True, len(truth))
        blown = np.isnan(moments.mean)
        variance = np.where(blown, 0, moments.from_weights + moments.from_start) + self.errors.noise.level**2
        parts = (
            shift + scale * truth,
            shift + scale * np.where(blown, 0, moments.mean),
            factor * scale * variance**0.5,
        )
        widths = (torch.as_tensor(own) for own in (width, gaussian_width(level) / factor, band))
        scores.add(*(torch.from_numpy(part[warm_up:]).transpose(0, 1) for part in parts), *widths)
        result = scores.summary(self.model.signature.channel_names, shared_points=False)
        for scored in (result, *result["channels"].values()) if np.isinf(band).any() else ():
            scored["band_coverage"] = None
        novel = (moments.novelty > 1).sum() / (~np.isnan(moments.novelty)).sum()
        return result | {"level": level, "warm_up": int(warm_up), "novel_fraction": float(novel)}
