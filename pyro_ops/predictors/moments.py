"""A prediction's mean and variances, and the linear map by which the error model adjusts the variances."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

Field = Float[Tensor, "functions points channels"]
Channels = Float[Tensor, " channels"]


class Moments(NamedTuple):
    """In standard units."""

    mean: Field
    epistemic_variance: Field
    aleatoric_variance: Field

    @property
    def std(self) -> Field:
        return (self.epistemic_variance + self.aleatoric_variance).sqrt()


class Adjustment(NamedTuple):
    """From the posterior's variance v and the noise's variance σ²:

        epistemic variance = epistemic · v
        aleatoric variance = noise · σ² + excess · v + constant

    Draws carry both multiples of v. `posterior.error_model` says how the four are fitted.
    """

    epistemic: Channels
    excess: Channels
    noise: Channels
    constant: Channels

    @classmethod
    def of(cls, **given: Channels) -> "Adjustment":
        """The coefficients that are not given change nothing."""
        one = torch.ones_like(next(iter(given.values())), dtype=torch.float32)
        return cls(one, 0 * one, one, 0 * one)._replace(**{name: own.float() for name, own in given.items()})

    @property
    def widening(self) -> Channels:
        """The factor on a draw's distance from the mean."""
        return (self.epistemic + self.excess).sqrt()

    def to(self, device: torch.device) -> "Adjustment":
        return Adjustment(*(part.to(device) for part in self))

    def after(self, first: "Adjustment") -> "Adjustment":
        """The one adjustment that does what `first` and then this one do."""
        return Adjustment(
            self.epistemic * first.epistemic,
            self.noise * first.excess + self.excess * first.epistemic,
            self.noise * first.noise,
            self.noise * first.constant + self.constant,
        )

    def __call__(self, moments: Moments) -> Moments:
        (mean, variance, noise), own = moments, self.to(moments.mean.device)
        aleatoric = torch.addcmul(own.noise * noise + own.constant, own.excess, variance)
        return Moments(mean, own.epistemic * variance, aleatoric)
