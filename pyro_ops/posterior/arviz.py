"""A posterior as ArviZ's groups. docs/diagnostics.md says what each holds."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.arviz_versions import Convergence, Group, Variable, container, convergence_of
from pyro_ops.data import Data
from pyro_ops.errors import InputError, require_count
from pyro_ops.guides import Draws
from pyro_ops.isolation import isolated
from pyro_ops.models.noise import LEVEL
from pyro_ops.models.surrogate import Latents, Surrogate
from pyro_ops.posterior.moments import count
from pyro_ops.posterior.posterior import Posterior
from pyro_ops.posterior.replicates import Cells, Replicates, replicates

# `arviz.summary` spends milliseconds on each number in the posterior group, and a trace plot draws a line.
_MOST_PER_SITE, _MOST_MEANS = 256, 1024
_MOST_PREDICTIVE = 2**22  # numbers in a predictive group
_SVI_DRAWS, _PRIOR_DRAWS, _MOST_DRAWS = 256, 64, 100_000
_LARGE_DATA = 2**22  # numbers; beyond it, the default is no more draws than `predict` takes
_AT_ONCE = 2**22


def to_arviz(posterior: Posterior, data: Data | None = None, draws: int | None = None) -> Any:
    """`draws` is for each chain."""
    return container(arviz_groups(posterior, data, draws))


def convergence(posterior: Posterior, data: Data | None = None) -> Convergence:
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
    for start in tqdm(range(0, len(data), size), desc="checking chains", delay=2, leave=False):
        own = data[start : start + size]
        mean = replicates(model, latents, own, Cells(torch.arange(len(own)), points)).mean
        mean = mean if own.padding is None or model.classes else mean[:, ~own.padding.cpu()]
        if worst := convergence_of(mean.unflatten(0, (posterior.chains, -1)).numpy()):
            found.append(worst)
    if not found:  # no chain ever moved
        return Convergence(math.inf, 0.0)
    return Convergence(max(worst.max_rhat for worst in found), min(worst.min_ess for worst in found))


def arviz_groups(posterior: Posterior, data: Data | None, draws: int | None) -> dict[str, Group]:
    require_count(_MOST_DRAWS, draws=draws)
    model, data, chains = posterior.model, _data_for(posterior, data), posterior.chains or 1
    total, chunks = _posterior_draws(posterior, data, draws)
    shown = _chosen(
        model, len(data), model.classes or data.points, max(_MOST_PREDICTIVE // total, _MOST_MEANS)
    )
    builder = _Builder(model, data, shown)
    work = total * len(data) + _PRIOR_DRAWS * len(shown.functions)
    with isolated(0, model.device), tqdm(desc="converting", total=work, delay=2, leave=False) as bar:
        latents, fitted = _gathered(model, chunks, data, shown, bar)
        renumbered = shown._replace(functions=torch.arange(len(shown.functions)))
        unobserved = data[shown.functions].without_outputs()
        prior_latents, prior = _gathered(model, _prior_draws(model), unobserved, renumbered, bar)
        groups = {
            "posterior": builder.parameters(latents, fitted, chains),
            "posterior_predictive": builder.predictive(fitted, chains),
            "prior": builder.parameters(prior_latents, prior, 1),
            "prior_predictive": builder.predictive(prior, 1),
        }
    if data.values is not None:
        groups["observed_data"] = builder.observed()
        groups["log_likelihood"] = builder.log_likelihood(fitted, chains)
    if not model.classes:
        groups["constant_data"] = builder.coordinates()
    if posterior.chains and posterior.sample_stats:
        statistics = {
            name: _by_chain(values[:, _spread(values.shape[1], total // chains)].flatten(), chains, ())
            for name, values in posterior.sample_stats.items()
        }
        groups["sample_stats"] = _group(statistics, {})
    about = {"inference_library": "pyro_ops", "inference": "MCMC" if posterior.chains else "SVI"}
    about |= {"model": model.kind, "guide": str(posterior.summary["guide"])}
    if not posterior.chains:
        about["note"] = "Draws from a guide, not a Markov chain: R-hat and ESS say nothing about the fit."
    for group in groups.values():
        group["attrs"] |= about
    return groups


def _data_for(posterior: Posterior, data: Data | None) -> Data:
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


def _spread(size: int, most: int) -> Int[Tensor, " chosen"]:
    """At most `most` indices below `size`, evenly spaced."""
    return torch.arange(min(size, most)) * size // min(size, most)


def _stored(posterior: Posterior, draws: int | None) -> Latents:
    """Each chain thinned to at most `draws`. None is repeated, which would pass for more evidence."""
    assert isinstance(posterior._sampler, Draws)
    chains = posterior.chains or 1
    length = posterior._sampler.draws // chains
    kept = (length * torch.arange(chains)[:, None] + _spread(length, draws or length)).flatten()
    return {name: values[kept] for name, values in posterior._sampler.named_buffers()}


def _posterior_draws(posterior: Posterior, data: Data, draws: int | None) -> tuple[int, Iterable[Latents]]:
    """How many there are, and the draws in chunks that take no more memory than a prediction does."""
    if isinstance(posterior._sampler, Draws):
        latents = _stored(posterior, draws)
        return count(latents), [latents]
    size = posterior.summary["draws"]
    large = len(data) * (data.points + sum(field[0].numel() for field in data.fields)) > _LARGE_DATA
    total = draws or (size if large else _SVI_DRAWS)
    starts = range(0, total, size)
    return total, (posterior.draw(min(size, total - start), seed) for seed, start in enumerate(starts))


def _prior_draws(model: Surrogate) -> Iterator[Latents]:
    for _ in range(_PRIOR_DRAWS // 16):
        yield {name: prior.sample((16,)) for name, prior in model.priors().items()}


def _chosen(model: Surrogate, functions: int, points: int, most: int) -> Cells:
    """About `most` numbers: whole functions where enough of them fit, and always every class."""
    most = max(1, most // model.signature.channels)
    kept = points if model.classes else min(points, max(most // min(functions, 8), 1))
    # Not evenly spaced, which on a flattened grid could pick a single line of it.
    somewhere = torch.randperm(points, generator=torch.Generator().manual_seed(0))[:kept].sort().values
    return Cells(_spread(functions, max(1, most // kept)), somewhere)


def _gathered(
    model: Surrogate, chunks: Iterable[Latents], data: Data, kept: Cells, bar: tqdm
) -> tuple[Latents, Replicates]:
    """The kept entries of each site, flattened, and the replicates."""
    entries, parts = [], []
    for latents in chunks:
        flat = {name: values.reshape(len(values), -1) for name, values in latents.items()}
        entries.append(
            {name: rows[:, _spread(rows.shape[1], _MOST_PER_SITE)].cpu() for name, rows in flat.items()}
        )
        parts.append(replicates(model, latents, data, kept, bar))
    sites = {name: torch.cat([entry[name] for entry in entries]) for name in entries[0]}
    return sites, Replicates(*map(torch.cat, zip(*parts, strict=True)))


def _by_chain(values: Tensor, chains: int, dims: tuple[str, ...]) -> Variable:
    return ("chain", "draw", *dims), values.unflatten(0, (chains, -1)).cpu().numpy()


def _group(variables: dict[str, Variable], labels: dict[str, Any], **attrs: Any) -> Group:
    """A dimension without `labels` is numbered from zero."""
    sizes = {
        dim: size for dims, values in variables.values() for dim, size in zip(dims, values.shape, strict=True)
    }
    coords = {dim: np.asarray(labels.get(dim, range(size))) for dim, size in sizes.items()}
    return Group(data_vars=variables, coords=coords, attrs=attrs)


class _Builder:
    """Names the axes, and labels each kept function, point and weight with its place in the whole."""

    def __init__(self, model: Surrogate, data: Data, shown: Cells) -> None:
        self.model, self.data, self.shown = model, data.to("cpu"), shown
        signature = model.signature
        self.dims: tuple[str, ...] = ("functions", "classes" if model.classes else "points")
        self.has_channels = not model.classes and (signature.channel_axis or signature.channels > 1)
        self.dims += ("channels",) * self.has_channels

    def parameters(self, sites: Latents, drawn: Replicates, chains: int) -> Group:
        rows, columns = _chosen(self.model, *drawn.mean.shape[1:3], _MOST_MEANS)
        labels = self._labels(Cells(self.shown.functions[rows], self.shown.points[columns]))
        mean = self._without_lone_channel(drawn.mean[:, rows][:, :, columns])
        variables = {"probs" if self.model.classes else "mean": _by_chain(mean, chains, self.dims)}
        sizes = {"functions": len(self.data), "points": self.data.points}
        for name, prior in self.model.priors().items():
            size, dim = prior.event_shape.numel(), f"{name}_index"
            if name == LEVEL and size <= _MOST_PER_SITE:
                dim = "channels"
            else:
                labels[dim], sizes[dim] = _spread(size, _MOST_PER_SITE), size
            variables[name] = _by_chain(sites[name], chains, (dim,))
        return _group(variables, labels, kept=_kept(labels, sizes))

    def predictive(self, drawn: Replicates, chains: int) -> Group:
        if self.model.classes:
            probs = drawn.mean.squeeze(-1)
            labels = torch.distributions.Categorical(probs, validate_args=False).sample()
            return self._at_shown({"obs": _by_chain(labels, chains, self.dims[:1])})
        # Like is compared with like: nothing is replicated where nothing was observed.
        values = (drawn.mean + drawn.noise * torch.randn_like(drawn.noise)).masked_fill(
            self._unobserved(), torch.nan
        )
        return self._at_shown({"obs": _by_chain(self._without_lone_channel(values), chains, self.dims)})

    def observed(self) -> Group:
        if self.model.classes:
            assert self.data.labels is not None
            return self._at_shown({"obs": (self.dims[:1], self.data.labels[self.shown.functions].numpy())})
        assert self.data.values is not None
        values = self._without_lone_channel(self._cut(self.data.values)).double()
        return self._at_shown({"obs": (self.dims, values.numpy())})

    def coordinates(self) -> Group:
        coords = self.data.coords
        assert coords is not None
        kept = coords[self.shown.points] if coords.ndim == 2 else self._cut(coords)
        return self._at_shown({"coords": (("functions", "points", "dim")[-coords.ndim :], kept.numpy())})

    def log_likelihood(self, drawn: Replicates, chains: int) -> Group:
        """A function that was observed nowhere is left out: its constant zero would break `loo`."""
        assert self.data.values is not None
        seen = (~self.data.values.isnan()).flatten(1).any(1).nonzero().squeeze(1)
        return _group(
            {"obs": _by_chain(drawn.log_likelihood[:, seen], chains, ("functions",))}, {"functions": seen}
        )

    def _unobserved(self) -> Bool[Tensor, "#functions #points #channels"]:
        if self.data.values is not None:
            return self._cut(self.data.values).isnan()
        return torch.tensor(False) if self.data.padding is None else self._cut(self.data.padding)[..., None]

    def _cut(self, array: Tensor) -> Tensor:
        return array[self.shown.functions[:, None], self.shown.points]

    def _without_lone_channel(self, array: Tensor) -> Tensor:
        return array if self.has_channels else array.squeeze(-1)

    def _labels(self, cells: Cells) -> dict[str, Any]:
        channels = self.model.signature.channel_names
        return {"functions": cells.functions, self.dims[1]: cells.points, "channels": channels}

    def _at_shown(self, variables: dict[str, Variable]) -> Group:
        labels, sizes = self._labels(self.shown), {"functions": len(self.data), "points": self.data.points}
        return _group(variables, labels, kept=_kept(labels, sizes))


def _kept(labels: dict[str, Any], sizes: dict[str, int]) -> str:
    cut = {dim: size for dim, size in sizes.items() if dim in labels and len(labels[dim]) < size}
    return ", ".join(f"{len(labels[dim])} of {size} {dim}" for dim, size in cut.items()) or "everything"
