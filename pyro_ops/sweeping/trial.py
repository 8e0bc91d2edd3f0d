"""One fit of a sweep. It takes and returns plain values, so that a worker needs no shared disk."""

import signal
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.fitting import fit
from pyro_ops.models import Surrogate

SCORES = ("nll", "nmse", "accuracy", "ece")


class Trial(NamedTuple):
    alpha: float
    seed: int


@dataclass(frozen=True)
class Study:
    """What all the trials share. `options` are for `fit`."""

    model: Surrogate
    data: Data
    options: dict[str, Any]


class Outcome(NamedTuple):
    trial: Trial
    row: dict[str, Any]
    model_file: bytes | None = None
    bad_input: bool = False


def _described(problem: BaseException) -> str:
    """One line. It starts with a class's name, so no spreadsheet takes a user's text for a formula."""
    return " ".join(f"{type(problem).__name__}: {problem}".split())


def failure(trial: Trial, error: BaseException) -> Outcome:
    row = trial._asdict() | {"status": "failed", "message": _described(error)}
    return Outcome(trial, row, bad_input=isinstance(error, InputError))


def attempt(study: Study, trial: Trial) -> Outcome:
    try:
        with warnings.catch_warnings(record=True) as caught, tempfile.TemporaryDirectory() as folder:
            warnings.simplefilter("always", UserWarning)
            posterior = fit(study.model, study.data, **trial._asdict(), **study.options, progress=False)
            posterior.save(path := Path(folder) / "model.safetensors")
            model_file = path.read_bytes()
    except Exception as error:
        return failure(trial, error)
    summary = posterior.summary
    if summary["interrupted"]:
        # `fit` caught the signal in order to keep its model, but an interrupted run must not count as
        # finished.
        signal.raise_signal(summary["interrupted"])
        raise KeyboardInterrupt
    row = trial._asdict() | {"status": "finished", "steps": summary["steps"], "seconds": summary["seconds"]}
    row |= {name: summary["validation"][name] for name in SCORES if name in summary["validation"]}
    row["message"] = " ".join(dict.fromkeys(_described(w.message) for w in caught))  # type: ignore[arg-type]
    return Outcome(trial, row, model_file)
