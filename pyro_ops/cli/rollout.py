"""`pyro-ops rollout`."""

from pathlib import Path

import click

from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.prediction_options import prediction_options
from pyro_ops.errors import InputError


@click.command()
@click.argument("model", type=Path)
@data_options
@click.option("--steps", required=True, type=click.IntRange(min=1), help="How many frames to predict.")
@click.option("--out", required=True, metavar="PRED.npz", type=Path, help="The file to write.")
@prediction_options
@click.option("--samples", type=click.IntRange(min=0), default=0, help="Also write this many whole runs.")
def rollout(
    model: Path,
    source: Source,
    steps: int,
    out: Path,
    level: float,
    draws: int | None,
    device: str,
    samples: int,
) -> None:
    """Step on from the first frame of each run in DATA, with a model from `fit --trajectories`."""
    if out.suffix.lower() != ".npz":
        raise InputError(f"a roll-out is written as an .npz file; use --out {out.with_suffix('.npz')}")
    require_output(out, source, model)
    import numpy as np

    import pyro_ops

    posterior = pyro_ops.load(model, device=device)
    with naming(model):
        posterior.require_stepping()
    data = source.suiting(posterior).read(need_outputs=False, hints=False)
    with naming(source):
        result = posterior.rollout(data, steps, level=level, draws=draws, samples=samples, progress=True)
    result.save(out)
    click.echo(f"Wrote {out}: {len(result.horizon)} runs of {steps} steps.", err=True)
    if len(ended := result.horizon[np.isfinite(result.horizon)]):
        click.echo(
            f"In {len(ended)} runs the prediction becomes no better than the long-run average: from step"
            f" {ended.min():.0f} at the earliest, and step {np.median(ended):.0f} in the median."
        )
    else:
        click.echo(f"The prediction is better than the long-run average for all {steps} steps.")
