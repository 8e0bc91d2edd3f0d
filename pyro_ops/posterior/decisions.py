"""The questions that a posterior answers about the whole of its design space."""

from collections.abc import Mapping
from typing import Any

from pyro_ops.data import Data
from pyro_ops.decisions import sensitivity, suggestion
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import MAX_PARAMETERS, DesignSpace
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, require_count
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
        "channels" holds them for each. "dependence" lists what ties the inputs together in the runs, which
        the indices ignore. The model is evaluated `runs` × (inputs + 2) times. On a mesh of over 1,024
        points, it is evaluated at a sample of them and at the peaks of 64 pilot runs.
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
    def suggest(
        self,
        count: int,
        candidates: Any = None,
        *,
        steps: Mapping[str, float] | None = None,
        independent: bool = False,
        seed: int = 0,
        progress: bool = False,
    ) -> Any:
        """A pandas frame of the `count` runs that together would most reduce the uncertainty, the best first.

        None has been run already, and they avoid where runs failed. They are rows of `candidates`, or else
        lie within the training ranges, and keep the whole numbers, steps and relations that the runs so far
        have. The frame's `attrs["notes"]` says what was kept.

        Args:
            steps: the step of any input, by name, in place of the one that its runs show; 0 for any value.
            independent: vary each input by itself, whatever ties them together in the runs.
        """
        import pandas  # slow to import, and needed nowhere else here

        self._require_regression("suggest")
        require_count(suggestion.MAX_COUNT, count=count)
        space = self._design_space()
        if candidates is None:
            if not space.parameters:
                raise InputError(
                    f"the inputs are more than {MAX_PARAMETERS} numbers, so they are taken for functions,"
                    " which cannot be made up from their ranges; give some to choose from with --candidates"
                )
            if not isinstance(steps, Mapping | None):
                raise InputError(f'steps must map inputs to their steps, as in {{"bolts": 2}}, not {steps!r}')
            source: Region | Data = Region.of(
                self.model.signature.flat_inputs, space, steps or {}, independent
            )
        elif steps or independent:
            raise InputError("candidates are taken as they are, so leave out --step and --independent")
        else:
            candidates = self._asked(candidates, None).without_outputs()
            if candidates.coords is None and self.model.default_coords is None:
                candidates = candidates.replace(
                    coords=space.points, point_shape=(len(space.points),), implied_grid=False
                )
            source = self.model.conform(candidates)
        found = suggestion.suggest(self.predictor(None, seed), space, count, source, seed, progress)
        for caution in found.cautions:
            caution.warn()
        frame = pandas.DataFrame(found.columns)
        frame.attrs["notes"] = found.notes
        return frame

    def _design_space(self) -> DesignSpace:
        """Every question about the whole space starts here, so this is where the fit's cautions recur."""
        self._repeat_cautions()
        return self.domain.space or DesignSpace.guessed(self.model)
