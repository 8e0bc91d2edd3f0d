"""`compare`: NUTS and several guides on one posterior."""

import copy
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from pyro_ops.atomic import replacing
from pyro_ops.comparison.distances import Predictions, distances
from pyro_ops.comparison.page import write_comparison
from pyro_ops.comparison.variational import Fitter
from pyro_ops.data import Data
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, require_count, require_positive
from pyro_ops.fitting.holdout import hold_out
from pyro_ops.guides import GaussNewton, MeanField
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import LocationScale
from pyro_ops.mcmc import nuts
from pyro_ops.mcmc.nuts import observed, require_settings
from pyro_ops.mcmc.size import latent_count, require_small, shrunk
from pyro_ops.models import StateSpace, Surrogate
from pyro_ops.physics import Residual
from pyro_ops.physics.binding import residuals_for, with_given_noise
from pyro_ops.physics.residual import equations_of
from pyro_ops.posterior import Posterior
from pyro_ops.threads import fewer_threads

# Under a wider prior a small network's posterior has separate modes, and chains need many times the draws.
_PRIOR_SCALE = 0.3
_MAX_PREDICTIONS = 5000


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns.

    Attributes:
        summary: the contents of summary.json.
        posteriors: "nuts" and each guide's, under their names in `summary["methods"]`.
        data: the functions on whose predictions they were compared.
    """

    summary: dict[str, Any]
    posteriors: dict[str, Posterior]
    data: Data

    @fewer_threads()
    @plain_torch()
    def save(self, folder: str | Path) -> None:
        """Write summary.json, report.html, nuts.nc and a svi-*.nc for each guide."""
        folder = Path(folder)
        with replacing(folder / "summary.json") as draft:
            draft.write_text(json.dumps(self.summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        write_comparison(folder / "report.html", self.summary, self.posteriors, self.data)
        for name, posterior in self.posteriors.items():
            with replacing(folder / f"{name if posterior.chains else f'svi-{name}'}.nc") as draft:
                posterior.to_arviz().to_netcdf(str(draft))


@fewer_threads()
@plain_torch()
def compare(
    model: Surrogate,
    data: Data,
    *,
    terms: Sequence[Residual] = (),
    alphas: Sequence[float] = (0.5, 1.0, 2.0),
    validation: float | Data | None = None,
    steps: int = Fitter.steps,
    particles: int = Fitter.particles,
    learning_rate: float | None = None,
    chains: int = 4,
    draws: int | None = None,
    warmup: int = 200,
    max_seconds: float | None = None,
    workers: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Fit NUTS and each guide that suits `model` under one prior and likelihood, at prior weight 1 and
    uncalibrated, and measure how far each guide's predictions are from NUTS's.

    `model` is not changed. If it is large, the sizes that were left open become small. A DeepONet's prior
    scale, if left open, is 0.3. Point parameters are fitted first, and then frozen for every method.

    Args:
        terms: residuals that should be zero, each with its `noise`. With them, `data` needs no outputs.
        alphas: of `RenyiPriorELBO`; 1 is always among them.
        validation: functions that no method sees, on which they are compared: a fraction of `data`, or
            separate data. Left out, they are compared on `data`.
        steps, particles, learning_rate: for each guide.
        chains, draws, warmup, workers: as for `nuts`.
        max_seconds: for each method.
    """
    require_settings(model, chains, draws, warmup, max_seconds, workers, seed)
    if isinstance(model, StateSpace):
        raise InputError("compare does not take a state-space model; use fit and nuts, and evaluate each")
    require_count(10**6, steps=steps)
    require_count(1000, particles=particles)
    require_positive(learning_rate=learning_rate)
    for alpha in alphas:
        require_positive(alpha=alpha)
    measured = [replace(own.residual, noise=own.noise.tolist()) for own in equations_of(model)]
    residuals = residuals_for(model, terms or measured)
    data, seed = observed(model, data, needs_outputs=not residuals), int(seed)
    if isinstance(validation, Data):
        validation = observed(model, validation, needs_outputs=not residuals)
    train, held_out, _ = hold_out(data, 0 if validation is None else validation, False, len(data), seed)
    with isolated(seed, torch.device("cpu")):
        if residuals:
            model = model.rebuilt(train, **model.options_for_derivatives())
        model = _shared_model(model, train, afresh=isinstance(validation, Real) and validation > 0)
        if residuals:
            model = with_given_noise(model, train, residuals)
    require_small(model, train)
    each = model.classes or (held_out or train).points * model.signature.channels
    judged = (held_out or train)[: math.ceil(_MAX_PREDICTIONS / each)]

    fitter = Fitter(model, train, steps, particles, learning_rate, max_seconds, seed, progress)
    fitter.fit_point_parameters()
    guides = _guides(fitter, sorted({1.0, *map(float, alphas)}))
    sampling: dict[str, Any] = {"chains": chains, "draws": draws, "warmup": warmup, "workers": workers}
    check = held_out and judged
    reference = nuts(
        model, train, check=check, max_seconds=max_seconds, seed=seed, progress=progress, **sampling
    )
    posteriors = {"nuts": reference} | guides
    noise = {"noise": model.likelihood.option} if isinstance(model.likelihood, LocationScale) else {}
    summary = {
        "nuts": reference.summary["nuts"],
        "model": {"kind": model.kind, "latents": latent_count(model), **model.config(), **noise},
        "functions": {"train": len(train), "compared": len(judged), "held_out": held_out is not None},
        "methods": _measured(posteriors, judged),
    }
    return Comparison(
        json.loads(json.dumps(summary, default=lambda number: number.item())), posteriors, judged
    )


def _shared_model(model: Surrogate, train: Data, afresh: bool) -> Surrogate:
    """`afresh`, it takes no scale from functions that are now held out."""
    fixed: dict[str, Any] = {}
    if GaussNewton.kind in model.guides and model.options.get("prior_scale", "not an option") is None:
        fixed["prior_scale"] = _PRIOR_SCALE
    return shrunk(model.rebuilt(train, **fixed) if fixed or afresh else copy.deepcopy(model).to("cpu"), train)


def _guides(fitter: Fitter, alphas: list[float]) -> dict[str, Posterior]:
    kinds = [kind for kind in (MeanField.kind, "sde-path") if kind in fitter.model.guides]
    fitted = {f"{kind}-alpha-{alpha:g}": fitter.fit(kind, alpha) for kind in kinds for alpha in alphas}
    fitted["renyi-elbo"] = fitter.stock_renyi()
    if GaussNewton.kind in fitter.model.guides:
        fitted[GaussNewton.kind] = fitter.gauss_newton()
        fitted["default"] = fitter.default_fit()
    return fitted


def _measured(posteriors: dict[str, Posterior], data: Data) -> dict[str, dict[str, Any]]:
    rows, reference = {}, Predictions.of(posteriors["nuts"], data)
    for name, posterior in posteriors.items():
        own = reference if posterior.chains else Predictions.of(posterior, data)
        # NUTS's row sets half of its draws against the rest, to show what Monte Carlo error alone gives.
        pair = own.flat(data).tensor_split(2) if posterior.chains else (own.flat(data), reference.flat(data))
        rows[name] = {key: posterior.summary.get(key) for key in ("guide", "objective", "alpha")}
        rows[name] |= distances(*pair)
        rows[name]["coverage"] = None if posterior.model.classes or not data.solved else own.coverage(data)
        rows[name] |= {key: posterior.summary[key] for key in ("seconds", "cpu_seconds")}
    return rows
