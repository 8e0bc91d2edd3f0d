"""A Gaussian over all the sensors, and what it says of the missing ones given the others.

    x = mean + W z + ε,    z ~ N(0, I),    ε ~ N(0, diag(noise))

With D the precision of ε at the sensors that were read, and zero at the others,

    z | readings ~ N(P⁻¹ Wᵀ D (x − mean), P⁻¹),    P = I + Wᵀ D W.

So a function costs sensors × factors², and no matrix of sensors by sensors is ever formed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

Rows = Float[Tensor, "functions sensors"]  # in double precision, with NaN for no reading
MAX_FACTORS = 128
MIN_NOISE = 1e-12  # a variance in standard units, below which P could not be factored in double precision
_AT_ONCE = 2**22
_DEGREES_OF_FREEDOM = 4


class Conditional(NamedTuple):
    """Given some functions' readings."""

    rows: Rows
    expected: Rows  # at every sensor, without ε
    root: Float[Tensor, "#functions factors factors"]  # P's Cholesky factor
    distance: Float[Tensor, " functions"]  # of the readings from the mean: Mahalanobis's, squared


class Factors(NamedTuple):
    mean: Float[Tensor, " sensors"]
    loadings: Float[Tensor, "sensors factors"]
    noise: Float[Tensor, " sensors"]

    def conditionals(self, rows: Rows) -> Iterator[Conditional]:
        """A few functions at a time."""
        loadings = self.loadings
        for some in rows.split(max(1, _AT_ONCE // loadings.numel())):
            read = ~some.isnan()
            precisions, offsets = read / self.noise, some.nan_to_num() - self.mean
            patterns = precisions[:1] if (read == read[:1]).all() else precisions
            identity = torch.eye(loadings.shape[1], dtype=loadings.dtype)
            root = torch.linalg.cholesky(identity + (loadings.T * patterns[:, None]) @ loadings)
            factors = torch.cholesky_solve(((precisions * offsets) @ loadings)[..., None], root)[..., 0]
            explained = factors @ loadings.T
            distance = (precisions * (offsets - explained).square()).sum(1) + factors.square().sum(1)
            yield Conditional(some, self.mean + explained, root, distance)

    def expected(self, rows: Rows) -> Rows:
        """The readings, with each missing one's conditional mean."""
        return torch.where(rows.isnan(), torch.cat([own.expected for own in self.conditionals(rows)]), rows)

    def negative_log_likelihood(self, rows: Rows) -> float:
        """Of the readings, without the terms in 2π."""
        total = (~rows.isnan() * self.noise.log()).sum()
        for own in self.conditionals(rows):
            total += (own.distance + 2 * own.root.diagonal(0, 1, 2).log().sum(1)).sum()
        return float(total) / 2

    def drawn(
        self,
        given: Conditional,
        factors: Float[Tensor, "#functions factors draws"],
        noise: Float[Tensor, "draws #functions sensors"],
        widen: bool = False,
    ) -> Float[Tensor, "draws functions sensors"]:
        """Completions of the readings, from standard normal numbers.

        With `widen`, a function whose readings are further from the mean than usual gets the larger spread
        that Student's t would give it, since its missing readings are likely to be further too.
        """
        moves = torch.linalg.solve_triangular(given.root.mT, factors, upper=True).permute(2, 0, 1)
        deviations, missing = moves @ self.loadings.T + self.noise.sqrt() * noise, given.rows.isnan()
        if widen:
            ratio = (_DEGREES_OF_FREEDOM + given.distance) / (_DEGREES_OF_FREEDOM + (~missing).sum(1))
            deviations = deviations * ratio.clamp(min=1).sqrt()[:, None]
        return torch.where(missing, given.expected + deviations, given.rows)

    def completed(self, rows: Rows, generator: torch.Generator) -> Rows:
        """One draw for each function."""
        if not rows.isnan().any():
            return rows
        parts = []
        for own in self.conditionals(rows):
            shapes = (len(own.rows), self.loadings.shape[1], 1), (1, *own.rows.shape)
            factors, noise = (torch.randn(shape, generator=generator).double() for shape in shapes)
            parts.append(self.drawn(own, factors, noise)[0])
        return torch.cat(parts)
