"""The likelihood of the readings y, given the unknown inputs θ:

    y ~ N(m(θ), S(θ) + noise² + a² K).

m is the surrogate's mean, and S the covariance of its error across points, results and tests. a² K is the
discrepancy's, if there is one. A position holds each unknown, and then a, as a share of its prior's range.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.errors import InputError
from pyro_ops.inference import discrepancy
from pyro_ops.inference.readings import Readings
from pyro_ops.inference.unknowns import Shares, Unknowns
from pyro_ops.posterior.embedding import Embedding

_MAX_DENSE = 256  # readings
_MAX_RUNS, _MAX_CELLS = 128, 2**22  # that are predicted at once


class Residuals(NamedTuple):
    """Readings less the mean, in units of the noise. Their covariance is diag(variance) + factor factorᵀ."""

    values: Float[Tensor, "positions readings"]
    variance: Float[Tensor, "positions readings"]
    factor: Float[Tensor, "positions readings rank"]
    surrogate_variance: Float[Tensor, "positions readings"]  # the diagonal of S


class Whitened(NamedTuple):
    """Up to a constant, −log likelihood = |residuals|² / 2 + log_scale. Both are smooth in the position."""

    residuals: Float[np.ndarray, "positions components"]
    log_scale: Float[np.ndarray, " positions"]

    @property
    def log_likelihood(self) -> Float[np.ndarray, " positions"]:
        """It is −∞ where the surrogate overflows."""
        return np.nan_to_num(
            -np.square(self.residuals).sum(1) / 2 - self.log_scale, nan=-np.inf, neginf=-np.inf
        )


class Likelihood:
    def __init__(
        self,
        surrogate: Embedding,
        readings: Readings,
        unknowns: Unknowns,
        scale: float,
        with_discrepancy: bool,
    ) -> None:
        """The readings measure `scale` times the model's results."""
        self.surrogate, self.readings, self.unknowns, self.scale = surrogate, readings, unknowns, scale
        self.discrepancy = (
            torch.from_numpy(discrepancy.covariance_root(readings)) if with_discrepancy else None
        )
        self.dim = len(unknowns) + with_discrepancy
        observed = surrogate.observed.numpy()
        outputs = readings.point * surrogate.model.signature.channels + readings.result
        if not observed[outputs].all():
            row = readings.row[observed[outputs].argmin()] + 1
            raise InputError(f"no training run has a value where row {row} was read; remove that row")
        self._outputs = (observed.cumsum() - 1)[outputs]
        _, same, counts = np.unique(
            readings.test * len(observed) + outputs, return_inverse=True, return_counts=True
        )
        self._repeats = torch.from_numpy(counts[same])

    def residuals(self, positions: Shares) -> Iterator[Residuals]:
        """For a few positions at a time."""
        readings, signature = self.readings, self.surrogate.model.signature
        tests = len(readings.known)
        cells = max(tests * len(self.surrogate.observed), len(readings.values)) * self.surrogate.draws
        at_once = max(1, min(_MAX_RUNS // tests, _MAX_CELLS // cells))
        noise = torch.from_numpy(readings.noise)
        for some in np.array_split(positions, math.ceil(len(positions) / at_once)):
            runs = torch.from_numpy(self.unknowns.runs(some[:, : len(self.unknowns)], readings))
            with torch.no_grad():
                parts = self.surrogate.moments(
                    signature.encode_inputs(runs.flatten(0, 1).to(self.surrogate.model.device))
                )
            mean, variance, factor = (
                part.cpu().unflatten(0, runs.shape[:2])[:, readings.test, self._outputs] for part in parts
            )
            variance, factor = variance * (self.scale / noise) ** 2, factor * (self.scale / noise)[:, None]
            own = variance + factor.square().sum(2)
            # Repeated readings share the surrogate's error, so it must not shrink in their mean.
            variance = variance * self._repeats
            if self.discrepancy is not None:
                sizes = torch.from_numpy(discrepancy.size_at(some[:, -1]))
                factor = torch.cat([factor, sizes[:, None, None] * self.discrepancy], 2)
            yield Residuals(
                (torch.from_numpy(readings.values) - self.scale * mean) / noise, 1 + variance, factor, own
            )

    def whitened(self, positions: Shares) -> Whitened:
        parts = zip(*map(whiten, self.residuals(positions)), strict=True)
        return Whitened(*(torch.cat(part).numpy() for part in parts))


def whiten(residuals: Residuals) -> tuple[Tensor, Tensor]:
    """The fields of a `Whitened`."""
    std = residuals.variance.sqrt()
    values, factor = (residuals.values / std)[..., None], residuals.factor / std[..., None]
    dense = values.shape[1] <= _MAX_DENSE
    gram = factor @ factor.mT if dense else factor.mT @ factor
    root, failed = torch.linalg.cholesky_ex(gram + torch.eye(gram.shape[-1], dtype=gram.dtype))
    if dense:
        whitened = torch.linalg.solve_triangular(root, values, upper=False)
    else:  # By Woodbury's identity, rᵀ(I + FFᵀ)⁻¹r is the least value of |r − Fβ|² + |β|².
        weights = torch.cholesky_solve(factor.mT @ values, root)
        whitened = torch.cat([values - factor @ weights, weights], 1)
    log_scale = root.diagonal(dim1=1, dim2=2).log().sum(1) + std.log().sum(1)
    return whitened[..., 0], log_scale.masked_fill(failed > 0, torch.nan)
