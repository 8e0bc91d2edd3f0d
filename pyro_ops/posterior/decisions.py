"""The questions that a posterior answers about the whole of its design space."""

from typing import Any

from pyro_ops.decisions import sensitivity, suggestion
from pyro_ops.decisions.space import DesignSpace
from pyro_ops.devices import plain_torch
from pyro_ops.errors import require_count
from pyro_ops.posterior.error_model import require_level
from pyro_ops.posterior.parts import Parts


class Decisions(Parts):
    """The methods of a `Posterior` that choose their own inputs."""

    @plain_torch()
    def sensitivity(
        self,
        reduce: str = "max",
        *,
        level: float = 0.95,
        runs: int = 1024,
        seed: int = 0,
        progress: bool = False,
    ) -> dict[str, Any]:
        """Sobol indices of the field's "max", "min" or "mean", for inputs uniform over the training ranges.

        "total" and "first" hold an index for each input, and "total_interval" and "first_interval" its
        limits at `level`, which include the surrogate's uncertainty. Those are of the first channel, and
        "channels" holds them for each. The model is evaluated `runs` × (inputs + 2) times.
        """
        self._require_regression("sensitivity", reduce)
        require_level(level)
        require_count(2**16, runs=runs)
        predictor, runs = (
            self.predictor(min(40, self.summary["draws"]), seed),
            max(2 ** (runs - 1).bit_length(), 8),
        )
        return sensitivity.sensitivity(predictor, self._design_space(), reduce, runs, level, seed, progress)

    @plain_torch()
    def suggest(self, count: int, candidates: Any = None, *, seed: int = 0, progress: bool = False) -> Any:
        """A pandas frame of the `count` runs that together would most reduce the uncertainty, the best first.

        They lie within the training ranges, or are rows of `candidates`, and none has been run already.
        """
        import pandas  # slow to import, and needed nowhere else here

        self._require_regression("suggest")
        require_count(suggestion.MAX_COUNT, count=count)
        space = self._design_space()
        if candidates is not None:
            candidates = self._asked(candidates, None).without_outputs()
            if candidates.coords is None and self.model.default_coords is None:
                candidates = candidates.replace(
                    coords=space.points, point_shape=(len(space.points),), implied_grid=False
                )
            candidates = self.model.conform(candidates)
        fields = suggestion.suggest(self.predictor(None, seed), space, count, candidates, seed, progress)
        return pandas.DataFrame(self.model.signature.input_table(fields))

    def _design_space(self) -> DesignSpace:
        """Every question about the whole space starts here, so this is where the fit's cautions recur."""
        self._repeat_cautions()
        return self.domain.space or DesignSpace.guessed(self.model)
