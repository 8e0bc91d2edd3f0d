"""`fit`: the tuned path from data to a calibrated posterior."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import singledispatch
from pathlib import Path
from typing import Any, Literal

import torch

from pyro_ops.console import forgiving_stderr
from pyro_ops.data import Data, Stream
from pyro_ops.data.screening import findings, screened
from pyro_ops.decisions.history import History
from pyro_ops.decisions.space import DesignSpace
from pyro_ops.devices import usable_device
from pyro_ops.errors import Caution, InputError, require_choice, require_count, require_positive, require_seed
from pyro_ops.fitting.holdout import Split
from pyro_ops.fitting.physics import stages_with_residuals
from pyro_ops.fitting.stages import stages_for, train_network
from pyro_ops.fitting.state import FitState, Request
from pyro_ops.fitting.streaming import doubts_of_stream
from pyro_ops.fitting.svi import ESTIMATING_PARTICLES, train
from pyro_ops.isolation import isolated
from pyro_ops.models import Surrogate
from pyro_ops.physics import Residual
from pyro_ops.physics.binding import residuals_for
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.cautions import interrupted
from pyro_ops.posterior.storage import require_loadable
from pyro_ops.threads import fewer_threads
from pyro_ops.training.checkpoint import Checkpoint
from pyro_ops.training.loop import Run

_MAX_STEPS, _MAX_PARTICLES = 10**7, 1000
_USE_LESS = "To need less, lower fit's batch or particles, or the model's width, or give fewer functions."


def fit(
    model: Surrogate,
    data: Data | Stream,
    *,
    terms: Sequence[Residual] = (),
    alpha: float | Literal["auto"] = "auto",
    guide: str | Callable[..., Any] | None = None,
    prior_weight: float | None = None,
    particles: int | None = None,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    max_seconds: float | None = None,
    validation: float | Data | None = None,
    calibrate: bool = True,
    seed: int = 0,
    split_seed: int | None = None,
    device: str | torch.device = "cpu",
    checkpoint: str | Path | None = None,
    resume: bool = False,
    start: Posterior | None = None,
    progress: bool = True,
) -> Posterior:
    """Fit by SVI under `RenyiPriorELBO`. Whatever is left out follows from the model and the data.

    `model` is not changed: a model with its options is built on the training functions alone, and is the
    result's `.model`. Ctrl-C or SIGTERM ends training early and still returns the best posterior so far.

    Args:
        terms: residuals that should be zero. With them, `data` needs no outputs, or only a few.
        alpha: the order of the Rényi divergence. "auto" chooses it on held-out functions, so that the
            posterior's own intervals cover them; with a guide that cannot be re-solved for each α, it is 1.
        guide: one of `model.guides`; or a Pyro autoguide, its class, or a function from model to guide.
        prior_weight: multiplies the divergence; 1 is Bayes.
        max_seconds: compress training to about this long if `steps` would take longer.
        validation: what is held out, as a fraction of the functions or as separate data; 0 for nothing.
            A third of it stops training and chooses α, and the rest calibrates.
        calibrate: if False, all that is held out is used to stop, and intervals are Gaussian.
        split_seed: chooses the held-out functions, so that several seeds can share them; `seed` if None.
        checkpoint: a file to keep the state in. With `resume`, continue from it if it exists.
        start: an earlier fit to continue from, whose `.model` is `model`. `data` holds old and new runs.
    """
    began = time.monotonic()
    if not isinstance(model, Surrogate):
        raise InputError(
            f"fit takes one of this library's models, not {type(model).__name__}; use pyro.infer.SVI"
        )
    given_alpha = None if isinstance(alpha, str) and alpha == "auto" else alpha
    require_positive(alpha=given_alpha, max_seconds=max_seconds, learning_rate=learning_rate)
    require_count(_MAX_STEPS, steps=steps, batch=batch)
    require_count(_MAX_PARTICLES, particles=particles)
    require_seed(seed)
    if resume and checkpoint is None:
        raise InputError("resume needs the checkpoint to resume from; pass checkpoint=PATH")
    if start is not None and getattr(start, "model", None) is not model:
        raise InputError(
            "start continues a fitted posterior's own model; call fit(start.model, data, start=start)"
        )
    earlier = start and start.summary["guide"]
    guide = guide or (earlier if earlier in model.guides else model.guides[0])
    if isinstance(guide, str):
        require_choice(model.guides, **{f"the {model.kind} model's guide": guide})
    elif given_alpha not in (None, 1) and particles is None:
        particles = ESTIMATING_PARTICLES
    run = Run(progress=progress, device=usable_device(device))
    run.seed, split_seed = run.processes.of_first(int(seed), int(seed if split_seed is None else split_seed))
    run.checkpoint = None if checkpoint is None else Checkpoint(checkpoint, resume)
    given = {"steps": steps, "batch": batch, "rate": learning_rate, "particles": particles}
    request = Request(
        guide=guide,
        alpha=given_alpha and float(given_alpha),
        schedule={k: v for k, v in (given | {"prior_weight": prior_weight}).items() if v is not None},
        max_seconds=max_seconds,
        validation=validation,
        calibrate=calibrate,
        split_seed=split_seed,
        start=start,
        stream=data if isinstance(data, Stream) else None,
        residuals=residuals_for(model, terms),
    )
    with forgiving_stderr(), isolated(run.seed, run.device), fewer_threads() as run.threads:
        try:
            posterior, cautions = fitted(
                model, data.sample if isinstance(data, Stream) else data, request, run
            )
        except torch.OutOfMemoryError as error:
            error.add_note(_USE_LESS)
            raise
    for caution in cautions:
        caution.warn()
    posterior.summary["seconds"] = time.monotonic() - began
    return posterior


@singledispatch
def fitted(model: Surrogate, data: Data, request: Request, run: Run) -> tuple[Posterior, list[Caution]]:
    """The posterior, and what there is still to warn of. A model of several fits registers its own."""
    needs_outputs = not request.residuals

    def observed(data: Data) -> Data:
        return model.observed(data if needs_outputs else model.conform(data).with_gaps())

    attempted = [observed(data)]
    data, failures = findings(attempted[0], needs_outputs=needs_outputs)
    if request.stream:
        if request.residuals or {train, train_network}.isdisjoint(stages_for(model, request)):
            what = "residuals" if request.residuals else f"the {model.kind} model"
            raise InputError(f"a stream cannot be fitted with {what}; read the data whole, or a part of it")
        failures = [*request.stream.cautions, *doubts_of_stream(request)]
    for caution in failures:
        caution.warn()
    if isinstance(request.validation, Data):
        attempted.append(screened(observed(request.validation), model.scaling.outputs, needs_outputs))
        request = replace(request, validation=attempted[1])
    state = FitState(request, run, model, Split(data, None, None))
    with run.interrupt, torch.enable_grad():
        require_loadable(model)
        state = state.through(stages_for(model, request) if needs_outputs else stages_with_residuals())

    posterior, schedule, cautions = state.posterior, state.schedule, list(state.cautions)
    assert posterior is not None
    if not model.classes:  # runs that were held out, or that failed, must not be suggested again
        space = DesignSpace.of(posterior.model, state.split.train, *attempted, usable=[data, *attempted[1:]])
        history = None if request.stream else History.of(posterior.model, attempted[0], data, *attempted[1:])
        posterior = posterior.with_parts(domain=replace(posterior.domain, space=space, simulated=history))
    if run.interrupt.received:
        cautions.append(interrupted(len(posterior.losses), schedule.steps))
    posterior.summary |= {"alpha": state.alpha, "prior_weight": schedule.prior_weight, "seed": run.seed}
    posterior.summary |= {"steps": len(posterior.losses), "interrupted": run.interrupt.received}
    posterior.summary |= state.summary | {"cautions": [list(caution) for caution in (*failures, *cautions)]}
    if request.stream:
        posterior.summary |= {"streamed": {"sample": len(data), "buffer": request.stream.buffer}}
        posterior.summary["functions"] |= {"train": state.trained_functions}
    return posterior, cautions
