"""A linearised DeepONet's moments, from its branch and its trunk apart.

With f = b(a) · t(y) + c, a draw changes f by δb · t + b · δt + δc. Where the three are independent,

    Var f = tᵀ Cov[δb] t + bᵀ Cov[δt] b + Var δc.

The covariances are the draws'. One belongs to a function and the other to a point, so no draw is ever
multiplied out over both, and the trunk's serves every later call at the same points.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch
from pyro_ops.likelihoods import Latents
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.models.deeponet import DeepONet
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.operator import OperatorNetwork, combine
from pyro_ops.networks.part import Expanded
from pyro_ops.predictors.linearised import Linearised
from pyro_ops.predictors.memo import Memo
from pyro_ops.predictors.projections import summed_squares
from pyro_ops.predictors.sampled import Field, Moments, slices

_KEPT_BLOCKS, _KEPT_BYTES = 32, 2**27
_MAX_DRAWS, _MAX_CHANGES = 128, 2**23  # that are held at once
_BRANCH, _TRUNK, _BIAS = range(3)
_FORWARD_PASS = ("output", "network_output", "nonlinear_output", "apply_network", "expansion", "encode")


def is_factored(model: Surrogate) -> bool:
    """Whether the model is a DeepONet whose arithmetic no subclass has changed."""
    return (
        isinstance(model, DeepONet)
        and type(model.network) is OperatorNetwork
        and all(getattr(type(model), name) is getattr(DeepONet, name) for name in _FORWARD_PASS)
    )


@dataclass
class Factored(Linearised):
    """For a guide whose mean is the anchor, and whose layers are independent."""

    model: DeepONet
    _at_points: Memo[Sequence[Tensor]] = field(
        init=False, repr=False, default_factory=lambda: Memo(_KEPT_BLOCKS, _KEPT_BYTES, tuple)
    )

    def mean(self, batch: Batch, at_once: int) -> Field:
        sites, weights = self._centre
        coefficients = self.model.network.branch.given(
            sites, weights[_BRANCH], *self.model.scaling.inputs(batch.fields)
        )
        return self._combined(coefficients[0], self._trunk(batch)[0], batch)

    def moments(self, batch: Batch, at_once: int) -> Moments:
        return self.moments_along([batch], at_once)[0]

    def moments_along(self, batches: Sequence[Batch], at_once: int) -> list[Moments]:
        model, fields = self.model, self.model.scaling.inputs(batches[0].fields)
        rows = len(fields[0])
        if model.network.trunk.size:
            rows += len(batches[0].locations) * model.signature.channels
        means: list[Field] = []
        variances: list[Field] = []
        for draws in slices(self.draws, min(_MAX_DRAWS, max(1, _MAX_CHANGES // (rows * model.latent)))):
            branch = self._expanded(_BRANCH, draws, *fields)
            for number, batch in enumerate(batches):
                trunk = self._trunk(batch, draws if model.network.trunk.size else None)
                share = self._summed_squares(branch, trunk, draws, batch).mul_(
                    model.scaling.varies / self.draws
                )
                if draws.start:
                    variances[number] = variances[number] + share
                else:
                    means.append(self._combined(branch.value, trunk[0], batch))
                    variances.append(share)
        return list(map(partial(self._completed, at_once=at_once), batches, means, variances))

    @cached_property
    def _centre(self) -> tuple[Latents, Sequence[Tensor]]:
        return self._parted(self.loc[None])

    def _parted(self, weights: Float[Tensor, "draws weights"]) -> tuple[Latents, Sequence[Tensor]]:
        """The sites of any weight paths; and the plain weights of branch, trunk and bias."""
        sites = self.model.by_site(weights)
        return sites, sites.pop(WEIGHTS).split(self.model.network.sizes, -1)

    def _expanded(self, part: int, draws: slice, *inputs: Tensor) -> Expanded:
        (sites, weights), (site_steps, steps) = self._centre, self._parted(self.deviations[draws])
        network = self.model.network.branch if part == _BRANCH else self.model.network.trunk
        return network.expanded(sites, site_steps, weights[part], steps[part], *inputs)

    def _trunk(self, batch: Batch, draws: slice | None = None) -> Sequence[Tensor]:
        """The basis at the batch's locations and, for some draws, its changes."""

        def compute() -> Sequence[Tensor]:
            features, (sites, weights) = self.model.trunk_features(batch.locations), self._centre
            if draws is not None:
                return self._expanded(_TRUNK, draws, features)
            return [self.model.network.trunk.given(sites, weights[_TRUNK], features)[0]]

        # A fixed trunk is only looked up, and points that each function has to itself seldom recur.
        if batch.index is not None or not self.model.network.trunk.size:
            return compute()
        return self._at_points.get(compute, draws and (draws.start, draws.stop), batch.locations)

    def _combined(
        self, coefficients: Float[Tensor, "functions latent"], basis: Tensor, batch: Batch
    ) -> Field:
        product = combine(coefficients[None], basis[None], batch.index)[0]
        return product.add_(self._centre[1][_BIAS]).mul_(self.model.scaling.varies)

    def _summed_squares(self, branch: Expanded, trunk: Sequence[Tensor], draws: slice, batch: Batch) -> Field:
        latent, channels, index = self.model.latent, self.model.signature.channels, batch.index
        basis, *moved = trunk
        total = self._parted(self.deviations[draws])[1][_BIAS].square().sum(0)
        if index is not None:
            pairs = [(branch.changes, basis[None]), *((branch.value[None], changes) for changes in moved)]
            return total + sum(combine(*pair, index).square().sum(0) for pair in pairs)
        sums = summed_squares(branch.changes, basis.reshape(-1, latent))
        for changes in moved:
            sums += summed_squares(changes.reshape(len(changes), -1, latent), branch.value).T
        return sums.unflatten(1, (-1, channels)).add_(total)
