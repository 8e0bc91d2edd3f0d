"""The best design that is predicted to be safe, beside the best that was really simulated.

A design is safe at a level if the chance that any limit is broken is at most (1 − level) / 2. With one limit,
that is when the whole of its interval lies on the right side.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.decisions.candidates import input_columns
from pyro_ops.decisions.digits import as_written, is_whole
from pyro_ops.decisions.failures import SAFE
from pyro_ops.decisions.goal import Goal
from pyro_ops.decisions.optimising import Optimisation
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.search import Rows, Search
from pyro_ops.decisions.space import MAX_PARAMETERS, fingerprints

_GENERATIONS = 16
_CURVE, _SEARCHED_EVERY = 61, 6  # the points of a trade-off, and how many of them share a search


def best_safe(
    search: Search, ceilings: Float[np.ndarray, " limits"], level: float, generations: int
) -> int | None:
    """The row of `search` with the best predicted objective among the safe ones, if there are any."""

    def ranking(rows: Rows) -> list[np.ndarray]:
        forecast = search.forecast.of_runs(rows)
        doubtful = (search.success[rows] < SAFE) | np.isnan(forecast.mean).any(1)
        shortfall = (math.log((1 + level) / 2) - forecast.log_chance(ceilings)).clip(min=0)
        return [doubtful, shortfall, forecast.mean[:, 0]]

    row = search.first(ranking, generations)
    return None if any(key[0] for key in ranking(np.array([row]))[:2]) else row


def trade_off(search: Search, goal: Goal, number: int, level: float) -> Float[np.ndarray, "2 points"]:
    """Other values of one limit, and the best safe design's objective under each, or NaN if there is none."""
    reached, own = search.forecast.mean[:, 1 + number], goal.ceilings[number]
    tried = np.tile(goal.ceilings, (_CURVE + 1, 1))
    low, high = np.nanquantile(reached, [0, 0.9])
    tried[:, number] = np.sort(np.append(np.linspace(low, high, _CURVE), own))
    for ceilings in (goal.ceilings, *tried[::_SEARCHED_EVERY]):
        best_safe(search, ceilings, level, 2)
    rows = [best_safe(search, ceilings, level, 0) for ceilings in tried]
    losses = np.array([math.nan if row is None else search.forecast.mean[row, 0] for row in rows])
    return np.stack(
        [goal.limits[number].quantity.from_loss(tried[:, number]), goal.objective.from_loss(losses)]
    )


class Best(NamedTuple):
    answer: dict[str, Any]  # as `Posterior.best` describes it
    design: Data | None  # the predicted one's conformed inputs


def best(problem: Optimisation, level: float, seed: int, progress: bool) -> Best:
    search, goal = problem.search(seed), problem.goal
    for _ in tqdm(range(_GENERATIONS), desc="searching", disable=not progress, delay=2, leave=False):
        row = best_safe(search, goal.ceilings, level, 1)
    design = None if row is None else search.runs([row])
    predicted = None if row is None else _predicted(problem, search, row, level)
    simulated = _simulated(problem)
    notes = [*_verdict(problem, predicted, simulated, level)]
    notes += problem.edge_notes(design) if design else ()
    notes += problem.scale_notes()
    notes += problem.source.notes() if isinstance(problem.source, Region) else ()
    answer = {"goal": str(goal), "level": level, "predicted": predicted, "simulated": simulated}
    return Best(answer | {"notes": notes}, design)


def _inputs(problem: Optimisation, design: Data) -> dict[str, Any]:
    return {name: own[0].item() for name, own in input_columns(problem.model, problem.source, design).items()}


def _predicted(problem: Optimisation, search: Search, row: int, level: float) -> dict[str, Any]:
    design, forecast, results = search.runs([row]), search.forecast.of_runs([row]), {}
    halves = special.ndtri((1 + level) / 2) * forecast.total_std[0]
    for quantity, mean, half in zip(problem.goal.quantities, forecast.mean[0], halves, strict=True):
        if quantity.reduction:
            values = np.sort(quantity.from_loss(mean + np.array([-half, 0, half]))).tolist()
            results[quantity.label] = dict(zip(("lower", "mean", "upper"), values, strict=True))
    confirmed = bool(problem.space.holds(fingerprints(problem.model, design.fields)))
    found = {"inputs": _inputs(problem, design), "results": results, "already_run": confirmed}
    return found | ({"candidate": row} if isinstance(problem.source, Data) else {})


def _simulated(problem: Optimisation) -> dict[str, Any] | None:
    if not (problem.history and len(rows := problem.feasible)):
        return None
    history, row, inputs = problem.history, rows[0], dict[str, Any]()
    for column, own in zip(problem.model.signature.flat_inputs, history.inputs.numpy().T, strict=False):
        value = as_written(own)[row].item()
        value = int(value) if is_whole(own) else value
        inputs[column.name] = column.categories[int(value)] if column.categories else value
    values = zip(problem.goal.quantities, history.values(problem.goal)[row].tolist(), strict=True)
    results = {quantity.label: value for quantity, value in values if quantity.reduction}
    return {"index": int(history.index[row]), "inputs": inputs, "results": results}


def _verdict(
    problem: Optimisation, predicted: dict[str, Any] | None, simulated: dict[str, Any] | None, level: float
) -> Iterator[str]:
    objective = problem.goal.objective

    def loss(design: dict[str, Any]) -> float:
        value = (
            design["results"][objective.label]
            if objective.reduction
            else design["inputs"][objective.column.name]
        )
        return objective.sign * (value["mean"] if isinstance(value, dict) else value)

    if predicted is None:
        yield f"No design is predicted safe at {100 * level:g}%. Add runs from suggest, with the same goal."
    elif predicted["already_run"]:
        yield "The predicted design has been simulated already."
    else:
        yield "The predicted design has not been simulated. Confirm it with a run before you rely on it."
    if predicted and simulated and loss(predicted) >= loss(simulated):
        yield "The simulated design is at least as good as the predicted one."
    if problem.history is None:
        yield "This model does not hold its runs' results, so it cannot say which was the best."
    elif simulated is None:
        yield f"No run so far meets the limits{' and the bounds' * bool(problem.bounds.ends)}."


def as_table(answer: dict[str, Any]) -> list[list[str]]:
    """The two designs side by side, under a row of headings. It is empty if there is neither."""

    def cell(value: Any) -> str:
        if isinstance(value, dict):
            # Enough digits to tell the ends of a narrow interval apart.
            ratio = abs(value["mean"]) / max(value["upper"] - value["lower"], 1e-300)
            digits = min(max(math.ceil(math.log10(1 + ratio)) + 2, 4), 8)
            return "{mean:.{0}g} ({lower:.{0}g} to {upper:.{0}g})".format(digits, **value)
        return f"{value:.7g}" if isinstance(value, float) else str(value)

    designs, predicted = {}, answer["predicted"]
    if predicted:
        which = f" (candidate {predicted['candidate']})" if "candidate" in predicted else ""
        inputs = predicted["inputs"] if len(predicted["inputs"]) <= MAX_PARAMETERS else {}
        designs[f"Predicted safe at {100 * answer['level']:g}%{which}"] = inputs | predicted["results"]
    if simulated := answer["simulated"]:
        designs[f"Best simulated (index {simulated['index']}, from 0)"] = (
            simulated["inputs"] | simulated["results"]
        )
    names = dict.fromkeys(name for own in designs.values() for name in own)
    rows = [[name, *(cell(own.get(name, "")) for own in designs.values())] for name in names]
    return [["", *designs], *rows] if rows else []
