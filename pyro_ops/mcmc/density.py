"""A model's joint density as a function of one flat vector."""

import math
import uuid
from functools import reduce
from typing import NamedTuple

import pyro.distributions as dist
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from pyro_ops.data import Batch, Data
from pyro_ops.errors import InputError
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import Latents
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.models.terms import Term, sources
from pyro_ops.objective.dependence import has_density

Position = Float[Tensor, " latents"]
_NUDGE = 3e-3  # balances rounding against curvature in a single-precision central difference
_NUDGED_AT_ONCE = 64


class _Evidence(NamedTuple):
    """A term with the whole of its source, in standard units."""

    term: Term
    batch: Batch
    targets: Tensor
    seen: Float[Tensor, "..."]


class Density:
    """Each coordinate is a latent in units of its prior.

    Pyro's handlers cost more than a small network does, so the density is computed directly from the
    network and the terms. A model that says anything more, such as a `pyro.factor`, is traced instead.
    """

    compilable = True  # whether it is all torch, so that its step can be traced

    def __init__(self, model: Surrogate, data: Data) -> None:
        assert data.values is not None
        self.model, self.data = model, data
        priors = self._gaussians()
        self.shapes = {name: prior.event_shape for name, prior in priors.items()}
        self.loc = self._joined({name: prior.mean for name, prior in priors.items()})
        self.scale = self._joined({name: prior.stddev for name, prior in priors.items()})
        self.constant = float((self.scale.double().log() + math.log(math.tau) / 2).sum())
        self.evidence = [
            _Evidence(term, own.batch(), term.targets(model, own), term.seen(model, own).float())
            for term, own in sources(model, data)
        ]
        self.constant += sum(float((own.seen * own.term.unit(model).log()).sum()) for own in self.evidence)
        with isolated(0, model.device), torch.enable_grad():
            self.direct = self._direct_is_the_model()
        self._identity = uuid.uuid4()

    # A copy sent to another process is the same density, which lets that process keep what it compiled.
    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Density) and other._identity == self._identity

    def _gaussians(self) -> dict[str, dist.Distribution]:
        """The priors that set the coordinates' origins and units."""
        return self.model.priors()

    def _joined(self, values: dict[str, Tensor]) -> Position:
        return torch.cat([values[name].flatten() for name in self.shapes]).float()

    def position(self, values: dict[str, Tensor]) -> Position:
        return (self._joined(values) - self.loc) / self.scale

    def latents(self, positions: Float[Tensor, "draws latents"]) -> Latents:
        sizes = [shape.numel() for shape in self.shapes.values()]
        pieces = torch.addcmul(self.loc, self.scale, positions).split(sizes, -1)
        return {
            name: piece.unflatten(-1, shape) if shape else piece[:, 0]
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def potential(self, position: Position) -> Float[Tensor, ""]:
        """The model's log joint is −(potential + constant)."""
        return self._direct(position) if self.direct else self._traced(position)

    def _direct(self, position: Position) -> Float[Tensor, ""]:
        model, latents = self.model, self.latents(position[None])
        log_likelihoods = [
            (
                seen
                * term.likelihood(model).distribution(*term.respond(model, latents, batch)).log_prob(targets)
            )
            for term, batch, targets, seen in self.evidence
        ]
        return reduce(torch.sub, map(torch.sum, log_likelihoods), position.dot(position) / 2)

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
        if sites.keys() != {*self.shapes, *(own.term.name for own in self.evidence)}:
            return False
        direct, traced = (torch.autograd.grad(f(position), position)[0] for f in (self._direct, self._traced))
        return bool((direct - traced).norm() <= 1e-4 * traced.norm())

    @torch.no_grad()
    def curvature(self, position: Position) -> Float[Tensor, "latents latents"]:
        """The prior's precision plus the Fisher information, which for weights is the Gauss–Newton matrix.

        It only preconditions, so differences along the draw axis will do, and every model has that.
        """
        jacobian = torch.cat([self._whitened_jacobian(own, position) for own in self.evidence], 1)
        jacobian = jacobian[:, jacobian.any(0)]
        return torch.eye(len(position), dtype=torch.float64).addmm(jacobian, jacobian.T)

    def _whitened_jacobian(self, evidence: _Evidence, position: Position) -> Float[Tensor, "latents values"]:
        term, batch, _, seen = evidence

        def respond(positions: Tensor) -> tuple[Tensor, Tensor | None]:
            output, noise = term.respond(self.model, self.latents(positions), batch)
            return output, None if noise is None else noise.expand_as(output)

        rows, noise = [], respond(position[None])[1]
        for nudges in (_NUDGE * torch.eye(len(position), dtype=position.dtype)).split(_NUDGED_AT_ONCE):
            (above, noise_above), (below, noise_below) = (
                respond(position + nudges),
                respond(position - nudges),
            )
            whiten = term.likelihood(self.model).whiten
            changes = (whiten(above, noise) - whiten(below, noise))[:, None]
            if noise_above is not None and noise_below is not None:
                changes = torch.cat([changes, 2**0.5 * (noise_above / noise_below).log()[:, None]], 1)
            rows.append((changes * seen).flatten(1) / (2 * _NUDGE))
        return torch.cat(rows).nan_to_num(0, 0, 0).double()
