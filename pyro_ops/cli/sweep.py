"""`pyro-ops sweep`."""

import statistics
from pathlib import Path
from typing import Any

import click

from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.fit_options import Settings, fit_options
from pyro_ops.cli.text import aligned


def _numbers(_: click.Context, __: click.Parameter, value: str) -> list[float]:
    try:
        return [float(part) for part in value.split(",")]
    except ValueError:
        raise click.BadParameter("write numbers with commas between them, as in 0.5,1,2") from None


@click.command()
@data_options
@click.option("--out", required=True, metavar="DIR", type=Path, help="The folder to write or continue.")
@click.option(
    "--alphas",
    default="0.5,1,2",
    show_default=True,
    callback=_numbers,
    help="The values of α to try. --alpha adds one more.",
)
@click.option(
    "--seeds",
    type=int,
    default=3,
    show_default=True,
    help="Runs for each α, with seeds that count up from --seed.",
)
@click.option(
    "--metric",
    type=click.Choice(["nll", "nmse"]),
    default="nll",
    show_default=True,
    help="The validation score to minimise.",
)
@click.option(
    "--workers",
    type=int,
    help="Runs at once, each with its own copy of the data.  [default: one for each core]",
)
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
@fit_options
def sweep(source: Source, out: Path, settings: Settings, alphas: list[float], **how: Any) -> None:
    """Choose α for DATA, by its validation score over several seeds."""
    for name in ("results.csv", "best.safetensors"):
        is_model = name.endswith(".safetensors")
        require_output(out / name, source, settings.fit_options.get("validation"), is_model=is_model)
    import pyro_ops

    data, keywords = source.read_aloud(), settings.keywords(source)
    if "alpha" in keywords:
        alphas.append(keywords.pop("alpha"))
    with naming(source):
        model = settings.model(data)
    try:
        result = pyro_ops.sweep(model, data, out, alphas=alphas, **how, **keywords)
    except KeyboardInterrupt:
        click.echo(f"The finished runs are kept in {out}; repeat the command to continue.", err=True)
        raise SystemExit(130) from None
    click.echo(_table(result.rows, how["metric"]))
    for row in result.rows:
        if row["status"] == "failed":
            click.echo(
                f"Warning: α = {row['alpha']:g}, seed {row['seed']} failed. {row['message']}", err=True
            )
    click.echo(result.verdict)
    click.echo(f"Wrote {out / 'results.csv'} and {result.best}.")


def _table(rows: list[dict[str, Any]], metric: str) -> str:
    lines = [["α", "runs", f"{metric} (mean ± standard deviation)"]]
    for alpha in dict.fromkeys(row["alpha"] for row in rows):
        scores = [row[metric] for row in rows if row["alpha"] == alpha and row.get(metric) is not None]
        mean = f"{statistics.fmean(scores):.4g}" if scores else "-"
        std = f" ± {statistics.stdev(scores):.2g}" if len(scores) > 1 else ""
        lines.append([f"{alpha:g}", str(len(scores)), mean + std])
    return aligned(lines)
