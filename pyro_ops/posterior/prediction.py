"""What `predict` returns, in the user's units."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.atomic import replacing, require_suffix
from pyro_ops.data import Data
from pyro_ops.data.columns import decode, decoded_std, join_complex
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, InputError
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior.error_model import Widths
from pyro_ops.posterior.mesh_file import write_mesh
from pyro_ops.posterior.tables import write_table
from pyro_ops.predictors import Moments

Field = Float[np.ndarray, "functions *points_and_channels"]
_WRITERS = {".csv": write_table, ".vtu": write_mesh}


class _Saveable:
    @plain_torch()
    def save(self, path: str | Path, model: Surrogate | None = None, data: Data | None = None) -> None:
        """Write the fields as an .npz file; or, given the model and the data predicted, as .csv or .vtu."""
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        residuals = {f"residual_{name}": own for name, own in arrays.pop("residuals", {}).items()}
        if write := _WRITERS.get(Path(path).suffix.lower()):
            if model is None or data is None:
                raise InputError(f"{path} needs the points and names; call save(path, posterior.model, data)")
            if getattr(model, "moving", False) and data.coords is None and np.ndim(arrays["mean"]) > 1:
                claim = "the mesh moves with the parameters, but these nodes are at their mean positions"
                Caution("mean-mesh", claim, "give each run's own with --coords").warn()
            return write(Path(path), arrays, model, model.placed(data).to("cpu"))
        require_suffix(path, "predictions are", ".npz", *_WRITERS)
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays, **residuals)


@dataclass(frozen=True, repr=False)
class Prediction(_Saveable):
    """Where a logarithm was fitted, `mean` is the median, and a `std` is that times the logarithm's.

    Where the outputs are complex, so is each field, and its two parts describe the outputs' two parts.
    """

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


@dataclass(frozen=True, repr=False, kw_only=True)
class PredictionWithResiduals(Prediction):
    residuals: dict[str, Float[np.ndarray, "functions points *equations"]]  # by name


@dataclass(frozen=True, repr=False)
class MeanPrediction(_Saveable):
    mean: Field
    novelty: Float[np.ndarray, " functions"]


@dataclass(frozen=True, repr=False)
class ClassPrediction(_Saveable):
    probs: Float[np.ndarray, "functions classes"]
    entropy: Float[np.ndarray, " functions"]
    mutual_information: Float[np.ndarray, " functions"]
    novelty: Float[np.ndarray, " functions"]
    samples: Float[np.ndarray, "draws functions classes"] | None = None


def output_units(model: Surrogate) -> tuple[Float[Tensor, " channels"], Float[Tensor, " channels"]]:
    """The shift and the scale on the CPU, in the results' precision.

    That is single, unless an offset or extreme units would lose digits that the network has.
    """
    units = model.scaling.outputs
    shift, scale = units.shift.cpu(), units.scale.cpu()
    pairs = zip(shift.tolist(), scale.tolist(), strict=True)
    ordinary = all(abs(offset) < 8 * spread and 1e-10 < spread < 1e10 for offset, spread in pairs)
    logged = any(column.log for column in model.signature.output_columns)
    return (shift.float(), scale.float()) if ordinary and not logged else (shift, scale)


def laid_out(
    model: Surrogate, data: Data, values: Float[Tensor, "... functions points channels"]
) -> np.ndarray:
    """In the shape of the user's outputs, and complex where those were."""
    return join_complex(data.unflatten(values), model.signature.output_columns).numpy()


def mean_prediction(model: Surrogate, data: Data, mean: Float[Tensor, "functions points channels"]) -> Tensor:
    """From standard units to the user's, differentiably."""
    shift, scale = (part.to(mean.device) for part in output_units(model))
    columns = model.signature.output_columns
    return join_complex(data.unflatten(decode(shift + scale * mean, columns)), columns)


def regression_prediction(
    model: Surrogate,
    data: Data,
    blocks: Iterable[tuple[slice, Moments]],
    widths: Widths,
    novelty: Float[Tensor, " functions"],
    samples: Float[Tensor, "draws functions points channels"] | None,
) -> Prediction:
    (shift, scale), columns = output_units(model), model.signature.output_columns
    dtype = scale.dtype
    # NumPy asks the system for huge pages, which are several times quicker to fill.
    shape, kind = (len(data), data.points, len(scale)), scale.numpy().dtype
    fields = [torch.from_numpy(np.empty(shape, kind)) for _ in range(8)]
    offsets = [sign * width.to(dtype) for width in widths for sign in (-1, 1)]
    for rows, (standard, epistemic, aleatoric) in blocks:
        # Written in place, since a large prediction would spend as long on temporaries as on its network.
        mean, *stds = (field[rows] for field in fields[:4])
        limits = [field[rows] for field in fields[4:]]
        torch.mul(scale, standard, out=mean).add_(shift)
        for std, variance in zip(stds, (epistemic + aleatoric, epistemic, aleatoric), strict=True):
            torch.mul(scale, variance.sqrt(), out=std)
        for limit, offset in zip(limits, offsets, strict=True):
            torch.addcmul(mean, offset, stds[0], out=limit)
        if any(column.transformed for column in columns):
            for std in stds:
                std.copy_(decoded_std(mean, std, columns))
            for value in (mean, *limits):
                value.copy_(decode(value, columns))
    if samples is not None:
        samples = decode(samples.to(dtype).mul_(scale).add_(shift), columns)
    drawn = None if samples is None else laid_out(model, data, samples)
    arrays = (laid_out(model, data, field) for field in fields)
    return Prediction(*arrays, novelty=novelty.numpy(), samples=drawn)  # type: ignore[misc, arg-type]


def class_prediction(
    logits: Iterable[Float[Tensor, "draws functions classes"]],
    novelty: Float[Tensor, " functions"],
    samples: Tensor | None,
) -> ClassPrediction:
    """`logits` come a range of functions at a time."""
    eaches = (some.double().softmax(-1) for some in logits)
    means = [(each.mean(0), torch.special.entr(each).sum(-1).mean(0)) for each in eaches]
    probs, expected_entropy = map(torch.cat, zip(*means, strict=True))
    entropy = torch.special.entr(probs).sum(-1)
    information = (entropy - expected_entropy).clamp(min=0)
    drawn = None if samples is None else samples.softmax(-1).numpy()
    return ClassPrediction(probs.numpy(), entropy.numpy(), information.numpy(), novelty.numpy(), drawn)
