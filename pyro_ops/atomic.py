"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyro_ops.errors import InputError


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}.part{path.suffix}")


def require_writable(path: str | Path) -> None:
    """Find out before long work that its result could not be written."""
    path = Path(path)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file to write")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_beside(path)
        draft.touch()
        draft.unlink()
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}); choose another path") from error


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only once it is safely on disk."""
    require_writable(path)
    target = Path(path).resolve()
    draft = _draft_beside(target)
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
