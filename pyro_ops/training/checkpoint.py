"""The state of an unfinished fit, on disk."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from pyro_ops.atomic import replacing, require_writable
from pyro_ops.data import Data
from pyro_ops.errors import InputError


def fingerprint(*datasets: Data | None) -> str:
    digest = hashlib.sha256()
    for data in datasets:
        for array in () if data is None else (*data.fields, data.coords, data.values):
            if array is not None:
                digest.update(array.cpu().contiguous().numpy().data)
    return digest.hexdigest()


class Checkpoint:
    """Holds the tensors of each stage of one fit. `settings` tell that fit from any other."""

    def __init__(self, path: str | Path, settings: dict[str, Any], resume: bool) -> None:
        self.path, self.settings = Path(path), json.loads(json.dumps(settings, default=str))
        self.tensors: dict[str, Tensor] = {}
        require_writable(path)
        if resume and self.path.exists():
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
        with replacing(self.path) as draft:
            draft.write_bytes(safetensors.torch.save(self.tensors, {"settings": json.dumps(self.settings)}))
