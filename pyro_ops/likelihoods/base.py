"""What training, the Gauss–Newton guide and NUTS ask of a likelihood."""

from abc import ABC, abstractmethod

import pyro.distributions as dist
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch
from pyro_ops.networks.part import Matrices

Latents = dict[str, Float[Tensor, "draws *event"]]
Output = Float[Tensor, "draws functions ..."]  # means `(…, points, channels)` or logits `(…, classes)`
Noise = Float[Tensor, "#draws #functions #points channels"]


class Likelihood(nn.Module, ABC):
    """Sample sites of its own, if it has any, and a distribution given the network's output."""

    def priors(self) -> dict[str, dist.Distribution]:
        return {}

    def initial_values(self) -> dict[str, Tensor]:
        return {}

    def matrices(self) -> dict[str, Matrices]:
        return {}

    def noise(self, latents: Latents, batch: Batch) -> Noise | None:
        """The distribution's scale for a standardised batch, if it has one."""
        return None

    @abstractmethod
    def distribution(self, output: Output, noise: Noise | None) -> dist.Distribution:
        """Over each observed number by itself."""

    @abstractmethod
    def whiten(self, output: Output, noise: Noise | None) -> Output:
        """The output in coordinates where its Fisher information is the identity, so that the
        Gauss–Newton matrix is JᵀJ."""
