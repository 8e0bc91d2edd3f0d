"""A model and a distribution over its latents."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.devices import plain_torch
from pyro_ops.errors import require_count
from pyro_ops.guides import Draws, Guide
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior.snapshot import Snapshot
from pyro_ops.predictors import Misfit, Predictor
from pyro_ops.predictors.memo import Memo

MAX_DRAWS = 100_000
_MIN_DRAWS = 16  # for a variance. With fewer, its own error would spoil the intervals
_KEPT_PREDICTORS, _KEPT_BYTES = 3, 2**28


class Inference:
    """The part of a `Posterior` that knows about weights.

    Attributes:
        model, guide: ordinary Pyro callables, for `Predictive` or further training.
        losses: the objective at each step of SVI.
        summary: how the fit went, as plain JSON values.
        data: the training functions. They are not saved, so it is None after `load`.
        sample_stats: a Markov chain's statistics, each `(chains, draws)`.
    """

    _kept: tuple[Snapshot, Memo[Predictor]] | None = None

    def __init__(self, model: Surrogate, guide: Guide, summary: dict[str, Any], data: Data | None) -> None:
        self.model, self.summary, self.data = model, summary, data
        self.guide: Callable[..., Any] = guide
        self.losses: Float[np.ndarray, " steps"] = np.zeros(0)
        self.sample_stats: dict[str, Float[Tensor, "chains draws"]] = {}
        self.misfit: Misfit | None = None
        self._sampler = guide

    @property
    def chains(self) -> int:
        """How many Markov chains the draws come from; 0 for SVI."""
        return self._sampler.chains if isinstance(self._sampler, Draws) else 0

    @plain_torch()
    def draw(self, draws: int | None = None, seed: int = 0) -> Latents:
        """The latents, each `(draws, *event)`. The same arguments always give the same values."""
        require_count(MAX_DRAWS, draws=draws)
        with torch.no_grad():
            return self._sampler.draw(draws or self.summary["draws"], torch.Generator().manual_seed(seed))

    def predictor(self, draws: int | None = None, seed: int = 0, *, exactly: bool = False) -> Predictor:
        """The model at those draws. Unless `exactly`, a regression gets enough of them for a variance."""
        require_count(MAX_DRAWS, draws=draws)
        draws = draws or self.summary["draws"]
        if not (exactly or self.model.classes):
            draws = max(draws, min(_MIN_DRAWS, self.summary["draws"]))
        return self._predictors().get(partial(self._drawn, draws, seed), (draws, seed, id(self.misfit)))

    def _drawn(self, draws: int, seed: int) -> Predictor:
        with plain_torch():
            predictor = self._sampler.predictor(self.model, draws, torch.Generator().manual_seed(seed))
        predictor.misfit = self.misfit
        return predictor

    def _predictors(self) -> Memo[Predictor]:
        """The latest few, since drawing takes longer than a small prediction. Any change drops them."""
        kept, parts = self._kept, (self.model, self._sampler)
        if kept is None or not kept[0].matches(*parts):
            kept = self._kept = Snapshot(*parts), Memo(_KEPT_PREDICTORS, _KEPT_BYTES, Predictor.tensors)
        return kept[1]

    def __getstate__(self) -> dict[str, Any]:
        # Copying a Pyro autoguide damages the original, so a copy gets the draws that stand for it.
        return vars(self) | {"guide": self._sampler, "_kept": None}
