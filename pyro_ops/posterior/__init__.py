"""What every kind of inference returns, and all that is done with it."""

from pyro_ops.posterior import fidelity, records, remeshed  # noqa: F401 (each registers its posterior)
from pyro_ops.posterior.posterior import Posterior, load
from pyro_ops.posterior.prediction import ClassPrediction, Prediction

__all__ = ["ClassPrediction", "Posterior", "Prediction", "load"]
