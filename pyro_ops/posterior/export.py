"""A regression's mean and standard deviation as an ONNX file, which is checked before it is written."""

import json
import math
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.atomic import replacing
from pyro_ops.data import Data
from pyro_ops.data.columns import decode, decoded_std
from pyro_ops.errors import InputError
from pyro_ops.models import Surrogate
from pyro_ops.posterior.embedding import at_shared_points
from pyro_ops.posterior.prediction import output_units
from pyro_ops.predictors import Predictor
from pyro_ops.predictors.blocks import blanked
from pyro_ops.predictors.sampled import slices

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_MAX_OFFSET = 1e4  # of an input in single precision, in its standard deviations
_CHECKED_ROWS = 3
_MEAN_TOLERANCE, _STD_TOLERANCE = 0.05, 0.1  # in standard deviations
_ROUNDING = 1e-5  # of a network in single precision, in standard units


@dataclass
class _Function:
    """From one row of the user's inputs to the mean and the standard deviation in the user's units."""

    predictor: Predictor
    points: Data

    def __post_init__(self) -> None:
        cells = torch.zeros(1, self.points.points, self.predictor.model.signature.channels)
        self._blanks = blanked(self.predictor, self.points, cells)[0]  # NaN where there is no answer

    def unanswered(self) -> np.ndarray:
        return self.points.unflatten(self._blanks).isnan().numpy()

    def __call__(self, row: Tensor) -> tuple[Tensor, Tensor]:
        predictor, model = self.predictor, self.predictor.model
        fields, block = (
            model.signature.encode_inputs(row.reshape(1, -1)),
            model.block(self.points, predictor.draws),
        )
        pieces = slices(self.points.points, block.points)
        batches = [self.points.batch(points=some)._replace(fields=fields) for some in pieces]
        # A block has room for several functions, and each turn over the draws lengthens the graph.
        found = predictor.moments_along(batches, 8 * block.draws)
        shift, scale = output_units(model)
        mean = shift + scale * torch.cat([own.mean for own in found], 1)
        std = scale * torch.cat([own.std for own in found], 1)
        columns = model.signature.output_columns
        mean, std = decode(mean, columns), decoded_std(mean, std, columns)
        if predictor.unobserved:
            mean, std = mean + self._blanks.to(mean), std + self._blanks.to(std)
        return self.points.unflatten(mean)[0], self.points.unflatten(std)[0]


def _examples(model: Surrogate, centre: Float[Tensor, " sensors"]) -> Tensor:
    """Inputs as the file takes them, scattered about a standardised centre."""
    signature, generator = model.signature, torch.Generator().manual_seed(0)
    rows = centre + 0.3 * torch.randn(_CHECKED_ROWS, len(centre), generator=generator, dtype=torch.float64)
    shapes, units = signature.input_shapes, list[Any](model.scaling.fields)
    parts = zip(units, rows.split(list(map(math.prod, shapes)), 1), shapes, strict=True)
    table = signature.decode_inputs(
        tuple(own.restore(part.reshape(-1, *shape)) for own, part, shape in parts)
    )
    fits = all((own.shift.abs() <= _MAX_OFFSET * own.scale).all() for own in units)
    fits = fits and torch.allclose(table.float().double(), table, atol=0)  # neither too large nor too small
    table = table.float() if fits else table
    return table.reshape(-1, *signature.given_shapes[0]) if len(shapes) == 1 else table


def _metadata(model: Surrogate, points: Data, widths: Float[Tensor, " #channels"]) -> dict[str, str]:
    signature = model.signature
    inputs = zip(signature.input_names, signature.given_shapes, signature.input_columns, strict=True)
    described = {
        "inputs": [
            {"name": name, "shape": shape, "columns": [c.name for c in own]} for name, shape, own in inputs
        ],
        "categories": {c.name: c.categories for own in signature.input_columns for c in own if c.categories},
        "channels": signature.channel_names,
        "logged_channels": [column.name for column in signature.output_columns if column.log],
        "coords": signature.restore(points).batch().locations.tolist(),
        "interval_95": widths.expand(signature.channels).tolist(),
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in described.items()}


def _require_agreement(content: bytes, function: _Function, examples: Tensor) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        mean, std = session.run(None, {"inputs": examples.numpy()})
    except Exception as error:  # its errors have no other base in common
        raise InputError(f"ONNX Runtime cannot run its graph ({error})") from error
    true_mean, true_std = (torch.stack(own).numpy() for own in zip(*map(function, examples), strict=True))
    scale = function.predictor.model.scaling.outputs.scale.numpy()
    rounding = _ROUNDING * (scale + np.abs(true_mean))
    close = np.abs(mean - true_mean) <= _MEAN_TOLERANCE * true_std + rounding
    close &= np.abs(std - true_std) <= _STD_TOLERANCE * true_std + rounding
    if not (close | function.unanswered() & np.isnan(mean)).all():
        raise InputError(
            "its graph predicts other numbers than it does; use only torch's operations in a network"
        )


@torch.no_grad()
def export(
    predictor: Predictor,
    path: str | Path,
    coords: Any,
    centre: Float[Tensor, " sensors"],
    widths: Float[Tensor, " #channels"],
) -> None:
    """The model is on the CPU. `centre` is a typical input, and `widths` are those of the 95% interval."""
    model = predictor.model
    if coords is None and model.default_coords is None:
        raise InputError(
            "each training function had its own points; give those to export at as coords (--coords)"
        )
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise InputError(f"exporting needs the optional extra onnx; run `pip install {' '.join(missing)}`")
    from pyro_ops.posterior.onnx_graph import over_rows

    function, examples = _Function(predictor, at_shared_points(model, coords)[:1]), _examples(model, centre)
    function(examples[0])  # so that what is computed once is not traced
    try:
        content = over_rows(
            function, examples[0], ["inputs", "mean", "std"], _metadata(model, function.points, widths)
        )
        _require_agreement(content, function, examples)
    except InputError as error:
        raise InputError(f"this model cannot be exported: {error}") from error
    with replacing(path) as draft:
        draft.write_bytes(content)
