"""Which inputs predict another, by least squares, and how likely so close a fit would be by chance."""

import math
from collections.abc import Iterable, Iterator
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg, special

from pyro_ops.decisions.digits import rounding_errors
from pyro_ops.decisions.values import MAX_GRID_LEVELS, Samples, Table

FALSE_ALARM = 0.003  # for each kind of test, over all of a design's inputs
_EXACT = 1e-22  # of the variance; any less is the arithmetic's
_MAX_DEGREES = {1: 12, 2: 7, 3: 4}  # for each number of sources
_MAX_SUBSETS = 200


class Fit(NamedTuple):
    """One input as a polynomial of others."""

    log_chance: float  # of so good a fit among all those tried, were the inputs independent
    target: int
    sources: tuple[int, ...]
    degree: int


def standardised(table: Table) -> Table:
    return (table - table.mean(0)) / table.std(0)


def monomials(sources: Table, degree: int) -> Float[np.ndarray, "runs terms"]:
    """Every product of up to `degree` columns, the constant first."""
    terms: dict[tuple[int, ...], Samples] = {(): np.ones(len(sources))}
    for order in range(1, degree + 1):
        for factors in combinations_with_replacement(range(sources.shape[1]), order):
            terms[factors] = terms[factors[:-1]] * sources[:, factors[-1]]
    return np.stack([*terms.values()], 1)


def agreement(own: Samples) -> float:
    """The chance that two runs drawn at random have the same value."""
    shares = np.unique(own, return_counts=True)[1] / len(own)
    return float(shares @ shares)


def _log_chance(unexplained: float, runs: int, terms: int) -> float:
    """The F test's p-value for the share of variance that `terms` regressors and a constant leave."""
    a, b, unexplained = (runs - terms - 1) / 2, terms / 2, min(max(unexplained, _EXACT), 1)
    if a <= 0:
        return 0.0
    if (chance := special.betainc(a, b, unexplained)) > 1e-300:
        return math.log(chance)
    return a * math.log(unexplained) - math.log(a) - special.betaln(a, b)


def _unexplained(terms: Float[np.ndarray, "runs terms"], targets: Table) -> Float[np.ndarray, " inputs"]:
    basis = linalg.orth(terms)
    return np.square(targets - basis @ (basis.T @ targets)).mean(0)


def _judged(
    shape: tuple[int, ...], target: int, sources: tuple[int, ...], degree: int, unexplained: float
) -> Fit:
    (runs, inputs), terms = shape, math.comb(len(sources) + degree, degree) - 1
    tried = math.log(inputs * math.comb(inputs - 1, len(sources)) * len(sources) * degree)
    return Fit(_log_chance(unexplained, runs, terms) + tried, target, sources, degree)


def linear_fit(table: Table, target: int, allowed: list[int]) -> Fit | None:
    """The sources are added greedily, and those that the others have made needless are then dropped."""
    standard = standardised(table)
    rest, residual = standard[:, allowed], standard[:, target]
    path: tuple[int, ...] = ()
    fits = []
    for _ in range(min(len(allowed), len(table) - 2)):
        sizes = np.square(rest).sum(0)
        gains = np.where(sizes > 1e-16, np.square(residual @ rest) / sizes.clip(min=1e-16), -1)
        if gains[best := int(gains.argmax())] < 0 or np.square(residual).mean() < _EXACT:
            break
        direction = rest[:, best] / math.sqrt(sizes[best])
        rest, residual = (part - np.multiply.outer(direction, direction @ part) for part in (rest, residual))
        path += (allowed[best],)
        if (unexplained := np.square(residual).mean()) < 0.5:
            fits.append(_judged(table.shape, target, tuple(sorted(path)), 1, unexplained))
    if not fits:
        return None
    fit = min(fits)
    for source in fit.sources:
        if fewer := tuple(other for other in fit.sources if other != source):
            unexplained = _unexplained(standard[:, fewer], standard[:, [target]])[0]
            fit = min(fit, _judged(table.shape, target, fewer, 1, unexplained))
    return fit


def has_many_levels(own: Samples) -> bool:
    """On a few levels, a product of inputs is usually a fractional design's generator and no constraint."""
    return len(np.unique(own)) > MAX_GRID_LEVELS


def polynomial_fits(table: Table, most_unexplained: float) -> Iterator[Fit]:
    """Of one to three sources, as far as the number of inputs lets every subset be tried."""
    standard, (runs, inputs) = standardised(table), table.shape
    targets = np.array([has_many_levels(own) for own in table.T])
    for size, most in _MAX_DEGREES.items():
        degrees = [each for each in range(2, most + 1) if math.comb(size + each, size) <= 0.75 * runs]
        if not (degrees and targets.any()) or math.comb(inputs, size) > _MAX_SUBSETS:
            return
        for sources in combinations(range(inputs), size):
            terms, hopeful = monomials(standard[:, sources], degrees[-1]), targets.copy()
            hopeful[[*sources]] = False
            for degree in reversed(degrees):  # a lower degree cannot explain what a higher one does not
                if hopeful.any():
                    unexplained = _unexplained(terms[:, : math.comb(size + degree, size)], standard)
                    hopeful &= unexplained < most_unexplained
                for target in np.flatnonzero(hopeful).tolist():
                    yield _judged(table.shape, target, sources, degree, unexplained[target])


def convincing(
    table: Table, fits: Iterable[Fit], most_unexplained: float, ranked: bool = False
) -> Iterator[Fit]:
    """The best first: those that are unlikely by chance, and as good on each run when it is left out.

    Here runs that repeat the values of a fit's inputs count once, since they say nothing more of its formula.
    """
    seen: dict[int, list[set[int]]] = {}
    for fit in sorted(fits, key=lambda fit: (fit.log_chance, -fit.target)):
        if fit.log_chance > math.log(FALSE_ALARM):
            return
        if any(fewer < {*fit.sources} for fewer in seen.setdefault(fit.target, [])):
            continue  # its other sources add nothing, but would make repeated runs look distinct
        seen[fit.target].append({*fit.sources})
        rows = standardised(np.unique(table[:, [fit.target, *fit.sources]], axis=0))
        basis = linalg.orth(monomials(rows[:, 1:], fit.degree))
        residuals = rows[:, 0] - basis @ (basis.T @ rows[:, 0])
        left_out = residuals / (1 - np.square(basis).sum(1)).clip(min=1e-6)
        # Each term can be spent on one far run of a heavy tail, so the spread of those earns no credit.
        deviations = np.sort(np.square(rows[:, 0] - np.median(rows[:, 0])))
        usual = (
            1 if ranked else deviations[: -min(basis.shape[1], len(rows) // 3) or None].mean().clip(_EXACT, 1)
        )
        again = _judged((len(rows), table.shape[1]), *fit[1:], np.square(residuals).mean() / usual)
        if again.log_chance <= math.log(FALSE_ALARM) and np.square(left_out).mean() < most_unexplained:
            yield fit


def could_be_coincidence(table: Table, fit: Fit) -> bool:
    """The F test takes values to be continuous. A few runs of coarse values can fit exactly by luck."""
    own = table[:, fit.target]
    rounding = np.square(rounding_errors(own)).mean() / 3 / own.var()
    if _judged(table.shape, *fit[1:], rounding).log_chance > math.log(FALSE_ALARM):
        return True
    spare_runs, inputs = len(table) - len(fit.sources) - 1, table.shape[1]
    tried = inputs * math.comb(inputs - 1, len(fit.sources))
    chance = min(agreement(table[:, place]) for place in (fit.target, *fit.sources))
    return chance > 2 / len(table) and spare_runs * math.log(chance) > math.log(FALSE_ALARM / tried)
