"""Whether the residuals' points are close enough together.

A network can meet an equation at every point and jump between two of them, which no residual shows. But then
its slopes at two neighbours do not account for the difference between its values there.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data.columns import encode
from pyro_ops.likelihoods import Latents
from pyro_ops.models import Surrogate
from pyro_ops.physics.derivatives import Points, network_derivatives
from pyro_ops.physics.residual import equations_of

_POINTS, _DISTANCES_AT_ONCE = 1024, 2**21
_ACROSS_A_HOLE = 3.0  # times the usual distance to a neighbour
_QUANTILE = 0.995  # of the pairs, since a jump crosses only a line of them


def _neighbours(places: Points) -> Int[Tensor, "2 pairs"]:
    """Some points, each with its nearest neighbour ahead along each axis."""
    asked = torch.randperm(len(places), device=places.device)[:_POINTS]
    pairs = []
    for axis in range(places.shape[1]):
        nearest = []
        for some in asked.split(max(1, _DISTANCES_AT_ONCE // len(places))):
            distances = torch.cdist(places[some], places, compute_mode="donot_use_mm_for_euclid_dist")
            ahead = places[:, axis] - places[some, axis, None] > distances / 2
            nearest.append(distances.masked_fill(~ahead, torch.inf).min(1))
        distances, others = map(torch.cat, zip(*nearest, strict=True))
        close = distances <= _ACROSS_A_HOLE * distances[distances.isfinite()].median()
        pairs.append(torch.stack([asked, others])[:, close])
    return torch.cat(pairs, 1)


@torch.no_grad()
def jumps(model: Surrogate, latents: Latents, fields: tuple[Tensor, ...]) -> Float[Tensor, " channels"]:
    """The largest changes between neighbours that the trapezoid rule misses, over the solution's spread."""
    points = max((equation.points for equation in equations_of(model)), key=len).to(model.device)
    ends = points[_neighbours(model.scaling.coords(encode(points, model.signature.coord_columns)))]
    if not ends.numel():
        return torch.zeros_like(model.scaling.varies)
    here, there = (network_derivatives(model, latents, fields, end) for end in ends)
    missed = there(()) - here(())
    for axis, steps in enumerate((ends[1] - ends[0]).T):
        missed = missed - (here((axis,)) + there((axis,))) / 2 * steps[:, None]
    sizes = missed.square().mean((0, 1)).sqrt().quantile(_QUANTILE, 0)
    return (sizes / here(()).flatten(0, 2).std(0)).nan_to_num(0, 0)
