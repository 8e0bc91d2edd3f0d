"""`pyro-ops fit`."""

from pathlib import Path
from typing import Any

import click

from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.evaluate import table
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.fit_options import Settings, fit_options

_AS_WELL = 1.25  # a difference smaller than this is within the noise of a few held-out functions


@click.command()
@data_options
@click.option("--out", required=True, metavar="MODEL", type=Path, help="The model file to write.")
@fit_options
@click.option(
    "--resume", is_flag=True, help="Continue from MODEL.checkpoint, which an unfinished fit leaves."
)
def fit(source: Source, out: Path, settings: Settings, resume: bool) -> None:
    """Fit a surrogate to DATA."""
    require_output(out, source, settings.fit_options.get("validation"))
    import pyro_ops
    from pyro_ops.training.team import launched

    checkpoint = out.with_name(f"{out.name}.checkpoint")
    if resume and not checkpoint.exists():
        click.echo(f"There is no {checkpoint}, so this fit starts from the beginning.", err=True)
    data, keywords = source.read(), settings.keywords(source)
    with naming(source):
        model = settings.model(data)
    if isinstance(path := settings.fit_options.get("validation"), str):
        with naming(path):
            model.observed(keywords["validation"])
    with launched(keywords.pop("device", "cpu")) as (team, device):
        posterior = pyro_ops.fit(model, data, device=device, checkpoint=checkpoint, resume=resume, **keywords)
    if team.rank:
        return
    posterior.save(out)
    summary = posterior.summary
    click.echo(f"Wrote {out}: {summary['steps']} steps in {summary['seconds']:.0f} s.")
    if "validation" in summary:
        click.echo(_held_out(summary))
    if summary["interrupted"]:
        click.echo("To finish the fit, repeat the command with --resume.", err=True)
        raise SystemExit(128 + summary["interrupted"])
    checkpoint.unlink(missing_ok=True)


def _held_out(summary: dict[str, Any]) -> str:
    scores, ridge = summary["validation"], summary["ridge_nmse"]
    lines = [f"On the {scores['functions']} functions that were held out to stop training:", table(scores)]
    if ridge is not None and scores["nmse"] is not None:
        lines.append(f"Ridge regression has NMSE {ridge:.3g} on the same functions.")
        if ridge <= max(_AS_WELL * scores["nmse"], 1e-10):
            lines.append(
                "Ridge regression does as well as the network: a linear model may be all that you need."
            )
    return "\n".join(lines)
