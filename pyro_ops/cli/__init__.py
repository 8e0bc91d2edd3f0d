"""The `pyro-ops` command. It only parses and prints, and imports torch only once a command runs."""

import os
import warnings
from typing import Any

import click

from pyro_ops.cli.compare import compare
from pyro_ops.cli.evaluate import evaluate
from pyro_ops.cli.fit import fit
from pyro_ops.cli.generate import generate
from pyro_ops.cli.inspect import inspect
from pyro_ops.cli.predict import predict
from pyro_ops.cli.report import report
from pyro_ops.cli.sweep import sweep
from pyro_ops.errors import FitError, InputError


class _BadInput(click.ClickException):
    exit_code = 2


class _Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except InputError as error:
                raise _BadInput(str(error)) from error
            except (FitError, MemoryError) as error:
                raise click.ClickException(str(error)) from error
            except OSError as error:
                where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
                raise click.ClickException(f"{where}{error.strerror or error}") from error


@click.group(cls=_Program, commands=[generate, inspect, fit, predict, evaluate, report, compare, sweep])
@click.version_option(package_name="pyro-operators")
def main() -> None:
    """Neural surrogates with error bars: fit one to simulations, then predict with it."""
