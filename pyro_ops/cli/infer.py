"""`pyro-ops infer`."""

import json
from pathlib import Path
from typing import Any

import click

from pyro_ops.cli.data_options import Source, text_options
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.text import aligned, escaped

_FILES = ("report.html", "summary.json", "draws.csv", "posterior.nc")


def _named(_context: Any, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [[part.strip() for part in each.rsplit("=", 1)] for each in given]
    if any(len(pair) < 2 for pair in pairs):
        raise click.BadParameter(f"write it as {option.metavar}")
    if len(named := {pair[0]: pair[1] for pair in pairs}) < len(pairs):
        raise click.BadParameter("give each name once")
    return named


def _noise(context: Any, option: click.Parameter, given: tuple[str, ...]) -> str | dict[str, str]:
    if len(given) == 1 and "=" not in given[0]:
        return given[0]
    if not all("=" in each for each in given):
        raise click.BadParameter("give one SIGMA for all the results, or RESULT=SIGMA for each")
    return _named(context, option, given)


def _bounds(context: Any, option: click.Parameter, given: tuple[str, ...]) -> dict[str, list[str]]:
    named = {name: text.split(":") for name, text in _named(context, option, given).items()}
    if any(len(ends) != 2 for ends in named.values()):
        raise click.BadParameter(f"write it as {option.metavar}")
    return named


@click.command()
@click.argument("model", type=Path)
@click.argument("readings", type=Path)
@click.option(
    "--noise",
    required=True,
    multiple=True,
    metavar="[RESULT=]SIGMA",
    callback=_noise,
    help="The readings' standard deviation: a number, a share such as 2%, or the name of a column.",
)
@click.option("--out", required=True, metavar="DIR", type=Path, help="The folder to write.")
@click.option(
    "--known", multiple=True, metavar="NAME=X", callback=_named, help="An input's value in every test."
)
@click.option(
    "--bounds",
    multiple=True,
    metavar="NAME=LOW:HIGH",
    callback=_bounds,
    help="Of an unknown input's prior.  [default: its training range]",
)
@click.option("--discrepancy", is_flag=True, help="Allow for a smooth effect that the simulator lacks.")
@click.option(
    "--scale", type=float, default=1.0, help="The readings measure this multiple of the model's results."
)
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="Of the intervals.",
)
@click.option("--draws", type=int, help="From each chain.  [default: until the chains agree]")
@text_options
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the table.")
def infer(model: Path, readings: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Find the inputs that explain measurements, and check that any do.

    READINGS is a table under the model's names. For fields it has coordinates and values; for scalar results,
    a row for each test. An input that is a column of it is known, and the others are inferred.
    """
    for name in _FILES:
        require_output(out / name, Source(), readings, model)
    import pyro_ops
    from pyro_ops.inference.table import read_table
    from pyro_ops.report.inference import findings, tables

    table = read_table(readings, **{key: options.pop(key) for key in ("header", "encoding", "decimal")})
    posterior = pyro_ops.load(model)
    with naming(f"{model} with {readings}"):
        inference = posterior.infer(table, progress=True, **options)
    pyro_ops.write_inference(inference, out)
    if as_json:
        click.echo(json.dumps(inference.summary))
    else:
        for title, rows in tables(inference.summary).items():
            click.echo(f"{title}:\n{aligned([list(map(escaped, row)) for row in rows])}")
        # The cautions were warned of already, but a failure must stand beside the numbers too.
        for finding in findings(inference):
            if finding.grade != "caution":
                click.echo(f"{finding.claim} {finding.evidence}")
    click.echo(f"Wrote {', '.join(_FILES)} in {out}.", err=True)
