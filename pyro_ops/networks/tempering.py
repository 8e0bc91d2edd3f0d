"""Sequential Monte Carlo, from a standard normal prior to the posterior through powers of the likelihood.

It suits a posterior that is broad and has several modes, whose likelihood is cheap for many values at once.
"""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor

Particles = Float[Tensor, "particles latents"]
_KEPT_SHARE = 0.5  # the effective sample size that each rise in the power leaves
_MAX_STAGES, _MOVES, _ACCEPTANCE = 24, 6, 0.3


def _next_rise(log_likelihoods: Float[Tensor, " particles"], most: float) -> float:
    rises = most * 0.7 ** torch.arange(60).to(log_likelihoods)
    effective = 1 / (rises[:, None] * log_likelihoods).softmax(1).square().sum(1)
    return float(rises[(effective < _KEPT_SHARE * len(log_likelihoods)).sum().clamp(max=len(rises) - 1)])


def resampled(weights: Float[Tensor, " particles"], count: int, offset: float = 0.5) -> Int[Tensor, " count"]:
    """Systematically, so that each particle's share is as near its weight as it can be."""
    places = (torch.arange(count).to(weights) + offset) / count
    return torch.searchsorted(weights.cumsum(0), places).clamp(max=len(weights) - 1)


def tempered(
    log_likelihood: Callable[[Particles], Float[Tensor, " particles"]],
    start: Particles,
    generator: torch.Generator,
) -> tuple[Particles, float]:
    """Equally weighted draws from the posterior, given draws from the prior; and the log evidence.

    Between stages the particles take Crank–Nicolson steps, which leave the prior as it is.
    """

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(start)

    particles, values, remaining, step = start, log_likelihood(start), 1.0, 0.5
    log_evidence = 0.0
    for stage in range(1, _MAX_STAGES + 1):
        rise = _next_rise(values, remaining) if stage < _MAX_STAGES else remaining
        log_evidence += float((rise * values).logsumexp(0)) - math.log(len(values))
        kept = resampled((rise * values).softmax(0), len(start), float(uniform()))
        particles, values, remaining = particles[kept], values[kept], remaining - rise
        spreads = particles.std(0).clamp(min=0.05)
        for _ in range(_MOVES):
            sizes = (step * spreads).clamp(max=1)
            noise = torch.randn(start.shape, generator=generator).to(start)
            proposal = (1 - sizes.square()).sqrt() * particles + sizes * noise
            proposed = log_likelihood(proposal)
            taken = uniform(len(start)).log() < (1 - remaining) * (proposed - values)
            particles, values = proposal.where(taken[:, None], particles), proposed.where(taken, values)
            step = min(step * float((taken.double().mean() - _ACCEPTANCE).exp()), 1.0)
        if remaining <= 0:
            break
    return particles, log_evidence
