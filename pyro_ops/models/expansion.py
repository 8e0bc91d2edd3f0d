"""What the models that are solved in closed form share: a mean, and a Gaussian remainder on one mesh."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch, Data
from pyro_ops.errors import Caution, InputError
from pyro_ops.likelihoods import Latents
from pyro_ops.models.architecture import Means
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.pod import Modes

REMAINDER = "remainder"


class Expansion(NamedTuple):
    """The output is mean + scale · (coefficients of unit variance) · modes."""

    mean: Means
    scale: Means
    modes: Float[Tensor, "*functions points channels modes"]
    directions: Float[Tensor, "channels anchors functions"]

    def remainder(self, weights: Float[Tensor, "draws channels anchors modes"]) -> Means:
        return self.scale * at_points(torch.einsum("dcam,caf->dfcm", weights, self.directions), self.modes)


def at_points(coefficients: Float[Tensor, "draws functions channels modes"], modes: Tensor) -> Means:
    return torch.einsum(
        "dfcm,pcm->dfpc" if modes.ndim == 3 else "dfcm,fpcm->dfpc", coefficients.float(), modes
    )


class OnOneMesh(Surrogate):
    """Its guide is `Exact`, and its mesh is fixed, or moves node for node."""

    guides = ("exact",)
    pointwise = True
    moving: bool
    trunk: Modes
    kernel_draws: int  # the components of the guide's mixture; 0 if the model holds its own kernels
    kernel_sites: dict[str, int]

    @abstractmethod
    def conditioned(self, latents: Latents) -> Any:
        """What the latents fix before any run is asked about. Its `tensors()` lists the large parts."""

    @abstractmethod
    def expansion(self, given: Any, batch: Batch) -> Expansion:
        """All that does not depend on the remainder's weights."""

    def without_remainder(self, given: Any, batch: Batch) -> Means:
        return self.expansion(given, batch).mean

    def network_output(self, latents: Latents, batch: Batch) -> Means:
        outputs = []
        for draw in range(len(latents[REMAINDER])):  # each has kernels of its own to factorise
            own = {site: value[draw : draw + 1] for site, value in latents.items()}
            expansion = self.expansion(self.conditioned(own), batch)
            outputs.append(expansion.mean + expansion.remainder(own[REMAINDER]))
        return torch.cat(outputs)

    def conform(self, data: Data) -> Data:
        """On a mesh that moves, a point is known by its number, and stands at its mean position."""
        data, nodes = super().conform(data), self.default_coords
        assert data.coords is not None and nodes is not None
        if not self.moving or data.coords is nodes:
            return data
        if data.points != len(nodes):
            raise InputError(
                f"the model was fitted on a mesh of {len(nodes):,} nodes that moves with the parameters, and"
                f" this has {data.points:,} points; give the same nodes in the same order, or no coordinates"
            )
        return data.replace(coords=nodes.to(data.coords.device))

    def cautions(self, data: Data) -> list[Caution]:
        assert data.coords is not None
        points = self.scaling.coords(data.coords.flatten(0, -2).to(self.device))
        if torch.equal(points, self.trunk.locations) or not self.trunk.interpolates(points):
            return []
        claim = "these are not the training points, so the modes are interpolated"
        return [Caution("interpolated-modes", claim, "std has a rough estimate of that error")]
