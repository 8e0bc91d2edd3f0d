"""Neural surrogates with error bars, in Pyro."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyro_ops.data import Data as Data
    from pyro_ops.errors import InputError as InputError

# Names load on first use, because importing torch would cost `pyro-ops --help` seconds.
_HOMES = {
    "Data": "data",
    "InputError": "errors",
}
_MODULES = ("guides", "problems")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
