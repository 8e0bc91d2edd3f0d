"""`sweep`: fit each α with several seeds, and keep the best."""

import inspect
import math
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.data.screening import screened
from pyro_ops.devices import plain_torch, usable_device
from pyro_ops.errors import (
    FitError,
    InputError,
    require_choice,
    require_count,
    require_positive,
    require_seed,
)
from pyro_ops.fitting import fit
from pyro_ops.fitting.holdout import hold_out
from pyro_ops.models import StateSpace, Surrogate
from pyro_ops.sweeping.choice import choose
from pyro_ops.sweeping.cluster import on_cluster
from pyro_ops.sweeping.folder import Folder
from pyro_ops.sweeping.local import locally
from pyro_ops.sweeping.trial import Study, Trial

_MAX_SEEDS, _MAX_WORKERS = 1000, 1024
_SET_BY_THE_SWEEP = {"alpha", "split_seed", "checkpoint", "resume"}


@dataclass(frozen=True)
class Sweep:
    """What `sweep` returns.

    Attributes:
        rows: those of results.csv, one for each run.
        alpha: the one with the lowest mean score.
        tied: the other α that are within the noise between seeds of it.
        verdict: both, as a sentence.
        best: the model file of that α's best seed, for `pyro_ops.load`.
    """

    rows: list[dict[str, Any]]
    alpha: float
    tied: list[float]
    verdict: str
    best: Path


@plain_torch()
def sweep(
    model: Surrogate,
    data: Data,
    out: str | Path,
    *,
    alphas: Iterable[float] = (0.5, 1.0, 2.0),
    seeds: int = 3,
    metric: str = "nll",
    workers: int | None = None,
    ray: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **options: Any,
) -> Sweep:
    """Fit every α with every seed on one validation split, and write results.csv and best.safetensors.

    Finished runs are kept in the folder `out`, so calling this again continues or extends the sweep.

    Args:
        seeds: how many, counting up from `seed`. The split follows from `seed` alone.
        metric: "nll" or "nmse", on the validation functions.
        workers: local processes. Left out, one for each core, or one in all for a GPU.
        ray: the address of a Ray cluster to run on instead.
        options: for `fit`.
    """
    study, trials = _study(model, data, seed, options), _trials(alphas, int(seed), seeds)
    require_choice(("nll",) if model.classes else ("nll", "nmse"), metric=metric)
    require_count(_MAX_WORKERS, workers=workers)
    if ray is None:
        on_gpu = usable_device(options.get("device", "cpu")).type == "cuda"
        workers = workers or (1 if on_gpu else joblib.cpu_count())
    elif workers:
        raise InputError("a Ray cluster has its own workers; leave out --workers or --ray")

    folder = Folder(Path(out), study)
    rows, all_bad_input = folder.finished(trials), True
    if left := [trial for trial in trials if trial not in rows]:
        workers = min(workers or 1, len(trials))
        outcomes = locally(study, left, workers) if ray is None else on_cluster(study, left, ray)
        with closing(outcomes):
            for outcome in tqdm(outcomes, "sweep", len(trials), initial=len(rows), disable=not progress):
                folder.keep(outcome)
                rows[outcome.trial] = outcome.row
                all_bad_input &= outcome.bad_input
                with suppress(PermissionError):  # a look at it in a spreadsheet must not end the sweep
                    folder.write_table([rows[trial] for trial in sorted(rows)], keep=False)
    try:
        return _best(folder, rows, metric, left[0] if left and all_bad_input else None)
    finally:
        folder.write_table([rows[trial] for trial in sorted(rows)])


def _best(folder: Folder, rows: dict[Trial, dict[str, Any]], metric: str, refused: Trial | None) -> Sweep:
    """`refused` is one of the trials, if all that ran were refused for their input."""
    table = [rows[trial] for trial in sorted(rows)]
    scored = {t: rows[t][metric] for t in sorted(rows) if rows[t].get(metric) is not None}
    scored = {trial: score for trial, score in scored.items() if math.isfinite(score)}
    if not scored:
        if refused:
            raise InputError(rows[refused]["message"].partition(": ")[2])
        raise FitError(f"no run has a validation {metric}; see {folder.table}. {table[0]['message']}")
    by_alpha: dict[float, list[float]] = {}
    for trial, score in scored.items():
        by_alpha.setdefault(trial.alpha, []).append(score)
    choice = choose(by_alpha, metric)
    folder.promote(min((trial for trial in scored if trial.alpha == choice.alpha), key=scored.__getitem__))
    return Sweep(table, *choice, folder.best)


def _trials(alphas: Iterable[float], first: int, seeds: int) -> list[Trial]:
    """Seed by seed, so that an unfinished sweep has seen every α."""
    alphas = list(alphas) if isinstance(alphas, Iterable) else []
    if not alphas:
        raise InputError("alphas must list at least one number, as in 0.5,1,2")
    for alpha in alphas:
        require_positive(alpha=alpha)
    require_count(_MAX_SEEDS, seeds=seeds)
    distinct = sorted(set(map(float, alphas)))
    return [Trial(alpha, seed) for seed in range(first, first + seeds) for alpha in distinct]


def _study(model: Surrogate, data: Data, seed: int, options: dict[str, Any]) -> Study:
    if not isinstance(model, Surrogate):
        raise InputError(f"sweep takes one of this library's models, not {type(model).__name__}")
    if isinstance(model, StateSpace):
        raise InputError("a state-space model needs no sweep, since α does not change its mean; use fit")
    for name in sorted(options.keys() - (inspect.signature(fit).parameters.keys() - _SET_BY_THE_SWEEP)):
        raise InputError(
            f"sweep takes no {name}; leave it out" + ", and list it in alphas" * (name == "alpha")
        )
    require_seed(seed)
    data = screened(model.conform(data))
    calibrate = options.get("calibrate", True) and not model.classes
    if not hold_out(data, options.get("validation"), calibrate, len(data), seed).validation:
        raise InputError(
            f"a sweep chooses on held-out functions, and none of these {len(data)} are held out;"
            " give --validation a fraction above 0, or a file"
        )
    return Study(model, data, options | {"split_seed": int(seed)})
