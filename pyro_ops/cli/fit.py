"""`pyro-ops fit`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.evaluate import table
from pyro_ops.cli.fidelity import cheaper_option, fitted_levels, with_cheaper
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.fit_options import Settings, fit_options
from pyro_ops.cli.records import identified
from pyro_ops.cli.text import escaped
from pyro_ops.errors import InputError, flag


@click.command()
@data_options
@click.option("--out", required=True, metavar="MODEL", type=Path, help="The model file to write.")
@fit_options
@cheaper_option
@click.option(
    "--resume", is_flag=True, help="Continue from MODEL.checkpoint, which an unfinished fit leaves."
)
@click.option(
    "--start", metavar="MODEL", type=Path, help="Continue from a fitted model. DATA holds old and new runs."
)
@click.option(
    "--stream", is_flag=True, help="Train without loading all of DATA: HDF5, .npy or a file for each run."
)
@click.option(
    "--buffer-mb", type=float, help="How much to read at once. It implies --stream.  [default: 100]"
)
def fit(
    source: Source,
    out: Path,
    settings: Settings,
    cheaper: tuple[str, ...],
    resume: bool,
    start: Path | None,
    stream: bool,
    buffer_mb: float | None,
) -> None:
    """Fit a surrogate to DATA."""
    require_output(out, source, settings.fit_options.get("validation"), *cheaper, is_model=True)
    import pyro_ops
    from pyro_ops.training.process_group import launched

    checkpoint = out.with_name(f"{out.name}.checkpoint")
    if resume and not checkpoint.exists():
        click.echo(f"There is no {checkpoint}, so this fit starts from the beginning.", err=True)
    earlier = None if start is None else _earlier_fit(start, settings)
    source = replace(source, records=True) if settings.kind == "state-space" else source
    source = source if earlier is None else source.suiting(earlier)
    streamed = source.stream_aloud(buffer_mb) if stream or buffer_mb is not None else None
    data, keywords = streamed.sample if streamed else source.read_aloud(), settings.keywords(source)
    if earlier is not None:
        _require_same_logarithms(start, earlier, data)
        keywords["start"] = earlier
    if cheaper and streamed:
        raise InputError("levels of fidelity are fitted in memory; leave out --stream")
    data, settings = with_cheaper(data, source, cheaper, settings) if cheaper else (data, settings)
    with naming(source):
        model = settings.model(streamed or data) if start is None else keywords["start"].model
        if start is not None:
            model.observed(data)
    if isinstance(path := settings.fit_options.get("validation"), str):
        with naming(path):
            model.observed(keywords["validation"])
    with launched(keywords.pop("device", "cpu")) as (processes, device):
        posterior = pyro_ops.fit(
            model, streamed or data, device=device, checkpoint=checkpoint, resume=resume, **keywords
        )
    if processes.rank:
        return
    summary = posterior.summary
    if summary["interrupted"] and out.exists() and not _is_unfinished(out):
        click.echo(f"{out} is kept as it was, because this fit is unfinished.", err=True)
        out = out.with_name(f"{out.stem}.interrupted{out.suffix}")
    posterior.save(out)
    work = f"{summary['steps']} steps" if summary["steps"] else "fitted"  # kernels alone take no step
    click.echo(f"Wrote {out}: {work} in {summary['seconds']:.0f} s.")
    for option, reason in summary.get("ignored", {}).items():
        click.echo(f"{flag(option)} had no effect: {reason}.", err=True)
    for line in _error_bars(summary):
        click.echo(line)
    if shares := summary.get("readout_share"):
        listed = ", ".join(f"{share:.0%}" for share in shares.values())
        click.echo(
            f"The nonlinear read-out's share of the prediction is {listed}, and the kernels have the rest."
            if any(shares.values())
            else "The kernels alone were chosen, without the nonlinear read-out."
        )
    if race := summary.get("shape_or_readout"):
        click.echo(
            f"On {race['runs']} runs that were left out, the shape model had {race['ratio']:.2f} times the"
            f" read-out's error, so the {race['chosen']} model answers for new meshes."
        )
    if "state_space" in summary:
        click.echo("\n".join(identified(summary, table)))
    elif "fidelity" in summary:
        click.echo("\n".join(fitted_levels(summary, table)))
    elif "validation" in summary:
        click.echo(_held_out(summary))
    for line in _too_few_runs(summary):
        click.echo(line)
    if summary["interrupted"]:
        click.echo("To finish the fit, repeat the command with --resume.", err=True)
        raise SystemExit(128 + summary["interrupted"])
    with suppress(OSError):
        checkpoint.unlink()


def _earlier_fit(path: Path, settings: Settings) -> Any:
    import pyro_ops

    start = pyro_ops.load(path)
    given = [flag(name) for name in settings.model_options]
    named = click.get_current_context().get_parameter_source("kind") is not click.core.ParameterSource.DEFAULT
    if given := given + ["--model"] * (named and settings.kind not in ("auto", start.model.kind)):
        raise InputError(f"{path} fixes the model that --start continues; leave out {', '.join(given)}")
    return start


def _require_same_logarithms(path: Path | None, start: Any, data: Any) -> None:
    plain = {column.name for columns in start.model.signature.columns for column in columns if not column.log}
    asked = {column.name for columns in data.columns for column in columns if column.log}
    if names := ", ".join(sorted(asked & plain)):
        raise InputError(
            f"{path} was fitted without the logarithm of {names}, and --start keeps its transforms;"
            " leave out that --log, or --start"
        )


def _is_unfinished(path: Path) -> bool:
    import pyro_ops

    try:
        return bool(pyro_ops.load(path).summary.get("interrupted"))
    except InputError:
        return False


def _error_bars(summary: dict[str, Any]) -> Iterator[str]:
    if summary.get("alpha_trials") and summary.get("cross_validated"):
        yield f"Chose α = {summary['alpha']:g} on the first fold, and then trained on every run."
    elif summary.get("alpha_trials"):
        basis = "held-out" if "validation" in summary else "training"
        yield f"Chose α = {summary['alpha']:g} on the {basis} functions."
    elif summary.get("alpha_chosen") and "readout_share" in summary:
        yield f"Chose α = {summary['alpha']:g} by cross-validation, and then trained on every run."
    if share := summary.get("misfit_share"):
        yield (
            f"At α = {summary['alpha']:g} the weights leave {share:.0%} of the model's error unexplained,"
            " which is counted in aleatoric_std."
        )
    if factors := summary.get("conformal_factor"):
        low, high = (f"{pick(factors.values()):.2f}" for pick in (min, max))
        yield f"Calibration multiplies the 95% interval by {low if low == high else f'{low} to {high}'}."


def _too_few_runs(summary: dict[str, Any]) -> Iterator[str]:
    """A check that the report would fail should not wait for the report."""
    if "cross_validation" in summary:
        from pyro_ops.report.study import enough_runs

        for finding in enough_runs(summary, summary["functions"]["train"]):
            if finding.grade == "fail":
                yield escaped(f"{finding.claim} {finding.evidence}")


def _held_out(summary: dict[str, Any]) -> str:
    from pyro_ops.ridge import does_as_well

    scores, ridge = summary["validation"], summary["ridge_nmse"]
    how = "that were held out" + " to stop training" * ("readout_share" not in summary)
    how = "by cross-validation" if summary.get("cross_validated") else how
    if summary.get("cross_validated") and summary.get("held_out_levels"):
        how += ", which left out whole levels of the grid"
    lines = [f"On the {scores['functions']} functions {how}:", table(scores)]
    if ridge is not None and scores["nmse"] is not None:
        lines.append(f"Ridge regression has NMSE {ridge:.3g} on the same functions.")
        if does_as_well(ridge, scores["nmse"]):
            lines.append(
                "Ridge regression does as well as the network: a linear model may be all that you need."
            )
    return "\n".join(lines)
