"""The options of every command that predicts."""

from collections.abc import Callable
from typing import Any

import click


def prediction_options(command: Callable[..., Any]) -> Callable[..., Any]:
    level = click.FloatRange(0, 1, min_open=True, max_open=True)
    for option in (
        click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N."),
        click.option(
            "--draws", type=click.IntRange(min=1), help="Weight draws to average.  [default: the model's]"
        ),
        click.option(
            "--level",
            type=level,
            default=0.95,
            show_default=True,
            help="The probability that intervals and bands cover.",
        ),
    ):
        command = option(command)
    return command


def _steps(context: click.Context, parameter: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


refine_option = click.option(
    "--refine",
    metavar="N|adaptive",
    callback=_steps,
    help="Solve an SDE model with torchsde, in N times as many steps. Warns if the answer moves.",
)
