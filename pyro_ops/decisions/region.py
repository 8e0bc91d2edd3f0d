"""The runs that can be made: each input's values, and what ties the inputs together.

All of it is inferred afresh from the runs that succeeded, so a model file need hold only those.

A linear relation, a product of powers or a sum of squares is kept even if the runs were rounded. It gets the
shortest coefficients that the rounding allows, so fractions sum to exactly 1. Scatter beyond the rounding,
such as a thin wall between two radii, is kept too. A smooth function is a polynomial of up to three inputs:
triples are tried in a design of up to 11 inputs, and pairs in one of up to 20.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
from jaxtyping import Bool

from pyro_ops.data.columns import Columns
from pyro_ops.decisions import relations
from pyro_ops.decisions.bounds import Bounds
from pyro_ops.decisions.curves import Curve, sampled_curves
from pyro_ops.decisions.digits import as_written, is_whole, to_digits
from pyro_ops.decisions.inequalities import Inequality, inequalities
from pyro_ops.decisions.regression import has_many_levels
from pyro_ops.decisions.relations import Formula, Lookup
from pyro_ops.decisions.space import DesignSpace
from pyro_ops.decisions.values import Table, Values, inferred, is_balanced, is_crossed
from pyro_ops.errors import InputError, few, printable

_MAX_RUNS = 256  # in which relations are looked for
_SHUFFLED, _SWEEPS = 4096, 8


@dataclass
class Region:
    values: list[Values]
    runs: Table
    on_grid: list[int] = field(default_factory=list)  # inputs whose levels were taken for a designer's choice
    curves: list[Curve] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)
    inequalities: list[Inequality] = field(default_factory=list)
    correlated: list[tuple[int, ...]] = field(default_factory=list)  # too loosely for a formula to keep
    bounds: Bounds = field(default_factory=Bounds)

    @classmethod
    def of(
        cls, columns: Columns, space: DesignSpace, steps: Mapping[str, float], independent: bool = False
    ) -> "Region":
        """`steps` and `independent` are the user's word, which overrules the runs."""
        ranges = [as_written(ends) for ends in space.ranges.double().numpy().T]
        values = [Values(column, *ends.tolist()) for column, ends in zip(columns, ranges, strict=True)]
        if space.succeeded is None:
            region = cls(values, np.zeros((0, len(columns))))
            for place, levels in enumerate(() if space.levels is None else space.levels.T):
                values[place] = replace(values[place], levels=tuple(levels[~levels.isnan()].tolist()))
            region._overrule(steps)
            return region
        runs = np.stack([as_written(own) for own in space.succeeded.numpy().T], 1)
        region = cls(values, runs)
        for place, own in enumerate(runs.T):
            # The ends are taken from the runs where they are there, so that the two are rounded alike.
            low, high = (
                float(near if math.isclose(near, end, rel_tol=1e-6) else end)
                for near, end in zip((own.min(), own.max()), ranges[place], strict=True)
            )
            levels = tuple(np.unique(own).tolist()) if columns[place].categories else ()
            values[place] = Values(columns[place], low, high, levels=levels)
        if not independent:
            region.curves = sampled_curves(runs, region._free_numbers, columns)
            stepped = {region._place(name) for name, step in steps.items() if step}
            region.formulas = relations.formulas(runs[:_MAX_RUNS], region._free_numbers, stepped)
        failed = runs[:0] if space.failed is None else space.failed.numpy()
        region._infer_values(steps, independent, np.concatenate([space.succeeded.numpy(), failed]))
        if not independent:
            region._infer_loose_ties()
        return region

    @property
    def names(self) -> list[str]:
        return [printable(own.column.name) for own in self.values]

    @property
    def _free(self) -> list[int]:
        """The inputs that vary, and are drawn one by one."""
        tied = {place for curve in self.curves for place in curve.places}
        tied |= {each.target for each in self.formulas} | {each.target for each in self.lookups}
        return [place for place, own in enumerate(self.runs.T) if place not in tied and np.ptp(own) > 0]

    @property
    def _free_numbers(self) -> list[int]:
        return [place for place in self._free if not self.values[place].column.categories]

    def _infer_values(self, steps: Mapping[str, float], independent: bool, attempted: Table) -> None:
        runs, values, fixes = self.runs, self.values, relations.fixes(self.runs)
        free, numbers = self._free, self._free_numbers
        samples = [place for curve in self.curves for place in curve.places]
        balanced = is_balanced(attempted[:, numbers])
        for place in numbers:
            others = [other for other in free + samples if other != place and not fixes[place, other]]
            values[place], on_grid = inferred(
                values[place], runs[:, place], runs[:, others], runs[:, numbers], balanced
            )
            self.on_grid += [place] * on_grid
        for place in samples:
            values[place] = replace(values[place], step=float(is_whole(runs[:, place])))
        self._overrule(steps)
        for formula in self.formulas:
            own, sources = values[formula.target], [values[place] for place in formula.sources]
            # A product of continuous inputs may have been rounded, but rounding would break a sum.
            rounded = formula.error > 1e-9 * abs(own.high) and (
                formula.scale != "plain" or formula.degree > 1
            )
            rounded |= all(source.whole for source in sources)
            if own.count == math.inf and rounded and is_whole(runs[:, formula.target]):
                values[formula.target] = replace(own, step=1.0)
        self._overrule(steps)
        # A lookup needs a source that takes no new values. Categories go first, as the likeliest causes.
        for source in sorted(free, key=lambda place: place in numbers) if not independent else ():
            if source in self._free and values[source].count == len(np.unique(runs[:, source])):
                for target in (place for place in self._free if fixes[source, place]):
                    self.lookups.insert(0, Lookup.of(runs, target, source))
                    values[target] = replace(
                        values[target], levels=tuple(np.unique(runs[:, target]).tolist())
                    )

    def _place(self, name: str) -> int:
        """A unit may be left off the name."""
        numbers = {place: own.column for place, own in enumerate(self.values) if not own.column.categories}
        places = {column.bare_name: place for place, column in numbers.items()}
        places |= {column.name: place for place, column in numbers.items()}
        if name not in places:
            known = few((column.name for column in numbers.values()), 30) or "none"
            raise InputError(
                f"a step is given for {printable(str(name))}, but the numeric inputs are {known}"
            )
        return places[name]

    def _overrule(self, steps: Mapping[str, float]) -> None:
        for name, step in steps.items():
            if not (isinstance(step, Real) and 0 <= step < math.inf):
                raise InputError(
                    f"the step of {name} must be a number above 0, or 0 for any value, not {step!r}"
                )
            place = self._place(name)
            self.values[place] = self.values[place].in_steps(float(step), self.runs[:, place])
            self.on_grid = [other for other in self.on_grid if other != place]

    def within(self, bounds: Bounds) -> "Region":
        """With the user's bounds in place of the runs' ranges."""
        values = list(self.values)
        for place, (low, high) in bounds.ends.items():
            own = values[place]
            if own.low == own.high and (low, high) != (own.low, own.high):
                raise InputError(
                    f"{self.names[place]} is {own.low:g} in every run, so the model knows nothing of its"
                    " effect; add runs that vary it"
                )
            values[place] = own.between(low, high)
        return replace(self, values=values, bounds=bounds)

    def _infer_loose_ties(self) -> None:
        runs, numbers, random = self.runs, self._free_numbers, np.random.default_rng(0)
        scattered = [
            place
            for place in numbers
            if has_many_levels(runs[:, place]) and not is_crossed(runs[:, place], np.delete(runs, place, 1))
        ]
        if len(scattered) > 1:
            shuffled = runs[random.integers(len(runs), size=_SHUFFLED)]
            shuffled[:, scattered] = random.permuted(shuffled[:, scattered], axis=0)
            completed, possible = self._completed(shuffled)
            self.inequalities = inequalities(runs, scattered, completed[possible])
        explained = [{formula.target, *formula.sources} for formula in self.formulas]
        groups = relations.strongly_dependent(runs[:_MAX_RUNS], numbers)
        self.correlated = [group for group in groups if not any({*group} <= each for each in explained)]

    def independent_runs(self, unit: Table) -> Table:
        """The runs at points of the unit cube, with no regard to what ties the inputs together."""
        return np.stack([own.at(along) for own, along in zip(self.values, unit.T, strict=True)], 1)

    def _completed(self, drawn: Table) -> tuple[Table, Bool[np.ndarray, " runs"]]:
        """With the inputs that follow from others filled in, and whether each run is then possible."""
        table, possible = drawn.copy(), np.ones(len(drawn), dtype=bool)
        for lookup in self.lookups:
            table[:, lookup.target] = lookup(table)
        for formula in self.formulas:
            own = self.values[formula.target]
            width = (own.high - own.low) or 1.0
            exact = formula(table, (drawn[:, formula.target] - own.low) / width)
            nearest = exact.clip(own.low, own.high) if own.count == math.inf else own.nearest(exact)
            possible &= np.abs(nearest - exact) <= 1e-9 * width + min(formula.error, own.step / 2)
            table[:, formula.target] = np.nan_to_num(nearest, nan=own.low)
        for inequality in self.inequalities:
            possible &= inequality.holds(table)
        return table, possible & self.bounds.hold(table)

    def possible_runs(
        self, unit: Table, random: np.random.Generator
    ) -> tuple[Table, Bool[np.ndarray, " runs"]]:
        """A run for each point of the unit cube, and whether it is possible, as nearly all are."""
        drawn = self.independent_runs(unit)
        for curve in self.curves:
            for place, samples in zip(curve.places, curve.draw(len(unit), random).T, strict=True):
                own = self.values[place]
                drawn[:, place] = own.nearest(samples) if own.step else to_digits(samples, 10)
        if (impossible := ~self._completed(drawn)[1]).any() and len(self.runs):
            drawn[impossible] = self._walked(drawn, impossible, random)
        return self._tidied(drawn)

    def nearest_runs(self, table: Table) -> tuple[Table, Bool[np.ndarray, " runs"]]:
        """A run near each row of any numbers, and whether it is possible. Curves are taken as they are."""
        return self._tidied(
            np.stack([own.nearest(x) for own, x in zip(self.values, table.T, strict=True)], 1)
        )

    def _tidied(self, drawn: Table) -> tuple[Table, Bool[np.ndarray, " runs"]]:
        table, possible = self._completed(drawn)
        for formula in self.formulas:
            table[:, formula.target] = to_digits(table[:, formula.target], 12)
        return table, possible

    def _walked(self, drawn: Table, wanted: Bool[np.ndarray, " runs"], random: np.random.Generator) -> Table:
        """Metropolis steps from runs that were made, one input at a time, with proposals from `drawn`.

        Rejection alone would not do: among twenty independent fractions, hardly any set sums to 1.
        """
        current, movable = drawn[wanted], self._free + [formula.target for formula in self.formulas]
        current[:, movable] = self.runs[random.integers(len(self.runs), size=len(current))][:, movable]
        for place in self._free:  # the user's step or bounds may not reach the runs
            if self.values[place].count < math.inf or place in self.bounds.ends:
                current[:, place] = self.values[place].nearest(current[:, place])
        for place in movable * _SWEEPS:
            proposed = current.copy()
            proposed[:, place] = random.choice(drawn[:, place], len(current))
            accepted = self._completed(proposed)[1]
            current[accepted] = proposed[accepted]
        return current

    def ties(self) -> list[str]:
        """What `possible_runs` keeps between inputs, in words."""
        parts = (self.curves, self.lookups, self.formulas, self.inequalities)
        return [tie.describe(self.names) for part in parts for tie in part]

    def loose_ties(self) -> list[str]:
        return [f"{few(self.names[place] for place in group)} vary together" for group in self.correlated]

    def notes(self) -> Iterator[str]:
        """What was assumed, and how to say otherwise."""
        names, looked_up, kept = (
            self.names,
            {lookup.target for lookup in self.lookups},
            dict[str, list[str]](),
        )
        for place, own in enumerate(self.values):
            if 1 < own.count < math.inf and not own.column.categories and place not in looked_up:
                kept.setdefault(str(own), []).append(names[place])
        if kept:
            listed = "; ".join(f"{few(those)} {how}" for how, those in kept.items())
            yield f"Kept {listed}. --step NAME=0 allows any value, and --step NAME=SIZE sets a step."
        between = [
            names[place]
            for place in self.on_grid
            if place not in looked_up and self.values[place].count > len(np.unique(self.runs[:, place]))
        ]
        if between:
            yield (
                f"The levels of {few(between)} look like a grid's, so new runs may lie between them. If they"
                " cannot, give --step NAME=SIZE."
            )
        if not len(self.runs):
            yield "This model file is too old to hold its runs' values, relations and failures; fit again."
        if ties := self.ties():
            yield f"Kept {'; '.join(ties)}. --independent lets each input vary by itself."
