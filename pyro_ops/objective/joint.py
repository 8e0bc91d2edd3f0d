"""One prior for a guide that draws one vector and cuts it into several sites, as many autoguides do."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.distributions import Distribution, Independent, MultivariateNormal, Normal

from pyro_ops.objective.divergence import unwrapped


def _is_piece(value: Tensor, vector: Tensor, start: int, size: int) -> bool:
    """Whether `value` is that stretch of the vector's own memory, and so has not been transformed."""
    try:
        rows, piece = value.view(-1, size), vector.view(-1, vector.shape[-1])[:, start : start + size]
    except RuntimeError:
        return False
    strides = zip(rows.shape, rows.stride(), piece.stride(), strict=True)
    alike = rows.shape == piece.shape and all(length == 1 or ours == its for length, ours, its in strides)
    return alike and rows.data_ptr() == piece.data_ptr()


def joint_prior(
    vector: Float[Tensor, "*particles n"], sites: Sequence[tuple[Distribution, Tensor]]
) -> Distribution | None:
    """From each site's prior and value. None unless the priors are Gaussian and the values tile the vector.

    The priors must not depend on any latent, so that they are the same for every particle.
    """
    particles, start = vector.shape[:-1].numel(), 0
    locs, roots = [], []
    for distribution, value in sorted(sites, key=lambda site: site[1].data_ptr()):
        prior, size = unwrapped(distribution), value.numel() // particles
        if not (isinstance(prior, Normal | MultivariateNormal) and _is_piece(value, vector, start, size)):
            return None
        locs.append(prior.loc.expand_as(value).reshape(-1, size)[0])
        if isinstance(prior, Normal):
            roots.append(prior.scale.expand_as(value).reshape(-1, size)[0])
        else:
            width = value.shape[-1]
            blocks = prior.scale_tril.expand(*value.shape, width).reshape(particles, -1, width, width)[0]
            roots.append(torch.block_diag(*blocks))
        start += size
    if start != vector.shape[-1]:
        return None
    if all(root.ndim == 1 for root in roots):
        return Independent(Normal(torch.cat(locs), torch.cat(roots), validate_args=False), 1)
    root = torch.block_diag(*(root.diag() if root.ndim == 1 else root for root in roots))
    return MultivariateNormal(torch.cat(locs), scale_tril=root, validate_args=False)
