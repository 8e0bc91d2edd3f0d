"""Fitting several guides to one and the same model. `fit` would build a new one each time."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from pyro.infer import RenyiELBO
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.fitting import fit
from pyro_ops.fitting.holdout import Split
from pyro_ops.fitting.svi import objective_for, train_latents
from pyro_ops.guides import GUIDES, GaussNewton, Guide, MeanField, Point, gauss_newton
from pyro_ops.isolation import isolated
from pyro_ops.models import Surrogate
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.models.schedule import Schedule
from pyro_ops.posterior import Posterior
from pyro_ops.training.loop import Run

# On a small noisy problem scales end near the prior's, so they start larger and move faster than in `fit`.
_INITIAL_SCALE, _SCALE_RATE = 1e-2, 3e-2
_RATES, _OTHER_RATE = {MeanField.kind: 0.1, Point.kind: 0.03}, 0.01
_STOCK_ALPHA = 0.5


class _StockRenyi(RenyiELBO):
    """Pyro's own objective, which has no `differentiable_loss`, in the form that the training loop calls."""

    def differentiable_loss(self, *args: Any, **kwargs: Any) -> Float[Tensor, ""]:
        # The gradients are in place already, and the optimiser does not mind their scale.
        return torch.tensor(self.loss_and_grads(*args, **kwargs), requires_grad=True)


@contextmanager
def _timed(summary: dict[str, Any]) -> Iterator[None]:
    began, cpu_began = time.monotonic(), time.process_time()
    yield
    summary["seconds"] = summary.get("seconds", 0) + time.monotonic() - began
    summary["cpu_seconds"] = summary.get("cpu_seconds", 0) + time.process_time() - cpu_began


@dataclass
class Fitter:
    """Every fit sees all of `data` at each step, and starts from the same values."""

    model: Surrogate
    data: Data
    steps: int = 2000
    particles: int = 16
    learning_rate: float | None = None
    max_seconds: float | None = None
    seed: int = 0
    progress: bool = False

    def fit_point_parameters(self) -> None:
        """Fit any that the model has under its first guide that SVI trains, and then freeze them."""
        if any(parameter.requires_grad for parameter in self.model.parameters()):
            self.fit(next(kind for kind in self.model.guides if kind != GaussNewton.kind))
        self.model.requires_grad_(False)

    def fit(self, kind: str, alpha: float = 1.0, prior_weight: float = 1.0) -> Posterior:
        objective = objective_for(replace(self._schedule(kind), prior_weight=prior_weight), alpha)
        return self._train(kind, objective, {"objective": "RenyiPriorELBO", "prior_weight": prior_weight})

    def stock_renyi(self) -> Posterior:
        objective = _StockRenyi(
            _STOCK_ALPHA, max(self.particles, 2), max_plate_nesting=2, vectorize_particles=True
        )
        return self._train(MeanField.kind, objective, {"objective": "RenyiELBO", "prior_weight": 1.0})

    def gauss_newton(self) -> Posterior:
        """Dense, around the mode: converged mean-field means have units switched off, and lose curvature."""
        kind = MeanField.kind if self.model.hyperprior else Point.kind  # latent scales leave no mode
        start = replace(self, particles=1).fit(kind)
        assert isinstance(self.model, Linearisable) and isinstance(start.guide, Guide)
        summary = copy.copy(start.summary)
        with _timed(summary):
            model, guide = gauss_newton(self.model, start.guide, self.data, dense=True, seed=self.seed)
        posterior = Posterior.from_guide(model, guide, self.data)
        posterior.summary, posterior.losses = summary | posterior.summary, start.losses
        return posterior

    def default_fit(self) -> Posterior:
        """What `fit` gives, which holds functions out, measures the noise and chooses α. Uncalibrated."""
        summary: dict[str, Any] = {"objective": "fit"}
        budget: dict[str, Any] = {"steps": self.steps, "max_seconds": self.max_seconds, "seed": self.seed}
        with _timed(summary):
            posterior = fit(self.model, self.data, calibrate=False, progress=self.progress, **budget)
        posterior.summary |= summary
        return posterior

    def _schedule(self, kind: str) -> Schedule:
        rate = self.learning_rate or _RATES.get(kind, _OTHER_RATE)
        return Schedule(self.steps, None, rate, particles=self.particles, scale_rate=_SCALE_RATE)

    def _train(self, kind: str, objective: Any, summary: dict[str, Any]) -> Posterior:
        build: Callable[..., Guide] = GUIDES[kind]
        with _timed(summary), isolated(self.seed, self.model.device):
            guide = build(self.model)
            for part in guide.modules():
                for site in part.sites if isinstance(part, MeanField) else ():
                    loc, scale = part.moments(site)  # type: ignore[operator]
                    part.set_moments(site, loc, torch.full_like(scale, _INITIAL_SCALE))  # type: ignore[operator]
            split, run = Split(self.data, None, None), Run(self.seed, self.progress)
            losses = train_latents(
                self.model, guide, split, self._schedule(kind), objective, run, self.max_seconds
            )
        posterior = Posterior.from_guide(self.model, guide, self.data)
        posterior.losses = losses
        posterior.summary |= summary | {
            "alpha": float(objective.alpha),
            "steps": len(losses),
            "seed": self.seed,
        }
        return posterior
