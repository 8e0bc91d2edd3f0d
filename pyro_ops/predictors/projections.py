"""Σ over draws of (change · vector)², for every pair of a row of changes and a vector."""

import torch
from jaxtyping import Float
from torch import Tensor

Changes = Float[Tensor, "draws rows latent"]
Vectors = Float[Tensor, "columns latent"]
Sums = Float[Tensor, "rows columns"]
_CACHED_CELLS = 2**18
_PASS = 16  # multiply-adds of a matrix product that take as long as one elementwise operation


def summed_squares(changes: Changes, vectors: Vectors) -> Sums:
    """By whichever way is cheaper. The two agree to rounding."""
    (draws, rows, latent), columns = changes.shape, len(vectors)
    pairs = latent * (latent + 1) // 2
    direct = rows * columns * draws * (latent + _PASS)
    forms = rows * (4 * draws * latent**2 + columns * pairs) + 4 * _PASS * pairs * (rows + columns)
    return _as_quadratic_forms(changes, vectors) if 2 * forms < direct else _directly(changes, vectors)


def _directly(changes: Changes, vectors: Vectors) -> Sums:
    at_once = max(1, _CACHED_CELLS // (changes.shape[1] * len(vectors)))
    first, *others = changes.split(at_once)
    total = (first @ vectors.T).square().sum(0)
    for some in others:
        products = some @ vectors.T
        total = total + products.square().sum(0) if at_once > 1 else total.addcmul(products[0], products[0])
    return total


def _as_quadratic_forms(changes: Changes, vectors: Vectors) -> Sums:
    """vᵀ (Σ change changeᵀ) v, as one matrix product over the pairs of latent axes.

    The changes are largest in directions that the vectors hardly have, and those terms would cancel to
    nothing but rounding. So the axes are first made those in which the vectors are white.
    """
    precise = vectors.double()
    units = torch.nn.functional.normalize(precise, dim=1).nan_to_num(0)
    powers, axes = torch.linalg.eigh(units.T @ units)
    sizes = (powers.clamp(min=0) + 1e-14 * powers[-1] + 1e-30).sqrt()
    white = (precise @ (axes / sizes)).T.to(vectors.dtype).contiguous()
    turned = (changes @ (axes * sizes).to(changes.dtype)).transpose(0, 1)
    first, second = torch.triu_indices(len(white), len(white), device=white.device)
    forms = (turned.mT @ turned).flatten(1).index_select(1, first * len(white) + second)
    products = white.index_select(0, first).mul_(white.index_select(0, second))
    return (forms.mul_(2 - (first == second).to(forms.dtype)) @ products).clamp_(min=0)
