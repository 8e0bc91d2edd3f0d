"""What the library raises and warns with."""

import inspect
import math
import warnings
from collections.abc import Collection, Iterable
from itertools import takewhile
from numbers import Integral, Real
from traceback import walk_stack
from typing import NamedTuple


class InputError(ValueError):
    """The user's data, file or option cannot be used. The command line exits with status 2."""


class FitError(RuntimeError):
    """A run failed on valid input. The command line exits with status 1."""


class ReliabilityWarning(UserWarning):
    """A result is returned, but should be trusted less than usual."""

    kind: str | None = None  # what it is about


class Caution(NamedTuple):
    """The contents of a warning. It is a value, so that a report or a script need not parse its English."""

    kind: str
    claim: str
    detail: str

    def __str__(self) -> str:
        return f"{self.claim}; {self.detail}"

    def warn(self) -> None:
        warn(self.kind, str(self))


def warn(kind: str, message: str) -> None:
    """Give a `ReliabilityWarning`, at the user's own line."""
    warning = ReliabilityWarning(message)
    warning.kind = kind
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe()))
    ours = list(takewhile(lambda name: name.partition(".")[0] in ("pyro_ops", "contextlib"), modules))
    warnings.warn(warning, stacklevel=len(ours) + 1)


def printable(text: str) -> str:
    """Without control characters, for text that may come from a file."""
    return "".join(filter(str.isprintable, text))


def flag(option: str) -> str:
    """How the command line spells one of Python's keyword arguments."""
    return f"--{option.replace('_', '-')}"


def few(names: Iterable[object], most: int = 6) -> str:
    """The first few names, for a message."""
    listed = [printable(str(name))[:60] for name in dict.fromkeys(names)]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def require_positive(**values: float | None) -> None:
    """Refuse any named value that is given but is not a finite number above zero."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise InputError(f"{name} must be a finite number above 0, not {value!r}")


def require_count(most: float = math.inf, **values: int | None) -> None:
    """Refuse any named value that is given but is not a whole number from 1 to `most`."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
            allowed = "of at least 1" if most == math.inf else f"from 1 to {most}"
            raise InputError(f"{name} must be a whole number {allowed}, not {value!r}")


def require_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")


def require_choice(choices: Collection[str], **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, str) or value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
