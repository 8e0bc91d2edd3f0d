"""`pyro-ops evaluate`."""

import json
from pathlib import Path
from typing import Any, Literal

import click

from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.fidelity import by_level
from pyro_ops.cli.files import naming
from pyro_ops.cli.prediction_options import prediction_options, refine_option
from pyro_ops.cli.records import warm_up_keyword, warm_up_option
from pyro_ops.cli.text import aligned, escaped
from pyro_ops.console import digits_for


@click.command()
@click.argument("model", type=Path)
@data_options
@prediction_options
@refine_option
@warm_up_option("as in the fit")
@click.option(
    "--shifted", metavar="FILE", help="Out-of-distribution inputs: adds the AUROC of telling them apart."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object in place of the table.")
def evaluate(
    model: Path,
    source: Source,
    level: float,
    draws: int | None,
    device: str,
    refine: int | Literal["adaptive"] | None,
    warm_up: int | None,
    shifted: str | None,
    as_json: bool,
) -> None:
    """Score a model's predictions against the outputs in DATA."""
    import pyro_ops

    posterior = pyro_ops.load(model, device=device)
    posterior = posterior if refine is None else posterior.refined(refine)
    source = source.suiting(posterior)
    data, others = source.read(hints=False), None
    if shifted is not None:
        others = source.read_other(shifted, need_outputs=False)
        with naming(shifted):
            others = posterior.model.conform(others)
    with naming(source):
        scores = posterior.evaluate(
            data,
            level=level,
            draws=draws,
            shifted=others,
            progress=True,
            **warm_up_keyword(posterior, warm_up),
        )
    click.echo(json.dumps(scores) if as_json else by_level(scores, table))


def table(scores: dict[str, Any]) -> str:
    """A row for each metric, and a column for each channel where there are several."""
    channels = scores.get("channels", {})
    columns = {
        "all": scores,
        **{_heading(name): row for name, row in channels.items() if len(channels) > 1},
    }
    rows = [["", *columns]] if len(columns) > 1 else []
    for name in scores:
        if name != "channels":
            rows.append([name, *(_cell(column.get(name, "")) for column in columns.values())])
    return aligned(rows)


def _heading(channel: str) -> str:
    return repr(channel) if channel == "all" else escaped(channel)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.{digits_for(value, 4)}g}"
    return "n/a" if value is None else str(value)
