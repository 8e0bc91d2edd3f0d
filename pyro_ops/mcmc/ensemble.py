"""Several chains in step: their warm-up, their draws, and the processes that they share."""

import statistics
import time
from dataclasses import replace
from itertools import pairwise

import joblib
import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.mcmc.chain import Chain, Stretch, advance
from pyro_ops.mcmc.density import Density
from pyro_ops.models.surrogate import Latents

# Shares of the warm-up after which the mass matrix is renewed. The rest only tunes the step size.
_RENEWALS = (0.04, 0.1, 0.25, 0.65)
_SHORTEST_WINDOW = 5
_STRETCH = 50


class Ensemble:
    """Each stretch of each chain has its own seed, so the draws do not depend on the number of workers."""

    def __init__(self, density: Density, chains: int, workers: int, seed: int, bar: tqdm) -> None:
        self.density, self.workers, self.bar = density, workers, bar
        self._seeds = np.random.default_rng(seed)
        self.chains = [Chain.started(density, self._seed()) for _ in range(chains)]
        self.kept: list[list[Stretch]] = []  # for each round, each chain's stretch
        self.workers_cpu_seconds = 0.0

    @property
    def draws(self) -> int:
        """In each chain."""
        return sum(len(stretches[0].positions) for stretches in self.kept)

    def warm_up(self, iterations: int, target_accept: float) -> None:
        ends = [round(share * iterations) for share in _RENEWALS]
        ends = [0, *(end for end in ends if end >= _SHORTEST_WINDOW), iterations]
        for start, end in pairwise(ends):
            self._advance(end - start, target_accept, precondition=end < iterations)
        # A chain that warmed up in a gentle region has too long a step for the regions that the others saw.
        usual = statistics.median(chain.step_size for chain in self.chains)
        self.chains = [replace(chain, step_size=min(chain.step_size, usual)) for chain in self.chains]

    def sample_to(self, draws: int, deadline: float) -> None:
        """At least one stretch is drawn, even past the deadline."""
        while self.draws < draws and (not self.kept or time.monotonic() < deadline):
            self.kept.append(self._advance(min(_STRETCH, draws - self.draws), None, precondition=False))

    def start_again(self, step_factor: float) -> None:
        """Count the draws so far as warm-up, and change the step sizes."""
        self.chains = [replace(chain, step_size=step_factor * chain.step_size) for chain in self.chains]
        self.kept = []

    def latents(self) -> Latents:
        """Chains lie one after another."""
        by_chain = zip(*self.kept, strict=True)
        return self.density.latents(torch.cat([stretch.positions for own in by_chain for stretch in own]))

    def statistics(self) -> dict[str, Tensor]:
        """Each `(chains, draws)`."""
        return {
            name: torch.cat([torch.stack([one.statistics[name] for one in each]) for each in self.kept], 1)
            for name in self.kept[0][0].statistics
        }

    def _seed(self) -> int:
        return int(self._seeds.integers(2**32))

    def _advance(self, draws: int, target_accept: float | None, precondition: bool) -> list[Stretch]:
        tasks = [
            joblib.delayed(advance)(self.density, chain, draws, self._seed(), target_accept, precondition)
            for chain in self.chains
        ]
        stretches = []
        # Unlike `multiprocessing`'s, loky's workers neither fork torch nor run the user's script again.
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            for stretch in joblib.Parallel(self.workers, return_as="generator", batch_size=1)(tasks):
                stretches.append(stretch)
                self.bar.update(draws)
        self.chains = [stretch.chain for stretch in stretches]
        if self.workers > 1:
            self.workers_cpu_seconds += sum(stretch.cpu_seconds for stretch in stretches)
        return stretches
