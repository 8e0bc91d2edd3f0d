"""The network, run at each draw of the latents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.likelihoods import Latents, LocationScale
from pyro_ops.likelihoods.base import Output
from pyro_ops.models.surrogate import Surrogate

Field = Float[Tensor, "functions points channels"]


class Moments(NamedTuple):
    """In standard units."""

    mean: Field
    epistemic_variance: Field
    aleatoric_variance: Field

    @property
    def std(self) -> Field:
        return (self.epistemic_variance + self.aleatoric_variance).sqrt()


class Misfit(NamedTuple):
    """Variance that is neither the weights' nor noise: ratio · epistemic variance + constant.

    There is some only where α was not free to size the weights' variance. It is reported as aleatoric.
    """

    ratio: Float[Tensor, " channels"]
    constant: Float[Tensor, " channels"]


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
    misfit: Misfit | None = None
    exact_mean: ClassVar[bool] = False  # whether the mean is the same for any draws

    @property
    def draws(self) -> int:
        return len(next(iter(self.latents.values())))

    def tensors(self) -> list[Tensor]:
        """Those that grow with the draws."""
        held = (*self.latents.values(), *vars(self).values())
        return [value for value in held if isinstance(value, Tensor) and value.ndim and value.stride(0)]

    def outputs(self, batch: Batch, at_once: int) -> Iterator[Output]:
        """Each draw's means or logits, a few draws at a time."""
        encoded = self.model.encode(batch)
        for count, latents in self._chunks(at_once):
            output = self.model.output(latents, encoded)
            yield output.expand(count, *output.shape[1:])

    def mean(self, batch: Batch, at_once: int) -> Field:
        return self._mean_and_variance(batch, at_once)[0]

    def resampled(self, outputs: Output) -> Output:
        """From every draw's outputs, as many draws of their distribution as can be had for little."""
        return outputs

    def moments(self, batch: Batch, at_once: int) -> Moments:
        return self._completed(batch, *self._mean_and_variance(batch, at_once), at_once)

    def moments_along(self, batches: Sequence[Batch], at_once: int) -> list[Moments]:
        """For batches of the same functions at different points."""
        return [self.moments(batch, at_once) for batch in batches]

    def _completed(self, batch: Batch, mean: Field, epistemic: Field, at_once: int) -> Moments:
        if (std := self.model.interpolation_std(batch)) is not None:
            epistemic = epistemic + std.square()
        return Moments(mean, epistemic, self.aleatoric_variance(batch, epistemic, at_once))

    def aleatoric_variance(self, batch: Batch, epistemic: Field, at_once: int) -> Field:
        aleatoric = self.noise_variance(batch, at_once).expand_as(epistemic)
        if self.misfit:
            ratio, constant = (part.to(epistemic.device) for part in self.misfit)
            aleatoric = aleatoric + ratio * epistemic + constant
        return aleatoric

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
        assert isinstance(likelihood, LocationScale)
        for count, latents in self._chunks(at_once if likelihood.field else self.draws):
            noise = self.model.noise(latents, batch)
            assert noise is not None
            power = torch.add(power, noise.square().sum(0), alpha=count / len(noise))
        return power * (likelihood.variance / self.draws)

    def _chunks(self, at_once: int) -> Iterator[tuple[int, Latents]]:
        """Some draws' latents, and how many draws they stand for."""
        # A point guide's draws are views of one value, which is worth computing once.
        if all(value.stride(0) == 0 for value in self.latents.values()):
            yield self.draws, {name: value[:1] for name, value in self.latents.items()}
            return
        for some in slices(self.draws, at_once):
            yield some.stop - some.start, {name: value[some] for name, value in self.latents.items()}
