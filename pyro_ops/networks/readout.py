"""One perceptron of a run's parameters and a point's coordinates together."""

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.part import Part, Weights

_KNOTS = 33
# A few dozen runs say far less about the parameters than a mesh does about the coordinates, so the
# network starts smoother in them.
_PARAMETER_GAIN, _COORDINATE_GAIN = 0.4, 1.5


class Readout(Part):
    """It can follow a feature that moves with the parameters, which a sum of fixed modes cannot.

    Each coordinate enters twice: as it is, and as its rank among the nodes', which magnifies the places
    where the mesh is fine.
    """

    knots: Float[Tensor, "dim knots"]

    def __init__(self, parameters: int, dim: int, channels: int, width: int, depth: int) -> None:
        super().__init__()
        self.mlp = MLP([parameters + 2 * dim, *[width] * depth, channels], last_gain=0.3)
        self.matrices = self.mlp.matrices
        self.register_buffer("knots", torch.linspace(-1, 1, _KNOTS, dtype=torch.float32).repeat(dim, 1))

    def measure(self, locations: Float[Tensor, "points dim"]) -> None:
        ordered = locations.T.sort().values
        quantiles = ordered[:, torch.linspace(0, len(locations) - 1, _KNOTS).round().long()]
        # A share of even spacing keeps the knots apart where many nodes have one coordinate.
        self.knots = torch.lerp(self.knots, quantiles.to(self.knots), 0.95)

    def initial_weights(self) -> Float[Tensor, " weights"]:
        return self.mlp.initial_weights()

    def encode(self, batch: Batch) -> tuple[Float[Tensor, "functions _"], Float[Tensor, "locations _"]]:
        """The two halves of the perceptron's input."""
        along = batch.locations.T.contiguous()
        above = torch.searchsorted(self.knots, along).clamp(1, _KNOTS - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        ranks = 2 * (above - 1 + ((along - low) / (high - low)).clamp(0, 1)) / (_KNOTS - 1) - 1
        return _PARAMETER_GAIN * flattened(batch.fields), _COORDINATE_GAIN * torch.cat([along, ranks]).T

    def forward(self, weights: Weights, batch: Batch) -> Float[Tensor, "draws functions points channels"]:
        runs, points = self.encode(batch)
        points = points.expand(len(runs), -1, -1) if batch.index is None else points[batch.index]
        rows = torch.cat([runs[:, None].expand(-1, points.shape[1], -1), points], -1)
        # Pieces that stay in the cache are several times quicker than one large product.
        pieces = [self.mlp(weights, piece) for piece in rows.flatten(0, 1).split(4096)]
        return torch.cat(pieces, 1).unflatten(1, rows.shape[:2])
