"""Sequential Monte Carlo from the prior to the posterior, which finds its modes and weighs them."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int
from scipy.optimize import brentq
from scipy.special import softmax

from pyro_ops.inference.approximation import Positions, Scalars
from pyro_ops.inference.jumps import Mixture

_PARTICLES = 512
_KEPT_SHARE = 0.5  # of the particles that each rise in the likelihood's power leaves effective
_MAX_STAGES = 60
_JUMPS, _LEAST_WALKS = 2, 2


def particles(
    log_likelihood: Callable[[Positions], Scalars], dim: int, generator: np.random.Generator
) -> Positions:
    """Draws of the posterior under a standard normal prior."""
    positions, power = generator.normal(size=(_PARTICLES, dim)), 0.0

    def log_density(at: Positions) -> Scalars:
        return power * log_likelihood(at) - np.square(at).sum(1) / 2

    for _ in range(_MAX_STAGES):
        values = log_likelihood(positions)
        rise = _rise(values, 1 - power)
        finished, power = rise == 1 - power, power + rise
        positions = positions[resampled(rise * values, generator)]

        mixture = Mixture.of(positions, generator)
        positions = mixture.jump(log_density, positions, _JUMPS, generator)
        current = log_density(positions)
        for _ in range(_LEAST_WALKS + dim // 2):
            lengths = generator.exponential(dim**-0.5, size=(_PARTICLES, 1))
            proposals = positions + lengths * mixture.deviations(_PARTICLES, generator)[1]
            proposed = log_density(proposals)
            accepted = proposed - current > -generator.exponential(size=_PARTICLES)
            positions[accepted], current[accepted] = proposals[accepted], proposed[accepted]
        if finished:
            break
    return positions


def resampled(log_weights: Scalars, generator: np.random.Generator) -> Int[np.ndarray, " positions"]:
    """Systematic resampling. It keeps the order, and changes a mode's share less than independent draws."""
    count = len(log_weights)
    return softmax(log_weights).cumsum()[:-1].searchsorted((np.arange(count) + generator.random()) / count)


def _rise(log_likelihoods: Scalars, most: float) -> float:
    def surplus(log_rise: float) -> float:
        return 1 / np.square(softmax(np.exp(log_rise) * log_likelihoods)).sum() - _KEPT_SHARE * _PARTICLES

    return (
        most if surplus(np.log(most)) >= 0 else float(np.exp(brentq(surplus, -200, np.log(most), xtol=0.01)))
    )
