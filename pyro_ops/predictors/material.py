"""Where the material is, as a function of the parameters, in a study that is meshed anew for each run."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import Caution
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.readout import Readout
from pyro_ops.predictors.blocks import on_device
from pyro_ops.predictors.sampled import slices

WIDTH, DEPTH = 32, 3
_WITHIN = 0.25  # the clearance up to which a landmark counts as material
_ROWS_AT_ONCE = 2**18


def nodes_of(data: Data, run: int) -> Float[Tensor, "nodes dim"]:
    assert data.coords is not None
    nodes = data.coords if data.coords.ndim == 2 else data.coords[run]
    return nodes if data.padding is None else nodes[~data.padding[run]]


@dataclass
class Material:
    """A perceptron gives a point's clearance: the asinh of its distance from the material, in node spacings.

    It answers `at` and `cautions` as `Unobserved` does. Its tensors stay on the CPU.
    """

    weights: Float[Tensor, " weights"]
    knots: Float[Tensor, "dim knots"]
    margin: Float[Tensor, ""]  # the clearance beyond which a point is outside
    # Nodes of the training runs, their peaks among them, in standard units, and the spacing around each.
    landmarks: Float[Tensor, "landmarks dim"]
    spacings: Float[Tensor, " landmarks"]
    reach: Float[Tensor, ""]  # in spacings: a whole mesh has a node so near each landmark in the material

    @torch.no_grad()
    def clearance(self, model: Surrogate, data: Data) -> Float[Tensor, "functions points"]:
        rows = []
        for some in slices(len(data), max(1, _ROWS_AT_ONCE // data.points)):
            batch = on_device(model.scaling(on_device(data[some].batch(), model.device)), self.knots.device)
            network = Readout(flattened(batch.fields).shape[1], len(self.knots), 1, WIDTH, DEPTH)
            network.knots = self.knots
            rows.append(network(self.weights[None], batch)[0, ..., 0])
        return torch.cat(rows)

    def at(self, model: Surrogate, data: Data) -> Bool[Tensor, "functions points 1"]:
        """Where conformed data lies outside."""
        outside = self.clearance(model, data) > self.margin
        return (outside if data.padding is None else outside & ~data.padding.cpu())[..., None]

    def cautions(self, model: Surrogate, data: Data, consequence: str) -> Iterator[Caution]:
        counts = self.at(model, data).sum((1, 2))
        if counts.any():
            claim = (
                f"in {int(counts.count_nonzero()):,} of {len(data):,} runs, up to {int(counts.max()):,} of"
                f" the {data.points:,} points lie outside the material that the parameters give"
            )
            yield Caution("outside-material", claim, consequence)

    def farthest_landmark(self, model: Surrogate, data: Data) -> Float[Tensor, " functions"]:
        """From each function's points, in spacings. It is large if they leave out a part of the material."""
        places = model.scaling.coords.restore(self.landmarks.to(model.device))
        at_landmarks = data.replace(coords=places, padding=None, values=None, rows=None)
        found = []
        for run, within in enumerate(self.clearance(model, at_landmarks) < _WITHIN):
            nodes = model.scaling.coords(nodes_of(data, run).to(model.device)).numpy(force=True)
            distances = KDTree(nodes).query(self.landmarks[within].numpy())[0]
            found.append(np.max(distances / self.spacings[within].numpy(), initial=0))
        return torch.tensor(found, dtype=torch.float32)

    def is_whole(self, model: Surrogate, data: Data) -> Bool[Tensor, " functions"]:
        return self.farthest_landmark(model, data) <= self.reach
