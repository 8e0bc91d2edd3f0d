"""The DATA argument and the options of every command that reads data."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pyro_ops.data import Data
    from pyro_ops.posterior import Posterior


@dataclass(frozen=True)
class Source:
    """Where a command's data is, and how to read it."""

    path: str | None = None
    inputs: tuple[str, ...] = ()
    coords: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    select: str | None = None
    grid_endpoint: bool = False
    channels_last: bool = False
    channels_first: bool = False
    runs_last: bool = False
    row_per_point: bool = False
    trajectories: bool = False
    log: tuple[str, ...] = ()
    keep_outliers: bool = False
    header: bool | None = None
    allow_pickle: bool = False
    max_gb: float = 4.0

    def __str__(self) -> str:
        return self.path or ", ".join((*self.inputs, *self.coords, *self.outputs))

    def read(self, need_outputs: bool = True, hints: bool = True) -> "Data":
        from pyro_ops.data import read

        return read(**asdict(self), need_outputs=need_outputs, hints=hints)

    def suiting(self, posterior: "Posterior") -> "Source":
        """A model that steps through time is judged on whole runs."""
        if "climate" not in posterior.summary:
            return self
        first = self.channels_first or (posterior.model.signature.channels_first and not self.channels_last)
        return replace(self, trajectories=True, channels_first=first)

    def read_other(self, path: str, need_outputs: bool = True) -> "Data":
        """All of another file, under the same array names.

        Options that name files of their own are not carried over: those hold the training set.
        """
        from pyro_ops.data.files import own_file

        def arrays(names: tuple[str, ...]) -> tuple[str, ...]:
            return () if any(own_file(name)[0] for name in names) else names

        inputs, coords, outputs = map(arrays, (self.inputs, self.coords, self.outputs))
        other = replace(
            self, path=str(path), inputs=inputs, coords=coords, outputs=outputs, select=None, log=()
        )
        return other.read(need_outputs, hints=False)


def _arrays(name: str, text: str) -> Callable[..., Any]:
    return click.option(name, multiple=True, metavar="ARRAY|FILE", help=text)


_PARAMETERS = (
    click.argument("path", metavar="[DATA]", required=False),
    _arrays("--inputs", "The input functions. Repeat it for several."),
    _arrays("--coords", "The outputs' coordinates. Repeat it to give one for each dimension."),
    _arrays("--outputs", "The outputs. Repeat it for several channels."),
    click.option("--select", metavar="START:STOP", help="Use only this range of functions."),
    click.option("--grid-endpoint", is_flag=True, help="A grid's coordinates are i/(n-1), not i/n."),
    click.option("--channels-last", is_flag=True, help="A grid's last axis is channels."),
    click.option("--channels-first", is_flag=True, help="Axis 1 of the outputs is channels."),
    click.option("--runs-last", is_flag=True, help="The last axis counts the functions."),
    click.option(
        "--trajectories",
        is_flag=True,
        help="Outputs are (runs, times, points...): learn the step between frames.",
    ),
    click.option("--row-per-point", is_flag=True, help="Each row is one point, with its input repeated."),
    click.option(
        "--log", multiple=True, metavar="NAME", help="Fit the logarithm of an input, coordinate or output."
    ),
    click.option(
        "--keep-outliers", is_flag=True, help="Keep runs that look diverged, and values like -9999."
    ),
    click.option(
        "--header/--no-header", default=None, help="Whether a CSV's first row of numbers is a header."
    ),
    click.option("--allow-pickle", is_flag=True, help="Load pickled arrays. A pickle can run any code."),
    click.option(
        "--max-gb", type=float, default=Source.max_gb, show_default=True, help="Refuse more data than this."
    ),
)


def data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add DATA and the data options, which reach the command as one keyword argument, `source`."""

    @functools.wraps(command)
    def with_source(*arguments: Any, **options: Any) -> Any:
        source = Source(**{field.name: options.pop(field.name) for field in fields(Source)})
        return command(*arguments, source=source, **options)

    for parameter in reversed(_PARAMETERS):
        with_source = parameter(with_source)
    return with_source
