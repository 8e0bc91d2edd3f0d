"""What a prediction leaves of the model's equations: a check that needs no solver."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from pyro_ops.data import Data
from pyro_ops.errors import Caution, InputError
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.physics.residual import Equation, equations_of
from pyro_ops.predictors import Linearised, Predictor
from pyro_ops.predictors.blocks import on_device
from pyro_ops.predictors.sampled import slices

_POINTS_AT_ONCE, _FUNCTIONS_AT_ONCE = 2048, 512
_UNUSUAL = 10.0  # times the noise level, in a function's root mean square residual


def require_residuals(model: Surrogate, summary: dict[str, Any], whole_field: bool) -> None:
    if not whole_field:
        raise InputError("residuals come with a whole prediction; leave out mean_only and reduce")
    if not equations_of(model):
        raise InputError(
            "a model file holds no code, so give the residuals again: pyro_ops.load(path, terms=terms)"
            if summary.get("terms")
            else "this model has no residuals; fit it with terms=[pyro_ops.Residual(function, points)]"
        )


def checked_residuals(
    predictor: Predictor, data: Data
) -> dict[str, Float[np.ndarray, "functions points *equations"]]:
    """In the user's units. It warns of functions whose residuals are far above the noise level."""
    found = {}
    for equation in equations_of(predictor.model):
        values = _of_mean(predictor, equation, equation.source(predictor.model, data))
        ratios = (values / equation.noise).square().mean(1).sqrt().amax(1)
        if count := int((~(ratios <= _UNUSUAL)).sum()):
            claim = f"{count} of {len(data)} predictions fail the residual {equation.name}"
            detail = (
                f"it is up to {ratios.max():.3g} times its noise level, so do not rely on their intervals"
            )
            Caution("large-residual", claim, detail).warn()
        found[equation.name] = values.squeeze(-1).numpy()
    return found


@torch.no_grad()
def _of_mean(predictor: Predictor, equation: Equation, source: Data) -> torch.Tensor:
    model, latents, rows = predictor.model, predictor.latents, []
    if isinstance(predictor, Linearised):
        latents = predictor.model.by_site(predictor.loc[None])
        if predictor.model.anchor is not None and torch.equal(predictor.loc, predictor.model.anchor):
            # There the expansion is the network itself, whose derivatives are several times quicker.
            model = predictor.model.copied()
            model.anchor = None
    for functions in slices(len(source), _FUNCTIONS_AT_ONCE):
        pieces = slices(source.points, max(1, _POINTS_AT_ONCE // len(next(iter(latents.values())))))
        batches = (on_device(source[functions].batch(points=some), model.device) for some in pieces)
        rows.append(torch.cat([equation.of_mean(model, latents, batch).cpu() for batch in batches], 1))
    return torch.cat(rows)
