"""All that differs between ArviZ 0.23 and 1.x. It needs no torch, so that CI can run it under both."""

import math
from typing import Any, NamedTuple, TypedDict

import arviz
import numpy as np
import xarray
from jaxtyping import Float

Variable = tuple[tuple[str, ...], np.ndarray]  # the names of its dimensions, and its values


class Group(TypedDict):
    """The arguments of `xarray.Dataset`."""

    data_vars: dict[str, Variable]
    coords: dict[str, np.ndarray | Variable]
    attrs: dict[str, Any]


class Convergence(NamedTuple):
    max_rhat: float  # rank-normalised; NaN for a single chain
    min_ess: float  # the bulk effective sample size


def container(groups: dict[str, Group]) -> Any:
    """An `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x."""
    datasets: dict[str, Any] = {name: xarray.Dataset(**group) for name, group in groups.items()}
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def convergence_of(values: Float[np.ndarray, "chains draws *quantities"]) -> Convergence | None:
    """The worst over the quantities that vary, or None if none does."""
    values = values.reshape(*values.shape[:2], -1)
    if not np.isfinite(values).all():
        return Convergence(math.inf, 0.0)
    values = values[..., np.ptp(values, axis=(0, 1)) > 0]
    if not values.size:
        return None
    draws = xarray.Dataset({"values": (("chain", "draw", "quantities"), values.astype(float))})
    with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain has no variance of its own
        ess = np.nan_to_num(arviz.ess(draws)["values"].values).min()
        if len(values) == 1:
            return Convergence(math.nan, float(ess))
        rhat = arviz.rhat(draws)["values"].values
    return Convergence(float(np.where(np.isnan(rhat), np.inf, rhat).max()), float(ess))
