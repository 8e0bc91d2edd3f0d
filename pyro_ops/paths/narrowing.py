"""The guide's side of a path with Legendre coefficients: a drift that is linear in the motion so far.

Let ξ be the motion's coefficients on the functions φₖ, and y = ξ − μ. Under the precision I + AᵀA the
guide's density over that of the shifted prior is proportional to exp(−½ ‖A y‖²). Write a(t) = Σ Aₖ φₖ(t) and
m(t) = Σ μₖ φₖ(t), and let Y(t) = ∫ a (dB − m dt) up to t, so that Y(T) = A y. Then Doob's transform gives the
same law as dw = (−w + σ u) dt + σ dB, with

    u(t) = m(t) − a(t)ᵀ (I + ∫ₜᵀ a aᵀ ds)⁻¹ Y(t).

So the guide has the prior's diffusion, as Girsanov's theorem needs. The motion's higher coefficients keep
their prior, so a divergence between the coefficients is the one between whole paths. Ordinary weights that
share A are drawn first, and their part of A y is Y(0).
"""

import copy
import math
from typing import Any, ClassVar

import torch
from jaxtyping import Float
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor


class NarrowedNormal(TorchDistribution):
    """loc + scale · y, where y has the precision I + AᵀA. The rows of A are the `directions`.

    It works in double precision, since a direction may be narrowed a million times in variance.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Float[Tensor, " size"],
        scale: Float[Tensor, " size"],
        directions: Float[Tensor, "rank size"],
        stick_the_landing: bool = False,
    ) -> None:
        self.loc, self.scale, self.directions = loc, scale, directions.double()
        self.stick_the_landing = stick_the_landing
        gram = self.directions @ self.directions.T
        self.root = torch.linalg.cholesky_ex(gram + torch.ones_like(gram[0]).diag()).L  # of I + AAᵀ
        super().__init__(torch.Size(), loc.shape, validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: Any = None) -> "NarrowedNormal":
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def detached(self) -> "NarrowedNormal":
        """The same law, with no gradient for its parameters."""
        return NarrowedNormal(self.loc.detach(), self.scale.detach(), self.directions.detach())

    @property
    def log_narrowing(self) -> Float[Tensor, ""]:
        """log det(I + AᵀA)"""
        return 2 * self.root.diagonal().log().sum()

    def from_noise(self, noise: Float[Tensor, "draws size+rank"]) -> Float[Tensor, "draws size"]:
        """By Matheron's rule: a standard normal y, corrected for a reading of A y = 0 with unit noise."""
        free, errors = noise.double().split([len(self.loc), len(self.root)], 1)
        misses = torch.cholesky_solve(self.directions @ free.T + errors.T, self.root)
        return self.loc + self.scale * (free - misses.T @ self.directions).to(self.loc.dtype)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Float[Tensor, "*draws size"]:
        shape, like = self.shape(sample_shape), self.loc
        noise = torch.randn(
            shape[:-1].numel(), len(like) + len(self.root), dtype=like.dtype, device=like.device
        )
        return self.from_noise(noise).view(shape)

    def log_prob(self, value: Float[Tensor, "*draws size"]) -> Float[Tensor, "*draws"]:
        deviation = ((value - self.loc) / self.scale).double()
        squares = deviation.square().sum(-1) + (deviation @ self.directions.T).square().sum(-1)
        normaliser = self.log_narrowing - 2 * self.scale.log().sum() - len(self.loc) * math.log(2 * math.pi)
        log_density = ((normaliser - squares) / 2).to(value.dtype)
        return log_density.expand(torch.broadcast_shapes(log_density.shape, self.batch_shape))
