"""What each draw of the latents says about a data set, gathered a block at a time."""

from itertools import product
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.data.columns import logged
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors import Adjustment
from pyro_ops.predictors.sampled import slices


class Cells(NamedTuple):
    """Some functions at some points, in rising order. A classifier's classes stand for its points."""

    functions: Int[Tensor, " functions"]
    points: Int[Tensor, " points"]


class Replicates(NamedTuple):
    """In the units of conformed data. A classifier's probabilities are one channel of `mean`, noiseless."""

    mean: Float[Tensor, "draws kept_functions kept_points channels"]
    noise: Float[Tensor, "draws kept_functions kept_points channels"]
    log_likelihood: Float[Tensor, "draws functions"]  # over all observed points, not only those kept


def count(latents: Latents) -> int:
    return len(next(iter(latents.values())))


def _within(kept: Int[Tensor, " kept"], part: slice) -> tuple[slice, Int[Tensor, " inside"]]:
    """Where the indices that fall in `part` stand in `kept`, and where they stand in `part`."""
    place = slice(int((kept < part.start).sum()), int((kept < part.stop).sum()))
    return place, kept[place] - part.start


@torch.no_grad()
def replicates(
    model: Surrogate, latents: Latents, data: Data, kept: Cells, bar: tqdm | None = None
) -> Replicates:
    """`bar` advances by one for each draw of each function."""
    draws, points = count(latents), model.classes or data.points
    block = model.block(data, draws)
    shape = (draws, len(kept.functions), len(kept.points), model.signature.channels)
    result = Replicates(
        *(torch.zeros(size, dtype=torch.float64) for size in (shape, shape, (draws, len(data))))
    )
    for functions in slices(len(data), block.functions):
        own = data[functions].to(model.device)
        row_place, rows = _within(kept.functions, functions)
        for part, some in product(slices(points, model.classes or block.points), slices(draws, block.draws)):
            drawn = {name: values[some] for name, values in latents.items()}
            mean, noise, log_likelihood = (
                _classified(model, drawn, own) if model.classes else _regressed(model, drawn, own, part)
            )
            column_place, columns = _within(kept.points, part)
            result.mean[some, row_place, column_place] = mean[:, rows][:, :, columns].cpu()
            result.noise[some, row_place, column_place] = noise.expand_as(mean)[:, rows][:, :, columns].cpu()
            result.log_likelihood[some, functions] += log_likelihood.cpu()
            if bar is not None and part.stop == points:
                bar.update(len(own) * count(drawn))
    return result


def _classified(model: Surrogate, latents: Latents, data: Data) -> Replicates:
    log_probs = model.respond(latents, data.batch())[0].double().log_softmax(-1)
    zero = log_probs.new_zeros(())
    log_likelihood = zero if data.labels is None else log_probs[:, torch.arange(len(data)), data.labels]
    # Rounded, because ArviZ cannot plot the density of draws that differ only in their last bits.
    return Replicates(log_probs.exp().float()[..., None], zero, log_likelihood)


def _regressed(model: Surrogate, latents: Latents, data: Data, points: slice) -> Replicates:
    standard_mean, standard_noise = model.respond(latents, data.batch(points=points))
    assert standard_noise is not None
    units = model.scaling.outputs
    mean, noise = units.restore(standard_mean), units.scale * standard_noise
    if data.values is None:
        return Replicates(mean, noise, mean.new_zeros(()))
    return Replicates(mean, noise, log_densities(model, mean, noise, data.values[:, points]).sum((-2, -1)))


def adjusted(model: Surrogate, drawn: Replicates, adjustment: Adjustment) -> Replicates:
    """A regression's draws and noise with the error model's variances. The densities stay the model's own."""
    own, centre = adjustment.to(drawn.mean.device), drawn.mean.mean(0)
    at_unit_scale = model.likelihood.noise_variance(drawn.noise.new_ones(1, 1, 1, len(own.noise)))
    constant = own.constant * model.scaling.outputs.scale.cpu().square() / at_unit_scale
    noise = (own.noise * drawn.noise.square() + constant).sqrt()
    return drawn._replace(mean=centre + own.widening * (drawn.mean - centre), noise=noise)


def log_densities(
    model: Surrogate, mean: Tensor, noise: Tensor, values: Float[Tensor, "functions points channels"]
) -> Float[Tensor, "draws functions points channels"]:
    """Of conformed values, but as densities in the user's units. A gap has 0."""
    log_density = model.likelihood.distribution(mean, noise).log_prob(values.nan_to_num())
    jacobian = values * logged(model.signature.output_columns, values.device)
    return (log_density - jacobian).masked_fill(values.isnan(), 0)
