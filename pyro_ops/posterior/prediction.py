"""What `predict` returns, in the user's units."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.atomic import replacing
from pyro_ops.data import Data
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors import Moments

Field = Float[np.ndarray, "functions *points_and_channels"]


class Widths(NamedTuple):
    """Half-widths, in predicted standard deviations."""

    pointwise: Float[Tensor, " #channels"]
    band: float


class _Saveable:
    def save(self, path: str | Path) -> None:
        """Write the fields as an .npz file."""
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, **{name: array for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True, repr=False)
class Prediction(_Saveable):
    mean: Field
    std: Field
    epistemic_std: Field  # from not knowing the weights
    aleatoric_std: Field  # the likelihood's noise
    lower: Field  # pointwise
    upper: Field
    band_lower: Field  # holds a whole function
    band_upper: Field
    novelty: Float[np.ndarray, " functions"]
    samples: Float[np.ndarray, "draws functions *points_and_channels"] | None = None


@dataclass(frozen=True, repr=False)
class ClassPrediction(_Saveable):
    probs: Float[np.ndarray, "functions classes"]
    entropy: Float[np.ndarray, " functions"]
    mutual_information: Float[np.ndarray, " functions"]
    novelty: Float[np.ndarray, " functions"]
    samples: Float[np.ndarray, "draws functions classes"] | None = None


def _result_dtype(model: Surrogate) -> torch.dtype:
    """Single precision, unless an offset or extreme units would lose digits that the network has."""
    shift, scale = model.scaling.outputs.shift, model.scaling.outputs.scale
    ordinary = (shift.abs() < 8 * scale) & (scale > 1e-10) & (scale < 1e10)
    return torch.float32 if ordinary.all() else torch.float64


def regression_prediction(
    model: Surrogate,
    data: Data,
    blocks: Iterable[tuple[slice, Moments]],
    widths: Widths,
    novelty: Float[Tensor, " functions"],
    samples: Float[Tensor, "draws functions points channels"] | None,
) -> Prediction:
    shift, scale, dtype = (
        model.scaling.outputs.shift.cpu(),
        model.scaling.outputs.scale.cpu(),
        _result_dtype(model),
    )
    shift, scale = shift.to(dtype), scale.to(dtype)
    fields = [torch.empty(len(data), data.points, len(scale), dtype=dtype) for _ in range(8)]
    for rows, moments in blocks:
        mean, std = shift + scale * moments.mean, scale * moments.std
        values = [
            mean,
            std,
            scale * moments.epistemic_variance.sqrt(),
            scale * moments.aleatoric_variance.sqrt(),
        ]
        values += [mean + sign * width * std for width in widths for sign in (-1, 1)]
        for field, value in zip(fields, values, strict=True):
            field[rows] = value
    drawn = None if samples is None else data.unflatten(samples.to(dtype).mul_(scale).add_(shift)).numpy()
    return Prediction(
        *(data.unflatten(field).numpy() for field in fields), novelty=novelty.numpy(), samples=drawn
    )  # type: ignore[misc]


def class_prediction(
    logits: Float[Tensor, "draws functions classes"],
    novelty: Float[Tensor, " functions"],
    samples: Tensor | None,
) -> ClassPrediction:
    each = logits.double().softmax(-1)
    probs = each.mean(0)
    entropy = torch.special.entr(probs).sum(-1)
    information = (entropy - torch.special.entr(each).sum(-1).mean(0)).clamp(min=0)
    drawn = None if samples is None else samples.softmax(-1).numpy()
    return ClassPrediction(probs.numpy(), entropy.numpy(), information.numpy(), novelty.numpy(), drawn)
