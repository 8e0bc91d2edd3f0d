"""The questions that a posterior answers about the whole of its design space."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyro_ops.data import Data
from pyro_ops.decisions import sensitivity, suggestion
from pyro_ops.decisions.best import best
from pyro_ops.decisions.bounds import Bounds
from pyro_ops.decisions.goal import Goal
from pyro_ops.decisions.optimising import Optimisation
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import MAX_PARAMETERS, DesignSpace
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, require_count
from pyro_ops.posterior.calibration import LEVEL
from pyro_ops.posterior.error_model import require_level
from pyro_ops.posterior.forecasts import Forecasts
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
        minimise: str | None = None,
        maximise: str | None = None,
        limits: Sequence[str] = (),
        reduce: str | None = None,
        bounds: Mapping[str, Any] | None = None,
        steps: Mapping[str, float] | None = None,
        independent: bool = False,
        costs: Mapping[Any, float] | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> Any:
        """A pandas frame of `count` runs to simulate next, the most useful first.

        With `minimise` or `maximise`, they have the most expected improvement on the best run that meets the
        `limits`. Otherwise they would together most reduce the uncertainty.

        None has been run already, and they avoid where runs failed. They are rows of `candidates`, or else
        lie within the training ranges, and keep the whole numbers, steps and relations that the runs so far
        have. The frame's `attrs["notes"]` says what was kept.

        Args:
            minimise, maximise: the name of a result or of an input. A field's may be written "mean(T)".
            limits: each a name, <= or >=, and a number, as in "stress<=200".
            reduce: "max", "min" or "mean" of every field that is named alone. By default, its worst point.
            bounds: `(low, high)` for any input, in place of its training range; or one value to hold it at.
            steps: the step of any input, by name, in place of the one that its runs show; 0 for any value.
            independent: vary each input by itself, whatever ties them together in the runs.
            costs: of a run at each level of fidelity. With them, each run's level is chosen too.
        """
        import pandas  # slow to import, and needed nowhere else here

        self._require_regression("suggest", reduce or "max")
        if costs is not None:
            raise InputError(
                "--cost chooses among levels of fidelity, and this model has one; fit with --fidelity"
            )
        require_count(suggestion.MAX_COUNT, count=count)
        space = self._design_space()
        source = self._source(space, candidates, bounds, steps, independent)
        if (minimise, maximise, reduce) == (None, None, None) and not limits:
            found = suggestion.suggest(self.predictor(None, seed), space, count, source, seed, progress)
        else:
            goal = Goal.of(self.model.signature, minimise, maximise, limits, reduce)
            problem = Forecasts(self, goal, LEVEL, seed, joint=True).problem(space, source)
            found = problem.suggestions(count, seed, progress)
        for caution in found.cautions:
            caution.warn()
        frame = pandas.DataFrame(found.columns)
        frame.attrs["notes"] = found.notes
        return frame

    @plain_torch()
    def best(
        self,
        candidates: Any = None,
        *,
        minimise: str | None = None,
        maximise: str | None = None,
        limits: Sequence[str] = (),
        reduce: str | None = None,
        level: float = 0.95,
        bounds: Mapping[str, Any] | None = None,
        steps: Mapping[str, float] | None = None,
        independent: bool = False,
        seed: int = 0,
        progress: bool = False,
    ) -> dict[str, Any]:
        """The best design that is predicted safe at `level`, and the best run that met the limits.

        The arguments are those of `suggest`. The result holds plain JSON values. "predicted" and "simulated"
        are each None, or hold "inputs" and "results" by name. A predicted result has a "mean", a "lower" and
        an "upper". Unless it is "already_run", the predicted design needs a confirming run, as "notes" says.
        The simulated one has its "index" in the data, and one of the `candidates` its row as "candidate".
        """
        problem = self.optimisation(
            candidates, minimise, maximise, limits, reduce, level, bounds, steps, independent, seed
        )
        answer, design = best(problem, level, seed, progress)
        if design:
            for caution in self.domain.cautions(self.model, design, self.domain.novelty(self.model, design)):
                caution.warn()
        return answer

    def optimisation(
        self,
        candidates: Any = None,
        minimise: str | None = None,
        maximise: str | None = None,
        limits: Sequence[str] = (),
        reduce: str | None = None,
        level: float = LEVEL,
        bounds: Mapping[str, Any] | None = None,
        steps: Mapping[str, float] | None = None,
        independent: bool = False,
        seed: int = 0,
    ) -> Optimisation:
        self._require_regression("best", reduce or "max")
        require_level(level)
        space, goal = self._design_space(), Goal.of(self.model.signature, minimise, maximise, limits, reduce)
        source = self._source(space, candidates, bounds, steps, independent)
        return Forecasts(self, goal, level, seed, joint=False).problem(space, source)

    def _source(
        self,
        space: DesignSpace,
        candidates: Any,
        bounds: Mapping[str, Any] | None,
        steps: Mapping[str, float] | None,
        independent: bool,
    ) -> Region | Data:
        """The runs to choose from."""
        if candidates is None:
            if not space.parameters:
                raise InputError(
                    f"the inputs are more than {MAX_PARAMETERS} numbers, so they are taken for functions,"
                    " which cannot be made up from their ranges; give some to choose from with --candidates"
                )
            if not isinstance(steps, Mapping | None):
                raise InputError(f'steps must map inputs to their steps, as in {{"bolts": 2}}, not {steps!r}')
            columns = self.model.signature.flat_inputs
            return Region.of(columns, space, steps or {}, independent).within(Bounds.of(columns, bounds))
        if steps or independent or bounds:
            raise InputError(
                "candidates are taken as they are, so leave out --bounds, --step and --independent"
            )
        candidates = self._asked(candidates, None).without_outputs()
        if candidates.coords is None and self.model.default_coords is None:
            candidates = candidates.replace(
                coords=space.points, point_shape=(len(space.points),), implied_grid=False
            )
        return self.model.conform(candidates)

    def _design_space(self) -> DesignSpace:
        """Every question about the whole space starts here, so this is where the fit's cautions recur."""
        self._repeat_cautions()
        return self.domain.space or DesignSpace.guessed(self.model)
