"""A model and a distribution over its latents, as a source of predictors."""

from collections.abc import Iterator
from typing import Any

import torch

from pyro_ops.data import Data
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution
from pyro_ops.guides import Guide, Point
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.paths.refinement import Refinement
from pyro_ops.posterior.snapshot import Snapshot
from pyro_ops.predictors import Adjustment, Predictor
from pyro_ops.predictors.memo import Memo
from pyro_ops.predictors.refined import movement, refined
from pyro_ops.predictors.unobserved import Unobserved

_KEPT_PREDICTORS, _KEPT_BYTES = 4, 2**28


class Predictors:
    """It keeps the latest few, since drawing takes longer than a small prediction.

    Any change to the model or the guide drops them.
    """

    def __init__(self, model: Surrogate, guide: Guide, refinement: Refinement | None = None) -> None:
        self.model, self.guide, self.refinement = model, guide, refinement
        self._kept: tuple[Snapshot, Memo[Predictor]] | None = None

    def get(
        self,
        draws: int,
        seed: int,
        adjustment: Adjustment | None = None,
        unobserved: Unobserved | None = None,
        draws_for_mean: int | None = None,
    ) -> Predictor:
        """A predictor with these draws.

        If they are too few to estimate their mean, `draws_for_mean` estimate it.
        """

        def drawn() -> Predictor:
            with plain_torch():
                predictor = self.guide.predictor(self.model, draws, torch.Generator().manual_seed(seed))
                if self.refinement:
                    bridging = None if isinstance(self.guide, Point) else seed
                    predictor = refined(predictor, self.refinement, bridging)
            predictor.adjustment, predictor.unobserved = adjustment, unobserved
            if adjustment and draws_for_mean and not predictor.exact_mean:
                predictor.centred_on = self.get(draws_for_mean, seed, adjustment, unobserved)
            return predictor

        kept = self._kept
        if kept is None or not kept[0].matches(self.model, self.guide):
            snapshot = Snapshot(self.model, self.guide)
            kept = self._kept = snapshot, Memo(_KEPT_PREDICTORS, _KEPT_BYTES, Predictor.tensors)
        return kept[1].get(drawn, (draws, seed, id(adjustment), id(unobserved)))

    def solver_cautions(self, finer: Predictor, seed: int, data: Data) -> Iterator[Caution]:
        """Warn if `finer`, which came from `get` with that seed, differs from the fitted solve."""
        if self.refinement:
            fitted = Predictors(self.model, self.guide).get(
                finer.draws, seed, finer.adjustment, finer.unobserved
            )
            yield from movement(fitted, finer, data)

    def move_to(self, device: torch.device) -> None:
        self.model.to(device)
        self.guide.to(device)
        self._kept = None  # frees the old device's memory at once

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}
