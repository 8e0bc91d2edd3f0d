"""A stationary Gaussian process over one input's sensors, fitted to whatever they read.

It has three parameters, so a few readings in each function, or a few functions, are enough to fit it.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.imputation.factors import MAX_FACTORS, MIN_NOISE, Factors, Rows

Positions = Float[Tensor, "sensors axes"]
Kernel = Callable[[Tensor], Tensor]  # from distances in length scales to correlations

_KERNELS: tuple[Kernel, ...] = (
    lambda r: (-r).exp(),
    lambda r: (1 + 3**0.5 * r) * (-(3**0.5) * r).exp(),
    lambda r: (1 + 5**0.5 * r + 5 / 3 * r.square()) * (-(5**0.5) * r).exp(),
    lambda r: (-r.square().clamp(max=200) / 2).exp(),
)
_SHORTEST_AXIS, _APART = 8, 100.0  # a shorter axis holds channels, which are put out of each other's reach
_MAX_READINGS, _MAX_PAIRS = 48, 2**17  # of one function; of all of them together
_EVALUATIONS = 50
_BOUNDS = ((math.log(1e-3), math.log(10)), (math.log(MIN_NOISE), math.log(10)))
_LEAST_SPREAD = 1e-3


def _positions(shape: tuple[int, ...]) -> Positions:
    axes = [torch.arange(n).double() * (1 / n if n >= _SHORTEST_AXIS else _APART) for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)


def stationary(rows: Rows, shape: tuple[int, ...], generator: torch.Generator) -> Factors | None:
    """The likeliest Matérn or squared-exponential process, for rows of mean 0 and variance 1 overall.

    None if the sensors are better described as independent quantities, each with its own mean and spread.
    """
    from scipy.optimize import minimize  # SciPy is slow to import

    positions, missing = _positions(shape), rows.isnan()
    count = min(_MAX_READINGS, int((~missing).sum(1).max()))
    some = rows[: _MAX_PAIRS // count**2]
    chosen = (torch.rand(some.shape, generator=generator) + some.isnan()).argsort(1)[:, :count]
    values = some.gather(1, chosen)
    read, total = ~values.isnan(), int((~values.isnan()).sum())
    distances = torch.cdist(positions[chosen], positions[chosen], compute_mode="donot_use_mm_for_euclid_dist")
    pairs, readings = read[:, :, None] & read[:, None], values.nan_to_num()[..., None]

    def profile(kernel: Kernel, logarithms: list[float]) -> tuple[float, float]:
        """The negative log likelihood at the best variance, and that variance."""
        length, nugget = map(math.exp, logarithms)
        covariance = kernel(distances / length) * pairs + (read.double() * nugget + ~read).diag_embed()
        root = torch.linalg.cholesky(covariance)
        variance = float(torch.linalg.solve_triangular(root, readings, upper=False).square().sum()) / total
        variance = max(variance, MIN_NOISE)
        return total * (1 + math.log(variance)) / 2 + float(root.diagonal(0, 1, 2).log().sum()), variance

    def cost(kernel: Kernel, logarithms: list[float]) -> float:
        return profile(kernel, logarithms)[0]

    options = {"maxfev": _EVALUATIONS, "initial_simplex": [[-2, -5], [-1, -5], [-2, -12]], "fatol": 0.5}
    search = partial(minimize, x0=[-2, -5], method="Nelder-Mead", bounds=_BOUNDS, options=options)
    best, kernel = min(((search(partial(cost, own)), own) for own in _KERNELS), key=lambda pair: pair[0].fun)

    # Akaike's criterion charges the independent sensors for their two parameters each.
    mean = rows.nanmean(0)
    spread = (rows - mean).square().nanmean(0).sqrt().clamp(min=_LEAST_SPREAD)
    spread = torch.where((~missing).sum(0) > 2, spread, 1)
    independent = (((values - mean[chosen]) / spread[chosen]).square() / 2 + spread[chosen].log()).nansum()
    if total < 2 or independent + 2 * rows.shape[1] * total / (~missing).sum() < best.fun:
        return None
    (length, nugget), variance = map(math.exp, best.x), profile(kernel, best.x)[1]
    loadings, rest = _pivoted_cholesky(kernel, positions / length)
    noise = (variance * (rest + nugget)).clamp(min=MIN_NOISE)
    return Factors(torch.zeros_like(noise), variance**0.5 * loadings, noise)


def _pivoted_cholesky(
    kernel: Kernel, positions: Positions
) -> tuple[Float[Tensor, "sensors factors"], Float[Tensor, " sensors"]]:
    """The leading columns of the correlation matrix's factor, and the diagonal that they leave."""
    columns, rest = positions.new_zeros(0, len(positions)), positions.new_ones(len(positions))
    while len(columns) < MAX_FACTORS and rest.max() > MIN_NOISE:
        pivot = rest.argmax()
        column = kernel((positions - positions[pivot]).norm(dim=1)) - columns[:, pivot] @ columns
        columns = torch.cat([columns, column[None] / rest[pivot].sqrt()])
        rest = (rest - columns[-1].square()).clamp(min=0)
    return columns.T, rest
