"""What a `Posterior` is made of: its predictors, its error model and its domain."""

import copy
from collections.abc import Callable, Collection
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.reductions import REDUCTIONS
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, require_choice, require_count
from pyro_ops.guides import Draws, Guide
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior import cautions
from pyro_ops.posterior.domain import Domain
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.posterior.predictors import Predictors
from pyro_ops.predictors import Predictor

MAX_DRAWS = 100_000
_MIN_DRAWS = 16  # for a variance. With fewer, its own error would spoil the intervals


class Parts:
    """All the state of a `Posterior`. A stage of a fit gets a posterior with other parts from `with_parts`.

    Attributes:
        model, guide: ordinary Pyro callables, for `Predictive` or further training.
        losses: the objective at each step of SVI.
        summary: how the fit went, as plain JSON values.
        data: the training functions. They are not saved, so it is None after `load`.
        sample_stats: a Markov chain's statistics, each `(chains, draws)`.
    """

    def __init__(
        self,
        model: Surrogate,
        guide: Guide,
        novelty: Novelty,
        summary: dict[str, Any],
        data: Data | None = None,
    ) -> None:
        self.predictors, self.error_model, self.domain = (
            Predictors(model, guide),
            ErrorModel(),
            Domain(novelty),
        )
        self.guide: Callable[..., Any] = guide
        self.summary, self.data = summary, data
        self.losses: Float[np.ndarray, " steps"] = np.zeros(0)
        self.sample_stats: dict[str, Float[Tensor, "chains draws"]] = {}

    def with_parts(
        self,
        predictors: Predictors | None = None,
        error_model: ErrorModel | None = None,
        domain: Domain | None = None,
    ) -> Self:
        result = copy.copy(self)
        result.guide, result.summary = self.guide, dict(self.summary)
        result.predictors = predictors or self.predictors
        result.error_model, result.domain = error_model or self.error_model, domain or self.domain
        return result

    def for_reduction(self, how: str) -> "Parts":
        """The posterior whose model predicts that reduction of a whole run, for one that has several models.

        Any other than this one is a model of scalars, and is asked `without_points`.
        """
        return self

    @property
    def model(self) -> Surrogate:
        return self.predictors.model

    @property
    def chains(self) -> int:
        """How many Markov chains the draws come from; 0 for SVI."""
        return guide.chains if isinstance(guide := self.predictors.guide, Draws) else 0

    @plain_torch()
    def draw(self, draws: int | None = None, seed: int = 0) -> Latents:
        """The latents, each `(draws, *event)`. The same arguments always give the same values."""
        require_count(MAX_DRAWS, draws=draws)
        generator = torch.Generator().manual_seed(seed)
        with torch.no_grad():
            return self.predictors.guide.draw(draws or self.summary["draws"], generator)

    def predictor(
        self, draws: int | None = None, seed: int = 0, *, exactly: bool = False, calibrated: bool = True
    ) -> Predictor:
        """The model at those draws. Unless `exactly`, a regression gets enough of them for a variance."""
        require_count(MAX_DRAWS, draws=draws)
        usual = self.summary["draws"]
        draws, enough = draws or usual, 1 if self.model.classes else min(_MIN_DRAWS, usual)
        return self.predictors.get(
            draws if exactly else max(draws, enough),
            seed,
            self.error_model.adjustment_for(calibrated),
            self.domain.unobserved,
            draws_for_mean=usual if exactly and draws < enough else None,
        )

    def _repeat_cautions(self, exempt: Collection[str] = cautions.OF_READING) -> None:
        for caution in cautions.of_fit(self.summary):
            if caution.kind not in exempt:
                caution.warn()

    def _warn_of_unobserved(self, data: Data, consequence: str) -> None:
        if self.domain.unobserved:
            for caution in self.domain.unobserved.cautions(self.model, data, consequence):
                caution.warn()

    def _asked(self, inputs: Any, coords: Any) -> Data:
        if not isinstance(inputs, Data):
            return Data(inputs, coords, missing_sensors=self.model.signature.missing_sensors)
        return inputs if coords is None else self.model.signature.restore(inputs).at(coords)

    def _require_regression(self, what: str, reduce: str = "max") -> None:
        if self.model.classes:
            raise InputError(f"{what} is for a regression, and this model is a classifier")
        require_choice(REDUCTIONS, reduce=reduce)

    def __getstate__(self) -> dict[str, Any]:
        # Copying a Pyro autoguide damages the original, so a copy gets the draws that stand for it.
        return vars(self) | {"guide": self.predictors.guide}
