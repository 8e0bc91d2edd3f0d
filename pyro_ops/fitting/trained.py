"""`error_bars`: a fit that keeps the weights of a module which is trained already."""

from typing import Any, Literal

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from pyro_ops.data import Data
from pyro_ops.data.dependence import copies
from pyro_ops.data.loaders import sample_of
from pyro_ops.data.screening import doubtful_axes
from pyro_ops.devices import CPU
from pyro_ops.errors import Caution, InputError, require_seed
from pyro_ops.fitting import stages
from pyro_ops.fitting.fit import fit
from pyro_ops.fitting.noise import errors_of, judged
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.fitting.svi import values_in_a_step
from pyro_ops.guides import MeanField
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import NoiseOption
from pyro_ops.models import TrainedModule
from pyro_ops.models.trained import DISCREPANCY
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.predictors import Predictor, each_draw

Functions = Data | Dataset | DataLoader | tuple[Any, Any]
_MAX_KEPT, _MAX_HELD_OUT, _MAX_LABELS_HELD_OUT = 5000, 600, 2000
_CHANCE_COPIES = 0.1  # the share of held-out functions that may equal training ones
_CHECKED, _BATCH_EFFECT = 4, 1e-2  # functions; standard units


def error_bars(
    module: nn.Module,
    data: Functions,
    *,
    validation: Functions | float | None = None,
    alpha: float | Literal["auto"] = "auto",
    noise: NoiseOption | None = None,
    prior_scale: float | None = None,
    calibrate: bool = True,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: bool = True,
    **layout: Any,
) -> Posterior:
    """A posterior about the weights that `module` has now. Its mean is the module's, in evaluation mode.

    `module` is not changed. To open a saved result, give it again: `load(path, module=module)`.

    Args:
        module: `module(inputs)` gives the outputs in their own shape and units, or a classifier's logits.
        data: the functions that it was trained on: a `Data`, a pair `(inputs, outputs)`, or a torch `Dataset`
            or `DataLoader` of such pairs.
        validation: functions that it was not trained on, in any of those forms. They size the error bars.
            Without them, or with a fraction, some of `data` stand in, and the result carries a caution.
        alpha, calibrate, seed, progress: as for `fit`.
        noise, prior_scale: as for a model, such as `DeepONet`.
        device: by default, the module's.
        layout: arguments of `Data`, such as `channels_first` or `coords`, for what is not a `Data` yet.
    """
    require_seed(seed)
    if layout and isinstance(data, Data):
        raise InputError(f"error_bars takes no {', '.join(layout)} beside a Data, which has its own layout")
    with isolated(seed, CPU):
        data, total = _read("data", data, _MAX_KEPT, progress, layout)
        model = TrainedModule(data, module, noise, prior_scale)
        if not (validation is None or isinstance(validation, float | int)):
            most = _MAX_LABELS_HELD_OUT if model.classes else _MAX_HELD_OUT
            validation = _read("validation", validation, most, progress, layout)[0]
            if len(validation) > most:
                validation = validation[torch.randperm(len(validation))[:most].sort().values]
    return fit(
        model,
        data,
        alpha=alpha,
        prior_weight=len(data) / total,  # so that a sample counts for as much as all the functions would
        validation=validation,
        calibrate=calibrate,
        seed=seed,
        device=device or next(module.parameters()).device,
        progress=progress,
    )


def _read(name: str, given: Any, most: int, progress: bool, layout: dict[str, Any]) -> tuple[Data, int]:
    if isinstance(given, Dataset | DataLoader):
        return sample_of(given, most, progress, **layout)
    if isinstance(given, tuple) and len(given) == 2:
        given = Data(given[0], outputs=given[1], **layout)
    if not isinstance(given, Data):
        raise InputError(
            f"{name} must be a pyro_ops.Data, a pair (inputs, outputs), or a torch Dataset or DataLoader, not"
            f" {type(given).__name__}"
        )
    return given, len(given)


@stages.stages_for.register
def _stages(model: TrainedModule, request: Request) -> list[Stage]:
    """They are listed in full, so that no stage which trains can come in from the usual list."""
    own = [check_module, check_held_out, keep_weights, measure_discrepancy]
    sizing = [stages.size_error_bars, stages.allow_for_few, stages.assemble, stages.calibrate]
    return [stages.split, *own, *sizing, stages.score]


@torch.no_grad()
def check_module(state: FitState) -> FitState:
    """Refuse a module that is not a differentiable function of its weights and of one function's inputs."""
    model, data = state.model, state.split.train[:_CHECKED]
    assert isinstance(model, TrainedModule)
    latents = {site: value[None] for site, value in model.initial_values().items()}
    weights = model.joined(latents)[0]
    with isolated(0, model.device):
        predictor = Predictor(model, latents)
        together, again = each_draw(predictor, data), each_draw(predictor, data)
        try:
            alone = each_draw(predictor, data[-1:])
            model.expansion(weights, torch.stack([weights] * 2), model.encode(data.batch()))
        except RuntimeError as error:
            if torch.allclose(together, again, equal_nan=True):
                raise InputError(
                    f"the module does not run under torch.func.jvp, which error bars need"
                    f" ({str(error).splitlines()[0]}); replace that layer"
                ) from error
            raise InputError(
                "the module draws random numbers, even in evaluation mode; turn that off"
            ) from error
    if not together.isfinite().all():
        raise InputError(
            "the module's outputs for the data are not all finite, or not all positive where their"
            " logarithm is asked for; give the inputs as it was trained on them"
        )
    if not torch.allclose(alone, together[:, -1:], _BATCH_EFFECT, _BATCH_EFFECT):
        raise InputError(
            "the module's result for one function depends on the others in its batch; axis 0 must count the"
            " functions, so give attention and recurrent layers batch_first=True"
        )
    return state


def keep_weights(state: FitState) -> FitState:
    """Keep the module's weights, in place of training. A noise field is still fitted later."""
    model, train = state.model, state.split.train
    if model.options.get("noise") == "field":
        model = model.with_noise("learned")
    if state.run.threads.ceiling > 1 and model.device.type == "cpu":
        state.run.threads.suit(values_in_a_step(model, train, state.schedule))
    state = state.but(model=model, guide=MeanField(model))
    for doubt in doubtful_axes(train.to("cpu"))[: not model.classes]:
        Caution("reading", doubt, "in Python, channels_first=True or channels_last=True").warn()
    return state


def check_held_out(state: FitState) -> FitState:
    """Warn unless the user gave validation functions that differ from the training ones."""
    given, train = state.request.validation, state.split.train
    if isinstance(given, Data):
        assert train.values is not None and given.values is not None
        arrays = zip((*train.fields, train.values), (*given.fields, given.values), strict=True)
        groups = copies(*(torch.cat([own.cpu(), other.cpu()]).nan_to_num() for own, other in arrays))
        if torch.isin(groups[len(train) :], groups[: len(train)]).float().mean() <= _CHANCE_COPIES:
            return state
    claim = "the error bars were sized on functions that the module may have been trained on"
    detail = "so they may be far too narrow for new ones. Give error_bars others, as validation="
    return state.with_cautions(Caution("leak", claim, detail))


def measure_discrepancy(state: FitState) -> FitState:
    model, train = state.model, state.split.train
    assert isinstance(model, TrainedModule) and train.values is not None
    if model.linear_error is None:
        return state
    inputs, centre = Novelty.of(model, train), state.guide.centre()
    values = model.scaling.outputs(train.values).cpu()
    model.linear_error.measure(
        inputs.centre,
        inputs.components,
        inputs.spreads,
        round(len(train) / max(state.schedule.prior_weight, 1e-6)),
        errors_of(model, centre, judged(state))[0],
        (values - values.nanmean(0)).square().nanmean((0, 1)),
    )
    (zero,) = centre[DISCREPANCY]
    state.guide.set_moments(DISCREPANCY, zero, torch.ones_like(zero))
    return state
