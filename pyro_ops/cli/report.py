"""`pyro-ops report`."""

from pathlib import Path
from typing import Any

import click

from pyro_ops.atomic import require_suffix
from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.goal_options import goal_options
from pyro_ops.cli.prediction_options import prediction_options
from pyro_ops.cli.text import escaped


@click.command()
@click.argument("model", type=Path)
@data_options
@click.option("--out", required=True, metavar="REPORT.html", type=Path, help="The page to write.")
@prediction_options
@goal_options
def report(
    model: Path, source: Source, out: Path, level: float, draws: int | None, device: str, **goal: Any
) -> None:
    """Write an HTML page on how far a model can be trusted on DATA."""
    require_output(out, source, model)
    require_suffix(out, "a report is", ".html", ".htm")
    import pyro_ops

    posterior = pyro_ops.load(model, device=device)
    data = source.suiting(posterior).read(hints=False)
    title = f"{model.name} on {Path(source.path or (*source.inputs, *source.outputs)[0]).name}"
    given = {name: value for name, value in goal.items() if value}
    with naming(source):
        verdict = pyro_ops.write_report(
            posterior, data, out, level=level, draws=draws, goal=given, title=title, progress=True
        )
    click.echo(f"Wrote {out}. {verdict}.", err=True)
    for finding in verdict.reasons:
        click.echo(f"  {escaped(finding.claim)} {escaped(finding.evidence)}", err=True)
