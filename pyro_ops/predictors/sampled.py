"""The network, run at each draw of the latents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.base import Output
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.predictors.moments import Adjustment, Field, Moments
from pyro_ops.predictors.unobserved import Unobserved


def slices(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


@dataclass
class Predictor:
    """Takes a batch in the user's units, on the model's device, and gives standard units.

    It draws nothing and changes nothing, and is differentiable in the batch's fields. `at_once` bounds the
    draws that are computed together, and so the memory.
    """

    model: Surrogate
    latents: Latents
    adjustment: Adjustment | None = None
    unobserved: Unobserved | None = None  # where `blocks` gives NaN
    # A predictor with more draws, which estimates the mean if this one has too few.
    centred_on: "Predictor | None" = None
    exact_mean: ClassVar[bool] = False  # whether the mean is the same for any draws

    @property
    def draws(self) -> int:
        return len(next(iter(self.latents.values())))

    def tensors(self) -> list[Tensor]:
        """Those that grow with the draws."""
        held = (*self.latents.values(), *vars(self).values())
        return [value for value in held if isinstance(value, Tensor) and value.ndim and value.stride(0)]

    def outputs(self, batch: Batch, at_once: int) -> Iterator[Output]:
        """Each draw's means or logits under the posterior itself, a few draws at a time."""
        encoded = self.model.encode(batch)
        for count, latents in self._chunks(at_once):
            output = self.model.output(latents, encoded)
            yield output.expand(count, *output.shape[1:])

    def widened(self, batch: Batch, at_once: int) -> Iterator[Output]:
        """The `outputs`, spread about their mean as the error model has it."""
        if not self.adjustment:
            return self.outputs(batch, at_once)
        mean = (self.centred_on or self).mean(batch, at_once)
        widening = self.adjustment.widening.to(mean.device)
        return (mean + widening * (own - mean) for own in self.outputs(batch, at_once))

    def mean(self, batch: Batch, at_once: int) -> Field:
        return self._mean_and_variance(batch, at_once)[0]

    def resampled(self, outputs: Output) -> Output:
        """More draws from the distribution of `outputs`, if a subclass can make them cheaply."""
        return outputs

    def moments(self, batch: Batch, at_once: int) -> Moments:
        return self._completed(batch, *self._mean_and_variance(batch, at_once), at_once)

    def moments_along(self, batches: Sequence[Batch], at_once: int) -> list[Moments]:
        """For batches of the same functions at different points."""
        return [self.moments(batch, at_once) for batch in batches]

    def _completed(self, batch: Batch, mean: Field, epistemic: Field, at_once: int) -> Moments:
        if (std := self.model.interpolation_std(batch)) is not None:
            epistemic = epistemic + std.square()
        return self.with_noise(batch, mean, epistemic, at_once)

    def with_noise(self, batch: Batch, mean: Field, variance: Field, at_once: int) -> Moments:
        """A prediction's moments, from the posterior's mean and variance."""
        noise = self.noise_variance(batch, at_once)
        if self.adjustment:
            return self.adjustment(Moments(mean, variance, noise))
        return Moments(mean, variance, noise.expand_as(variance))

    def undrawn_variance(self, batch: Batch, at_once: int) -> Float[Tensor, "#functions #points channels"]:
        """The part of a prediction's variance that `widened` draws do not carry."""
        noise = self.noise_variance(batch, at_once)
        if not self.adjustment:
            return noise
        adjustment = self.adjustment.to(noise.device)
        return adjustment.noise * noise + adjustment.constant

    def _mean_and_variance(self, batch: Batch, at_once: int) -> tuple[Field, Field]:
        origin, total, squares = None, torch.zeros(()), torch.zeros(())
        for outputs in self.outputs(batch, at_once):
            # Sums are taken about the first draw, since the deviations may be a millionth of the mean.
            origin = outputs[0] if origin is None else origin
            deviations = outputs - origin
            total, squares = total + deviations.sum(0), squares + deviations.square().sum(0)
        assert origin is not None
        shift = total / self.draws
        return origin + shift, (squares / self.draws - shift.square()).clamp(min=0)

    def noise_variance(self, batch: Batch, at_once: int) -> Float[Tensor, "#functions #points channels"]:
        likelihood, power = self.model.likelihood, torch.zeros(())
        for count, latents in self._chunks(at_once if likelihood.reads_batch else self.draws):
            noise = self.model.noise(latents, batch)
            assert noise is not None
            power = torch.add(power, likelihood.noise_variance(noise).sum(0), alpha=count / len(noise))
        return power / self.draws

    def _chunks(self, at_once: int) -> Iterator[tuple[int, Latents]]:
        """Some draws' latents, and how many draws they stand for."""
        # A point guide's draws are views of one value, which is worth computing once.
        if all(value.stride(0) == 0 for value in self.latents.values()):
            yield self.draws, {name: value[:1] for name, value in self.latents.items()}
            return
        for some in slices(self.draws, at_once):
            yield some.stop - some.start, {name: value[some] for name, value in self.latents.items()}
