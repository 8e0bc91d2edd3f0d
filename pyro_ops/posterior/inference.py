"""A model and a distribution over its latents."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, require_count
from pyro_ops.guides import Draws, Guide, Point
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.paths.refinement import Refinement
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.posterior.snapshot import Snapshot
from pyro_ops.predictors import Adjustment, Predictor
from pyro_ops.predictors.memo import Memo
from pyro_ops.predictors.refined import movement, refined, refinement_for

MAX_DRAWS = 100_000
_MIN_DRAWS = 16  # for a variance. With fewer, its own error would spoil the intervals
_KEPT_PREDICTORS, _KEPT_BYTES = 4, 2**28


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
    _refinement: Refinement | None = None

    def __init__(self, model: Surrogate, guide: Guide, summary: dict[str, Any], data: Data | None) -> None:
        self.model, self.summary, self.data = model, summary, data
        self.guide: Callable[..., Any] = guide
        self.losses: Float[np.ndarray, " steps"] = np.zeros(0)
        self.sample_stats: dict[str, Float[Tensor, "chains draws"]] = {}
        self._errors = ErrorModel()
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

    def predictor(
        self, draws: int | None = None, seed: int = 0, *, exactly: bool = False, calibrated: bool = True
    ) -> Predictor:
        """The model at those draws. Unless `exactly`, a regression gets enough of them for a variance."""
        require_count(MAX_DRAWS, draws=draws)
        draws = draws or self.summary["draws"]
        if not (exactly or self.model.classes):
            draws = max(draws, min(_MIN_DRAWS, self.summary["draws"]))
        adjustment = self._errors.adjustment_for(calibrated)
        drawn = partial(self._drawn, draws, seed, adjustment)
        return self._predictors().get(drawn, (draws, seed, id(adjustment)))

    def _drawn(self, draws: int, seed: int, adjustment: Adjustment | None) -> Predictor:
        with plain_torch():
            predictor = self._sampler.predictor(self.model, draws, torch.Generator().manual_seed(seed))
            if self._refinement:
                predictor = refined(
                    predictor, self._refinement, None if isinstance(self._sampler, Point) else seed
                )
        predictor.adjustment = adjustment
        if adjustment and not predictor.exact_mean and draws < min(_MIN_DRAWS, self.summary["draws"]):
            predictor.centred_on = self.predictor(None, seed)
        return predictor

    def refined(self, steps: int | Literal["adaptive"] = "adaptive") -> Self:
        """This infinitely deep posterior, predicting with torchsde and `steps` in place of each fitted one.

        Each draw keeps its Brownian path, which a bridge fills in. `predict` and `evaluate` warn if the
        answer moves. `model`, `guide`, `draw` and `save` are still the fitted ones.
        """
        result = copy.copy(self)
        result.guide, result._refinement = self.guide, refinement_for(self.model, steps)
        result.summary = dict(self.summary)
        return result

    def _solver_cautions(self, data: Data, draws: int | None = None, seed: int = 0) -> Iterator[Caution]:
        if self._refinement:
            fitted = copy.copy(self)
            fitted._refinement = None
            yield from movement(fitted.predictor(draws, seed), self.predictor(draws, seed), data)

    def _predictors(self) -> Memo[Predictor]:
        """The latest few, since drawing takes longer than a small prediction. Any change drops them."""
        kept, parts = self._kept, (self.model, self._sampler)
        if kept is None or not kept[0].matches(*parts):
            kept = self._kept = Snapshot(*parts), Memo(_KEPT_PREDICTORS, _KEPT_BYTES, Predictor.tensors)
        return kept[1]

    def __getstate__(self) -> dict[str, Any]:
        # Copying a Pyro autoguide damages the original, so a copy gets the draws that stand for it.
        return vars(self) | {"guide": self._sampler, "_kept": None}
