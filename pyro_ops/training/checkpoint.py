"""The state of an unfinished fit, on disk."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from pyro_ops.atomic import replacing
from pyro_ops.data import Data
from pyro_ops.errors import Caution, InputError


def fingerprint(*datasets: Data | None) -> str:
    digest = hashlib.sha256()
    for data in datasets:
        for array in () if data is None else (*data.fields, data.coords, data.values):
            if array is not None:
                digest.update(array.cpu().contiguous().numpy().data)
    return digest.hexdigest()


class Checkpoint:
    """Holds the tensors of each stage of one fit."""

    def __init__(self, path: str | Path, resume: bool) -> None:
        self.path, self.resume, self.failing = Path(path), resume, False
        self.settings: dict[str, Any] = {}
        self.tensors: dict[str, Tensor] = {}

    def open(self, settings: dict[str, Any]) -> None:
        """`settings` tell this fit from any other."""
        self.settings = json.loads(json.dumps(settings, default=str))
        if self.resume and self.path.exists():
            self._read()

    def _read(self) -> None:
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                earlier = json.loads(file.metadata()["settings"])
            self.tensors = safetensors.torch.load(self.path.read_bytes())
        except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} is not a whole checkpoint ({error}); fit without --resume"
            ) from error
        if changed := [name for name, value in self.settings.items() if earlier.get(name) != value]:
            raise InputError(
                f"{self.path} belongs to a fit that differs in its {', '.join(changed)};"
                " repeat the first command with --resume, or leave --resume out to start again"
            )

    def load(self, stage: str) -> dict[str, Tensor]:
        prefix = f"{stage}/"
        return {
            name.removeprefix(prefix): value
            for name, value in self.tensors.items()
            if name.startswith(prefix)
        }

    def save(self, stage: str, state: dict[str, Tensor]) -> None:
        self.tensors |= {f"{stage}/{name}": value.cpu().contiguous() for name, value in state.items()}
        content = safetensors.torch.save(self.tensors, {"settings": json.dumps(self.settings)})
        try:
            with replacing(self.path, keep=False) as draft:
                draft.write_bytes(content)
        except (OSError, InputError) as error:  # a checkpoint is insurance, and must not end the fit
            if not self.failing:
                detail = "the fit goes on, but could not be resumed if it were killed"
                Caution("checkpoint", f"{self.path} cannot be written ({error})", detail).warn()
            self.failing = True
