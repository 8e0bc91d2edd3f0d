"""How far one posterior's predictions are from another's. docs/nuts.md defines each figure."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.replicates import Cells, replicates

LEVEL = 0.95
_GUIDE_DRAWS, _MAX_CHAIN_DRAWS = 1000, 2000
_QUANTILES = 200
_TINY = 1e-300

Draws = Float[Tensor, "draws predictions"]


class Predictions(NamedTuple):
    """Noise-free, in the user's units; or class probabilities."""

    draws: Float[Tensor, "draws functions points channels"]
    noise: Float[Tensor, "draws functions points channels"]

    @classmethod
    def of(cls, posterior: Posterior, data: Data) -> "Predictions":
        draws = min(posterior.summary["draws"], _MAX_CHAIN_DRAWS) if posterior.chains else _GUIDE_DRAWS
        cells = Cells(torch.arange(len(data)), torch.arange(posterior.model.classes or data.points))
        drawn = replicates(posterior.model, posterior.draw(draws), data.without_outputs(), cells)
        return cls(drawn.mean, drawn.noise)

    def flat(self, data: Data) -> Draws:
        """Without the points that only fill out a shorter function."""
        return (self.draws if data.padding is None else self.draws[:, ~data.padding]).flatten(1)

    def coverage(self, data: Data) -> float:
        """The share of the outputs inside the central interval of the predictive mixture, noise included."""
        assert data.values is not None
        rank = torch.special.ndtr((data.values - self.draws) / self.noise).mean(0)
        return float(((rank - 0.5).abs() <= LEVEL / 2)[~data.values.isnan()].double().mean())


def _quantiles(draws: Draws, levels: Float[Tensor, " levels"]) -> Float[Tensor, "levels predictions"]:
    return draws.sort(0).values[(levels * len(draws)).long()]


def distances(draws: Draws, reference: Draws) -> dict[str, float | None]:
    """Each prediction is measured in its own standard deviations under the reference."""
    varies = (reference != reference[0]).any(0)
    if varies.any():
        draws, reference = draws[:, varies], reference[:, varies]
    unit = reference.std(0)
    ratio = (draws.std(0) / unit).clamp(min=_TINY)
    levels = (torch.arange(_QUANTILES, dtype=torch.float64) + 0.5) / _QUANTILES
    lower, upper = _quantiles(draws, torch.tensor([1 - LEVEL, 1 + LEVEL], dtype=torch.float64) / 2)
    found = {
        "mean_gap": ((draws.mean(0) - reference.mean(0)) / unit).square().mean().sqrt(),
        "spread_ratio": ratio.median(),
        "spread_gap": ratio.log().abs().mean(),
        "nuts_coverage": ((lower <= reference) & (reference <= upper)).double().mean(),
        "wasserstein": ((_quantiles(draws, levels) - _quantiles(reference, levels)).abs() / unit).mean(),
    }
    return {
        name: float(value) if varies.any() and value.isfinite() else None for name, value in found.items()
    }
