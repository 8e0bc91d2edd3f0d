"""Evidence that a user's subclass adds outside its terms. It trains the mean, but is not in the curvature."""

from collections.abc import Iterator

import torch
from pyro import poutine

from pyro_ops.errors import Caution, few
from pyro_ops.fitting.state import FitState
from pyro_ops.isolation import isolated
from pyro_ops.models import MODELS
from pyro_ops.objective.dependence import has_density


def ignored_sites(state: FitState) -> Iterator[Caution]:
    """For error bars that came from the curvature. A guide that SVI alone has fitted sees every site."""
    model, data, schedule = state.model, state.split.train, state.schedule
    if type(model) in MODELS.values() or getattr(model, "anchor", None) is None:
        return
    # Called as training calls it, since a subclass's `forward` need take no other arguments.
    sizes = {"batch": (schedule.batch, len(data)), "point_batch": (schedule.point_batch, data.points)}
    subsample = {
        name: torch.arange(size, device=model.device)
        for name, (size, whole) in sizes.items()
        if size and size < whole
    }
    with isolated(0, model.device):
        centre = {name: value[0] for name, value in state.guide.centre().items()}
        sites = poutine.trace(poutine.condition(model, centre)).get_trace(data, **subsample).nodes
    known = {*centre, *(term.name for term in model.terms)}
    if own := [name for name, site in sites.items() if has_density(site) and name not in known]:
        claim = f"the error bars ignore the model's own site{'s' * (len(own) > 1)} {few(own)}"
        detail = (
            "that evidence moved the mean, but is not in the curvature. State it as a pyro_ops.Residual in"
            " terms=, or use nuts or a Pyro autoguide"
        )
        yield Caution("ignored-sites", claim, detail)
