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
            "--level", type=level, default=0.95, show_default=True, help="Of the intervals and bands."
        ),
    ):
        command = option(command)
    return command
