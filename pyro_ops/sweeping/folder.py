"""A sweep's folder: the finished runs, the table of them all, and the best model."""

import csv
import json
import shutil
from pathlib import Path
from typing import Any

from torch import nn

from pyro_ops.atomic import replacing, require_writable
from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.sweeping.trial import SCORES, Outcome, Study, Trial
from pyro_ops.training.checkpoint import fingerprint

_COLUMNS = ("alpha", "seed", "status", *SCORES, "steps", "seconds", "message")


def _stand_in(thing: Any) -> str:
    """The same text in every process, for what JSON cannot hold."""
    if isinstance(thing, Data):
        return fingerprint(thing)
    if isinstance(thing, nn.Module) or not callable(thing):
        return repr(thing)
    return getattr(thing, "__qualname__", type(thing).__name__)


class Folder:
    def __init__(self, path: Path, study: Study) -> None:
        self.path, self.table, self.best = path, path / "results.csv", path / "best.safetensors"
        settings = {"data": study.data, "model": study.model.kind, **study.model.options, **study.options}
        settings.pop("device", None)
        self._settings = json.loads(json.dumps(settings, default=_stand_in))
        for file in (self.table, self.best, path / "runs" / "run.json"):
            require_writable(file)

    def _file(self, trial: Trial, suffix: str) -> Path:
        return self.path / "runs" / f"alpha-{trial.alpha!r}-seed-{trial.seed}.{suffix}"

    def finished(self, trials: list[Trial]) -> dict[Trial, dict[str, Any]]:
        """The rows of those trials that are kept here. A folder never mixes two studies."""
        rows = {}
        for file in sorted((self.path / "runs").glob("alpha-*.json")):
            try:
                kept = json.loads(file.read_bytes())
                row, earlier = kept["row"], dict(kept["settings"])
                trial = Trial(row["alpha"], row["seed"])
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{file} is damaged ({error}); delete it to repeat that run") from error
            names = sorted(earlier.keys() | self._settings.keys())
            if changed := [name for name in names if earlier.get(name) != self._settings.get(name)]:
                raise InputError(
                    f"{self.path} holds a sweep that differs in its {', '.join(changed)};"
                    " repeat the first command to continue it, or choose another --out"
                )
            if trial in trials and self._file(trial, "safetensors").exists():
                rows[trial] = row
        return rows

    def keep(self, outcome: Outcome) -> None:
        """A failed run leaves nothing, and so is tried again next time."""
        if outcome.model_file is not None:
            with replacing(self._file(outcome.trial, "safetensors")) as draft:
                draft.write_bytes(outcome.model_file)
            with replacing(self._file(outcome.trial, "json")) as draft:
                draft.write_text(json.dumps({"row": outcome.row, "settings": self._settings}))

    def write_table(self, rows: list[dict[str, Any]], keep: bool = True) -> None:
        columns = [name for name in _COLUMNS if name not in SCORES or any(name in row for row in rows)]
        with replacing(self.table, keep) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            # Quoted throughout, or a spreadsheet that splits at semicolons would cut a message into cells.
            writer = csv.DictWriter(file, columns, quoting=csv.QUOTE_NONNUMERIC)
            writer.writeheader()
            writer.writerows(rows)

    def promote(self, trial: Trial) -> None:
        with replacing(self.best) as draft:
            shutil.copyfile(self._file(trial, "safetensors"), draft)
