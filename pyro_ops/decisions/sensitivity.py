"""Sobol indices: the shares of a result's variance that each input causes alone, and with the others."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.stats import qmc, sobol_indices
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import decode
from pyro_ops.decisions.reductions import draw_blocks, reduce
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import MAX_PARAMETERS, DesignSpace
from pyro_ops.errors import Caution, InputError
from pyro_ops.predictors import Predictor, moments_of

_MAX_POINTS, _PILOT_RUNS = 1024, 64


def _telling_points(predictor: Predictor, pilot: Data, how: str) -> Int[Tensor, " chosen"] | None:
    """On a large mesh, a random sample of the points, and those where some pilot runs have their peaks."""
    if pilot.points <= _MAX_POINTS or not predictor.model.pointwise:
        return None
    chosen = torch.randperm(pilot.points, generator=torch.Generator().manual_seed(0))[:_MAX_POINTS]
    if how == "mean":
        return chosen
    means = (moments_of(predictor, pilot[part]).mean for part in torch.arange(len(pilot)).split(8))
    return torch.cat(
        [
            chosen,
            *((mean if how == "max" else -mean).nan_to_num(-torch.inf).argmax(1).flatten() for mean in means),
        ]
    ).unique()


def _indices(results: Float[np.ndarray, "draws matrices runs"]) -> Float[np.ndarray, "2 draws parameters"]:
    """From the results on Saltelli's matrices: A, B, and A with each column in turn taken from B."""
    values = {"f_A": results[:, 0], "f_B": results[:, 1], "f_AB": results[:, 2:].swapaxes(0, 1)}
    with np.errstate(invalid="ignore", divide="ignore"):
        found = sobol_indices(func={name: part.copy() for name, part in values.items()}, n=results.shape[-1])
    return np.nan_to_num([found.total_order, found.first_order]).reshape(2, len(results), -1).clip(0, 1)


def sensitivity(
    predictor: Predictor, space: DesignSpace, how: str, runs: int, level: float, seed: int, progress: bool
) -> dict[str, Any]:
    """`Posterior.sensitivity` describes the result."""
    model, count = predictor.model, space.parameters
    if not count:
        raise InputError(
            f"Sobol indices are for up to {MAX_PARAMETERS} independent parameters, and this model reads"
            f" {len(model.signature.flat_inputs):,} numbers; fit it to the parameters that generate those"
        )
    random = np.random.default_rng(seed)
    a, b = torch.from_numpy(qmc.Sobol(2 * count, seed=random).random(runs)).chunk(2, 1)
    unit = torch.cat([a, b, *(torch.where(column, b, a) for column in torch.eye(count, dtype=torch.bool))])
    region = Region.of(model.signature.flat_inputs, space, {})
    if dependence := region.ties() + region.loose_ties():
        claim = f"the inputs are not independent in the runs ({'; '.join(dependence)})"
        detail = (
            "Sobol indices vary each by itself, into combinations that were never run, and can split an"
            " effect among them wrongly; fit again to inputs that can be set independently"
        )
        Caution("dependent-inputs", claim, detail).warn()
    table = torch.from_numpy(region.independent_runs(unit.numpy()))
    data = space.data(model, model.signature.encode_inputs(table))
    points = _telling_points(predictor, data[:_PILOT_RUNS], how)
    standard = torch.cat(
        [reduce(model, part, how) for _, part in draw_blocks(predictor, data, points, progress)], 1
    )
    results = decode(model.scaling.outputs.restore(standard.to(model.device)), model.signature.output_columns)
    names, channels = [column.name for column in model.signature.flat_inputs], {}
    for channel, values in zip(model.signature.channel_names, results.cpu().unbind(-1), strict=True):
        each = values.reshape(len(values), count + 2, runs).numpy()
        # Each draw gets a bootstrap sample of its own, so the intervals hold the sampling error too.
        resampled = np.take_along_axis(each, random.integers(runs, size=(len(each), 1, runs)), 2)
        centres = np.median(_indices(each), 1)
        low, high = np.quantile(_indices(resampled), [(1 - level) / 2, (1 + level) / 2], 1)
        intervals = np.stack([np.minimum(low, centres), np.maximum(high, centres)], -1)
        found = dict(
            zip(("total", "first", "total_interval", "first_interval"), [*centres, *intervals], strict=True)
        )
        channels[channel] = {key: dict(zip(names, part.tolist(), strict=True)) for key, part in found.items()}
    first = model.signature.channel_names[0]
    about = {"channel": first, "reduce": how, "level": level, "dependence": dependence}
    return channels[first] | about | {"channels": channels}
