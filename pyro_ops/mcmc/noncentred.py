"""The density of a model with a hyperprior, in coordinates that have no funnel."""

import math

import pyro.distributions as dist
from jaxtyping import Float
from torch import Tensor
from torch.distributions import biject_to
from torch.func import vmap

from pyro_ops.data import Data
from pyro_ops.likelihoods import Latents
from pyro_ops.mcmc.density import Density, Position
from pyro_ops.models.surrogate import Surrogate


class NonCentredDensity(Density):
    """A weight's coordinate is in units of its scale, and the hyperprior's sites are unconstrained."""

    def __init__(self, model: Surrogate, data: Data) -> None:
        assert model.hyperprior is not None
        self.hyperprior = model.hyperprior
        laws = self.hyperprior.laws(model.device)
        self.transforms = {name: biject_to(law.support) for name, law in laws.items()}
        super().__init__(model, data)

    def _gaussians(self) -> dict[str, dist.Distribution]:
        """The hyperprior's sites get stand-ins, which `_direct` replaces."""
        origins = {name: self.transforms[name].inv(value) for name, value in self.hyperprior.start.items()}
        return super()._gaussians() | {
            name: dist.Normal(own, 1.0).to_event() for name, own in origins.items()
        }

    def _scales(self, values: Latents) -> Float[Tensor, " weights"]:
        return self.hyperprior.evaluate(values, self.model.device)[1]

    def position(self, values: dict[str, Tensor]) -> Position:
        free = {name: transform.inv(values[name]) for name, transform in self.transforms.items()}
        site = self.hyperprior.site
        return super().position(values | free | {site: values[site] / self._scales(values)})

    def latents(self, positions: Float[Tensor, "draws latents"]) -> Latents:
        latents, site = super().latents(positions), self.hyperprior.site
        latents |= {name: transform(latents[name]) for name, transform in self.transforms.items()}
        if len(positions) == 1:  # a leapfrog step, whose graph vmap would lengthen
            scales = self._scales({name: value[0] for name, value in latents.items()})
        else:
            scales = vmap(self._scales)(latents)
        return latents | {site: latents[site] * scales}

    def _hyper_sites(self, position: Position) -> tuple[Latents, Latents, Float[Tensor, ""]]:
        """Unconstrained and constrained, with the log of the Jacobian between them."""
        every = Density.latents(self, position[None])
        free = {name: every[name][0] for name in self.transforms}
        values = {name: transform(free[name]) for name, transform in self.transforms.items()}
        terms = [own.log_abs_det_jacobian(free[name], values[name]) for name, own in self.transforms.items()]
        return free, values, sum((term.sum() for term in terms), position.new_zeros(()))

    def _direct(self, position: Position) -> Float[Tensor, ""]:
        free, values, log_density = self._hyper_sites(position)
        for name, law in self.hyperprior.evaluate(values, self.model.device)[0].items():
            shift = free[name] - self.transforms[name].inv(self.hyperprior.start[name])
            log_density = (
                log_density + law.log_prob(values[name]) + (shift.square() + math.log(math.tau)).sum() / 2
            )
        return super()._direct(position) - log_density

    def _traced(self, position: Position) -> Float[Tensor, ""]:
        _, values, log_jacobian = self._hyper_sites(position)
        return super()._traced(position) - log_jacobian - self._scales(values).log().sum()


def density_of(model: Surrogate, data: Data) -> Density:
    return (NonCentredDensity if model.hyperprior else Density)(model, data)
