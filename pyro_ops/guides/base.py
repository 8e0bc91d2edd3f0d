"""What the library's own guides add to a Pyro callable: drawing in bulk, and being saved."""

from typing import Any, ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.isolation import state_for_a_copy, unique_name
from pyro_ops.likelihoods import Latents
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.part import Matrices
from pyro_ops.predictors import Factored, Linearised, Predictor
from pyro_ops.predictors.factored import is_factored


class Guide(nn.Module):
    """Built as `cls(model, **config)`, with all its parameters made there and then."""

    kind: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self.store_name = unique_name(self.kind)  # for `pyro.module`

    def config(self) -> dict[str, Any]:
        return {}

    def matrices(self) -> dict[str, Matrices]:
        """The layers in any flat parameter that is not a site's mean, by name, for the optimiser."""
        return {}

    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        """The model's latents, each `(draws, *event)`, from a CPU generator or else from torch's own.

        Given a generator, it reads and changes nothing global, so that threads can draw at once.
        """
        raise NotImplementedError

    def predictor(self, model: Surrogate, draws: int, generator: torch.Generator | None = None) -> Predictor:
        """The model's outputs at new draws of the latents."""
        return Predictor(model, self.draw(draws, generator))

    def centre(self) -> Latents:
        """The mean of each latent, as a single draw."""
        return {name: values.mean(0, keepdim=True) for name, values in self.draw(32).items()}

    def set_moments(self, site: str, loc: Tensor, scale: Tensor | None = None) -> None:
        """Move a site that has independent coordinates. By default a nested guide holds those."""
        for part in self.children():
            if isinstance(part, Guide) and site in getattr(part, "sites", ()):
                return part.set_moments(site, loc, scale)
        raise KeyError(site)

    def __getstate__(self) -> dict[str, Any]:
        return state_for_a_copy(self, self.kind)


class GaussianGuide(Guide):
    """Its draws are a mean plus deviations, and a linearised model needs the two apart."""

    independent_layers = True

    def deviations(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        raise NotImplementedError

    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        centre = self.centre()
        return {
            site: centre[site] + deviation for site, deviation in self.deviations(draws, generator).items()
        }

    def predictor(self, model: Surrogate, draws: int, generator: torch.Generator | None = None) -> Predictor:
        if not isinstance(model, Linearisable) or model.anchor is None:
            return super().predictor(model, draws, generator)
        centre, deviations = self.centre(), self.deviations(draws, generator)
        latents = {site: centre[site] + deviation for site, deviation in deviations.items()}
        loc = model.joined(centre)[0]
        factored = self.independent_layers and is_factored(model) and torch.equal(loc, model.anchor)
        kind: type[Linearised] = Factored if factored else Linearised
        return kind(model, latents, loc=loc, deviations=model.joined(deviations))


def centred_noise(
    draws: int, like: Float[Tensor, "*event"], generator: torch.Generator | None = None
) -> Float[Tensor, "draws *event"]:
    """Standard normal draws that sum to zero, which removes the first-order error from a predicted mean."""
    # Drawn on the CPU, so that they are the same on every device.
    noise = torch.randn(draws, *like.shape, dtype=like.dtype, generator=generator, device="cpu").to(
        like.device
    )
    return noise if draws == 1 else (noise - noise.mean(0)) * (draws / (draws - 1)) ** 0.5
