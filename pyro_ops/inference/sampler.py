"""Draws from the posterior of the unknown inputs.

1. The likelihood is evaluated over the whole prior, and interpolated. Tempering draws from that approximate
   posterior, the likelihood is evaluated at some of the draws, and so on until the two agree.
2. NUTS samples the approximation, with jumps between its modes.
3. Each chain is resampled by the ratio of the true likelihood to the approximate one. A poor approximation
   leaves repeated draws, as R-hat and ESS then show.
"""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri, softmax
from scipy.stats import qmc
from tqdm.auto import tqdm

from pyro_ops.errors import FitError
from pyro_ops.inference import tempering
from pyro_ops.inference.approximation import Approximation, Positions
from pyro_ops.inference.jumps import Mixture
from pyro_ops.inference.likelihood import Whitened
from pyro_ops.inference.nuts import JointNUTS
from pyro_ops.inference.unknowns import Shares
from pyro_ops.isolation import isolated

CHAINS = 16
_NODES_A_DIMENSION, _NODES_A_ROUND, _MAX_ROUNDS = 24, (64, 192), 8
_ENOUGH_ACCEPTANCE = 0.75
_JUMPS, _WARM_UP = 8, 15
_STRETCH = 64  # draws in each chain between tests of convergence
_MAX_STRETCHES, _MAX_GRADIENTS = 8, 15_000
_STOPPING_RHAT, _STOPPING_ESS = 1.02, 400

Exact = Callable[[Shares], Whitened]


class Chains(NamedTuple):
    shares: Float[np.ndarray, "chains draws dim"]  # of each prior's range
    diverging: Bool[np.ndarray, "chains draws"]
    max_rhat: float
    min_ess: float


class _Start(NamedTuple):
    approximation: Approximation
    particles: Positions  # its draws
    positions: Positions  # of the chains


def sample(
    exact: Exact, dim: int, draws: int | None, generator: np.random.Generator, progress: bool = False
) -> Chains:
    """Under a prior that is uniform on the unit cube. Without `draws`, it goes on until the chains agree."""
    from pyro_ops.arviz_versions import convergence_of  # importing ArviZ takes seconds

    with tqdm(desc="finding the posterior", total=_MAX_ROUNDS, disable=not progress, leave=False) as bar:
        approximation, particles, positions = _approximated(exact, dim, generator, bar)
    steps, log_weights = [], np.zeros((CHAINS, 0))
    bar = tqdm(desc="NUTS", total=draws, disable=not progress, leave=False, mininterval=1)
    with bar, isolated(int(generator.integers(2**32)), torch.device("cpu")), torch.enable_grad():
        chains, work = _chains(approximation, particles, positions, generator), 0
        for _ in range(1 if draws else _MAX_STRETCHES):
            for positions, diverged, gradients in islice(chains, draws or _STRETCH):
                steps.append((positions, diverged))
                work += gradients
                bar.update()
            visited, diverging = (np.stack(part, 1) for part in zip(*steps, strict=True))
            new = visited[:, log_weights.shape[1] :].reshape(-1, dim)
            ratios = exact(ndtr(new)).log_likelihood - approximation.log_likelihood(new)
            log_weights = np.hstack([log_weights, ratios.reshape(CHAINS, -1)])
            kept = np.stack([tempering.resampled(own, generator) for own in log_weights])
            shares = ndtr(np.take_along_axis(visited, kept[..., None], 1))
            rhat, ess = convergence_of(shares) or (np.inf, 0.0)
            if (rhat <= _STOPPING_RHAT and ess >= _STOPPING_ESS) or work > _MAX_GRADIENTS:
                break
    return Chains(shares, diverging, rhat, ess)


def _chains(
    approximation: Approximation, particles: Positions, positions: Positions, generator: np.random.Generator
) -> Iterator[tuple[Positions, Bool[np.ndarray, " chains"], int]]:
    """After the warm-up, each transition's positions and divergences, and the gradients that it took."""
    mixture = Mixture.of(particles, generator)
    kernel = JointNUTS(approximation.potential, particles, positions, _WARM_UP)
    for number in count():
        jumped = mixture.jump(approximation.log_density, positions, _JUMPS, generator)
        positions, diverged = kernel.moved(jumped)
        if number >= _WARM_UP:
            yield positions, diverged, int(kernel.statistics["n_steps"])


def _approximated(exact: Exact, dim: int, generator: np.random.Generator, bar: tqdm) -> _Start:
    size = int(np.clip(_NODES_A_DIMENSION * dim, *_NODES_A_ROUND))
    nodes, found = _evaluated(exact, ndtri(qmc.Halton(dim, seed=generator).random(2 * size)))
    latest = len(nodes)
    for _ in range(_MAX_ROUNDS):
        approximation = Approximation(nodes, found, latest)
        particles = tempering.particles(approximation.log_likelihood, dim, generator)
        added, new = _evaluated(exact, generator.permutation(np.unique(particles, axis=0))[:size])
        weights = softmax(new.log_likelihood - approximation.log_likelihood(added))
        bar.update()
        # This is how often a chain would accept an independent draw of the approximation.
        if np.minimum.outer(weights, weights).sum() / len(weights) >= _ENOUGH_ACCEPTANCE:
            break
        nodes, latest = np.vstack([nodes, added]), len(added)
        found = Whitened(*map(np.concatenate, zip(found, new, strict=True)))
    # Drawn without replacement where possible, so that R-hat compares chains that began apart.
    order = np.argsort(generator.exponential(size=len(added)) / (weights + 1e-300))
    return _Start(approximation, particles, added[np.resize(order, CHAINS)])


def _evaluated(exact: Exact, positions: Positions) -> tuple[Positions, Whitened]:
    found = exact(ndtr(positions))
    finite = np.isfinite(found.log_likelihood)
    if 2 * finite.sum() <= len(finite):
        raise FitError("the surrogate gives no finite prediction for most inputs; narrow the bounds")
    return positions[finite], Whitened(*(part[finite] for part in found))
