"""A model's joint density as a function of one flat vector."""

import math
import uuid

import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.objective.dependence import has_density

Position = Float[Tensor, " latents"]
_NUDGE = 3e-3  # balances rounding against curvature in a single-precision central difference
_NUDGED_AT_ONCE = 64


class Density:
    """Each coordinate is a latent in units of its prior.

    Pyro's handlers cost more than a small network does, so the density is computed directly from the
    network and the likelihood. A model that says anything more, such as a `pyro.factor`, is traced instead.
    """

    def __init__(self, model: Surrogate, data: Data) -> None:
        assert data.values is not None
        self.model, self.data, self.batch = model, data, data.batch()
        priors = model.priors()
        self.shapes = {name: prior.event_shape for name, prior in priors.items()}
        self.loc = self._joined({name: prior.mean for name, prior in priors.items()})
        self.scale = self._joined({name: prior.stddev for name, prior in priors.items()})
        self.constant = float((self.scale.double().log() + math.log(math.tau) / 2).sum())
        self.observed, self.targets = torch.ones(()), data.labels
        if not model.classes:
            self.observed = (~data.values.isnan()).float()
            self.targets = model.scaling.outputs(data.values).nan_to_num()
            self.constant += float((self.observed * model.scaling.outputs.scale.log()).sum())
        with isolated(0, model.device), torch.enable_grad():
            self.direct = self._direct_is_the_model()
        self._identity = uuid.uuid4()

    # A copy sent to another process is the same density, which lets that process keep what it compiled.
    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Density) and other._identity == self._identity

    def _joined(self, values: dict[str, Tensor]) -> Position:
        return torch.cat([values[name].flatten() for name in self.shapes]).float()

    def position(self, values: dict[str, Tensor]) -> Position:
        return (self._joined(values) - self.loc) / self.scale

    def latents(self, positions: Float[Tensor, "draws latents"]) -> Latents:
        sizes = [shape.numel() for shape in self.shapes.values()]
        pieces = torch.addcmul(self.loc, self.scale, positions).split(sizes, -1)
        return {
            name: piece.unflatten(-1, shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def potential(self, position: Position) -> Float[Tensor, ""]:
        """The model's log joint is −(potential + constant)."""
        return self._direct(position) if self.direct else self._traced(position)

    def _direct(self, position: Position) -> Float[Tensor, ""]:
        law = self.model.likelihood.distribution(
            *self.model.respond(self.latents(position[None]), self.batch)
        )
        return position.dot(position) / 2 - (self.observed * law.log_prob(self.targets)).sum()

    def _trace(self, position: Position) -> poutine.Trace:
        values = {name: value[0] for name, value in self.latents(position[None]).items()}
        return poutine.trace(poutine.condition(self.model, values)).get_trace(self.data)

    def _traced(self, position: Position) -> Float[Tensor, ""]:
        return -(self._trace(position).log_prob_sum() + self.constant).float()

    def _direct_is_the_model(self) -> bool:
        """The same sites, since a barrier may be flat wherever one looks; and the same gradient."""
        position = (0.3 * torch.randn_like(self.loc)).requires_grad_()
        sites = {name: site for name, site in self._trace(position).nodes.items() if has_density(site)}
        if unknown := [name for name, site in sites.items() if not site["is_observed"]]:
            raise InputError(
                f"the model samples {', '.join(unknown)}, which its priors() do not list;"
                " list them there, or use pyro.infer.MCMC"
            )
        if sites.keys() != {*self.shapes, "obs"}:
            return False
        direct, traced = (torch.autograd.grad(f(position), position)[0] for f in (self._direct, self._traced))
        return bool((direct - traced).norm() <= 1e-4 * traced.norm())

    @torch.no_grad()
    def curvature(self, position: Position) -> Float[Tensor, "latents latents"]:
        """The prior's precision plus the Fisher information, which for weights is the Gauss–Newton matrix.

        It only preconditions, so differences along the draw axis will do, and every model has that.
        """

        def respond(positions: Tensor) -> tuple[Tensor, Tensor | None]:
            output, noise = self.model.respond(self.latents(positions), self.batch)
            return output, None if noise is None else noise.expand_as(output)

        rows, noise = [], respond(position[None])[1]
        for nudges in (_NUDGE * torch.eye(len(position), dtype=position.dtype)).split(_NUDGED_AT_ONCE):
            (above, noise_above), (below, noise_below) = (
                respond(position + nudges),
                respond(position - nudges),
            )
            whiten = self.model.likelihood.whiten
            changes = (whiten(above, noise) - whiten(below, noise))[:, None]
            if noise_above is not None and noise_below is not None:
                changes = torch.cat([changes, 2**0.5 * (noise_above / noise_below).log()[:, None]], 1)
            changes = changes * self.observed
            rows.append(changes.flatten(1) / (2 * _NUDGE))
        jacobian = torch.cat(rows).nan_to_num(0, 0, 0).double()
        jacobian = jacobian[:, jacobian.any(0)]
        return torch.eye(len(position), dtype=torch.float64).addmm(jacobian, jacobian.T)
