"""Pure functions from inputs to outputs, one output for each draw of the latents."""

from pyro_ops.predictors.blocks import each_draw, means_of, moment_blocks, moments_of, residuals
from pyro_ops.predictors.factored import Factored
from pyro_ops.predictors.linearised import Linearised
from pyro_ops.predictors.logits import logit_draws
from pyro_ops.predictors.moments import Adjustment, Moments
from pyro_ops.predictors.sampled import Predictor

__all__ = [
    "Adjustment",
    "Factored",
    "Linearised",
    "Moments",
    "Predictor",
    "each_draw",
    "logit_draws",
    "means_of",
    "moment_blocks",
    "moments_of",
    "residuals",
]
