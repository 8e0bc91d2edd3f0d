"""`pyro-ops sensitivity` and `pyro-ops suggest`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pyro_ops.cli.data_options import Source, text_options
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.text import escaped
from pyro_ops.errors import InputError

REDUCTIONS = click.Choice(["max", "min", "mean"])
_SEED = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
_BAR = 20


@click.command()
@click.argument("model", type=Path)
@click.option(
    "--reduce",
    type=REDUCTIONS,
    default="max",
    show_default=True,
    help="Which summary of the field to explain.",
)
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="The probability that the intervals cover.",
)
@click.option(
    "--runs", type=int, default=1024, show_default=True, help="Evaluations of the surrogate for each input."
)
@_SEED
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the table.")
def sensitivity(model: Path, as_json: bool, **options: Any) -> None:
    """Say which inputs matter: Sobol indices over the training ranges."""
    import pyro_ops

    posterior = pyro_ops.load(model)
    with naming(model):
        indices = posterior.sensitivity(progress=True, **options)
    click.echo(json.dumps(indices) if as_json else "\n".join(_lines(indices)))


def _lines(indices: dict[str, Any]) -> Iterator[str]:
    for channel, own in indices["channels"].items():
        width = max(len(escaped(name)) for name in own["total"])
        yield f"The {indices['reduce']} of {escaped(channel)}, with {100 * indices['level']:g}% intervals:"
        yield f"{'':{width}}  {'total':21}first order"
        for name in sorted(own["total"], key=own["total"].get, reverse=True):
            cells = [
                "{:.2f} ({:.2f} to {:.2f})".format(own[kind][name], *own[f"{kind}_interval"][name])
                for kind in ("total", "first")
            ]
            bar = "#" * round(_BAR * own["total"][name])
            yield f"{escaped(name):{width}}  {'  '.join(cells)}  {bar}".rstrip()


def _steps(_context: Any, _option: Any, given: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name: float(size) for name, size in (each.rsplit("=", 1) for each in given)}
    except ValueError:
        raise click.BadParameter("give an input's name and a number, as in bolts=2") from None


@click.command()
@click.argument("model", type=Path)
@click.option("--count", required=True, type=int, help="How many runs.")
@click.option("--out", required=True, metavar="NEXT.csv", type=Path, help="The table to write.")
@click.option(
    "--candidates", metavar="DATA", help="Runs to choose from.  [default: any in the training ranges]"
)
@click.option("--inputs", multiple=True, metavar="ARRAY", help="The candidates' inputs, as for predict.")
@text_options
@click.option(
    "--step",
    "steps",
    multiple=True,
    metavar="NAME=SIZE",
    callback=_steps,
    help="An input's step: 1 for whole numbers, 0 for any value.  [default: as the runs show]",
)
@click.option(
    "--independent", is_flag=True, help="Vary each input by itself, whatever relations the runs show."
)
@_SEED
def suggest(
    model: Path, count: int, out: Path, candidates: str | None, inputs: tuple[str, ...], **options: Any
) -> None:
    """Write the runs to simulate next: those that together remove the most uncertainty."""
    if out.suffix.lower() != ".csv":
        raise InputError(f"the runs are written as a table; use --out {out.with_suffix('.csv')}")
    source = Source(
        candidates, inputs, **{key: options.pop(key) for key in ("header", "encoding", "decimal")}
    )
    require_output(out, source, model)
    import pyro_ops
    from pyro_ops.spreadsheet import write_csv

    posterior = pyro_ops.load(model)
    given = source.read(need_outputs=False, hints=False) if candidates or inputs else None
    with naming(model if given is None else source):
        runs = posterior.suggest(count, given, progress=True, **options)
    write_csv(out, {name: column.to_numpy() for name, column in runs.items()})
    for note in runs.attrs["notes"]:
        click.echo(note, err=True)
    click.echo(f"Wrote {out}: {count} runs, the most informative first.", err=True)
