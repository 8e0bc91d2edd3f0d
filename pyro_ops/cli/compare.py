"""`pyro-ops compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.files import naming, require_output
from pyro_ops.cli.fit_options import Settings, fit_options
from pyro_ops.cli.text import aligned
from pyro_ops.errors import flag

# Options of `fit` that a comparison fixes, each with its value there and the reason.
_FIXED = {
    "guide": (None, "every guide that suits the model is fitted"),
    "prior_weight": (1, "NUTS samples Bayes' posterior, so it is 1"),
    "batch": (None, "each step sees all the functions"),
    "device": ("cpu", "a problem this small runs on the CPU"),
}
_PRINTED = ("mean_gap", "spread_ratio", "wasserstein", "nuts_coverage", "coverage", "seconds")


@click.command()
@data_options
@click.option("--out", required=True, metavar="DIR", type=Path, help="The folder to write.")
@click.option("--chains", type=int, default=4, show_default=True, help="The number of Markov chains.")
@click.option("--draws", type=int, help="Draws from each chain.  [default: until the chains agree]")
@click.option("--warmup", type=int, default=200, show_default=True, help="Iterations that tune each chain.")
@click.option("--workers", type=int, help="Processes that share the chains.  [default: one for each core]")
@fit_options
def compare(source: Source, out: Path, settings: Settings, **sampling: Any) -> None:
    """Check the guides against NUTS on a small DATA.

    It takes the options of fit, with other defaults. Sizes that are left out become small if the model has
    over 150 latent variables, so raise them if that underfits. Every method infers one noise level, and a
    DeepONet's prior scale is 0.3. Each guide takes 2,000 steps of 16 particles, at a learning rate of 0.1
    (0.03 to find the mode, and 0.01 for an SDE path).

    --alpha adds a value to 0.5, 1 and 2, and --max-seconds limits each method. About 5,000 predictions are
    compared, on --validation if it is given and otherwise on DATA. --guide, --prior-weight, --batch and
    --device have no effect.
    """
    for name in ("summary.json", "report.html", "nuts.nc"):
        require_output(out / name, source, settings.fit_options.get("validation"))
    import pyro_ops
    from pyro_ops.comparison.page import findings
    from pyro_ops.devices import CPU
    from pyro_ops.isolation import isolated

    data, keywords = source.read_aloud(), settings.keywords(source)
    keywords.pop("calibrate", None)
    for name, (value, reason) in _FIXED.items():
        if keywords.pop(name, value) != value:
            click.echo(f"Warning: {flag(name)} has no effect here: {reason}.", err=True)
    alphas = (0.5, 2.0, keywords.pop("alpha", 1.0))
    with naming(source):
        with isolated(keywords.get("seed", 0) % 2**32, CPU):
            network = "fno" if "modes" in settings.model_options else "deeponet"
            model = (replace(settings, kind=network) if settings.kind == "auto" else settings).model(data)
        comparison = pyro_ops.compare(model, data, alphas=alphas, **keywords, **sampling)
    comparison.save(out)
    for finding in findings(comparison.summary):
        click.echo(f"{finding.claim} {finding.evidence}")
    click.echo(_table(comparison.summary["methods"]))
    click.echo(f"Wrote {out / 'report.html'}, summary.json and a netCDF file for each method.")


def _table(methods: dict[str, dict[str, Any]]) -> str:
    from pyro_ops.report.page import number

    rows = [["", *_PRINTED], *([name, *(number(row[c]) for c in _PRINTED)] for name, row in methods.items())]
    return aligned(rows)
