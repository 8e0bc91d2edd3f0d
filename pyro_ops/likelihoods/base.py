"""What training, the Gauss–Newton guide and NUTS ask of a likelihood."""

from abc import ABC, abstractmethod
from typing import Any

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch
from pyro_ops.networks.part import Matrices

Latents = dict[str, Float[Tensor, "draws *event"]]
Output = Float[Tensor, "draws functions ..."]  # means `(…, points, channels)` or logits `(…, classes)`
Noise = Float[Tensor, "#draws #functions #points channels"]


class Likelihood(nn.Module, ABC):
    """Sample sites of its own, if it has any, and a distribution given the network's output.

    In a regression the output is its mean, and `noise` its scale.
    """

    def __init__(self, *_: Any) -> None:
        """A model builds its `noise_model` from its noise option, its signature and its outputs' scale."""
        super().__init__()

    def priors(self) -> dict[str, dist.Distribution]:
        return {}

    def initial_values(self) -> dict[str, Tensor]:
        return {}

    def matrices(self) -> dict[str, Matrices]:
        return {}

    def noise(self, latents: Latents, batch: Batch) -> Noise | None:
        """The distribution's scale for a standardised batch, if it has one."""
        return None

    def noise_variance(self, noise: Noise) -> Noise:
        return self.distribution(torch.zeros_like(noise), noise).variance

    @property
    def reads_batch(self) -> bool:
        """Whether `noise` may depend on the inputs or the points."""
        return True

    @abstractmethod
    def distribution(self, output: Output, noise: Noise | None) -> dist.Distribution:
        """Over each observed number by itself."""

    @abstractmethod
    def whiten(self, output: Output, noise: Noise | None) -> Output:
        """The output in coordinates where its Fisher information is the identity, so that the
        Gauss–Newton matrix is JᵀJ."""
