"""`pyro-ops export`."""

from pathlib import Path
from typing import Any

import click

from pyro_ops.atomic import require_suffix
from pyro_ops.cli.data_options import Source, text_options
from pyro_ops.cli.files import naming, require_output


@click.command()
@click.argument("model", type=Path)
@click.option("--out", required=True, metavar="MODEL.onnx", type=Path, help="The file to write.")
@click.option(
    "--coords", metavar="FILE[:ARRAY]", help="The points to predict at.  [default: the training points]"
)
@text_options
@click.option("--draws", type=click.IntRange(min=1), help="Weight draws to build in.  [default: the model's]")
def export(model: Path, out: Path, coords: str | None, draws: int | None, **text: Any) -> None:
    """Write an ONNX file that takes `inputs` and gives `mean` and `std`."""
    require_output(out, Source(), model, coords)
    require_suffix(out, "an export is", ".onnx")
    import pyro_ops
    from pyro_ops.data.files import read_coords

    posterior = pyro_ops.load(model)
    points = None if coords is None else read_coords(coords, **text)
    click.echo("Tracing the model, and checking it in ONNX Runtime...", err=True)
    with naming(model):
        posterior.export(out, points, draws=draws)
    click.echo(f"Wrote {out}: {out.stat().st_size / 1e6:.1f} MB.", err=True)
