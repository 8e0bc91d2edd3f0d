"""How far a network is from meeting each of its terms."""

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.likelihoods import Latents
from pyro_ops.models import Surrogate
from pyro_ops.models.terms import Term, sources

_FUNCTIONS, _POINTS = 200, 1024
_CELLS_AT_ONCE = 2**21


def sample_of(source: Data, functions: int = _FUNCTIONS, points: int = _POINTS) -> Data:
    """A fixed sample of the source.

    Its points are random, since every nth point of a grid may be one line.
    """
    source = source[:: -(-len(source) // functions)]
    assert source.values is not None and source.coords is not None
    if source.points <= points:
        return source
    order = torch.randperm(source.points, generator=torch.Generator().manual_seed(0)).to(source.values.device)
    # Points at which nothing was observed come last.
    kept = order[source.values.isnan().all(2).all(0)[order].int().argsort(stable=True)[:points]]
    padding = None if source.padding is None else source.padding[:, kept]
    coords, values = source.coords[..., kept, :], source.values[:, kept]
    return source.replace(coords=coords, values=values, padding=padding, rows=None, point_shape=(points,))


def samples(model: Surrogate, data: Data) -> dict[str, tuple[Term, Data]]:
    """By name, each term that says anything about `data`, with a sample of its source."""
    return {term.name: (term, sample_of(source)) for term, source in sources(model, data)}


@torch.no_grad()
def misfits(
    model: Surrogate, latents: Latents, term: Term, source: Data
) -> Float[Tensor, "draws functions points channels"]:
    """The functional minus what was observed, in the user's units, with NaN in the gaps."""
    draws, size = len(next(iter(latents.values()))), max(1, _CELLS_AT_ONCE // (len(source) * source.points))
    chunks = (
        {name: own[start : start + size] for name, own in latents.items()} for start in range(0, draws, size)
    )
    outputs = torch.cat([term.respond(model, chunk, source.batch())[0] for chunk in chunks])
    errors = (outputs - term.targets(model, source)) * term.unit(model).double()
    return errors.masked_fill(~term.seen(model, source), torch.nan)


def root_mean_square(values: Float[Tensor, "... channels"]) -> Float[Tensor, " channels"]:
    return values.square().flatten(0, -2).nanmean(0).sqrt()
