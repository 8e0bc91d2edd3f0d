"""What is observed, given a network's output."""

from pyro_ops.likelihoods.base import Latents, Likelihood
from pyro_ops.likelihoods.categorical import Categorical
from pyro_ops.likelihoods.regression import Gaussian, Laplace, LocationScale, NoiseOption

__all__ = ["Categorical", "Gaussian", "Laplace", "Latents", "Likelihood", "LocationScale", "NoiseOption"]
