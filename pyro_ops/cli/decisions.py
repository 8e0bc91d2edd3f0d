"""`pyro-ops sensitivity`, `pyro-ops suggest` and `pyro-ops best`."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from pyro_ops.cli.data_options import Source
from pyro_ops.cli.fidelity import cost_option
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.goal_options import REDUCTIONS, candidate_options, goal_options
from pyro_ops.cli.text import aligned, escaped
from pyro_ops.errors import InputError

_SEED = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
_JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the table.")
_PROBABILITY = click.FloatRange(0, 1, min_open=True, max_open=True)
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
    type=_PROBABILITY,
    default=0.95,
    show_default=True,
    help="The probability that the intervals cover.",
)
@click.option(
    "--runs", type=int, default=1024, show_default=True, help="Evaluations of the surrogate for each input."
)
@_SEED
@_JSON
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


def _require_table(out: Path, source: Source, model: Path) -> None:
    if out.suffix.lower() != ".csv":
        raise InputError(f"the runs are written as a table; use --out {out.with_suffix('.csv')}")
    require_output(out, source, model)


def _candidates(options: dict[str, Any]) -> Source:
    """Takes their options out of `options`."""
    text = {key: options.pop(key) for key in ("header", "encoding", "decimal")}
    return Source(options.pop("candidates"), options.pop("inputs"), **text)


def _answer(question: Callable[..., Any], model: Path, source: Source, **options: Any) -> Any:
    given = source.read(need_outputs=False, hints=False) if source.path or source.inputs else None
    with naming(model if given is None else source):
        return question(candidates=given, **options)


@click.command()
@click.argument("model", type=Path)
@click.option("--count", required=True, type=int, help="How many runs.")
@click.option("--out", required=True, metavar="NEXT.csv", type=Path, help="The table to write.")
@goal_options
@candidate_options
@cost_option
@_SEED
def suggest(model: Path, count: int, out: Path, **options: Any) -> None:
    """Write the runs to simulate next: to improve on the best design, or to remove the most uncertainty."""
    _require_table(out, source := _candidates(options), model)
    import pyro_ops
    from pyro_ops.spreadsheet import write_csv

    runs = _answer(pyro_ops.load(model).suggest, model, source, count=count, progress=True, **options)
    write_csv(out, {name: column.to_numpy() for name, column in runs.items()})
    for note in runs.attrs["notes"]:
        click.echo(note, err=True)
    first = "promising" if options["minimise"] or options["maximise"] else "informative"
    click.echo(f"Wrote {out}: {count} runs, the most {first} first.", err=True)


@click.command()
@click.argument("model", type=Path)
@goal_options
@click.option(
    "--level",
    type=_PROBABILITY,
    default=0.95,
    show_default=True,
    help="A design is safe if its intervals of this probability meet the limits.",
)
@click.option(
    "--out", metavar="BEST.csv", type=Path, help="Write the predicted design, for a confirming run."
)
@candidate_options
@_SEED
@_JSON
def best(model: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Show the best design that is predicted safe, beside the best that was simulated."""
    source = _candidates(options)
    if out:
        _require_table(out, source, model)
    import pyro_ops
    from pyro_ops.spreadsheet import write_csv

    answer = _answer(pyro_ops.load(model).best, model, source, progress=True, **options)
    click.echo(json.dumps(answer) if as_json else _designs(answer))
    if out and not answer["predicted"]:
        raise click.ClickException(f"no design is predicted safe, so {out} was not written")
    if out:
        write_csv(out, {name: [value] for name, value in answer["predicted"]["inputs"].items()})
        click.echo(f"Wrote {out}.", err=True)


def _designs(answer: dict[str, Any]) -> str:
    from pyro_ops.decisions.best import as_table

    table = aligned([[*map(escaped, row)] for row in as_table(answer)])
    return "\n\n".join(filter(None, [f"For {answer['goal']}:", table, "\n".join(answer["notes"])]))
