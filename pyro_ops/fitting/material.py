"""Learning where the material is from the runs' nodes alone, so that it needs no cells."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import decode
from pyro_ops.fitting.folds import FOLDS
from pyro_ops.fitting.state import FitState
from pyro_ops.models.schedule import default_schedule
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.readout import Readout
from pyro_ops.predictors.material import DEPTH, WIDTH, Material, nodes_of
from pyro_ops.training.loop import Trainer
from pyro_ops.training.soap import Group

Points = Float[Tensor, "points dim"]
STEPS = 1200
_BATCH, _EXAMPLES, _LANDMARKS = 1024, 2**17, 512
_GAP = float(np.arcsinh(1.0))  # a smaller clearance may only be the gap between nodes
_SAFETY = 2.0  # on the worst that a held-out run needs, since a new run may need more


def _spacings(tree: KDTree, points: np.ndarray) -> np.ndarray:
    """The distance from each of those nodes to the ring of nodes around it."""
    return tree.query(points, [min(2 * tree.m + 1, tree.n)])[0][..., 0].clip(min=1e-30)


def _clearances(model: Surrogate, nodes: Points, points: Points) -> Float[Tensor, " points"]:
    """The lesser in standard units and in the user's, since a mesh is even in one or the other."""
    columns, found = model.signature.coord_columns, []
    for units in (model.scaling.coords, lambda coords: decode(coords, columns)):
        tree = KDTree(np.unique(units(nodes).numpy(force=True), axis=0))
        distances, nearest = tree.query(
            units(points).numpy(force=True), range(1, min(2 * tree.m, tree.n) + 1)
        )
        used, places = np.unique(nearest, return_inverse=True)
        found.append((distances / _spacings(tree, tree.data[used])[places.reshape(nearest.shape)]).min(1))
    return torch.from_numpy(np.arcsinh(np.minimum(*found))).float()


def _drawn(points: Points, count: int) -> Points:
    return points[torch.randint(len(points), (count,)).to(points.device)]


def _examples(model: Surrogate, data: Data) -> tuple[Data, Float[Tensor, "runs points"]]:
    """Each run at its own nodes, at the other runs', which crowd where the shapes differ, and anywhere."""
    count = max(1, _EXAMPLES // (8 * len(data)))
    nodes = [nodes_of(data, run) for run in range(len(data))]
    pool = torch.cat([_drawn(own, 4 * count) for own in nodes])
    low, high = pool.aminmax(dim=0)
    points, clearances = [], []
    for own in nodes:
        anywhere = torch.lerp(low, high, torch.rand(count, len(low)).to(low))
        points.append(torch.cat([_drawn(own, 3 * count), _drawn(pool, 4 * count), anywhere]))
        clearances.append(_clearances(model, own, points[-1]))
    return data.replace(coords=torch.stack(points), padding=None, values=None), torch.stack(clearances)


def _landmarks(model: Surrogate, data: Data) -> tuple[Points, Float[Tensor, " landmarks"]]:
    assert data.values is not None
    places, spacings = [], []
    for run in range(0, len(data), -(-8 * len(data) // _LANDMARKS)):
        nodes = model.scaling.coords(nodes_of(data, run)).cpu()
        values = data.values[run][~data.values[run, :, 0].isnan()].cpu()
        peaks = nodes[torch.cat([values.argmax(0), values.argmin(0)]).unique()]
        places.append(torch.cat([peaks, _drawn(nodes, max(8, _LANDMARKS // len(data)))]))
        spacings.append(_spacings(KDTree(np.unique(nodes.numpy(), axis=0)), places[-1].numpy()))
    return torch.cat(places), torch.from_numpy(np.concatenate(spacings)).float()


def learned_material(state: FitState, data: Data, seconds: float | None) -> Material:
    """A fifth of the runs is held out, to set how far a prediction of the boundary can be trusted.

    The regression is censored: the distance to the nearest node bounds that to the material from above, and
    equals it only where it is more than a gap between nodes.
    """
    model, order = state.model, torch.randperm(len(data))
    train, held_out = data[order[len(data) // FOLDS :]], data[order[: len(data) // FOLDS]]
    examples, clearances = _examples(model, train)
    batch = model.scaling(examples.batch())
    assert batch.index is not None
    parameters = sum(field[0].numel() for field in batch.fields)
    network = Readout(parameters, model.signature.dim, 1, WIDTH, DEPTH).to(model.device)
    network.measure(batch.locations)
    runs, points = network.encode(batch)
    rows = torch.cat([runs[:, None].expand(-1, examples.points, -1), points[batch.index]], -1).flatten(0, 1)
    targets, weights = clearances.flatten().to(model.device), network.initial_weights().to(model.device)

    def loss(_: Data, batch: Tensor | None = None) -> Float[Tensor, ""]:
        drawn = torch.randint(len(rows), (_BATCH,), device=model.device)
        excess = network.mlp(weights[None], rows[drawn])[0, :, 0] - targets[drawn]
        excess = torch.where(targets[drawn] > _GAP, excess, excess.relu())
        return len(train) * train.points * excess.square().mean()

    schedule = replace(default_schedule(min(STEPS, state.schedule.steps), 1), batch=None)
    group = Group(weights.requires_grad_(), schedule.rate, network.matrices)
    Trainer("material", loss, [group], train, schedule, state.run).train(seconds)
    unset = torch.zeros(())
    material = Material(weights.detach().cpu(), network.knots.cpu(), unset, *_landmarks(model, data), unset)
    clearance = material.clearance(model, held_out)
    worst = clearance.max() if held_out.padding is None else clearance[~held_out.padding.cpu()].max()
    material.margin = (_SAFETY * worst.sinh()).asinh().clamp(min=_GAP / 2)
    material.reach = _SAFETY * material.farthest_landmark(model, held_out).max().clamp(min=0.5)
    return material
