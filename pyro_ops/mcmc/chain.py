"""A Markov chain, advanced a stretch at a time by whichever process is free."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyro
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.isolation import isolated
from pyro_ops.mcmc.density import Density, Position
from pyro_ops.mcmc.leapfrog import Root, compiled_leapfrog
from pyro_ops.nuts_kernel import SITE, StridingNUTS

_CURVATURES = 16  # positions at which the curvature is averaged
_JITTER = 0.1  # of the prior's scale, so that chains start apart even where a model's start is fixed


@dataclass(frozen=True)
class Chain:
    position: Position
    root: Root  # of the inverse mass matrix
    step_size: float = 0.1

    @classmethod
    def started(cls, density: Density, seed: int) -> "Chain":
        with isolated(seed, density.model.device):
            position = density.position(density.model.initial_values())
            position += _JITTER * torch.randn_like(position)
        return cls(position, preconditioner(density, position[None]))


class Stretch(NamedTuple):
    chain: Chain  # as it is afterwards
    positions: Float[Tensor, "draws latents"]
    statistics: dict[str, Float[Tensor, " draws"]]
    cpu_seconds: float


def preconditioner(density: Density, positions: Float[Tensor, "draws latents"]) -> Root:
    """A root of the inverse of the mean curvature at `positions`.

    A network's stiff directions turn as its weights move, and a matrix that trusts them makes the sampler
    diverge. So the diagonal is added, the more the curvature varies: not at all for a linear model.
    """
    chosen = positions[:: -(-len(positions) // _CURVATURES)]
    total = squares = torch.zeros((), dtype=torch.float64)
    for position in chosen:
        curvature = density.curvature(position)
        total, squares = total + curvature, squares + curvature.square()
    mean = total / len(chosen)
    units = mean.diag().outer(mean.diag())
    variation = (squares / len(chosen) / units).sum() / (mean.square() / units).sum() - 1
    damping = float((4 * variation).clamp(1e-9, 1)) if len(chosen) > 1 else 1.0
    factor = torch.linalg.cholesky(mean + damping * mean.diag().diag())
    identity = torch.eye(len(mean), dtype=torch.float64)
    return torch.linalg.solve_triangular(factor.T, identity, upper=True).float().contiguous()


def advance(
    density: Density, chain: Chain, draws: int, seed: int, target_accept: float | None, precondition: bool
) -> Stretch:
    """With `target_accept` the step size adapts. With `precondition` the mass matrix is then renewed."""
    began = time.process_time()
    with isolated(seed, density.model.device), pyro.validation_enabled(False), torch.enable_grad():
        kernel = StridingNUTS(compiled_leapfrog(density), chain.root, chain.step_size, target_accept)
        start = torch.linalg.solve_triangular(
            chain.root.double(), chain.position.double()[:, None], upper=True
        )
        kernel.initial_params = sites = {SITE: start[:, 0].float()}
        kernel.setup(draws if target_accept else 0)
        visited, rows = [], []
        for _ in range(draws):
            sites = kernel.sample(sites)
            visited.append(sites[SITE])
            rows.append(kernel.statistics)
        positions = torch.stack(visited) @ chain.root.T
        chain = replace(chain, position=positions[-1].clone(), step_size=kernel.step_size)
        if precondition:
            chain = replace(chain, root=preconditioner(density, positions[draws // 4 :]))
    statistics = {name: torch.tensor([row[name] for row in rows]) for name in rows[0]}
    statistics["lp"] -= density.constant
    statistics["energy"] += density.constant
    return Stretch(chain, positions, statistics, time.process_time() - began)
