"""The stages that fit a design study whose runs each have a mesh of their own.

`posterior.remeshed` says which model then answers what.
"""

from dataclasses import asdict, replace

import torch

from pyro_ops.data import Data
from pyro_ops.data.dependence import dependence_of
from pyro_ops.decisions.reductions import REDUCTIONS
from pyro_ops.errors import InputError
from pyro_ops.fitting import stages
from pyro_ops.fitting.cross_validation import Test, tests_of
from pyro_ops.fitting.folds import FOLDS, Design
from pyro_ops.fitting.holdout import MIN_TO_SPLIT, Split
from pyro_ops.fitting.material import learned_material
from pyro_ops.fitting.network_folds import Fold, NetworkFolds
from pyro_ops.fitting.shapes import thin_large_meshes
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.guides import GaussNewton
from pyro_ops.models import KernelDeepONet, NonlinearReadout, ShapeOperator, Surrogate
from pyro_ops.models.choice import is_remeshed_study
from pyro_ops.networks.branch import flattened
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.calibration import LEVEL, functions_needed
from pyro_ops.posterior.reduced import Correction
from pyro_ops.posterior.remeshed import SHAPE, RemeshedPosterior, reductions_of
from pyro_ops.predictors import moments_of, residuals
from pyro_ops.training.checkpoint import fingerprint

_MIN_FOLDS = 2
_SCHEDULES = 3  # that all the trainings of a model share. Only a small study has more trainings than this
_MATERIAL_SHARE = 0.05  # of the fit's time


@stages.stages_for.register
def _stages(model: NonlinearReadout, request: Request) -> list[Stage]:
    return stages.stages_for.dispatch(object)(model, request) if request.stream else [_fit]


def _fit(state: FitState) -> FitState:
    request, data = state.request, state.split.train
    rivals: list[NetworkFolds] = []
    usual = stages.stages_for.dispatch(object)(state.model, request)
    if not is_remeshed_study(data):
        return state.through(usual)
    by_default = request.validation is None and request.calibrate and request.guide == GaussNewton.kind
    if by_default and len(data) >= MIN_TO_SPLIT and not state.model.hyperprior and not dependence_of(data):
        state, rivals = _cross_validated(state)
    else:
        state = state.through(usual)
    if state.run.interrupt.received:
        return state
    data = data.to(state.model.device) if request.validation is None else state.split.train
    members = {how: _kernels(state, data, how) for how in REDUCTIONS}
    fields = [state, *(rival.finished() for rival in rivals[1:])]
    for own, folds in zip(fields, rivals, strict=False):
        assert own.posterior is not None
        own.posterior.summary["outdoes_kernels"] = [
            how for how in REDUCTIONS if _outdoes(folds, members[how], data, how)
        ]
    if len(fields) > 1:
        state, members[SHAPE] = _beside_shape_model(state, fields[1]), _member(fields[1])
    material = None
    if len(data) >= MIN_TO_SPLIT:
        material = learned_material(
            state, data, request.max_seconds and _MATERIAL_SHARE * request.max_seconds
        )
    assert state.posterior is not None
    if state.run.interrupt.received:  # the others may be unfinished
        return fields[0]
    return state.but(posterior=RemeshedPosterior.of(state.posterior, members, material))


def _folds(state: FitState) -> tuple[list[Fold], Design]:
    """The first few of the kernel model's folds: enough for a band, since each costs a network."""
    data = state.split.train
    parameters = flattened(data.fields).double().cpu()
    low, high = parameters.aminmax(dim=0)
    scaled = (2 * parameters - low - high) / torch.where(high > low, high - low, 1)
    distinct, of_each = scaled.unique(dim=0, return_inverse=True)
    design, every = Design(distinct, data), torch.arange(len(data))
    tests = tests_of(design, every.device)
    if len(distinct) < MIN_TO_SPLIT:  # such as a few load cases, where it is the shapes that differ
        order = torch.randperm(len(data), generator=torch.Generator().manual_seed(state.request.split_seed))
        tests, of_each = [Test(fold, fold) for fold in order.tensor_split(FOLDS)], every
    folds: list[Fold] = []
    for tested, hidden in tests:
        if len(folds) < _MIN_FOLDS or sum(len(fold.tested) for fold in folds) < functions_needed(LEVEL):
            folds.append(Fold(every[~torch.isin(of_each, hidden)], every[torch.isin(of_each, tested)]))
    return folds, design


def _cross_validated(state: FitState) -> tuple[FitState, list[NetworkFolds]]:
    """The read-out, trained on every run; and its folds, then the shape model's if that does better."""
    request, data, run = state.request, state.split.train, state.run
    folds, design = _folds(state)
    shape = _shape_model(state)
    trainings = (len(folds) + 1) * (2 if shape else 1)
    # An earlier fit has seen the runs that the folds leave out, so no network starts from its weights.
    each = replace(request, max_seconds=state.seconds((1 - _MATERIAL_SHARE) / trainings), start=None)
    state = state.but(request=each).with_cautions(*design.cautions)
    model = state.model.rebuilt(data).to(run.device)
    readout = NetworkFolds(_on_every_run(state, model, len(folds)))
    if run.checkpoint:
        settings = {"data": fingerprint(data), "seed": run.seed, "alpha": state.alpha}
        run.checkpoint.open(settings | model.config() | asdict(readout.state.schedule))
    for fold in folds:
        readout.add(fold)
    rivals, finished = [readout], readout.finished()
    if shape and not run.interrupt.received:
        rival = NetworkFolds(_on_every_run(state, shape.to(run.device), len(folds)), thin_large_meshes)
        varies = model.scaling.varies.cpu() > 0
        for count, fold in enumerate(folds, 1):
            rival.add(fold)
            ratio = float((rival.errors() / readout.errors(count))[varies].log().mean().exp())
            if not ratio < 1:
                break
        rivals += [rival] * (ratio < 1)
        comparison = {"chosen": rivals[-1].state.model.kind, "ratio": ratio, "runs": len(rival.tested)}
        finished = finished.noting(shape_or_readout=comparison)
    return finished, rivals


def _on_every_run(state: FitState, model: Surrogate, folds: int) -> FitState:
    state = state.but(
        model=model, split=Split(model.observed(state.split.train).to(model.device), None, None)
    )
    steps = {"steps": state.schedule.steps * _SCHEDULES // max(folds + 1, _SCHEDULES)}
    return state.but(request=replace(state.request, schedule=steps | state.request.schedule))


def _shape_model(state: FitState) -> ShapeOperator | None:
    assert isinstance(state.model, NonlinearReadout)
    data = state.split.train
    if not state.model.try_shape or data.meshes is None or not state.model.scaling.varies.any():
        return None
    try:
        return ShapeOperator(data, noise=state.model.options["noise"])
    except InputError:  # they have no cells, for example, or are of several kinds
        return None


def _member(state: FitState) -> Posterior:
    assert state.posterior is not None
    state.posterior.summary |= state.summary | {"cautions": [list(caution) for caution in state.cautions]}
    return state.posterior


def _beside_shape_model(readout: FitState, shape: FitState) -> FitState:
    """The fit's scores are the shape model's, and a caution that it does not share is about the read-out."""
    cautions = [
        own if own in shape.cautions else own._replace(claim=f"without a mesh, {own.claim}")
        for own in readout.cautions
    ]
    return readout.but(cautions=tuple(cautions)).noting(validation=shape.summary["validation"])


def _kernels(state: FitState, data: Data, how: str) -> Posterior:
    """The kernel model of one reduction."""
    reduced = reductions_of(data, how).to("cpu")
    model = KernelDeepONet(reduced)
    request = Request(
        model.guides[0], None, {}, None, None, state.request.calibrate, state.request.split_seed
    )
    run, split = replace(state.run, checkpoint=None), Split(model.observed(reduced), None, None)
    return _member(FitState(request, run, model, split).through(stages.stages_for(model, request)))


def _outdoes(folds: NetworkFolds, kernels: Posterior, data: Data, how: str) -> bool:
    """Whether a network's reduction has the smaller error in every channel, by more than chance."""
    assert kernels.error_model.left_out is not None
    tested = kernels.model.observed(reductions_of(data[folds.tested], how))
    left_out = moments_of(kernels.error_model.left_out.in_place_of(kernels.predictor()), tested)
    of_kernels = (
        residuals(kernels.model, tested, left_out.mean)[:, 0] * kernels.model.scaling.outputs.scale.cpu()
    )
    errors, units = folds.reduction_errors, folds.state.model.scaling.outputs
    scores = errors.scores(how) - Correction.of(errors, how).bias
    gains = of_kernels.abs() - (scores * errors.std[REDUCTIONS.index(how)] * units.scale.cpu()).abs()
    gains = gains[:, kernels.model.scaling.varies.cpu() > 0]
    return bool(gains.numel() and (gains.mean(0) > 2 * gains.std(0) / len(gains) ** 0.5).all())
