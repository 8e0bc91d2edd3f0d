"""The DATA argument and the options of every command that reads data."""

import functools
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pyro_ops.data import Data, Stream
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
    records: bool = False
    log: tuple[str, ...] = ()
    keep_outliers: bool = False
    missing: tuple[str, ...] = ()
    one_curve: bool = False
    missing_sensors: bool = False
    header: bool | None = None
    encoding: str = "UTF-8"
    decimal: str | None = None
    date_format: str | None = None
    allow_pickle: bool = False
    max_gb: float = 4.0

    def __str__(self) -> str:
        return self.path or ", ".join((*self.inputs, *self.coords, *self.outputs))

    def read(self, need_outputs: bool = True, hints: bool = True, notes: list[str] | None = None) -> "Data":
        from pyro_ops.data import read

        return read(**asdict(self), need_outputs=need_outputs, hints=hints, notes=notes)

    def read_aloud(self) -> "Data":
        """Also say on stderr how the data was read, so that a misreading is seen before it is fitted."""
        from pyro_ops.cli.description import outline

        notes: list[str] = []
        data = self.read(notes=notes)
        if os.environ.get("RANK", "0") == "0":  # once, under torchrun
            click.echo(
                f"The data is read as (`pyro-ops inspect` shows more):\n{outline(data, notes)}", err=True
            )
        return data

    def stream_aloud(self, buffer_mb: float | None) -> "Stream":
        """As `read_aloud`, for data that stays in its files."""
        from pyro_ops.cli.description import outline
        from pyro_ops.data import stream_data

        first = os.environ.get("RANK", "0") == "0"
        size: dict[str, Any] = {} if buffer_mb is None else {"buffer_mb": buffer_mb}
        stream = stream_data(**asdict(self) | size, progress=first)
        if first:
            said = f"{len(stream):,} functions are streamed. The sample that stays in memory is read as:"
            click.echo(f"{said}\n{outline(stream.sample)}", err=True)
        return stream

    def suiting(self, posterior: "Posterior") -> "Source":
        """These options, adjusted to a fitted model.

        A model that steps through time is given whole runs, and one that allows missing sensors may be given
        gaps.
        """
        if posterior.model.kind == "state-space":
            return replace(self, records=True)
        if posterior.model.signature.missing_sensors:
            return replace(self, missing_sensors=True)
        if "climate" not in posterior.summary:
            return self
        first = self.channels_first or (posterior.model.signature.channels_first and not self.channels_last)
        return replace(self, trajectories=True, channels_first=first)

    def read_other(self, path: str, need_outputs: bool = True) -> "Data":
        """All of another file, under the same array names.

        Options that name files of their own are not carried over: those hold the training set.
        """
        from pyro_ops.data.sources import own_file

        def arrays(names: tuple[str, ...]) -> tuple[str, ...]:
            return () if any(own_file(name)[0] for name in names) else names

        inputs, coords, outputs = map(arrays, (self.inputs, self.coords, self.outputs))
        other = replace(
            self, path=str(path), inputs=inputs, coords=coords, outputs=outputs, select=None, log=()
        )
        return other.read(need_outputs, hints=False)


def _arrays(name: str, text: str) -> Callable[..., Any]:
    return click.option(name, multiple=True, metavar="ARRAY|FILE", help=text)


TEXT_OPTIONS = (
    click.option(
        "--header/--no-header", default=None, help="Whether a CSV's first row of numbers is a header."
    ),
    click.option(
        "--encoding",
        default=Source.encoding,
        show_default=True,
        help="The encoding of text files, such as cp1252.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, for a table whose numbers could be read with either one.",
    ),
)
_PARAMETERS = (
    click.argument("path", metavar="[DATA]", required=False),
    _arrays("--inputs", "The input functions. Repeat it for several."),
    _arrays("--coords", "The outputs' coordinates. Repeat it to give one for each dimension."),
    _arrays("--outputs", "The outputs. Repeat it for several channels."),
    click.option(
        "--select", metavar="START:STOP", help="Use only this range of functions (runs), counted from 0."
    ),
    click.option("--grid-endpoint", is_flag=True, help="A grid's coordinates are i/(n-1), not i/n."),
    click.option("--channels-last", is_flag=True, help="The last axis of the outputs is channels."),
    click.option("--channels-first", is_flag=True, help="Axis 1 of the outputs is channels."),
    click.option("--runs-last", is_flag=True, help="The last axis counts the functions."),
    click.option(
        "--trajectories",
        is_flag=True,
        help="Outputs are (runs, times, points...): learn the step between frames.",
    ),
    click.option(
        "--records", is_flag=True, help="Inputs and outputs are records in time, and --coords is the time."
    ),
    click.option("--row-per-point", is_flag=True, help="Each row is one point, with its input repeated."),
    click.option(
        "--log",
        multiple=True,
        metavar="NAME",
        help="Fit the logarithm of a column or an array, or of all the inputs, coords or outputs.",
    ),
    click.option(
        "--keep-outliers", is_flag=True, help="Keep runs that look diverged, and values like -9999."
    ),
    click.option(
        "--missing",
        multiple=True,
        metavar="VALUE",
        help="A number or word that marks a failed result, such as -1.",
    ),
    click.option(
        "--one-curve", is_flag=True, help="Read a table's columns of results as the samples of one curve."
    ),
    click.option(
        "--missing-sensors",
        is_flag=True,
        help="NaN in an input is a sensor that gave no reading. The fitted model remembers this.",
    ),
    *TEXT_OPTIONS,
    click.option(
        "--date-format",
        metavar="FORMAT",
        help='The format of dates that are not ISO 8601, such as "%d/%m/%Y %H:%M".',
    ),
    click.option("--allow-pickle", is_flag=True, help="Load pickled arrays. A pickle can run any code."),
    click.option(
        "--max-gb",
        type=float,
        default=Source.max_gb,
        show_default=True,
        help="Refuse to load more data than this.",
    ),
)


def text_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """For a command that reads a table, but takes no DATA."""
    for option in reversed(TEXT_OPTIONS):
        command = option(command)
    return command


def data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add DATA and the data options, which reach the command as one keyword argument, `source`."""

    @functools.wraps(command)
    def with_source(*arguments: Any, **options: Any) -> Any:
        source = Source(**{field.name: options.pop(field.name) for field in fields(Source)})
        return command(*arguments, source=source, **options)

    for parameter in reversed(_PARAMETERS):
        with_source = parameter(with_source)
    return with_source
