"""What a file says that it holds, before any of it is loaded."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyro_ops.data.limits import MAX_GB
from pyro_ops.errors import InputError

_DEEPEST = 4


class Options(NamedTuple):
    allow_pickle: bool = False
    header: bool | None = None
    max_gb: float = MAX_GB


class Entry(NamedTuple):
    shape: tuple[int, ...]
    kind: str
    size: int  # bytes in memory
    load: Callable[[], Any]


class Contents(dict[str, Entry]):
    """A file's arrays by name."""

    def find(self, name: str) -> Entry | None:
        """`NAME[i]` is one item of a pickled array, a cell array or a list."""
        if name in self:
            return self[name]
        stem, _, index = name.removesuffix("]").rpartition("[")
        whole = self.get(stem)
        if whole is None or whole.kind not in ("pickled", "list") or not index.isdecimal():
            return None
        if int(index) >= (whole.shape or (0,))[0]:
            return None
        return whole._replace(load=lambda: whole.load()[int(index)])

    def whole(self) -> Entry | None:
        """The file as one array, if it is one."""
        return next(iter(self.values())) if len(self) == 1 else None


def declared(shape: tuple[int, ...], dtype: Any, load: Callable[[], Any]) -> Entry:
    """Sized as `Data` will hold it, which widens most small types."""
    dtype = np.dtype(dtype)
    width = max(dtype.itemsize, 4 if dtype.kind == "f" else 8)
    if dtype.kind in "bu" and dtype.itemsize == 1:
        width = 1
    shape = tuple(map(int, shape))
    kind = "text" if dtype.kind in "SU" else dtype.name
    return Entry(shape, kind, abs(math.prod(shape)) * width, load)


def in_memory(name: str, value: Any, depth: int = _DEEPEST) -> dict[str, Entry]:
    """The arrays in something already loaded. Those of a dict within it are named `outer/inner`."""
    if isinstance(value, Mapping) and depth:
        prefix = f"{name}/" if name else ""
        found = (in_memory(f"{prefix}{key}", item, depth - 1) for key, item in value.items())
        return {key: entry for entries in found for key, entry in entries.items()}
    if isinstance(value, list | tuple):
        size = 8 * sum(math.prod(getattr(item, "shape", ())) for item in value)
        numbers = all(hasattr(item, "shape") or isinstance(item, int | float) for item in value)
        return {name or "array": Entry((len(value),), "list", size, lambda: list(value))} if numbers else {}
    if not getattr(value, "shape", ()):
        return {}
    kind = str(value.dtype).removeprefix("torch.")
    try:
        return {name or "array": declared(value.shape, kind, lambda: value)}
    except TypeError:  # a type that only torch has
        return {name or "array": Entry(tuple(value.shape), kind, 4 * math.prod(value.shape), lambda: value)}


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Name the file in whatever goes wrong. The formats' libraries raise every kind of exception."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except MemoryError as error:
        raise InputError(f"{path}: it does not fit in memory; use a smaller file") from error
    except PermissionError as error:
        raise InputError(f"{path}: permission to read it is denied; change its permissions") from error
    except Exception as error:
        cause = "".join(filter(str.isprintable, str(error).partition("\n")[0][:160])) or type(error).__name__
        raise InputError(
            f"{path}: it is damaged, or not in the format that its name says ({cause}); save or copy it again"
        ) from error
