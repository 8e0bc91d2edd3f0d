"""The report's figures. Each draws on the axes given, or on a new pyplot figure, and returns the axes."""

from pyro_ops.plots.alpha_choice import alpha
from pyro_ops.plots.fitted import calibration, prediction
from pyro_ops.plots.functions import band, maps, parity
from pyro_ops.plots.scores import loss, novelty, reliability
from pyro_ops.plots.stepping import rollout

__all__ = [
    "alpha",
    "band",
    "calibration",
    "loss",
    "maps",
    "novelty",
    "parity",
    "prediction",
    "reliability",
    "rollout",
]
