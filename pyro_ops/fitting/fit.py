"""`fit`: the tuned path from data to a calibrated posterior."""

import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pyro_ops.data import Data
from pyro_ops.errors import InputError, ReliabilityWarning, require_choice, require_count, require_positive
from pyro_ops.fitting.baseline import ridge_nmse
from pyro_ops.fitting.holdout import Split, hold_out
from pyro_ops.fitting.spread import set_spread
from pyro_ops.fitting.stages import objective_for, train_latents, train_noise_field
from pyro_ops.guides import GUIDES, GaussNewton, Guide, MeanField, gauss_newton
from pyro_ops.guides.foreign import adopt
from pyro_ops.isolation import isolated, usable_device
from pyro_ops.models import DeepONet, Surrogate
from pyro_ops.models.noise import LEVEL
from pyro_ops.models.schedule import Schedule
from pyro_ops.posterior import Posterior
from pyro_ops.training.checkpoint import Checkpoint, fingerprint
from pyro_ops.training.loop import Run

_MOST_STEPS, _MOST_PARTICLES = 10**7, 1000
_SUMMARY_DRAWS = 16
_ESTIMATING_PARTICLES = 8  # for a guide whose divergence may have no closed form


def fit(
    model: Surrogate,
    data: Data,
    *,
    alpha: float = 1.0,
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
    progress: bool = True,
) -> Posterior:
    """Fit by SVI under `RenyiPriorELBO`. Whatever is left out follows from the model and the data.

    `model` is not changed: a model with its options is built on the training functions alone, and is the
    result's `.model`. Ctrl-C or SIGTERM ends training early and still returns the best posterior so far.

    Args:
        guide: one of `model.guides`; or a Pyro autoguide, its class, or a function from model to guide.
        prior_weight: multiplies the divergence; 1 is Bayes.
        max_seconds: compress training to about this long if `steps` would take longer.
        validation: what is held out, as a fraction of the functions or as separate data; 0 for nothing.
            A third of it stops training and sets the noise level, and the rest calibrates.
        calibrate: if False, all that is held out is used to stop, and intervals are Gaussian.
        split_seed: chooses the held-out functions, so that several seeds can share them; `seed` if None.
        checkpoint: a file to keep the state in. With `resume`, continue from it if it exists.
    """
    began = time.monotonic()
    if not isinstance(model, Surrogate):
        raise InputError(
            f"fit takes one of this library's models, not {type(model).__name__}; use pyro.infer.SVI"
        )
    require_positive(alpha=alpha, max_seconds=max_seconds, learning_rate=learning_rate)
    require_count(_MOST_STEPS, steps=steps, batch=batch)
    require_count(_MOST_PARTICLES, particles=particles)
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}")
    if resume and checkpoint is None:
        raise InputError("resume needs the checkpoint to resume from; pass checkpoint=PATH")
    guide = guide or model.guides[0]
    if isinstance(guide, str):
        require_choice(model.guides, guide=guide)
    elif alpha != 1 and particles is None:
        particles = _ESTIMATING_PARTICLES
    target, seed = usable_device(device), int(seed)
    data = model.observed(data)
    validation = model.observed(validation) if isinstance(validation, Data) else validation
    most, split_seed = model.schedule(data).most_held_out, seed if split_seed is None else int(split_seed)
    split = hold_out(data, validation, calibrate and not model.classes, most, split_seed)

    run = Run(seed, progress)
    with isolated(seed, target), run.interrupt, torch.enable_grad():
        model = _rebuilt(model, split.train, in_stages=isinstance(guide, str)).to(target)
        split = Split(split.train.to(target), *(part and part.to(target) for part in split[1:]))
        given = {"steps": steps, "batch": batch, "rate": learning_rate, "particles": particles}
        given["prior_weight"] = prior_weight
        schedule = replace(model.schedule(split.train), **{k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]
        if checkpoint is not None:
            settings = {"data": fingerprint(split.train, split.validation), "seed": seed, "alpha": alpha}
            settings |= {
                "guide": guide if isinstance(guide, str) else "custom",
                **model.config(),
                **asdict(schedule),
            }
            run.checkpoint = Checkpoint(checkpoint, settings, resume)
        posterior = _infer(model, guide, split, schedule, alpha, run, max_seconds)
        if split.calibration:
            posterior.calibrate(split.calibration)
        posterior.summary |= {"alpha": float(alpha), "prior_weight": schedule.prior_weight, "seed": seed}
        posterior.summary |= {"steps": len(posterior.losses), "interrupted": run.interrupt.received}
        posterior.summary["functions"] = {name: len(part or ()) for name, part in split._asdict().items()}
        if split.validation:
            posterior.summary["validation"] = posterior.evaluate(split.validation, draws=_SUMMARY_DRAWS)
            posterior.summary["ridge_nmse"] = ridge_nmse(posterior.model, split.train, split.validation)
    if run.interrupt.received:
        message = (
            f"interrupted at step {len(posterior.losses)} of {schedule.steps}; keeping the best model so far"
        )
        warnings.warn(message, ReliabilityWarning, stacklevel=2)
    posterior.summary["seconds"] = time.monotonic() - began
    return posterior


def _rebuilt(model: Surrogate, train: Data, in_stages: bool) -> Surrogate:
    """A noise that the user left open becomes a field, which only pays when it is fitted after the mean."""
    left_open = model.noise is not None and model.options.get("noise") is None
    return model.rebuilt(train, noise="field") if left_open and in_stages else model.rebuilt(train)


def _infer(
    model: Surrogate,
    choice: Any,
    split: Split,
    schedule: Schedule,
    alpha: float,
    run: Run,
    seconds: float | None,
) -> Posterior:
    objective = objective_for(schedule, alpha)
    if not isinstance(choice, str):
        foreign: nn.Module = adopt(choice, model, split.train)
        losses = train_latents(model, foreign, split, schedule, objective, run, seconds)
        posterior = Posterior.from_guide(model, foreign, split.train)
        posterior.losses = losses
        return posterior

    build = GUIDES[MeanField.kind if choice == GaussNewton.kind else choice]
    in_turn = bool(model.noise and model.noise.field) and not schedule.joint_noise
    guide: Guide = build(model)
    if in_turn:
        assert model.noise is not None
        model.noise.flat = True
        first = build(model)
        losses = train_latents(model, first, split, schedule, objective, run, seconds and 0.85 * seconds)
        model.noise.flat = False
        guide.load_state_dict(first.state_dict(), strict=False)
        train_noise_field(model, guide, split, schedule, alpha, run, seconds and 0.1 * seconds)
    else:
        losses = train_latents(model, guide, split, schedule, objective, run, seconds)

    if choice == GaussNewton.kind:
        assert isinstance(model, DeepONet)
        options = {
            "alpha": alpha,
            "prior_weight": schedule.prior_weight,
            "seed": run.seed,
            "progress": run.progress,
        }
        model, guide = gauss_newton(model, guide, split.train, **options)  # type: ignore[arg-type]
    posterior = Posterior.from_guide(model, guide, split.train)
    posterior.losses = losses
    if split.validation and LEVEL in model.priors() and not schedule.joint_noise:
        set_spread(posterior, guide, split.validation, alpha, schedule.prior_weight)
    return posterior
