"""What is observed, given a network's output."""

from pyro_ops.likelihoods.base import Latents, Likelihood
from pyro_ops.likelihoods.categorical import Categorical
from pyro_ops.likelihoods.regression import Gaussian, LocationScale, NoiseOption

__all__ = ["Categorical", "Gaussian", "Latents", "Likelihood", "LocationScale", "NoiseOption"]
