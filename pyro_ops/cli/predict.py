"""`pyro-ops predict`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, cast

import click

from pyro_ops.atomic import require_suffix
from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.prediction_options import prediction_options, refine_option
from pyro_ops.cli.records import warm_up_keyword, warm_up_option
from pyro_ops.cli.text import counted, escaped
from pyro_ops.errors import InputError, warn


def _limits(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> float | dict[str, float] | None:
    limits = {name.strip(): click.FLOAT(value) for name, _, value in (text.rpartition("=") for text in given)}
    if "" in limits and len(limits) > 1:
        raise click.BadParameter("give one number, or NAME=X for each channel, but not both")
    return limits.get("", limits or None)


def _askable(model: Any, data: Any, own_points: bool) -> Any:
    """The data to predict for.

    Its outputs only supply the points, so outputs that do not match the model's are no error.
    """
    try:
        model.conform(data)
        return data
    except InputError as error:
        if (
            data.values is None
            or data.runs is not None
            or model.kind == "state-space"
            or (data.implied_grid and model.signature.implied_grid)
        ):
            raise
        unobserved = data.without_outputs().replace(output_columns=())
        unplaced = unobserved.replace(coords=None, coord_columns=(), padding=None, rows=None, mesh=None)
        for asked, where in ((unobserved, "their"), (unplaced, "the model's own"))[: 2 - own_points]:
            with suppress(InputError):
                model.conform(asked)
                cause = str(error).partition(";")[0]
                warn("reading", f"the outputs are not the model's ({cause}); it predicts at {where} points")
                return asked
        raise


@click.command()
@click.argument("model", type=Path)
@data_options
@click.option(
    "--out",
    required=True,
    metavar="PRED.npz|.csv|.vtu",
    type=Path,
    help='The file to write; "DIR/*.vtu" writes one for each mesh.',
)
@prediction_options
@refine_option
@warm_up_option("from rest")
@click.option(
    "--samples", type=click.IntRange(min=0), default=0, help="Also write this many whole-function draws."
)
@click.option(
    "--reduce",
    type=click.Choice(["max", "min", "mean", "absmax"]),
    help="Predict this of each function and channel, not the field. absmax is for records in time.",
)
@click.option(
    "--above",
    multiple=True,
    metavar="X|NAME=X",
    callback=_limits,
    help="With --reduce, also the probability of exceeding X. Repeat NAME=X for each channel.",
)
@click.option("--no-calibrate", is_flag=True, help="Gaussian intervals, and no whole-function band.")
@click.option("--mean-only", is_flag=True, help="Write only the mean and the novelty, which is much quicker.")
def predict(
    model: Path,
    source: Source,
    out: Path,
    level: float,
    draws: int | None,
    device: str,
    refine: int | Literal["adaptive"] | None,
    warm_up: int | None,
    samples: int,
    reduce: str | None,
    above: float | dict[str, float] | None,
    no_calibrate: bool,
    mean_only: bool,
) -> None:
    """Predict the outputs for DATA, with error bars."""
    require_output(out, source, model)
    require_suffix(out, "predictions are", ".npz", ".csv", ".vtu")
    import pyro_ops

    posterior = pyro_ops.load(model, device=device)
    posterior = posterior if refine is None else posterior.refined(refine)
    steps = "climate" in posterior.summary
    source = source.suiting(posterior) if source.trajectories or not steps else source
    try:
        data = source.read(need_outputs=False, hints=False)
        if reduce and data.coords is None:
            posterior = cast(pyro_ops.Posterior, posterior.for_reduction(reduce))
        with naming(source):
            data = _askable(posterior.model, data, own_points=bool(source.coords))
    except InputError as error:
        if not steps or source.suiting(posterior) == source:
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
    options |= warm_up_keyword(posterior, warm_up)
    prediction = posterior.predict(data, progress=True, **options)
    prediction.save(out, posterior.model, data)
    noun = "record" if posterior.model.kind == "state-space" else "function"
    click.echo(f"Wrote {out}: {counted(len(data), noun)}.", err=True)
    if above is not None:
        from pyro_ops.posterior.limits import channel_limits

        columns = posterior.model.signature.output_columns
        shares = prediction.probability.reshape(len(data), -1).mean(0)
        limits, position = channel_limits(above, columns), -1
        for column, limit in zip(columns, limits, strict=True):
            position += column.part != "imag"
            share = shares[position].imag if column.part == "imag" else shares[position].real
            what = f"the {reduce}" + f" of {escaped(column.label)}" * (len(columns) > 1)
            if not math.isnan(limit):
                click.echo(
                    f"Over these inputs, {what} exceeds {limit:g} with probability {share:.3g}.", err=True
                )
