"""A posterior as ArviZ's groups. docs/diagnostics.md says what each holds."""

import math
from collections.abc import Iterable, Iterator
from functools import singledispatch
from typing import Any

import torch
from pyro import poutine
from tqdm.auto import tqdm

from pyro_ops.arviz_versions import Convergence, Group, container, convergence_of
from pyro_ops.data import Data
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, InputError, few, require_count
from pyro_ops.guides import Draws
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import Latents
from pyro_ops.models import MODELS, Surrogate
from pyro_ops.objective.dependence import has_density
from pyro_ops.posterior.arviz_groups import (
    MAX_MEANS,
    MAX_PER_SITE,
    Builder,
    by_chain,
    by_observation,
    chosen,
    group_of,
    spread,
)
from pyro_ops.posterior.parts import Parts
from pyro_ops.posterior.replicates import Cells, Replicates, count, replicates

_MAX_PREDICTIVE = 2**22  # numbers in a predictive group
_SVI_DRAWS, _PRIOR_DRAWS, _MAX_DRAWS = 256, 64, 100_000
_LARGE_DATA = 2**22  # numbers; beyond it, the default is no more draws than `predict` takes
_AT_ONCE = 2**22


def to_arviz(
    posterior: Parts, data: Data | None = None, draws: int | None = None, pointwise: bool = False
) -> Any:
    """`draws` is for each chain."""
    return container(arviz_groups(posterior, data, draws, pointwise))


@singledispatch
@plain_torch()
def convergence(posterior: Parts, data: Data | None = None, *, progress: bool = True) -> Convergence:
    """The largest R-hat and the smallest bulk ESS over every prediction for `data`.

    Weights are not identified, so chains that agree on every prediction may still differ in them.
    """
    if not posterior.chains:
        raise InputError(
            "this posterior has no Markov chains, so R-hat and ESS say nothing about it; use nuts"
        )
    model, data, latents = (
        posterior.model,
        _data_for(posterior, data).without_outputs(),
        _stored(posterior, None),
    )
    points = torch.arange(model.classes or data.points)
    size = max(1, _AT_ONCE // (count(latents) * len(points) * model.signature.channels))
    found = []
    for start in tqdm(
        range(0, len(data), size), "checking chains", disable=not progress, delay=2, leave=False
    ):
        own = data[start : start + size]
        mean = replicates(model, latents, own, Cells(torch.arange(len(own)), points)).mean
        mean = mean if own.padding is None or model.classes else mean[:, ~own.padding.cpu()]
        if worst := convergence_of(mean.unflatten(0, (posterior.chains, -1)).numpy()):
            found.append(worst)
    if not found:  # no chain ever moved
        return Convergence(math.inf, 0.0)
    return Convergence(max(worst.max_rhat for worst in found), min(worst.min_ess for worst in found))


def arviz_groups(
    posterior: Parts, data: Data | None, draws: int | None, pointwise: bool = False
) -> dict[str, Group]:
    require_count(_MAX_DRAWS, draws=draws)
    model, data, chains = posterior.model, _data_for(posterior, data), posterior.chains or 1
    if pointwise and data.values is None:
        raise InputError(
            "pointwise=True lists the observed values, and the data has no outputs; leave it out"
        )
    _warn_of_unlisted_sites(model, data)
    total, chunks = _posterior_draws(posterior, data, draws)
    shown = chosen(model, len(data), model.classes or data.points, max(_MAX_PREDICTIVE // total, MAX_MEANS))
    builder = Builder(model, data, shown, posterior.domain.unobserved)
    work = total * len(data) + _PRIOR_DRAWS * len(shown.functions)
    with isolated(0, model.device), tqdm(desc="converting", total=work, delay=2, leave=False) as bar:
        latents, fitted = _gathered(model, chunks, data, shown, bar)
        renumbered = shown._replace(functions=torch.arange(len(shown.functions)))
        unobserved = data[shown.functions].without_outputs()
        prior_latents, prior = _gathered(model, _prior_draws(model), unobserved, renumbered, bar)
        groups = {
            "posterior": builder.parameters(latents, fitted, chains),
            "posterior_predictive": builder.predictive(
                fitted, chains, posterior.error_model.adjustment_for(True)
            ),
            "prior": builder.parameters(prior_latents, prior, 1),
            "prior_predictive": builder.predictive(prior, 1),
        }
    if data.values is not None:
        groups["observed_data"] = builder.observed()
        groups["log_likelihood"] = builder.log_likelihood(fitted, chains)
    if pointwise:
        groups["log_likelihood"] = builder.pointwise_log_likelihood(fitted, chains)
        groups |= by_observation(groups)
    if not model.classes:
        groups["constant_data"] = builder.coordinates()
    if posterior.chains and posterior.sample_stats:
        statistics = {
            name: by_chain(values[:, spread(values.shape[1], total // chains)].flatten(), chains, ())
            for name, values in posterior.sample_stats.items()
        }
        groups["sample_stats"] = group_of(statistics, {})
    about = {"inference_library": "pyro_ops", "inference": "MCMC" if posterior.chains else "SVI"}
    about |= {"model": model.kind, "guide": str(posterior.summary["guide"])}
    if not posterior.chains:
        about["note"] = "Draws from a guide, not a Markov chain: R-hat and ESS say nothing about the fit."
    for group in groups.values():
        group["attrs"] |= about
    return groups


def _data_for(posterior: Parts, data: Data | None) -> Data:
    data = posterior.data if data is None else data
    if data is None:
        raise InputError(
            "a model file does not hold the training functions; pass them as data=pyro_ops.Data(...)"
        )
    data = posterior.model.conform(data)
    if not len(data):
        raise InputError("the data has no functions; select at least one")
    if posterior.model.classes:
        posterior.model.signature.require_labels(data)
    return data


def _stored(posterior: Parts, draws: int | None) -> Latents:
    """Each chain, thinned to at most `draws`. No draw is repeated, since ArviZ would count it as new."""
    assert isinstance(posterior.predictors.guide, Draws)
    chains = posterior.chains or 1
    length = posterior.predictors.guide.draws // chains
    kept = (length * torch.arange(chains)[:, None] + spread(length, draws or length)).flatten()
    return {name: values[kept] for name, values in posterior.predictors.guide.named_buffers()}


def _posterior_draws(posterior: Parts, data: Data, draws: int | None) -> tuple[int, Iterable[Latents]]:
    """How many there are, and the draws in chunks that take no more memory than a prediction does."""
    if isinstance(posterior.predictors.guide, Draws):
        latents = _stored(posterior, draws)
        return count(latents), [latents]
    size = posterior.summary["draws"]
    large = len(data) * (data.points + sum(field[0].numel() for field in data.fields)) > _LARGE_DATA
    total = draws or (size if large else _SVI_DRAWS)
    starts = range(0, total, size)
    return total, (posterior.draw(min(size, total - start), seed) for seed, start in enumerate(starts))


def _prior_draws(model: Surrogate) -> Iterator[Latents]:
    for _ in range(_PRIOR_DRAWS // 16):
        drawn: Latents = {}
        for name, prior in model.priors().items():
            law = model.prior_given(name, prior, drawn)
            drawn[name] = law.sample(() if law.batch_shape else (16,))
        yield drawn


def _warn_of_unlisted_sites(model: Surrogate, data: Data) -> None:
    """Warn of sites that a user's subclass samples by itself. A posterior holds no draws of them."""
    if type(model) in MODELS.values():
        return
    with isolated(0, model.device), torch.no_grad():
        sites = poutine.trace(model).get_trace(data[:1]).nodes
    latent = [name for name, site in sites.items() if has_density(site) and not site["is_observed"]]
    known = {*model.priors(), *(term.name for term in model.terms)}
    if own := [name for name in latent if name not in known]:
        claim = f"ArviZ's groups lack the model's own site{'s' * (len(own) > 1)} {few(own)}"
        detail = "the prior groups are drawn without them too. To keep a prior's sites, give it as prior="
        Caution("ignored-sites", claim, detail).warn()


def _gathered(
    model: Surrogate, chunks: Iterable[Latents], data: Data, kept: Cells, bar: tqdm
) -> tuple[Latents, Replicates]:
    """The kept entries of each site, flattened, and the replicates."""
    entries, parts = [], []
    for latents in chunks:
        flat = {name: values.reshape(len(values), -1) for name, values in latents.items()}
        entries.append(
            {name: rows[:, spread(rows.shape[1], MAX_PER_SITE)].cpu() for name, rows in flat.items()}
        )
        parts.append(replicates(model, latents, data, kept, bar))
    # In single precision, a narrow posterior has too few distinct values for ArviZ's density plots.
    sites = {name: torch.cat([entry[name] for entry in entries]).double() for name in entries[0]}
    return sites, Replicates(*map(torch.cat, zip(*parts, strict=True)))
