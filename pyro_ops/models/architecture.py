"""A model made from a network alone."""

from typing import Any

import pyro.distributions as dist
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.errors import require_positive
from pyro_ops.likelihoods import Latents, NoiseOption
from pyro_ops.models.hyperprior import PriorOption, stored_name
from pyro_ops.models.linearisable import Linearisable, SiteLayout
from pyro_ops.models.schedule import Schedule, default_schedule
from pyro_ops.models.surrogate import Block, centred_normal
from pyro_ops.networks.part import Matrices, Part, Weights

WEIGHTS = "weights"
Means = Float[Tensor, "draws functions points channels"]
_BLOCK_CELLS = 2**14


class Architecture(Linearisable):
    """Gaussian priors on the weights of one `Part`, which a subclass's constructor gives to `set_network`.

    The part is called as `network(weights, batch)`, on standardised inputs and coordinates, and returns
    standard means. Training, every guide, the choice of α, NUTS and the model file follow from that.

    Args:
        noise: a standard deviation in the outputs' units, "learned" or "field". Left out, `fit` decides.
        prior_scale: of every weight. Left out, it is 1, and the Gauss–Newton guide fits it.
        options: the subclass's arguments, if it reads those that were left out as None.
        prior: "hierarchical", "horseshoe", or a function from the matrices' shapes to their weights' scales,
            which may sample Pyro sites. `prior_scale` multiplies those. See docs/priors.md.
    """

    guides: tuple[str, ...] = ("gauss-newton", "mean-field", "point")
    differentiable = True
    network: Part
    prior_scales: Float[Tensor, " weights"]

    def __init__(
        self,
        data: Data | Signature,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        options: dict[str, Any] | None = None,
        prior: PriorOption | None = None,
    ) -> None:
        require_positive(prior_scale=prior_scale)
        super().__init__(data, options or dict(self.arguments), "learned" if noise is None else noise)
        self.prior_scale, self._prior_option = prior_scale, prior
        if prior is not None and (options or "prior" in self.options):
            self.options = self.options | {"prior": stored_name(prior)}
        self.noise_left_open = self.options.get("noise", noise) is None
        self.register_buffer("anchor", None)

    def set_network(self, network: Part) -> None:
        self.network = network
        scales = self.scaling.varies.new_full((network.size,), self.prior_scale or 1.0)
        self.register_buffer("prior_scales", scales)
        self.set_hyperprior(self._prior_option, WEIGHTS, network.matrices)

    def layout(self) -> dict[str, SiteLayout]:
        return {WEIGHTS: SiteLayout(self.network.matrices)}

    def apply_network(self, weights: Weights, batch: Batch, latents: Latents) -> Means:
        return self.network(weights, batch)

    def nonlinear_output(self, latents: Latents, batch: Batch) -> Means:
        return self.apply_network(latents[WEIGHTS], batch, latents)

    def network_priors(self) -> dict[str, dist.Distribution]:
        return {WEIGHTS: centred_normal(self.prior_scales, len(self.prior_scales))}

    def initial_network_values(self) -> dict[str, Tensor]:
        return {WEIGHTS: self.network.initial_weights()}

    def network_matrices(self) -> dict[str, Matrices]:
        return {WEIGHTS: self.network.matrices}

    def config(self) -> dict[str, Any]:
        return dict(self.options)

    def schedule(self, data: Data) -> Schedule:
        return default_schedule(2000, min(len(data), 32))

    def block(self, data: Data, draws: int) -> Block:
        """A block holds whole functions, since a network may mix its points."""
        return Block(min(draws, 8), max(1, _BLOCK_CELLS // data.points), data.points)
