"""`pyro-ops predict`."""

from pathlib import Path
from typing import Any, Literal

import click

from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.decisions import REDUCTIONS
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.prediction_options import prediction_options, refine_option
from pyro_ops.errors import InputError


@click.command()
@click.argument("model", type=Path)
@data_options
@click.option("--out", required=True, metavar="PRED.npz|.csv|.vtu", type=Path, help="The file to write.")
@prediction_options
@refine_option
@click.option(
    "--samples", type=click.IntRange(min=0), default=0, help="Also write this many whole-function draws."
)
@click.option("--reduce", type=REDUCTIONS, help="Predict this of each function and channel, not the field.")
@click.option("--above", type=float, metavar="X", help="With --reduce, also the probability of exceeding X.")
@click.option("--no-calibrate", is_flag=True, help="Gaussian intervals, and no whole-function band.")
@click.option("--mean-only", is_flag=True, help="Only mean and novelty, which is much quicker.")
def predict(
    model: Path,
    source: Source,
    out: Path,
    level: float,
    draws: int | None,
    device: str,
    refine: int | Literal["adaptive"] | None,
    samples: int,
    reduce: str | None,
    above: float | None,
    no_calibrate: bool,
    mean_only: bool,
) -> None:
    """Predict the outputs for DATA, with error bars."""
    if out.suffix.lower() in (".txt", ".xlsx", ".vtk", ".nc", ".npy", ".mat", ".h5", ".hdf5", ".pt", ".json"):
        raise InputError(
            f"predictions are written as .npz, .csv or .vtu; use --out {out.with_suffix('.npz')}"
        )
    require_output(out, source, model)
    import pyro_ops

    posterior = pyro_ops.load(model, device=device)
    posterior = posterior if refine is None else posterior.refined(refine)
    source = source.suiting(posterior) if source.trajectories else source
    try:
        data = source.read(need_outputs=False, hints=False)
        with naming(source):
            posterior.model.conform(data)
    except InputError as error:
        if source.suiting(posterior) == source:
            raise
        raise InputError(
            f"{error}\n{model} steps through time. For whole runs use `pyro-ops rollout`, or add"
            " --trajectories to predict one step from each frame"
        ) from error
    options: dict[str, Any] = {
        "level": level,
        "draws": draws,
        "samples": samples,
        "calibrated": not no_calibrate,
    }
    options |= {"reduce": reduce, "above": above, "mean_only": mean_only}
    prediction = posterior.predict(data, progress=True, **options)
    prediction.save(out, posterior.model, data)
    click.echo(f"Wrote {out}: {len(data)} functions.", err=True)
    if above is not None:
        shares = ", ".join(f"{share:.3g}" for share in prediction.probability.reshape(len(data), -1).mean(0))
        click.echo(f"Over these inputs, the {reduce} exceeds {above:g} with probability {shares}.", err=True)
