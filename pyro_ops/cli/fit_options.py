"""The options of every command that fits a model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from pyro_ops.cli.data_options import Source
from pyro_ops.errors import flag

if TYPE_CHECKING:
    from pyro_ops.data import Data, Stream
    from pyro_ops.models import Surrogate


@dataclass(frozen=True)
class Settings:
    """Only the options that the user gave, under their Python names."""

    kind: str
    model_options: dict[str, Any]
    fit_options: dict[str, Any]

    def model(self, data: "Data | Stream") -> "Surrogate":
        from pyro_ops.threads import fewer_threads

        with fewer_threads():
            return self._built(data)

    def _built(self, data: "Data | Stream") -> "Surrogate":
        from pyro_ops.data import Records
        from pyro_ops.fitting.design import SVI_OPTIONS
        from pyro_ops.models import MODELS, model_for
        from pyro_ops.models.choice import build, is_design_study

        if self.kind != "auto":
            return build(MODELS[self.kind], data, self.model_options)
        of_svi = [name for name in SVI_OPTIONS if name in self.fit_options]
        given = (
            ["guide"] if "guide" in self.fit_options else of_svi if of_svi and is_design_study(data) else []
        )
        has_own_model = isinstance(data, Records) or getattr(data, "only_meshes", False)
        has_own_model |= "fidelity" in self.model_options
        if given and "modes" not in self.model_options and not has_own_model:
            click.echo(f"Chose --model deeponet: {flag(given[0])} is one of its options.", err=True)
            return build(MODELS["deeponet"], data, self.model_options)
        return model_for(data, **self.model_options)

    def keywords(self, source: Source) -> dict[str, Any]:
        """For `pyro_ops.fit`, with a validation file read."""
        options = dict(self.fit_options)
        if isinstance(options.get("validation"), str):
            options["validation"] = source.read_other(options["validation"])
        return options


def _number_or_text(_: click.Context, __: click.Parameter, value: str | None) -> float | str | None:
    try:
        return None if value is None else float(value)
    except ValueError:
        return value


def _alpha(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    return None if value in (None, "auto") else click.FLOAT(value)


def _noise(_: click.Context, __: click.Parameter, value: str | None) -> float | list[float] | str | None:
    if value is None or ":" not in value:
        return _number_or_text(_, __, value)
    return [click.FLOAT(level) for level in value.split(":")]


def _periods(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[int, float] | None:
    try:
        return {int(axis): float(period) for axis, period in (value.split(":") for value in values)} or None
    except ValueError:
        raise click.BadParameter(
            "write AXIS:PERIOD, as in 0:1 for a period of 1 in the first column"
        ) from None


_CUTS = ["full", "ode-first", "sde-first", "fixed-w2", "horizontal", "ode", "hyper-ode"]
_MODEL: dict[str, dict[str, Any]] = {
    "width": {"type": int, "help": "The width of the hidden layers."},
    "depth": {
        "type": int,
        "help": "Layers of a DeepONet, blocks of an FNO, or steps through an SDE network.",
    },
    "solver": {
        "type": click.Choice(["rk4", "midpoint", "euler"]),
        "help": "The solver of an SDE network.  [default: from the data]",
    },
    "fidelity": {
        "metavar": "COLUMN:BEST",
        "help": "The input that names each run's level of fidelity, and its best value, as in mesh:fine.",
    },
    "order": {"type": int, "help": "The number of states in a state-space model.  [default: from the data]"},
    "modes": {
        "type": int,
        "help": "The Fourier modes along each axis of an FNO, or the total for a shape model.",
    },
    "latent": {"type": int, "help": "The number of a DeepONet's basis functions."},
    "components": {"type": int, "help": "The most principal components of each input that a DeepONet reads."},
    "noise": {
        "metavar": "SIGMA|learned|field",
        "callback": _noise,
        "help": "The noise's known standard deviation (0.1:50 for two channels); learned, for one level in"
        " each channel; or field, for a level that varies with the input and the point.  [default: measured]",
    },
    "prior_scale": {"type": float, "help": "The prior's standard deviation.  [default: fitted]"},
    "prior": {
        "type": click.Choice(["hierarchical", "horseshoe"]),
        "help": "Learn a prior scale for each layer, and with horseshoe for each of its inputs too.",
    },
    "periodic": {
        "multiple": True,
        "metavar": "AXIS:PERIOD",
        "callback": _periods,
        "help": "A periodic column of the coordinates. Repeat it for several.",
    },
    "branch": {
        "type": click.Choice(["mlp", "separate", "conv"]),
        "help": "A DeepONet's network for the inputs.  [default: from the data]",
    },
    "trunk": {
        "type": click.Choice(["mlp", "pod"]),
        "help": "A DeepONet's basis: a network, or principal modes.  [default: from the data]",
    },
    "cut": {
        "type": click.Choice(_CUTS),
        "help": "Which weights of an SDE model are random.  [default: ode-first; for sde-deeponet, full]",
    },
    "ratio": {
        "type": float,
        "help": "The share of an SDE network's depth, or of its weights, that is random.",
    },
    "preset": {
        "type": click.Choice(["paper", "strided"]),
        "help": "paper: the published network and recipe. strided: the smaller image network of an sde-net.",
    },
}
_FIT: dict[str, dict[str, Any]] = {
    "alpha": {
        "metavar": "auto|A",
        "callback": _alpha,
        "help": "The order of the Rényi divergence; 1 is KL, and less is wider.  [default: auto]",
    },
    "guide": {
        "metavar": "gauss-newton|mean-field|sde-path|point",
        "help": "The approximate posterior.  [default: gauss-newton]",
    },
    "prior_weight": {"type": float, "help": "Multiplies the divergence; 1 is Bayes."},
    "particles": {"type": int, "help": "Weight draws in each step."},
    "steps": {"type": int, "help": "Training steps.  [default: from the data]"},
    "batch": {"type": int, "help": "Functions in each step.  [default: from the data]"},
    "learning_rate": {"type": float, "help": "The peak learning rate."},
    "max_seconds": {"type": float, "help": "Compress training to this long if it would take longer."},
    "validation": {
        "metavar": "FRACTION|FILE",
        "callback": _number_or_text,
        "help": "The functions held out, for early stopping and calibration.  [default: up to 0.24]",
    },
    "seed": {"type": int, "help": "The random seed.  [default: 0]"},
    "device": {"help": "cpu, cuda or cuda:N.  [default: cpu]"},
}


def fit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the model's and the fit's options, which reach the command as one argument, `settings`."""

    @functools.wraps(command)
    def with_settings(*arguments: Any, kind: str, no_calibrate: bool, **options: Any) -> Any:
        model, fit = (
            {n: value for n in names if (value := options.pop(n)) is not None} for names in (_MODEL, _FIT)
        )
        settings = Settings(kind, model, fit | ({"calibrate": False} if no_calibrate else {}))
        return command(*arguments, settings=settings, **options)

    kinds = click.Choice(
        ["auto", "deeponet", "fno", "kernel", "read-out", "shape", "sde-net", "sde-deeponet", "state-space"]
    )
    parameters = [
        click.option(
            "--model",
            "kind",
            type=kinds,
            default="auto",
            show_default=True,
            help="The kind of model. With auto, the data and the options decide.",
        ),
        *(click.option(flag(name), **how) for name, how in (_MODEL | _FIT).items()),
        click.option(
            "--no-calibrate",
            is_flag=True,
            help="Skip calibration, so that intervals are Gaussian and there is no band.",
        ),
    ]
    for parameter in reversed(parameters):
        with_settings = parameter(with_settings)
    return with_settings
