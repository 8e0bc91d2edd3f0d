"""What a report adds for a goal: the best designs, the progress so far, and what each limit costs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pyro_ops.decisions.best import as_table, trade_off
from pyro_ops.decisions.optimising import Optimisation
from pyro_ops.decisions.search import Search
from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, legend_above, prepared, thinned
from pyro_ops.posterior import Posterior
from pyro_ops.report.page import Picture, embedded, panel

_MAX_LIMITS = 5
_WIDE = 30  # the largest value over the least, beyond which an axis is logarithmic


class Optimum(NamedTuple):
    goal: str
    table: list[list[str]]
    notes: list[str]
    progress: Picture | None
    trade_offs: list[Picture]


def optimum(posterior: Posterior, goal: Mapping[str, Any], level: float) -> Optimum:
    """`goal` holds arguments of `Posterior.best`."""
    answer, problem = posterior.best(level=level, **goal), posterior.optimisation(level=level, **goal)
    search, limits = problem.search(0), range(min(len(problem.goal.limits), _MAX_LIMITS))
    panels = [trade_off_panel(problem, search, number, level, panel()) for number in limits]
    return Optimum(
        answer["goal"],
        as_table(answer),
        answer["notes"],
        embedded(progress_panel(problem, panel()), "The objective of each run") if problem.history else None,
        [embedded(ax, f"{ax.get_ylabel()} against {ax.get_xlabel()}") for ax in panels],
    )


def _scale(values: np.ndarray) -> str:
    return "log" if 0 < _WIDE * np.nanmin(values) < np.nanmax(values) else "linear"


def _draw_runs(problem: Optimisation, across: np.ndarray, ax: Axes) -> None:
    assert problem.history
    objective = problem.history.values(problem.goal)[:, 0]
    meets, shown = problem.history.meets_limits(problem.goal, problem.bounds), thinned(ax, len(across))
    for label, wanted, edge, face in (("feasible", True, BLUE, BLUE), ("infeasible", False, GREY, "none")):
        if len(own := shown[meets[shown] == wanted]):
            ax.scatter(across[own], objective[own], 16, edgecolors=edge, facecolors=face, label=label)
    ax.set_yscale(_scale(objective))


def progress_panel(problem: Optimisation, ax: Axes) -> Axes:
    history, objective = problem.history, problem.goal.objective
    assert history
    index, meets = history.index.numpy(), history.meets_limits(problem.goal, problem.bounds)
    losses = np.where(meets, objective.sign * history.values(problem.goal)[:, 0], np.nan)
    _draw_runs(problem, index, prepared(ax, "index of the run", objective.label))
    ax.step(
        index, objective.sign * np.fmin.accumulate(losses), where="post", color=ORANGE, label="best so far"
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_above(ax)
    return ax


def trade_off_panel(problem: Optimisation, search: Search, number: int, level: float, ax: Axes) -> Axes:
    goal, limit = problem.goal, problem.goal.limits[number]
    prepared(ax, limit.quantity.label, goal.objective.label)
    if problem.history:
        _draw_runs(problem, across := problem.history.values(goal)[:, 1 + number], ax)
        ax.set_xscale(_scale(np.append(across, limit.value)))
    ax.plot(*trade_off(search, goal, number, level), color=ORANGE, label="predicted safe")
    ax.axvline(limit.value, color=INK, linestyle="--", linewidth=1, label="limit")
    legend_above(ax)
    return ax
