"""What the training data covered. The names, units and transforms are in the model's `Signature`."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.history import History
from pyro_ops.decisions.space import DesignSpace
from pyro_ops.errors import Caution
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior import cautions
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.predictors.unobserved import Unobserved

_PARTS: dict[str, Any] = {
    "novelty": Novelty,
    "space": DesignSpace,
    "unobserved": Unobserved,
    "simulated": History,
}


@dataclass(frozen=True)
class Domain:
    novelty: Novelty
    space: DesignSpace | None = None  # a classifier has none
    unobserved: Unobserved | None = None
    simulated: History | None = None

    @classmethod
    def of(cls, model: Surrogate, data: Data) -> "Domain":
        if model.classes:
            return cls(Novelty.of(model, data))
        space, simulated = DesignSpace.of(model, data), History.of(model, data, data)
        return cls(Novelty.of(model, data), space, Unobserved.of(model, data), simulated)

    def cautions(
        self, model: Surrogate, data: Data, novelty: Float[Tensor, " functions"]
    ) -> Iterator[Caution]:
        """Warnings of each way in which `data` lies outside what training covered."""
        yield from cautions.of_inputs(novelty)
        yield from cautions.of_ranges(model, data, self.novelty)
        if not model.classes:
            yield from cautions.of_points(model, data)

    def sections(self) -> dict[str, dict[str, Tensor]]:
        """As a model file holds it."""
        parts = {name: part for name in _PARTS if (part := getattr(self, name))}
        return {
            name: {own.name: getattr(part, own.name) for own in fields(part)} for name, part in parts.items()
        }

    @classmethod
    def from_sections(cls, sections: dict[str, dict[str, Tensor]]) -> "Domain":
        return cls(**{name: build(**sections[name]) for name, build in _PARTS.items() if name in sections})
