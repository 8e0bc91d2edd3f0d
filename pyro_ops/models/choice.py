"""Which model suits a data set: what `--model auto` chooses."""

import inspect
import sys
from typing import Any, NamedTuple

import torch

from pyro_ops.data import Data, Records, Signature, Stream
from pyro_ops.data.screening import findings
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, InputError, flag
from pyro_ops.imputation import filled_in
from pyro_ops.models.deeponet import DeepONet
from pyro_ops.models.fidelity import MultiFidelity
from pyro_ops.models.fno import FNO
from pyro_ops.models.fno_choices import obstacle
from pyro_ops.models.grid import Grid, on_grid
from pyro_ops.models.kernel import MAX_PARAMETERS, MAX_RUNS, KernelDeepONet, why_unsuited
from pyro_ops.models.readout import NonlinearReadout
from pyro_ops.models.runs import nodes_correspond
from pyro_ops.models.scaling import is_sampled_function
from pyro_ops.models.sdedeeponet import SDEDeepONet
from pyro_ops.models.sdenet import SDENet
from pyro_ops.models.shape import ShapeOperator
from pyro_ops.models.state_space import StateSpace
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.pod import noise_share
from pyro_ops.ridge import ridge_predictions

MODELS: dict[str, type[Surrogate]] = {
    model.kind: model
    for model in (
        DeepONet,
        FNO,
        KernelDeepONet,
        MultiFidelity,
        NonlinearReadout,
        ShapeOperator,
        SDENet,
        SDEDeepONet,
        StateSpace,
    )
}
_SHARED_OPTIONS = {"noise", "prior_scale", "prior"}
_MIN_SIDE, _MIN_POINTS = 8, 32  # a shorter axis is more likely a list of quantities
_CORRELATED = 0.2  # between neighbours; a list of parameters has none
_NEARLY_LINEAR = 1e-3  # of the variance
_MAX_RUNS_OF_FIELDS, _MAX_VALUES, _MAX_GAPS = 500, 4e7, 0.2
_TRIAL_FUNCTIONS, _TRIAL_NUMBERS = (100, 600), 2**21


class Choice(NamedTuple):
    model: type[Surrogate]
    reason: str


@plain_torch()
def model_for(data: Data | Stream, *, quiet: bool = False, **options: Any) -> Surrogate:
    """The model that suits `data`, built with `options`. An option of one model selects that model.

    Unless `quiet`, one line on stderr says what was chosen, and why.
    """
    streamed, data = isinstance(data, Stream), data.sample if isinstance(data, Stream) else data
    if not isinstance(data, Data):
        raise InputError(f"a model is chosen for pyro_ops.Data, not for {type(data).__name__}")
    options = {name: value for name, value in options.items() if value is not None}
    model, reason = _by_layout(data) or _by_options(options) or _by_data(data, options, streamed)
    if model is NonlinearReadout and data.meshes is not None and is_remeshed_study(data):
        options["try_shape"] = True
        reason += "; cross-validation will set it against --model shape"
    built = build(model, data, options)
    if not quiet:
        print(f"Chose --model {model.kind}: {reason}.", file=sys.stderr)
    if data.labels is not None and _are_classes(data.labels):
        claim = f"the outputs are {len(data.labels.unique())} whole numbers, and are fitted as a regression"
        Caution("labels", claim, "if they are classes, pass --model sde-net").warn()
    return built


def _are_classes(labels: torch.Tensor) -> bool:
    """Whether a few small numbers each recur, as counts or measurements would not."""
    classes = len(labels.unique())
    return 1 < classes <= len(labels) / 2 and 0 <= int(labels.min()) <= int(labels.max()) < 2 * classes


def build(model: type[Surrogate], data: Data | Stream, options: dict[str, Any]) -> Surrogate:
    for name in sorted(options.keys() - inspect.signature(model).parameters.keys()):
        kinds = [kind for kind, other in MODELS.items() if name in inspect.signature(other).parameters]
        remedy = "leave it out" + f", or use --model {' or '.join(kinds)}" * bool(kinds)
        raise InputError(f"{flag(name)} does not apply to --model {model.kind}; {remedy}")
    return model(data.sample if isinstance(data, Stream) else data, **options)


def _by_layout(data: Data) -> Choice | None:
    if isinstance(data, Records):
        return Choice(StateSpace, "these are records in time")
    if data.ragged_inputs:
        return Choice(ShapeOperator, "some inputs are fields on meshes that differ")
    return Choice(ShapeOperator, "the meshes are the only input") if data.only_meshes else None


def _by_options(options: dict[str, Any]) -> Choice | None:
    if "fidelity" in options:
        return Choice(MultiFidelity, "--fidelity is one of its options")
    if "order" in options:
        return Choice(StateSpace, "--order is one of its options")
    if "modes" in options:
        return Choice(FNO, "--modes is one of its options")
    if own := sorted(options.keys() - _SHARED_OPTIONS):
        return Choice(DeepONet, f"{flag(own[0])} is one of its options")
    return None


def _readable(data: Data) -> Data:
    return filled_in(findings(Signature.of(data).conform(data, data.coords))[0].to("cpu"))


def is_design_study(data: Data | Stream) -> bool:
    """Whether these are a few runs over a few parameters, which are not the samples of a function."""
    if isinstance(data, Stream | Records) or data.only_meshes or data.ragged_inputs:
        return False
    data = _readable(data)
    most = MAX_RUNS if data.points < _MIN_SIDE else _MAX_RUNS_OF_FIELDS
    if data.runs is not None or len(data) > most or sum(f[0].numel() for f in data.fields) > MAX_PARAMETERS:
        return False
    return not any(map(is_sampled_function, data.fields))


def is_remeshed_study(data: Data) -> bool:
    """Whether it is a design study with whole fields, each on a plane or solid mesh of its own."""
    if (
        data.coords is None
        or data.values is None
        or data.coords.ndim == 2
        or data.coords.shape[-1] not in (2, 3)
    ):
        return False
    if data.missing_sensors or not is_design_study(data):
        return False
    data = _readable(data)
    assert data.values is not None
    nodes = torch.ones(data.values.shape[:2], dtype=torch.bool) if data.padding is None else ~data.padding
    whole = int(nodes.sum(1).min()) >= _MIN_POINTS and not data.values[nodes].isnan().any()
    return whole and not nodes_correspond(data)


def _for_design_study(data: Data) -> Choice | None:
    assert data.values is not None and data.coords is not None
    study = f"these are {len(data):,} runs of a design study"
    gaps = data.values.isnan()
    if (gaps & ~gaps.all(0)).float().mean() > _MAX_GAPS:
        reason: str | None = "they have many gaps"
    else:
        reason = "they hold too many values for kernels" if gaps.numel() > _MAX_VALUES else why_unsuited(data)
    if reason is None:
        return Choice(KernelDeepONet, study + ", on one mesh that moves" * (data.coords.ndim == 3))
    return Choice(NonlinearReadout, f"{study}, and {reason}") if data.points >= _MIN_SIDE else None


def _by_data(data: Data, options: dict[str, Any], streamed: bool = False) -> Choice:
    data = _readable(data)
    for_a_network = "prior_scale" in options or "prior" in options or options.get("noise") == "field"
    if not (for_a_network or streamed) and is_design_study(data) and (choice := _for_design_study(data)):
        return choice
    if reason := obstacle(data):
        return Choice(DeepONet, reason)
    grid = Grid.of(data.coords)
    assert grid
    size = " × ".join(map(str, grid.shape))
    fewest, most = _TRIAL_FUNCTIONS
    sample = data[:: -(-len(data) // min(most, max(fewest, _TRIAL_NUMBERS // data.points)))]
    if min(grid.shape) < _MIN_SIDE or data.points < _MIN_POINTS:
        return Choice(DeepONet, f"a grid of {size} points is too coarse for a Fourier operator")
    if not any(_is_field(field, grid) for field in sample.fields):
        return Choice(DeepONet, "no input is a field on the outputs' grid")
    if data.runs is not None:
        return Choice(FNO, f"the state is a field on a grid of {size} points")
    if (unexplained := _nonlinear_share(sample)) < _NEARLY_LINEAR:
        return Choice(DeepONet, "the operator is nearly linear, and this model has a linear path")
    trial = f"a linear map leaves {min(unexplained, 1):.1%} of the variance"
    return Choice(FNO, f"inputs and outputs are fields on one grid of {size} points, and {trial}")


def _is_field(field: torch.Tensor, grid: Grid) -> bool:
    values = on_grid(field, grid.shape).double()
    values = (values - values.mean(0)) / values.std(0, correction=0).clamp(min=1e-300)
    return values.shape[1] > 1 and bool((values[:, 1:] * values[:, :-1]).mean((0, 1)).max() > _CORRELATED)


def _nonlinear_share(data: Data) -> float:
    """Ridge regression's leave-one-out error, less what noise accounts for, over the outputs' variance."""
    assert data.values is not None
    inputs = [
        (field - field.mean(0)) / field.std(0).mean() for field in map(torch.Tensor.double, data.fields)
    ]
    values = (data.values.double() - data.values.double().nanmean(0)).nan_to_num()
    values = values / values.square().mean((0, 1)).sqrt().clamp(min=1e-300)
    features = torch.cat([field.flatten(1).nan_to_num() for field in inputs], 1)
    return ridge_predictions(features, values.flatten(1), features[:0])[1] - 2 * noise_share(values.float())
