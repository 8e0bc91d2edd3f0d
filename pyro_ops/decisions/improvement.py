"""Expected improvement under limits, for one more run of a batch.

For a run whose objective is N(μ, σ²), beside the least loss b of any run that meets the limits,

    gain = σ h((b − μ) / σ) × P(every limit is met),    h(z) = φ(z) + z Φ(z).

The results of the batch's earlier runs are not yet known. So they are drawn, each draw updates b and the
Gaussians, and the gain is averaged over the draws. Its logarithm is used, since the gain itself is zero in
floating point nearly everywhere (Ament and others, 2023). The quantities are taken to be independent.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy import special
from scipy.stats import qmc

from pyro_ops.decisions.forecast import Forecast

_OUTCOMES = 32
_INDEPENDENT = 1e-4  # of a run's variance, so that two runs with the same draws can be conditioned on
_FAR = 1e3  # standard deviations, beyond which h is its leading term


def log_expected_excess(z: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """log h(z), which is log E max(z + ε, 0) for a standard normal ε."""
    size = np.abs(z)
    near = size.clip(max=_FAR)
    ratio = 1 - near * math.sqrt(math.pi / 2) * special.erfcx(near / math.sqrt(2))
    below = -(size**2 + math.log(2 * math.pi)) / 2 + np.log(ratio) - 2 * np.log(size.clip(min=_FAR) / _FAR)
    return np.where(z > 0, np.log(size.clip(min=1e-300) + np.exp(below)), below)  # h(z) = z + h(−z)


@dataclass(frozen=True)
class Improvement:
    """A value: `after` gives the next one. It reads only forecasts, and knows nothing of the search."""

    ceilings: Float[np.ndarray, " limits"]
    incumbents: Float[np.ndarray, " outcomes"]
    # What each earlier run of the batch adds to those before it: a direction, and a standard normal along it.
    basis: Float[np.ndarray, "quantities draws earlier"]
    surprises: Float[np.ndarray, "quantities earlier outcomes"]

    @classmethod
    def of(cls, ceilings: Float[np.ndarray, " limits"], incumbent: float, draws: int) -> "Improvement":
        quantities = 1 + len(ceilings)
        basis, surprises = np.zeros((quantities, draws, 0)), np.zeros((quantities, 0, _OUTCOMES))
        return cls(ceilings, np.full(_OUTCOMES, incumbent), basis, surprises)

    def _loadings(self, forecast: Forecast) -> Float[np.ndarray, "quantities runs earlier"]:
        return forecast.directions.swapaxes(0, 1) @ self.basis

    def _conditioned(
        self, forecast: Forecast
    ) -> tuple[Float[np.ndarray, "quantities runs outcomes"], Float[np.ndarray, "quantities runs 1"]]:
        """The means and standard deviations, once the earlier runs' results are known."""
        loadings, std = self._loadings(forecast), forecast.std.T[..., None]
        moves = loadings @ self.surprises if loadings.size else 0.0
        left = (1 - np.square(loadings).sum(2, keepdims=True)).clip(min=_INDEPENDENT / 100)
        return forecast.mean.T[..., None] + std * moves, std * np.sqrt(left)

    def log_gain(self, forecast: Forecast) -> Float[np.ndarray, " runs"]:
        mean, std = self._conditioned(forecast)
        margins = (self.ceilings[:, None, None] - mean[1:]) / np.hypot(std, forecast.noise.T[..., None])[1:]
        incumbents = self.incumbents[: mean.shape[2]]  # with no earlier run, one outcome stands for all
        gains = np.log(std[0]) + log_expected_excess((incumbents - mean[0]) / std[0])
        return special.logsumexp(gains + special.log_ndtr(margins).sum(0), 1) - math.log(len(incumbents))

    def after(self, run: Forecast, random: np.random.Generator) -> "Improvement":
        """With one more run in the batch."""
        loadings = self._loadings(run)
        new = run.directions[0, :, :, None] - self.basis @ loadings.swapaxes(1, 2)
        left = (1 - np.square(loadings).sum((1, 2))).clip(min=0) + _INDEPENDENT
        spread = np.sqrt(left + np.square(run.noise / run.std)[0])
        surprise = special.ndtri(qmc.LatinHypercube(len(spread), seed=random).random(_OUTCOMES)).T
        observed = self._conditioned(run)[0][:, 0] + (run.std[0] * spread)[:, None] * surprise
        later = replace(
            self,
            basis=np.concatenate([self.basis, new / spread[:, None, None]], 2),
            surprises=np.concatenate([self.surprises, surprise[:, None]], 1),
        )
        meets = (observed[1:] <= self.ceilings[:, None]).all(0)
        losses = np.where(meets, later._conditioned(run)[0][0, 0], math.inf)
        return replace(later, incumbents=np.minimum(self.incumbents, losses))
