"""A class label for each example."""

import pyro.distributions as dist

from pyro_ops.likelihoods.base import Likelihood, Noise, Output


class Categorical(Likelihood):
    def distribution(self, output: Output, noise: Noise | None) -> dist.Distribution:
        return dist.Categorical(logits=output, validate_args=False)

    def whiten(self, output: Output, noise: Noise | None) -> Output:
        return 2 * (output.log_softmax(-1) / 2).exp()
