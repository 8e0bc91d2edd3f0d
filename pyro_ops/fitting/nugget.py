"""Estimates of white noise: the nugget of the residuals' variogram, and the scatter of repeated runs."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.dependence import copies
from pyro_ops.models import Surrogate
from pyro_ops.networks.branch import flattened
from pyro_ops.predictors.sampled import Field

_MAX_POINTS, _NEIGHBOURS = 512, 12  # that are paired, in each function
_CLOSEST_SHARE = 0.2  # of the nearest neighbours
_MIN_PAIRS = 200
_SMOOTH = 0.1  # a smaller share cannot be told from a network's error at short range


def _pairs(
    coords: Float[Tensor, "points dim"],
) -> tuple[Int[Tensor, " asked"], Float[Tensor, "asked neighbours"], Int[Tensor, "asked neighbours"]]:
    """Some points, and the distances to and places of their nearest neighbours."""
    asked = torch.arange(0, len(coords), -(-len(coords) // _MAX_POINTS))
    distances = torch.cdist(coords[asked], coords, compute_mode="donot_use_mm_for_euclid_dist")
    distances[torch.arange(len(asked)), asked] = torch.inf
    return asked, *distances.topk(min(_NEIGHBOURS, len(coords) - 1), largest=False)


def white_share(model: Surrogate, data: Data, errors: Field) -> Float[Tensor, " channels"]:
    """The share of the errors' variance that is left in their variogram at distance zero.

    With one point a function, neighbours are sought among the inputs.
    """
    assert data.coords is not None
    coords, errors = model.scaling.coords(data.coords).cpu(), errors.double()
    if data.points == 1:
        inputs = flattened(model.scaling(data.batch()).fields).cpu()
        coords, errors = (
            torch.cat([inputs, coords.reshape(-1, coords.shape[-1]).expand(len(data), -1)], 1),
            errors.transpose(0, 1),
        )
    if errors.shape[1] < 2:
        return errors.new_zeros(errors.shape[-1])
    found = [_pairs(own) for own in coords.view(-1, *coords.shape[-2:])]
    distances, neighbours = (torch.stack([own[part] for own in found]) for part in (1, 2))
    there = errors[torch.arange(len(errors))[:, None, None], neighbours]
    here = errors[:, found[0][0], None].expand_as(there)
    distances = distances.expand(there.shape[:-1])
    return torch.tensor(
        [_nugget(distances, *pair) for pair in zip(here.unbind(-1), there.unbind(-1), strict=True)]
    )


def _nugget(distances: Float[Tensor, "functions asked neighbours"], here: Tensor, there: Tensor) -> float:
    usable = (here * there).isfinite()
    if not usable.any():
        return 0.0
    nearest = distances.masked_fill(~usable, torch.inf).amin(-1)[usable.any(-1)]
    reach = (
        1.001
        * nearest.kthvalue(min(len(nearest), max(_MIN_PAIRS, int(_CLOSEST_SHARE * len(nearest))))).values
    )

    def variogram(chosen: Tensor) -> tuple[float, float, float]:
        """The pairs' mean distance, one less their correlation ρ, and its standard error under pure noise.

        Each pair is scaled to unit size, so that a few hard points cannot decide. For Gaussian pairs, the
        mean of 2ab/(a² + b²) is ρ/(1 + √(1 − ρ²)).
        """
        one, other = here[chosen], there[chosen]
        mean = float((2 * one * other / (one.square() + other.square())).nanmean().nan_to_num(1.0))
        return float(distances[chosen].mean()), 1 - 2 * mean / (1 + mean**2), 2 / len(one) ** 0.5

    close, further = usable & (distances <= reach), usable & (distances > reach) & (distances <= 2 * reach)
    near, share, standard_error = variogram(close)
    if 1 - share < min(3 * standard_error, 0.5):
        return 1.0  # no correlation beyond chance
    if further.any():
        far, far_share, _ = variogram(further)
        rise = far_share - share - 2 * standard_error * share
        share -= max(rise, 0) * min(near / (far - near), 3)
    return share if share > _SMOOTH else 0.0


def repeat_variance(model: Surrogate, data: Data) -> Float[Tensor, " channels"]:
    """The variance between runs with the same inputs and points, in standard units; 0 if there are none."""
    assert data.values is not None and data.coords is not None
    groups = copies(*data.fields, *([data.coords] if data.coords.ndim == 3 else []))
    order = groups.argsort(stable=True)
    repeated = groups[order].diff() == 0
    first, second = (model.scaling.outputs(data.values[rows[repeated]]) for rows in (order[:-1], order[1:]))
    return ((first - second).double().square().nanmean((0, 1)) / 2).nan_to_num().cpu()
