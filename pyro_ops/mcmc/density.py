"""A model's joint density as a function of one flat vector, without Pyro's cost for each site."""

import math
import uuid

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.models.surrogate import Latents, Surrogate

Position = Float[Tensor, " latents"]
_NUDGE = 3e-3  # balances rounding against curvature in a single-precision central difference
_NUDGED_AT_ONCE = 64


class Density:
    """Each coordinate is a latent in units of its prior, so that the prior is N(0, I)."""

    def __init__(self, model: Surrogate, data: Data) -> None:
        assert data.values is not None
        self.model, self.batch, self.labels = model, data.batch(), data.labels
        priors = model.priors()
        self.shapes = {name: prior.event_shape for name, prior in priors.items()}
        self.loc = self._joined({name: prior.mean for name, prior in priors.items()})
        self.scale = self._joined({name: prior.stddev for name, prior in priors.items()})
        self.observed = (~data.values.isnan()).float()
        self.targets = model.scaling.outputs(data.values).nan_to_num()

        half_log_tau = math.log(math.tau) / 2
        self.constant = float((self.scale.double().log() + half_log_tau).sum())
        if not model.classes:
            self.constant += float((self.observed * (model.scaling.outputs.scale.log() + half_log_tau)).sum())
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
        output, noise = self.model.respond(self.latents(position[None]), self.batch)
        if noise is None:
            assert self.labels is not None
            misfit = torch.nn.functional.cross_entropy(output[0], self.labels, reduction="sum")
        else:
            errors = ((output - self.targets) * (self.observed / noise)).flatten()
            misfit = errors.dot(errors) / 2 + (self.observed * noise.log()).sum()
        return misfit.add(position.dot(position), alpha=0.5)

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
            if noise is None or noise_above is None or noise_below is None:
                changes = 2 * (above.softmax(-1).sqrt() - below.softmax(-1).sqrt())
            else:
                parts = (above - below) / noise, 2**0.5 * (noise_above / noise_below).log()
                changes = torch.stack(parts, 1) * self.observed
            rows.append(changes.flatten(1) / (2 * _NUDGE))
        jacobian = torch.cat(rows).nan_to_num(0, 0, 0).double()
        jacobian = jacobian[:, jacobian.any(0)]
        return torch.eye(len(position), dtype=torch.float64).addmm(jacobian, jacobian.T)
