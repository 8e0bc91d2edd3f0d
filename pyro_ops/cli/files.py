"""Checks and messages about the files that a command names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyro_ops.atomic import require_writable
from pyro_ops.cli.data_options import Source
from pyro_ops.errors import InputError


def require_output(out: Path, source: Source, *others: object) -> None:
    """`out` can be written, and is none of the files that the command reads."""
    from pyro_ops.data.files import own_file
    from pyro_ops.data.formats import files_of

    for name in (
        (source.path, *source.inputs, *source.coords, *source.outputs, *others) if out.exists() else ()
    ):
        path = None if name is None else own_file(str(name))[0]
        if path is not None and any(map(out.samefile, files_of(path))):
            raise InputError(
                f"{out} is also an input of this command, and would be lost; choose another --out"
            )
    require_writable(out)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file's name before a complaint that was made about its arrays."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
