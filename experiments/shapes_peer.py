"""The peer of the shape benchmark: neuraloperator's FNO on signed distances, read back at the nodes."""

from collections.abc import Callable

import numpy as np
import torch
from neuralop.models import FNO
from peer_training import train_for

from pyro_ops import Data
from pyro_ops.meshes.geometry import geometry_of
from pyro_ops.meshes.moments import Boundary

# By the dimension.
GRID, MODES = {2: (48, 48), 3: (24, 24, 10)}, {2: (16, 16), 3: (12, 12, 6)}
WIDTH, BATCH = {2: 32, 3: 24}, {2: 4, 3: 2}


def signed_distances(data: Data, low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    """Negative in the material, and in tenths of the longest side."""
    shape, length = GRID[len(low)], float((high - low).max())
    grid = np.stack(np.meshgrid(*map(np.linspace, low.numpy(), high.numpy(), shape), indexing="ij"), -1)
    rasters = []
    for run in data.meshes:
        pieces = Boundary(geometry_of(run.mesh).boundaries[0], [length / shape[0]])
        rasters.append(
            ((grid - pieces.tree.data[near := pieces.tree.query(grid)[1]]) * pieces.normals[near]).sum(-1)
        )
    return torch.tensor(np.stack(rasters) * 10 / length, dtype=torch.float32)[:, None]


def train_peer(data: Data, seconds: float) -> tuple[Callable[[Data], np.ndarray], int]:
    """Returns the trained map, and the number of steps that it got. Its time leaves out rasterising."""
    low, high = data.coords.flatten(0, 1).aminmax(dim=0)
    dim, seen, y = len(low), ~data.outputs.isnan(), data.outputs.nan_to_num().float()
    scale, mean = torch.std_mean(y[seen])

    def prepared(data):
        nodes = (2 * (data.coords - low) / (high - low) - 1).flip(-1).float()
        return signed_distances(data, low, high), nodes.view(len(data), *[1] * (dim - 1), -1, dim)

    def run(rasters, nodes):
        return mean + scale * torch.nn.functional.grid_sample(
            network(rasters), nodes, align_corners=True
        ).flatten(1)

    def errors(chosen):
        differences = (run(rasters[chosen], nodes[chosen]) - y[chosen]) * seen[chosen]
        return differences.norm(dim=1) / y[chosen].norm(dim=1)

    rasters, nodes = prepared(data)
    torch.manual_seed(0)
    network = FNO(MODES[dim], in_channels=1, out_channels=1, hidden_channels=WIDTH[dim])
    steps = train_for(seconds, network, errors, len(y), BATCH[dim])
    return torch.no_grad()(lambda data: run(*prepared(data)).numpy()), steps
