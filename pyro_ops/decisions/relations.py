"""Inputs that follow from others in every run: by a sum, a power law, a smooth function, or a lookup."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from pyro_ops.decisions import regression
from pyro_ops.decisions.digits import is_whole, rounding_errors, shortest_between
from pyro_ops.decisions.regression import FALSE_ALARM, Fit, monomials
from pyro_ops.decisions.values import Samples, Table

_FOLLOWS, _STRONG = 0.01, 0.5  # the most of its variance that the other inputs may leave unexplained
_STANDARD_ERRORS = 4  # how far a coefficient may move to become a round number
_LARGEST_COUNT = 1000  # whole numbers that span more, as Reynolds numbers do, were probably rounded
TOTALS = (1, 100)  # of fractions and of percentages
_ROUNDED_TOTAL = 0.011  # three fractions that were rounded to two places may miss theirs by 0.01
# Products and ratios are linear in the logarithms, and lengths and unit vectors in the squares.
_SCALES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "plain": np.asarray,
    "log": np.log,
    "square": np.square,
}


@dataclass(frozen=True)
class Formula:
    """On its `scale`, the target is a polynomial of (sources − centres) / spreads."""

    target: int
    sources: tuple[int, ...]
    scale: str
    degree: int
    coefficients: Float[np.ndarray, " terms"]
    centres: Float[np.ndarray, " sources"] | float = 0.0
    spreads: Float[np.ndarray, " sources"] | float = 1.0
    scatter: tuple[float, float] = (0.0, 0.0)  # of the runs about it, on its scale, if that is not rounding
    error: float = 0.0  # the largest in any run, in the target's units

    def on_scale(self, table: Table) -> Samples:
        sources = (_SCALES[self.scale](table[:, self.sources]) - self.centres) / self.spreads
        return monomials(sources, self.degree) @ self.coefficients

    def __call__(self, table: Table, along: Samples | float = 0.5) -> Samples:
        """`along` places each run within the scatter. A square root takes the sign that `table` has."""
        value = self.on_scale(table) + self.scatter[0] + along * (self.scatter[1] - self.scatter[0])
        with np.errstate(invalid="ignore", over="ignore"):
            if self.scale == "square":
                return np.copysign(np.sqrt(value), table[:, self.target])
            return np.exp(value) if self.scale == "log" else value

    def describe(self, names: Sequence[str]) -> str:
        target, sources = names[self.target], [names[place] for place in self.sources]
        within = f" to about {self.error:.2g}" * any(self.scatter)
        if self.degree > 1:
            return f"{target} as a smooth function of {', '.join(sources)}{within}"
        constant, *slopes = self.coefficients.tolist()
        pairs = list(zip(slopes, sources, strict=True))
        if self.scale == "log":
            factors = [f"{'×/'[a < 0]} {name}{f'^{abs(a):.6g}' * (abs(a) != 1)}" for a, name in pairs]
            return f"{target} = {f'{math.exp(constant):.6g} ' + ' '.join(factors)}{within}".replace(
                "= 1 ×", "="
            )
        power = "^2" * (self.scale == "square")
        terms = [f"{'+-'[a < 0]} {f'{abs(a):.6g} × ' * (abs(a) != 1)}{name}{power}" for a, name in pairs]
        side = " ".join([f"{constant:.6g}"] * bool(constant) + terms).removeprefix("+ ")
        return f"{target}{power} = {side}{within}"


@dataclass(frozen=True)
class Lookup:
    """The target has one value for each of the source's, as a density has for each material."""

    target: int
    source: int
    pairs: Float[np.ndarray, "levels 2"]

    @classmethod
    def of(cls, table: Table, target: int, source: int) -> "Lookup":
        return cls(target, source, np.unique(table[:, [source, target]], axis=0))

    def __call__(self, table: Table) -> Samples:
        return self.pairs[np.abs(table[:, [self.source]] - self.pairs[:, 0]).argmin(1), 1]

    def describe(self, names: Sequence[str]) -> str:
        return f"{names[self.target]} as {names[self.source]} fixes it"


def fixes(table: Table) -> Bool[np.ndarray, "sources targets"]:
    """Where runs that share one input's value always share another's, and too many do for chance."""
    runs, inputs = table.shape
    agreements = np.array([regression.agreement(own) for own in table.T])
    found = np.zeros((inputs, inputs), dtype=bool)
    for source, own in enumerate(table.T):
        _, first, level = np.unique(own, return_index=True, return_inverse=True)
        unlikely = agreements ** (runs - len(first)) < FALSE_ALARM / inputs**2
        found[source] = (table == table[first[level]]).all(0) & unlikely & (2 * len(first) <= runs)
    return found & ~np.eye(inputs, dtype=bool)


def _round_coefficients(sources: Table, target: Samples, scale: str) -> Float[np.ndarray, " terms"]:
    """Least squares, with each coefficient in turn made as short as its standard error allows.

    So fractions that were rounded to two places still sum to exactly 1, not to 0.998.
    """
    slopes, floor = [], 1e-13 * np.abs(target).max()
    for place, own in enumerate(sources.T):
        rest = sources[:, place:] - sources[:, place:].mean(0)
        inverse = np.linalg.pinv(rest / rest.std(0)) / rest.std(0)[:, None]
        fitted = inverse @ (target - target.mean())
        spread = max(np.std(target - rest @ fitted, ddof=rest.shape[1] + 1), floor)
        margin = _STANDARD_ERRORS * spread * np.linalg.norm(inverse[0])
        slopes.append(shortest_between(fitted[0] - margin, fitted[0] + margin))
        target = target - slopes[-1] * own
    margin = _STANDARD_ERRORS * max(target.std() / len(target) ** 0.5, floor)
    ends = target.mean() + np.array([-margin, margin])
    if scale == "log" and np.abs(ends).max() < 700:
        return np.array([math.log(shortest_between(*np.exp(ends))), *slopes])
    return np.array([shortest_between(*ends), *slopes])


def _formula(table: Table, fit: Fit, scale: str) -> Formula:
    sources, target = _SCALES[scale](table[:, fit.sources]), _SCALES[scale](table[:, fit.target])
    if fit.degree == 1:
        formula = Formula(fit.target, fit.sources, scale, 1, _round_coefficients(sources, target, scale))
    else:
        coefficients = np.linalg.lstsq(monomials(regression.standardised(sources), fit.degree), target)[0]
        formula = Formula(
            fit.target, fit.sources, scale, fit.degree, coefficients, sources.mean(0), sources.std(0)
        )
    fitted, rounding = formula.on_scale(table), np.zeros(len(table))
    for place in (fit.target, *fit.sources):
        moved = table.copy()
        moved[:, place] += np.copysign(rounding_errors(table[:, place]), table[:, place])
        rounding += np.abs(formula.on_scale(moved) - fitted + target - _SCALES[scale](moved[:, fit.target]))
    residuals = target - fitted
    formula = replace(
        formula, error=float(np.nan_to_num(np.abs(formula(table) - table[:, fit.target])).max())
    )
    if (np.abs(residuals) <= 1.5 * rounding).all():
        return formula
    # An outer radius follows the inner one closely, yet the wall between them is an input of the design.
    return replace(formula, scatter=(float(residuals.min()), float(residuals.max())))


def _solved_for_freest(table: Table, scaled: Table, fit: Fit, stepped: list[bool]) -> Fit:
    """A linear relation is solved for the input that can best take up the others' changes."""
    members, standard = (fit.target, *fit.sources), regression.standardised(scaled)
    weights = [1, *np.abs(np.linalg.lstsq(standard[:, fit.sources], standard[:, fit.target])[0])]
    levels = [len(np.unique(table[:, place])) for place in members]

    def freedom(member: int) -> tuple[int, ...]:
        own, weight = table[:, members[member]], weights[member] / max(weights)
        counted = stepped[members[member]] or (is_whole(own) and np.ptp(own) < _LARGEST_COUNT)
        # Of those that could, the last is taken, since that is where people put a derived column.
        return weight > 0.1, levels[member] >= 0.75 * max(levels), not counted, weight > 0.7, members[member]

    target = members[max(range(len(members)), key=freedom)]
    return fit._replace(target=target, sources=tuple(sorted({*members} - {target})))


class _Search:
    """The fits on one scale, among the inputs that it suits."""

    def __init__(self, table: Table, places: list[int], scale: str) -> None:
        suits = {
            "plain": lambda own: True,
            "log": lambda own: own.min() > 0,
            "square": lambda own: regression.has_many_levels(np.abs(own)),
        }[scale]
        self.scale, self.places = scale, [place for place in places if suits(table[:, place])]
        self.table = table[:, self.places]
        self.scaled, self.free = _SCALES[scale](self.table), list(range(len(self.places)))
        self.fits = [fit for target in self.free if (fit := self._linear(target))]
        if scale != "square" and len(self.places) > 1:
            self.fits += regression.polynomial_fits(self.scaled, _FOLLOWS)

    def _linear(self, target: int) -> Fit | None:
        return regression.linear_fit(self.scaled, target, [place for place in self.free if place != target])

    def _is_mixture(self, fit: Fit) -> bool:
        """Simplex designs and indicators have few distinct runs, but a total of 1 or 100 is not luck."""
        if self.scale != "plain" or fit.degree > 1 or len(fit.sources) < 2:
            return False
        totals = self.table[:, [fit.target, *fit.sources]].sum(1)
        exact = any(np.allclose(totals, total, rtol=_ROUNDED_TOTAL) for total in TOTALS)
        return exact and fit.log_chance < math.log(FALSE_ALARM)

    def best(self, stepped: set[int]) -> Fit | None:
        """Numbered as the whole table's inputs are."""
        convincing = regression.convincing(self.scaled, self.fits, _FOLLOWS)
        first = next(
            (fit for fit in convincing if not regression.could_be_coincidence(self.table, fit)), None
        )
        if (fit := min(filter(None, [first, *filter(self._is_mixture, self.fits)]), default=None)) is None:
            return None
        if fit.degree == 1:
            fit = _solved_for_freest(
                self.table, self.scaled, fit, [place in stepped for place in self.places]
            )
        sources = tuple(self.places[place] for place in fit.sources)
        return fit._replace(target=self.places[fit.target], sources=sources)

    def remove(self, place: int) -> None:
        if place in self.places:
            self.free.remove(own := self.places.index(place))
            fits = [fit for fit in self.fits if fit.target != own]
            again = [self._linear(fit.target) for fit in fits if own in fit.sources and fit.degree == 1]
            self.fits = [fit for fit in fits if own not in fit.sources] + [fit for fit in again if fit]


def formulas(table: Table, places: list[int], stepped: set[int]) -> list[Formula]:
    """Among the inputs at `places`, in the order in which they can be evaluated. Those in `stepped` move in
    steps, so another input is solved for where one can be."""
    searches, found = [_Search(table, places, scale) for scale in _SCALES], []
    while fits := [(fit, search.scale) for search in searches if (fit := search.best(stepped))]:
        # Of equally exact fits, as the three of b = 2a are, the first scale's is taken.
        least = min(fit.log_chance for fit, _ in fits)
        found.append(_formula(table, *next(each for each in fits if each[0].log_chance <= 0.99 * least)))
        for search in searches:
            search.remove(found[-1].target)
    return found[::-1]


def strongly_dependent(table: Table, places: list[int]) -> Iterator[tuple[int, ...]]:
    """Sets of inputs of which one is mostly predicted by the rest. Ranks keep heavy tails from faking it."""
    if len(places) < 2:
        return
    ranks, every = stats.rankdata(table[:, places], axis=0), range(len(places))
    scores, ranks = stats.norm.ppf(ranks / (len(table) + 1)), np.floor(ranks)
    linear = (regression.linear_fit(scores, target, [p for p in every if p != target]) for target in every)
    named: set[int] = set()
    fits = [*filter(None, linear), *regression.polynomial_fits(scores, _STRONG)]
    for fit in regression.convincing(scores, fits, _STRONG, ranked=True):
        if fit.target not in named and not regression.could_be_coincidence(ranks, fit):
            named |= (members := {fit.target, *fit.sources})
            yield tuple(places[place] for place in sorted(members))
