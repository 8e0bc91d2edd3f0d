"""Writing a file whole or not at all."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, filterfalse
from pathlib import Path

from pyro_ops.errors import InputError

_PAUSES = (0, 0.02, 0.1, 0.5)  # seconds before each try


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


def require_suffix(path: str | Path, what: str, *suffixes: str) -> None:
    """Refuse an extension that names another format. A name such as `run0.5` has no extension."""
    path = Path(path)
    if path.suffix.lower() not in suffixes and path.suffix[1:2].isalpha():
        listed = " or ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1])))
        raise InputError(
            f"{what} written as {listed}, not {path.suffix}; use {path.with_suffix(suffixes[0])}"
        )


def holds_model(path: Path) -> bool:
    """Whether the file is a safetensors file, which starts with the length of its JSON header."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(9)
            return start[8:] == b"{" and int.from_bytes(start[:8], "little") < path.stat().st_size
    return False


def require_no_model(path: Path) -> None:
    if holds_model(path):
        raise InputError(f"{path} holds a model, which would be lost; write to another file")


@contextmanager
def replacing(path: str | Path, keep: bool = True) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only once it is safely on disk.

    If `path` cannot be replaced, that is a `PermissionError`, and with `keep` the draft stays beside it.
    Only a model takes the place of a model.
    """
    require_writable(path)
    target = Path(path).resolve()
    draft = _draft_beside(target)
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if not holds_model(draft):
            require_no_model(target)
        _replace(draft, target, keep)
    except OSError as error:
        if error.filename and Path(os.fsdecode(error.filename)) != draft:
            raise
        reason = f"it could not be written ({error.strerror or error})"
        raise OSError(error.errno, reason, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, target: Path, keep: bool) -> None:
    """Rename the file, with a few retries.

    Windows refuses while another program has either file open. A virus scanner soon lets go of it, but a
    spreadsheet does not.
    """
    for pause in _PAUSES:
        time.sleep(pause)
        with suppress(PermissionError):
            draft.replace(target)
            return
    reason = "it cannot be replaced, perhaps because another program has it open"
    if keep:
        names = (target.with_stem(f"{target.stem}.new{number or ''}") for number in count())
        reason += f"; the new one is {draft.rename(next(filterfalse(Path.exists, names))).name}"
    raise PermissionError(errno.EACCES, reason, str(target))
