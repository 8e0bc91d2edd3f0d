"""Which part of a large posterior ArviZ is given, and what its axes are called."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from pyro_ops.arviz_versions import Group, Variable
from pyro_ops.data import Data
from pyro_ops.data.columns import decode, encode
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior.replicates import Cells, Replicates, adjusted, log_densities
from pyro_ops.predictors import Adjustment
from pyro_ops.predictors.unobserved import Unobserved

# `arviz.summary` spends milliseconds on each number in the posterior group, and a trace plot draws a line.
MAX_PER_SITE, MAX_MEANS = 256, 1024


def spread(size: int, most: int) -> Int[Tensor, " chosen"]:
    """At most `most` indices below `size`, evenly spaced."""
    return torch.arange(min(size, most)) * size // min(size, most)


def chosen(model: Surrogate, functions: int, points: int, most: int) -> Cells:
    """About `most` numbers: whole functions where enough of them fit, and always every class."""
    most = max(1, most // model.signature.channels)
    kept = points if model.classes else min(points, max(most // min(functions, 8), 1))
    # Not evenly spaced, which on a flattened grid could pick a single line of it.
    somewhere = torch.randperm(points, generator=torch.Generator().manual_seed(0))[:kept].sort().values
    return Cells(spread(functions, max(1, most // kept)), somewhere)


def by_chain(values: Tensor, chains: int, dims: tuple[str, ...]) -> Variable:
    return ("chain", "draw", *dims), values.unflatten(0, (chains, -1)).cpu().numpy()


def group_of(variables: dict[str, Variable], labels: dict[str, Any], **attrs: Any) -> Group:
    """A dimension without `labels` is numbered from zero."""
    sizes = {
        dim: size for dims, values in variables.values() for dim, size in zip(dims, values.shape, strict=True)
    }
    coords: dict[str, Any] = {dim: np.asarray(labels.get(dim, range(size))) for dim, size in sizes.items()}
    return Group(data_vars=variables, coords=coords, attrs=attrs)


def by_observation(groups: dict[str, Group]) -> dict[str, Group]:
    """The groups of `obs`, with one axis that lists the values observed. ArviZ cannot weight a gap."""
    dims, observed = groups["observed_data"]["data_vars"]["obs"]
    seen = ~np.isnan(observed)
    labels = groups["observed_data"]["coords"]
    # Not under the axes' own names, which other groups use for axes of other lengths.
    places = {
        dim.removesuffix("s"): (("observations",), np.asarray(labels[dim])[where])
        for dim, where in zip(dims, seen.nonzero(), strict=True)
    }
    listed = {}
    for name, group in groups.items():
        if name in ("observed_data", "log_likelihood", "posterior_predictive", "prior_predictive"):
            own, values = group["data_vars"]["obs"]
            variable = ((*own[: -len(dims)], "observations"), values[..., seen])
            listed[name] = group_of({"obs": variable}, {}, **group["attrs"])
            listed[name]["coords"] |= places
    return listed


class Builder:
    """Names the axes, and labels each kept function, point and weight with its place in the whole."""

    def __init__(self, model: Surrogate, data: Data, shown: Cells, unobserved: Unobserved | None) -> None:
        signature = model.signature
        self.no_answer = unobserved.at(model, data[shown.functions])[:, shown.points] if unobserved else None
        self.model, self.data, self.shown = model, signature.restore(data.to("cpu")), shown
        self.dims: tuple[str, ...] = ("functions", "classes" if model.classes else "points")
        self.has_channels = not model.classes and (signature.channel_axis or signature.channels > 1)
        self.dims += ("channels",) * self.has_channels

    def parameters(self, sites: Latents, drawn: Replicates, chains: int) -> Group:
        rows, columns = chosen(self.model, len(self.shown.functions), len(self.shown.points), MAX_MEANS)
        labels = self._labels(Cells(self.shown.functions[rows], self.shown.points[columns]))
        mean = self._without_lone_channel(
            decode(drawn.mean[:, rows][:, :, columns], self.data.output_columns)
        )
        variables = {"probs" if self.model.classes else "mean": by_chain(mean, chains, self.dims)}
        sizes = {"functions": len(self.data), "points": self.data.points}
        for name, prior in self.model.priors().items():
            size, dim = prior.event_shape.numel(), f"{name}_index"
            if name == LEVEL and size <= MAX_PER_SITE:
                dim = "channels"
            else:
                labels[dim], sizes[dim] = spread(size, MAX_PER_SITE), size
            variables[name] = by_chain(sites[name], chains, (dim,))
        return group_of(variables, labels, kept=_kept(labels, sizes))

    def predictive(self, drawn: Replicates, chains: int, adjustment: Adjustment | None = None) -> Group:
        if self.model.classes:
            probs = drawn.mean.squeeze(-1)
            labels = torch.distributions.Categorical(probs, validate_args=False).sample()
            return self._at_shown({"obs": by_chain(labels, chains, self.dims[:1])})
        drawn = adjusted(self.model, drawn, adjustment) if adjustment else drawn
        values = self.model.likelihood.distribution(drawn.mean, drawn.noise).sample()
        # Replicates are NaN wherever the data are, so that the two can be compared.
        values = decode(values, self.data.output_columns).masked_fill(self._unobserved(), torch.nan)
        if self.no_answer is not None:
            values = values.masked_fill(self.no_answer, torch.nan)
        return self._at_shown({"obs": by_chain(self._without_lone_channel(values), chains, self.dims)})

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
        return group_of(
            {"obs": by_chain(drawn.log_likelihood[:, seen], chains, ("functions",))}, {"functions": seen}
        )

    def pointwise_log_likelihood(self, drawn: Replicates, chains: int) -> Group:
        if self.model.classes:
            log_density = drawn.log_likelihood[:, self.shown.functions]
            return self._at_shown({"obs": by_chain(log_density, chains, self.dims[:1])})
        assert self.data.values is not None
        values = encode(self._cut(self.data.values), self.data.output_columns)
        log_density = log_densities(self.model, drawn.mean, drawn.noise, values)
        return self._at_shown({"obs": by_chain(self._without_lone_channel(log_density), chains, self.dims)})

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
        labels = {"functions": cells.functions, self.dims[1]: cells.points, "channels": channels}
        return labels | ({"dim": [c.name for c in self.data.coord_columns]} if self._has_named_coords else {})

    @property
    def _has_named_coords(self) -> bool:
        return any(column.in_header for column in self.data.coord_columns)

    def _at_shown(self, variables: dict[str, Variable]) -> Group:
        labels, sizes = self._labels(self.shown), {"functions": len(self.data), "points": self.data.points}
        return group_of(variables, labels, kept=_kept(labels, sizes))


def _kept(labels: dict[str, Any], sizes: dict[str, int]) -> str:
    cut = {dim: size for dim, size in sizes.items() if dim in labels and len(labels[dim]) < size}
    return ", ".join(f"{len(labels[dim])} of {size} {dim}" for dim, size in cut.items()) or "everything"
