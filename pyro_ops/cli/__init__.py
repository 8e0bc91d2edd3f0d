"""The `pyro-ops` command. It only parses and prints, and imports torch only once a command runs."""

import math
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import click

from pyro_ops.cli.compare import compare
from pyro_ops.cli.decisions import best, sensitivity, suggest
from pyro_ops.cli.evaluate import evaluate
from pyro_ops.cli.export import export
from pyro_ops.cli.fit import fit
from pyro_ops.cli.generate import generate
from pyro_ops.cli.infer import infer
from pyro_ops.cli.inspect import inspect
from pyro_ops.cli.predict import predict
from pyro_ops.cli.report import report
from pyro_ops.cli.rollout import rollout
from pyro_ops.cli.sweep import sweep
from pyro_ops.console import escape_unprintable_output, forgiving_stderr
from pyro_ops.errors import FitError, InputError

# torch's allocators raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|not enough memory|out of memory|bad_alloc|ALLOC_FAILED")
_SIZES = ("--batch", "--particles", "--width", "--workers", "--draws", "--samples")
_JOBS = {
    "Fit a model to your data": [inspect, fit, sweep],
    "See how far to trust it": [evaluate, report, compare],
    "Predict with it": [predict, rollout, export],
    "Decide with it": [sensitivity, suggest, best, infer],
    "Try a test problem": [generate],
}


class _BadInput(click.ClickException):
    exit_code = 2


def _out_of_memory(error: Exception, command: click.Command) -> str:
    flags = {flag for parameter in command.params for flag in parameter.opts}
    sizes = " or ".join(flag for flag in _SIZES if flag in flags)
    on_gpu = re.search("CUDA|CUBLAS|CUDNN|HIP", str(error))
    remedies = [f"a smaller {sizes}"] if sizes else []
    remedies += ["fewer functions (--select) or points (a slice)"] if "--select" in flags else []
    remedies += ["--device cpu"] if on_gpu and "--device" in flags else []
    advice = f"; use {', or '.join(remedies)}" if remedies else ""
    return f"there is not enough memory{' on the GPU' if on_gpu else ''}{advice}"


def _on_free_cores(callback: Callable[..., Any]) -> Callable[..., Any]:
    def run(**options: Any) -> Any:
        from pyro_ops.threads import fewer_threads

        with fewer_threads() as threads:
            threads.suit(math.inf)
            return callback(**options)

    return run


class _Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job, commands in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(f"{c.name:{width}}", c.get_short_help_str(120)) for c in commands])

    def main(self, *arguments: Any, **options: Any) -> Any:
        escape_unprintable_output()
        with forgiving_stderr():
            return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except InputError as error:
                raise _BadInput(str(error)) from error
            except FitError as error:
                raise click.ClickException(str(error)) from error
            except (MemoryError, RuntimeError) as error:
                if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
                    raise
                command = self.commands[ctx.invoked_subcommand or ""]
                raise click.ClickException(_out_of_memory(error, command)) from error
            except OSError as error:
                where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
                raise click.ClickException(f"{where}{error.strerror or error}") from error


@click.group(cls=_Program, commands=[command for commands in _JOBS.values() for command in commands])
@click.version_option(package_name="pyro-operators")
def main() -> None:
    """Neural surrogates with error bars: fit one to simulations, then predict with it."""


for _command in main.commands.values():
    if _command.callback and _command not in (fit, compare, sweep):  # which choose their threads as they go
        _command.callback = _on_free_cores(_command.callback)
