"""The stages of a state-space model: hold out, identify, size the error bars, and train on everything."""

import time
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.optimize import minimize
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.data.dependence import copies
from pyro_ops.data.histories import SHORTEST, Records
from pyro_ops.errors import Caution, FitError, InputError, few
from pyro_ops.fitting.stages import stages_for
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.fitting.svi import objective_for, parameter_groups, step_loss
from pyro_ops.guides import MeanField, Point
from pyro_ops.guides.dense import DenseGaussNewton, lower_root
from pyro_ops.guides.foreign import adopt
from pyro_ops.models import StateSpace
from pyro_ops.posterior.calibration import LEVEL
from pyro_ops.posterior.records import RecordsPosterior
from pyro_ops.posterior.records_errors import FreeRunErrors, peak_factors, reductions_of
from pyro_ops.statespace.committee import Committee
from pyro_ops.statespace.free_run import Moments, Visited
from pyro_ops.statespace.held_out import FEW_INDEPENDENT, HeldOut, blocks_of_time, warm_up_for
from pyro_ops.statespace.marquardt import Estimate, Quadratic
from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.search import Search
from pyro_ops.statespace.windows import Windows
from pyro_ops.training.loop import Trainer

_HELD_OUT, _MANY_RECORDS, _MOST_HELD_OUT = 0.2, 10, 200
_FEWEST_SAMPLES = 64
_ALIKE = 0.02  # the spread of the records' first outputs, in standard units
_LEAST_ALPHA, _USELESS_R2 = 1e-4, 0.1


class _Split(NamedTuple):
    training: Records
    tested: Records  # the records that hold anything that is held out
    blocks: Int[np.ndarray, "times records"]  # of `tested`: which block each sample is in, or −1
    kind: str  # "records", "blocks", or "nothing" if the training samples stand in for them


@stages_for.register
def _stages(model: StateSpace, request: Request) -> list[Stage]:
    if request.start:
        raise InputError("a state-space model cannot be fitted with start; leave it out")
    return [take_units, identify]


def take_units(state: FitState) -> FitState:
    data = state.split.train
    assert data.values is not None
    seen = (~data.values.isnan()).sum(1)
    if seen.sum(0).min() < _FEWEST_SAMPLES or seen.max() < SHORTEST:
        raise InputError(
            f"an output has {seen.sum(0).min()} samples, and the longest record {seen.max()}; a state-space"
            f" model needs {_FEWEST_SAMPLES} and {SHORTEST}. Check that time is axis 1 of (records, times)"
        )
    model = state.model.rebuilt(data)
    if constant := [
        c.name for c, varies in zip(data.output_columns, model.scaling.varies, strict=True) if not varies
    ]:
        raise InputError(f"{few(constant)} never changes, so there is nothing to identify; leave it out")
    reason = "Levenberg–Marquardt chooses its own steps, on all the records"
    unused = ("batch", "learning_rate", "particles", "prior_weight") * isinstance(state.request.guide, str)
    return state.but(model=model).ignoring(reason, *unused)


def _split(state: FitState, model: StateSpace) -> _Split:
    data, asked = model.placed(state.split.train), state.request.validation

    def whole(tested: Any) -> Int[np.ndarray, "times records"]:
        return np.where(model.standard(tested).seen.any(-1), np.arange(len(tested)), -1)

    if isinstance(asked, Data):
        return _Split(data, model.placed(asked), whole(asked), "records")
    if asked is not None and not (isinstance(asked, Real) and 0 <= asked <= 0.5):
        raise InputError(f"validation takes other records, or a fraction from 0 to 0.5, not {asked!r}")
    share = _HELD_OUT if asked is None else asked
    if not share:
        return _Split(data, data, whole(data), "nothing")
    groups = copies(data.signals, data.fields[0]).cpu().numpy()  # repeats of a test stay on one side
    if (distinct := len(np.unique(groups))) >= _MANY_RECORDS:
        order = np.random.default_rng(state.request.split_seed).permutation(np.unique(groups))
        held = np.isin(groups, order[: np.clip(round(share * distinct), 1, _MOST_HELD_OUT)])
        training, tested = (
            model.placed(data[torch.from_numpy(np.flatnonzero(own))]) for own in (~held, held)
        )
        return _Split(training, tested, whole(tested), "records")
    if (blocks := blocks_of_time(model.standard(data), share)).max() < 0:
        raise InputError(f"a validation fraction of {share:g} holds out no sample; raise it")
    assert data.values is not None
    kept = data.values.where(torch.from_numpy(blocks.T[..., None] < 0), torch.nan)
    return _Split(model.placed(data.replace(values=kept)), data, blocks, "blocks")


def _start_alike(records: Windows) -> bool:
    """Whether many records begin with the same outputs, as simulations from rest do."""
    first = records.outputs[0]
    return len(first) >= _MANY_RECORDS and bool(((~np.isnan(first)).all()) and first.std(0).max() < _ALIKE)


def _posterior(state: FitState, estimate: Estimate, errors: FreeRunErrors) -> RecordsPosterior:
    """With one of our own guides, each of which has a closed form in the Gauss–Newton expansion."""
    model, kind = state.model, state.request.guide
    assert isinstance(model, StateSpace)
    model.adopt(estimate)
    guide, quadratic = DenseGaussNewton(model), Quadratic(estimate)
    if kind == MeanField.kind:
        guide.root = (
            torch.from_numpy(quadratic.eliminated()[0].diagonal().clip(0) + estimate.scales**-2)
            .rsqrt()
            .diag()
        )
    else:
        guide.root = lower_root(torch.from_numpy(quadratic.covariance_root(estimate.scales))) * (
            kind != Point.kind
        )
    guide.root /= state.alpha**0.5
    guide.loc.copy_(torch.from_numpy(estimate.network.weights))
    guide.log_noise.copy_(torch.from_numpy(np.log(errors.noise.level)))
    return RecordsPosterior.of(model, guide, errors, Visited.of(estimate.run, estimate.windows.seen.max(-1)))


def _with_own_guide(state: FitState, start: Any, data: Records) -> Any:
    """The posterior under a user's guide, which SVI trains from the likeliest values of the guide `start`."""
    model, schedule, choice = state.model, state.schedule, state.request.guide
    assert not isinstance(choice, str)
    guide = adopt(choice, model, data, start.likeliest(data))
    loss, groups = (
        step_loss(model, guide, objective_for(schedule, state.alpha)),
        parameter_groups(model, [guide], schedule),
    )
    Trainer("fitting the guide", loss, groups, data, schedule, state.run).train(state.seconds(1.0))
    return RecordsPosterior.from_guide(model, guide, data)


def _likeliest_spread(
    errors: np.ndarray, moments: Moments, least_noise: np.ndarray, alpha: float | None
) -> tuple[float, Float[np.ndarray, " outputs"]]:
    """The α that divides the weights' variance, and the noise, under which held-out errors are likeliest."""
    scored = ~np.isnan(errors).all(-1)
    squares, from_weights, from_start = (own[scored] for own in (errors**2, *moments[1:3]))

    def loss(logs: np.ndarray) -> float:
        variance = from_weights / np.exp(logs[0]) + from_start + np.exp(2 * logs[1:])
        return float(np.nanmean(squares / variance + np.log(variance)))

    bounds = [np.log((alpha or _LEAST_ALPHA, alpha or 1)), *((own, None) for own in np.log(least_noise))]
    guesses = [np.log([alpha or own, *least_noise]) for own in (1, 0.1, 0.01)]
    found = np.exp(min((minimize(loss, guess, bounds=bounds) for guess in guesses), key=lambda r: r.fun).x)
    return alpha or float(found[0]), found[1:]


def _size_error_bars(
    state: FitState, posterior: RecordsPosterior, estimate: Estimate, split: _Split, search: Search
) -> tuple[FitState, FreeRunErrors]:
    """From the free run of a model that has seen nothing of what is held out."""
    held_out, optimism = search.held_out, search.optimism(estimate)
    model, guide = posterior.model, posterior.predictors.guide
    warm_up, truth = 0 if estimate.from_origin else warm_up_for(held_out.records.outputs), held_out.scored
    moments = posterior.free_run(split.tested, warm_up).moments()
    errors = optimism * (moments.mean - truth)
    if np.isnan(errors).all((0, 1)).any():
        raise FitError(
            "every model that was tried blew up on the held-out runs; check that the system is stable"
        )
    solved = isinstance(guide, DenseGaussNewton) and state.request.guide != Point.kind  # again for each α
    fixed = None if solved and state.request.alpha is None else 1.0
    alpha, level = _likeliest_spread(errors, moments, estimate.noise.level, fixed)
    if split.kind == "blocks":
        gap = search.wandering(estimate)
        errors, level = errors + gap, np.sqrt(level**2 + np.nanmean(gap**2, (0, 1)))
    moments, result = (
        moments._replace(from_weights=moments.from_weights / alpha),
        FreeRunErrors(Noise.of(errors)._replace(level=level)),
    )
    if state.request.calibrate and split.kind != "nothing":
        result = result.calibrated(errors, moments, split.blocks, split.kind == "records")
        state = state.noting(conformal_factor=result.factors(model.signature.channel_names))
    posterior.errors = result
    if solved:
        guide.root = guide.root / alpha**0.5
    if result.whole_records and len(split.tested) >= _MANY_RECORDS:
        units, inside = model.scaling.outputs, ~np.isnan(truth).any(-1)
        own = np.ma.masked_array(
            units.restore(torch.from_numpy(truth)).numpy(), ~inside[..., None] | np.isnan(truth)
        )
        actual = reductions_of(
            np.stack([part.filled(np.nan) for part in (own.max(0), own.min(0), own.mean(0))])
        )
        drawn = posterior.reductions(split.tested, moments.mean, warm_up, 64, inside=inside)[:, 1]
        result = replace(result, peak_factors=peak_factors(actual, drawn))
    independent = ((~np.isnan(errors)).sum((0, 1)) / result.noise.span).min()
    if split.kind != "nothing" and independent < FEW_INDEPENDENT:
        claim = f"what was held out is worth only about {max(independent, 1):.0f} independent samples"
        state = state.with_cautions(
            Caution("few-samples", claim, "errors on new records may be well outside the intervals")
        )
    scores = posterior.intervals.scores(truth, moments, LEVEL, warm_up)
    state = state.noting(
        alpha=alpha * state.alpha,
        ridge_nmse=None,
        **({} if split.kind == "nothing" else {"validation": scores}),
    )
    return state.with_cautions(
        *_doubts(scores, split, bool((np.isnan(errors) & ~np.isnan(truth)).any()))
    ), result


def _doubts(scores: dict[str, Any], split: _Split, blew_up: bool) -> Iterator[Caution]:
    if split.kind == "nothing":
        yield Caution(
            "uncalibrated", "nothing was held out", "the size and the error bars rest on training errors"
        )
    if blew_up:
        yield Caution("blow-up", "the model blew up on a held-out run", "try a lower --order, or more data")
    if poor := [name for name, own in scores["channels"].items() if (own["r2"] or 0) < _USELESS_R2]:
        detail = "check that the inputs drive the outputs, and that both are in order of time"
        yield Caution(
            "no-better-than-mean", f"the free run is no better than the mean for {few(poor)}", detail
        )


def identify(state: FitState) -> FitState:
    model, request, run, began = state.model, state.request, state.run, time.monotonic()
    assert isinstance(model, StateSpace)
    split, every = _split(state, model), model.standard(model.placed(state.split.train))
    tested, alike = model.standard(split.tested), _start_alike(every)
    scored = np.where(split.blocks[..., None] < 0, np.nan, tested.outputs)
    scored[: 0 if alike else warm_up_for(tested.outputs)] = np.nan
    held_out, losses = HeldOut(tested, scored, split.blocks), []
    bar = tqdm(desc="identifying", unit=" steps", disable=not run.progress, mininterval=1)

    def proceed(estimate: Estimate) -> bool:
        network, error = estimate.network, float(np.exp(np.log(estimate.noise.level).mean()))
        losses.append(np.log(error))
        size = f"order {network.order}, width {network.width}"
        bar.set_postfix_str(f"{size}, training error {error:.2%}", refresh=False)
        bar.update()
        run.threads.follow_load()
        late = time.monotonic() - began > (request.max_seconds or np.inf)
        return not (run.interrupt.received or late or len(losses) >= request.schedule.get("steps", np.inf))

    sizes = model.options["order"], model.options["width"]
    random = np.random.default_rng(run.seed)
    search = Search(model.standard(split.training), held_out, alike, *sizes, random, proceed)
    with bar:
        linears = search.linear()
        committee = Committee(search)
        chooser = committee if committee.is_needed(linears) else search
        estimate = chooser.chosen(linears)
        linear_rmse = search.best_linear_rmse(linears) * model.scaling.outputs.scale.numpy()
        if not estimate.is_bounded:
            raise FitError("every model that was tried blew up on the training records; try a lower --order")
        model = model.rebuilt(state.split.train, order=estimate.network.order, width=estimate.network.width)
        state, ours = state.but(model=model), isinstance(request.guide, str)
        posterior = _posterior(state, estimate, FreeRunErrors(estimate.noise))
        posterior = posterior if ours else _with_own_guide(state, posterior.guide, split.training)
        state, errors = _size_error_bars(state, posterior, estimate, split, search)
        if ours and split.kind != "nothing" and not isinstance(request.validation, Data):
            estimate = chooser.finished(estimate, every)
    if ours:
        model = model.rebuilt(state.split.train, order=estimate.network.order, width=estimate.network.width)
        state = state.but(model=model)
        posterior = _posterior(state, estimate, errors)
        posterior.summary["guide"] = request.guide
    posterior.losses, posterior.data = np.array(losses), state.split.train
    chosen = {"order": model.order, "width": model.width, "trials": search.trials, "from_rest": alike}
    chosen["committee"] = len(committee.members)
    chosen |= {"held_out": split.kind, "blocks": len(np.unique(split.blocks[split.blocks >= 0]))}
    chosen["linear_rmse"] = dict(zip(model.signature.channel_names, linear_rmse.tolist(), strict=True))
    functions = {"train": len(every.record), "validation": len(split.tested), "calibration": 0}
    state = state.noting(state_space=chosen, functions=functions)
    return state.but(posterior=posterior.to(run.device), losses=posterior.losses)
