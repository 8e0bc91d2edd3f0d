"""`nuts`: from a model and data to a posterior, by MCMC."""

import copy
import math
import time
from collections.abc import Sequence
from typing import Any

import joblib
from tqdm.auto import tqdm

from pyro_ops.console import forgiving_stderr
from pyro_ops.data import Data
from pyro_ops.data.screening import screened
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, InputError, require_count, require_positive, require_seed
from pyro_ops.guides import Draws
from pyro_ops.isolation import isolated
from pyro_ops.mcmc.density import Density
from pyro_ops.mcmc.ensemble import Ensemble
from pyro_ops.mcmc.leapfrog import compiled_leapfrog
from pyro_ops.mcmc.noncentred import density_of
from pyro_ops.mcmc.records import RecordsDensity
from pyro_ops.mcmc.size import require_small
from pyro_ops.metrics import MAX_DIVERGING, MAX_RHAT, MIN_ESS, converged
from pyro_ops.models import StateSpace, Surrogate
from pyro_ops.physics import Residual
from pyro_ops.physics.binding import described, residuals_for, with_given_noise
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.arviz import convergence
from pyro_ops.threads import fewer_threads

# Stricter than `converged`, so that stopping at a lucky check does not pass for convergence.
_STOPPING_RHAT, _STOPPING_ESS = 1.03, 150
_CHECKS = (250, 500, 750, 1000, 1500, 2000)  # draws in each chain at which convergence is tested
_MIN_DRAWS = 4
_TRIAL_DRAWS, _MAX_RETRIES, _SHORTER_STEP = 100, 2, 0.6


@fewer_threads()
@plain_torch()
def nuts(
    model: Surrogate,
    data: Data,
    *,
    terms: Sequence[Residual] = (),
    chains: int = 4,
    draws: int | None = None,
    warmup: int = 200,
    target_accept: float = 0.95,
    check: Data | None = None,
    max_seconds: float | None = None,
    workers: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Posterior:
    """Sample the posterior of `model(data)` on the CPU, and warn if the chains have not converged.

    Point parameters, such as an `SDENet`'s stem and drift, stay at the values that they have in `model`.
    Nothing is held out or calibrated. The result's `summary["nuts"]` holds the diagnostics.

    Args:
        terms: residuals that should be zero, each with its `noise`. The model is built again to suit them.
        draws: from each chain. Left out, sampling goes on from 250 draws until R-hat is 1.03 and ESS is 150,
            for at most 2,000. It starts again with shorter steps, at most twice, if 1% of them diverge.
        warmup: iterations that tune each chain's mass matrix and step size.
        check: more functions on whose predictions the chains must agree, besides those of `data`.
        max_seconds: draw no more after about this long. The warm-up and 50 draws are always finished.
        workers: processes that share the chains. Left out, as many as there are cores. They need no
            `__main__` guard, and work from a notebook.
    """
    began, cpu_began = time.monotonic(), time.process_time()
    require_settings(model, chains, draws, warmup, max_seconds, workers, seed)
    if not (isinstance(target_accept, float) and 0 < target_accept < 1):
        raise InputError(f"target_accept must lie between 0 and 1, as in 0.95, not {target_accept!r}")
    model = copy.deepcopy(model).to("cpu").eval()
    residuals = residuals_for(model, terms)
    data = observed(model, data, needs_outputs=not residuals)
    if terms:
        with isolated(int(seed), model.device):
            model = with_given_noise(model, data, residuals).eval()
    judged = [data] if check is None else [data, model.conform(check).to("cpu")]
    require_small(model, data)

    if isinstance(model, StateSpace):
        density: Density = RecordsDensity(model, data, seed, progress)
        model = density.model
    else:
        density = density_of(copy.deepcopy(model).requires_grad_(False), data)
    deadline, workers = began + (max_seconds or math.inf), min(chains, workers or joblib.cpu_count())
    try:
        with (
            forgiving_stderr(),
            tqdm(desc="NUTS warm-up", total=chains * warmup, disable=not progress, mininterval=1) as bar,
        ):
            ensemble = Ensemble(density, chains, workers, seed, bar)
            ensemble.warm_up(warmup, target_accept)
            bar.set_description("NUTS", refresh=False)
            posterior = _sample(model, judged, ensemble, draws, deadline)
    finally:
        compiled_leapfrog.cache_clear()

    cpu_seconds = time.process_time() - cpu_began + ensemble.workers_cpu_seconds
    posterior.summary |= {"guide": "nuts", "seed": int(seed), "seconds": time.monotonic() - began}
    posterior.summary["cpu_seconds"] = cpu_seconds
    posterior.summary |= {"terms": described(model)} if residuals else {}
    if not posterior.summary["nuts"]["converged"]:
        (caution := _unconverged(posterior.summary["nuts"])).warn()
        posterior.summary["cautions"] = [list(caution)]
    return posterior


def require_settings(
    model: Surrogate,
    chains: int,
    draws: int | None,
    warmup: int,
    max_seconds: float | None,
    workers: int | None,
    seed: int,
) -> None:
    if not isinstance(model, Surrogate):
        raise InputError(
            f"give one of this library's models, not {type(model).__name__}, or use pyro.infer.MCMC"
        )
    require_count(64, chains=chains, workers=workers)
    require_count(100_000, draws=draws, warmup=warmup)
    if draws is not None and draws < _MIN_DRAWS:
        raise InputError(f"draws must be at least {_MIN_DRAWS} for R-hat to exist, not {draws}")
    require_positive(max_seconds=max_seconds)
    require_seed(seed)


def observed(model: Surrogate, data: Data, needs_outputs: bool = True) -> Data:
    data = model.observed(data if needs_outputs else model.conform(data).with_gaps()).to("cpu")
    if not len(data):
        raise InputError("the data has no functions to learn from; select at least one")
    return screened(data, needs_outputs=needs_outputs)


def _sample(
    model: Surrogate, judged: list[Data], ensemble: Ensemble, draws: int | None, deadline: float
) -> Posterior:
    checks, retries = ([draws], 0) if draws else ([_TRIAL_DRAWS, *_CHECKS], _MAX_RETRIES)
    check, bar, chains = 0, ensemble.bar, len(ensemble.chains)
    while True:
        bar.total = bar.n + chains * (checks[check] - ensemble.draws)
        ensemble.sample_to(checks[check], deadline)
        statistics, late = ensemble.statistics(), time.monotonic() >= deadline
        if retries and not late and statistics["diverging"].float().mean() >= MAX_DIVERGING:
            ensemble.start_again(_SHORTER_STEP)
            check, retries = 0, retries - 1
            continue
        check += 1
        if not draws and check == 1 and not late:
            continue
        posterior = Posterior.from_guide(model, Draws.holding(model, ensemble.latents(), chains), judged[0])
        posterior.sample_stats = statistics
        posterior.summary["nuts"] = found = _diagnostics(posterior, judged, not bar.disable)
        bar.set_postfix_str(_figures(found), refresh=False)
        agreed = chains == 1 or (found["max_rhat"] or math.inf) <= _STOPPING_RHAT
        if late or check == len(checks) or (agreed and found["min_ess"] >= _STOPPING_ESS):
            return posterior


def _diagnostics(posterior: Posterior, judged: list[Data], progress: bool) -> dict[str, Any]:
    """As JSON values: R-hat is None for a single chain, and for chains that never moved."""
    found = [convergence(posterior, data, progress=progress) for data in judged]
    diverging = posterior.sample_stats["diverging"]
    rhat, ess = max(each.max_rhat for each in found), min(each.min_ess for each in found)
    return {
        "converged": bool(converged(rhat, ess, float(diverging.double().mean()))),
        "max_rhat": rhat if math.isfinite(rhat) else None,
        "min_ess": ess,
        "divergences": int(diverging.sum()),
        "chains": diverging.shape[0],
        "draws": diverging.shape[1],
    }


def _figures(found: dict[str, Any]) -> str:
    rhat = "unknown" if found["max_rhat"] is None else f"{found['max_rhat']:.3f}"
    return f"R-hat {rhat}, ESS {found['min_ess']:.0f}, {found['divergences']} divergences"


def _unconverged(found: dict[str, Any]) -> Caution:
    if found["chains"] == 1:
        return Caution("unconverged", f"one chain cannot show convergence ({_figures(found)})", "run several")
    claim = (
        f"the chains have not converged: {_figures(found)} in {found['chains'] * found['draws']} draws, where"
        f" every prediction needs R-hat at most {MAX_RHAT} and ESS at least {MIN_ESS}, with under"
        f" {MAX_DIVERGING:.0%} diverging"
    )
    return Caution("unconverged", claim, "take more draws, or a smaller network or prior scale")
