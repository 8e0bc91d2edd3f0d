"""A regression's `SDEPath`, solved from the curvature in the linearised network.

Training the drift by SVI would train the point parameters with it. Those can fit the data alone, and then
do best by making the network deaf to the noise, in a gap as much as on the data.
"""

import torch

from pyro_ops.fitting.state import FitState
from pyro_ops.guides import GaussNewton, SDEPath
from pyro_ops.isolation import isolated
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.paths.solvers import EULER
from pyro_ops.paths.weight_path import WeightPath

_LEAST_NARROWING = 0.01  # of a direction's precision, beside the prior's 1, that is worth storing


def has_solvable_drift(model: Surrogate) -> bool:
    if model.classes or model.hyperprior or not (isinstance(model, Linearisable) and model.couples_layers):
        return False
    return any(
        isinstance(path, WeightPath) and path.solver != EULER for path in model.weight_paths().values()
    )


def keep_leading_curvature(state: FitState) -> FitState:
    """The drift reacts in few directions, so α must be chosen with all the others left at the prior."""
    assert isinstance(state.guide, GaussNewton)
    curvature = state.guide.curvature
    curvature[curvature.argsort(descending=True)[state.guide.basis.leading or len(curvature) :]] = 0
    return state


@torch.no_grad()
def to_sde_path(state: FitState) -> FitState:
    """The Gauss–Newton guide's narrowed directions, as the drift that they are."""
    model, solved = state.model, state.guide
    assert isinstance(model, Linearisable) and isinstance(solved, GaussNewton)
    stds = {site: model.priors()[site].stddev for site in solved.layout}
    # In the guide's own units all the sites have one prior scale.
    prior = next(iter(stds.values())).flatten()[0] / solved.stretch[0]
    narrowing = ((prior / solved.scale).square() - 1).clamp(min=0)
    largest = narrowing.topk(max(1, int((narrowing > _LEAST_NARROWING).sum())))
    rows = narrowing.new_zeros(len(largest.values), len(narrowing))
    rows.scatter_(1, largest.indices[:, None], largest.values.sqrt()[:, None])
    directions = model.by_site(solved.basis(rows, back=True))

    with isolated(0, model.device):
        guide = SDEPath(model, rank=len(rows))
    assert guide.narrowing is not None
    guide.narrowing.take(solved.by_site(solved.loc), stds, directions)
    for site in solved.noise.sites:
        guide.set_moments(site, *solved.noise.moments(site))
    return state.but(guide=guide)
