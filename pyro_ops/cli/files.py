"""Checks and messages about the files that a command names."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyro_ops.atomic import holds_model, require_no_model, require_writable
from pyro_ops.cli.data_options import Source
from pyro_ops.errors import InputError


def _files_read(names: Iterable[object], main: str | None) -> Iterator[Path]:
    from pyro_ops.data.formats import files_of
    from pyro_ops.data.sources import own_file

    for name in names:
        if name is not None and (path := own_file(str(name))[0]):
            arrays_only = name == main and path.is_dir()
            yield from (file for file in files_of(path) if not arrays_only or file.suffix in (".npy", ".bin"))


def require_output(out: Path, source: Source, *others: object, is_model: bool = False) -> None:
    """`out` can be written, and is none of the files that the command reads.

    A model replaces only a model, and nothing else replaces one.
    """
    names = (source.path, *source.inputs, *source.coords, *source.outputs, *others)
    if out.exists() and any(map(out.samefile, _files_read(names, source.path))):
        raise InputError(f"{out} is also an input of this command, and would be lost; choose another --out")
    require_writable(out)
    if not is_model:
        require_no_model(out)
    elif out.suffix != ".safetensors" and out.is_file() and out.stat().st_size and not holds_model(out):
        raise InputError(
            f"{out} is not a model, and would be lost; use --out {out.with_suffix('.safetensors')}"
        )


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file's name before a complaint that was made about its arrays."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
