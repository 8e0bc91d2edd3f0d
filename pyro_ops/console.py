"""Console output that survives a closed stream or an unprintable character, and the digits to print."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any, TextIO


class _Forgiving:
    """A stream that falls silent once it cannot be written."""

    def __init__(self, stream: TextIO, nowhere: TextIO) -> None:
        self._stream, self._nowhere = stream, nowhere

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except (OSError, ValueError):
            with suppress(OSError, ValueError):  # or Python's own last flush would fail the command
                os.dup2(self._nowhere.fileno(), self._stream.fileno())
            self._stream = self._nowhere
        return len(text)

    def flush(self) -> None:
        self.write("")


@contextmanager
def forgiving_stderr() -> Iterator[None]:
    # If descriptor 2 is closed, the null device takes it, so that no result file can.
    with (
        Path(os.devnull).open("w", encoding="utf-8") as nowhere,
        redirect_stderr(_Forgiving(sys.stderr or nowhere, nowhere)),  # type: ignore[type-var]
    ):
        yield


def escape_unprintable_output() -> None:
    """Escape the characters that the console cannot encode, as a Windows console cannot encode α."""
    strict = getattr(sys.stdout, "errors", None) in ("strict", "surrogateescape")
    if strict and hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")


def digits_for(value: float, least: int) -> int:
    """How many significant digits to print.

    A value just below 1, such as a good R², gets enough to show two digits of its distance from 1.
    """
    return max(least, 1 + math.ceil(-math.log10(1 - value))) if 0 < value < 1 else least
