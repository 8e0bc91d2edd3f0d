"""The options that say what to optimise, and which runs can be made."""

from collections.abc import Callable
from typing import Any

import click

from pyro_ops.cli.data_options import text_options

Command = Callable[..., Any]
REDUCTIONS = click.Choice(["max", "min", "mean"])


def _steps(_context: Any, _option: Any, given: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name: float(size) for name, size in (each.rsplit("=", 1) for each in given)}
    except ValueError:
        raise click.BadParameter("give an input's name and a number, as in bolts=2") from None


def _bounds(_context: Any, _option: Any, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in each for each in given):
        raise click.BadParameter("give an input's name and its range, as in width=1:5")
    return dict(each.rsplit("=", 1) for each in given)


def _once(_context: Any, _option: Any, given: tuple[str, ...]) -> str | None:
    if len(given) > 1:
        raise click.BadParameter("there can be one objective; give each of the others a --limit")
    return given[0] if given else None


def _all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


goal_options = _all_of(
    click.option(
        "--minimise",
        "--minimize",
        "minimise",
        multiple=True,
        callback=_once,
        metavar="NAME",
        help='The result or input to make least. A field\'s may be written "mean(NAME)".',
    ),
    click.option(
        "--maximise",
        "--maximize",
        "maximise",
        multiple=True,
        callback=_once,
        metavar="NAME",
        help="The result or input to make greatest.",
    ),
    click.option(
        "--limit",
        "limits",
        multiple=True,
        metavar='"NAME<=X"',
        help="A limit that a design must meet, with <= or >=. Keep the quotes, and repeat it for each.",
    ),
    click.option(
        "--reduce", type=REDUCTIONS, help="Which summary of a field is meant.  [default: its worst point]"
    ),
    click.option(
        "--bounds",
        multiple=True,
        metavar="NAME=LOW:HIGH",
        callback=_bounds,
        help="An input's range, or one value to hold it at.  [default: the range of the runs]",
    ),
    click.option(
        "--step",
        "steps",
        multiple=True,
        metavar="NAME=SIZE",
        callback=_steps,
        help="An input's step: 1 for whole numbers, 0 for any value.  [default: as the runs show]",
    ),
    click.option(
        "--independent", is_flag=True, help="Vary each input by itself, whatever relations the runs show."
    ),
)
candidate_options = _all_of(
    click.option(
        "--candidates", metavar="DATA", help="Runs to choose from.  [default: any within the bounds]"
    ),
    click.option("--inputs", multiple=True, metavar="ARRAY", help="The candidates' inputs, as for predict."),
    text_options,
)
