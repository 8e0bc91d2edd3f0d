"""What the stages of a fit hand on to one another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from pyro_ops.data import Data, Stream
from pyro_ops.errors import Caution
from pyro_ops.fitting.holdout import Split
from pyro_ops.models import Surrogate
from pyro_ops.models.schedule import Schedule
from pyro_ops.physics import Residual
from pyro_ops.posterior import Posterior
from pyro_ops.predictors import Adjustment
from pyro_ops.training.loop import Run

_MIN_PASSES = 3  # over a stream


@dataclass(frozen=True)
class Request:
    """What the user asked of `fit`, checked."""

    guide: str | Callable[..., Any]
    alpha: float | None  # None: choose it
    schedule: dict[str, Any]  # the fields of `Schedule` that were given
    max_seconds: float | None
    validation: float | Data | None
    calibrate: bool
    split_seed: int
    start: Posterior | None = None
    stream: Stream | None = None  # whose sample the stages are given as the data
    residuals: tuple[Residual, ...] = ()

    def gives(self, option: str) -> bool:
        """Whether the user gave this option, which is named as in `fit`."""
        name = "rate" if option == "learning_rate" else option
        return self.schedule.get(name, getattr(self, name, None)) is not None


@dataclass(frozen=True)
class FitState:
    request: Request
    run: Run
    model: Surrogate
    split: Split  # at first, every function is a training one
    guide: Any = None
    learned_part: Data | None = None  # of the training inputs, if the curvature is to see no more of them
    losses: Float[np.ndarray, " steps"] = field(default_factory=lambda: np.zeros(0))
    adjustment: Adjustment | None = None  # the error model, before calibration
    posterior: Posterior | None = None
    summary: dict[str, Any] = field(default_factory=dict)  # what the stages chose, as JSON values
    cautions: tuple[Caution, ...] = ()

    @property
    def schedule(self) -> Schedule:
        schedule = self.model.schedule(self.split.train)
        for term in self.model.terms:
            schedule = term.schedule(schedule, self.split.train)
        if stream := self.request.stream:
            batch = min(self.request.schedule.get("batch", schedule.batch) or stream.buffer, stream.buffer)
            schedule = replace(schedule, steps=max(schedule.steps, _MIN_PASSES * len(stream) // batch))
        return replace(schedule, **self.request.schedule)

    @property
    def streamed(self) -> Stream | None:
        """A stream's training functions: all but those of its sample that the split has set aside."""
        stream, trained = self.request.stream, self.split.train.ids
        return stream and stream.without(np.setdiff1d(stream.sample.ids, trained))  # type: ignore[arg-type]

    @property
    def trained_functions(self) -> int:
        return len(self.streamed or self.split.train)

    @property
    def alpha(self) -> float:
        """The α that was chosen or given, or 1 until then."""
        return self.summary.get("alpha", self.request.alpha or 1.0)

    def seconds(self, share: float) -> float | None:
        return self.request.max_seconds and share * self.request.max_seconds

    def through(self, stages: Iterable["Stage"]) -> "FitState":
        state = self
        for stage in stages:
            state = stage(state)
            state.run.threads.follow_load()
        return state

    def but(self, **changes: Any) -> "FitState":
        return replace(self, **changes)

    def noting(self, **choices: Any) -> "FitState":
        return replace(self, summary=self.summary | choices)

    def ignoring(self, reason: str, *options: str) -> "FitState":
        """Note those of `fit`'s options that were given, since they have no effect."""
        ignored = {option: reason for option in options if self.request.gives(option)}
        return self.noting(ignored=self.summary.get("ignored", {}) | ignored) if ignored else self

    def with_cautions(self, *cautions: Caution) -> "FitState":
        return replace(self, cautions=self.cautions + cautions)


Stage = Callable[[FitState], FitState]
