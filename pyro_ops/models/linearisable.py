"""A model that can stand for its network's first-order expansion in all of its random weights."""

from abc import abstractmethod
from typing import NamedTuple, Self

import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import vmap

from pyro_ops.data import Batch
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.base import Output
from pyro_ops.models.hyperprior import Hyperprior, PriorOption
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.part import Matrices, Weights, size_of
from pyro_ops.networks.tangents import jvp
from pyro_ops.paths.flow import Flow
from pyro_ops.paths.weight_path import WeightsInDepth


class SiteLayout(NamedTuple):
    """A flat vector of matrices, or one such vector for each of a path's steps."""

    matrices: Matrices
    steps: tuple[int, ...] = ()
    one_scale: bool = False  # whether its matrices must share their prior's scale

    @property
    def shape(self) -> torch.Size:
        return torch.Size([*self.steps, size_of(self.matrices)])


class Linearisable(Surrogate):
    """Its network's sites, joined in the order of `layout`, are one flat vector of weights.

    That vector is what the Gauss–Newton guide describes. Besides any paths there is one plain site.
    """

    anchor: Float[Tensor, " weights"] | None  # if set, the network is its first-order expansion there
    prior_scale: float | None  # as the user gave it. If None, a fit may choose the prior's scales
    prior_scales: Float[Tensor, " plain"] | None  # of the plain site

    couples_layers = False  # whether the curvature's leading directions are measured across all the weights

    @abstractmethod
    def layout(self) -> dict[str, SiteLayout]: ...

    @abstractmethod
    def nonlinear_output(self, latents: Latents, batch: Batch) -> Output:
        """The network itself, whether or not there is an anchor."""

    def flows(self) -> dict[str, Flow]:
        """By their names among the modules."""
        return {name: module for name, module in self.named_modules() if isinstance(module, Flow)}

    def weight_paths(self) -> dict[str, WeightsInDepth]:
        return {flow.site: flow.path for flow in self.flows().values()}

    def path_layout(self) -> dict[str, SiteLayout]:
        return {
            site: SiteLayout(path.site_matrices, tuple(path.prior().event_shape[:-1]), one_scale=True)
            for site, path in self.weight_paths().items()
        }

    def inner_matrices(self) -> list[bool]:
        """For each of the plain site's matrices, whether it is known to read no input directly."""
        return []

    def projected(self, centre: Latents, axes: Float[Tensor, "axes sensors"]) -> tuple[Self, Latents]:
        """A model and latents that read only the standardised inputs' parts along `axes`, if it can."""
        return self, centre

    def forgets_unlearned_inputs(self) -> bool:
        """Whether the curvature ignores the input directions that were dropped, so they keep their prior."""
        return False

    def set_hyperprior(self, prior: PriorOption | None, site: str, matrices: Matrices) -> None:
        """For the plain site. The user's own prior is kept as it was stated, like a given `prior_scale`.

        The named ones are still widened after training: scales that are learned from familiar inputs alone
        leave the error bars of unfamiliar ones far too narrow.
        """
        if prior is not None:
            self.hyperprior = Hyperprior(prior, site, matrices)
        if callable(prior):
            self.prior_scale = self.prior_scale or 1.0

    def discrepancy(self, latents: Latents, batch: Batch) -> Output | None:
        """What sites outside the `layout` add to the network's output. Its mean is zero."""
        return None

    def joined(self, latents: Latents) -> Weights:
        pieces = [latents[site].flatten(1) for site in self.layout()]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)

    def by_site(self, weights: Weights) -> Latents:
        return by_site(weights, self.layout())

    def network_output(self, latents: Latents, batch: Batch) -> Output:
        if self.anchor is None:
            return self.nonlinear_output(latents, batch)
        value, changes = self.expansion(self.anchor, self.joined(latents) - self.anchor, batch)
        return value + changes

    def expansion(
        self, at: Float[Tensor, " weights"], steps: Weights, batch: Batch
    ) -> tuple[Float[Tensor, "functions ..."], Output]:
        """f(at), and J · step for each step. What no weight reaches is computed once, with no tangent."""
        layout = self.layout()

        def network(weights: Weights) -> Output:
            return self.nonlinear_output(by_site(weights, layout), batch)

        if any(flow.refinement and flow.refinement.adaptive for flow in self.flows().values()):
            # Such a solver branches on its values, which `vmap` forbids.
            value, changes = jvp(network, (at.repeat(len(steps), 1),), (steps,))
            return value[0], changes
        value, changes = vmap(lambda step: jvp(network, (at[None],), (step[None],)))(steps)
        return value[0, 0], changes[:, 0]

    def initial_values(self) -> dict[str, Tensor]:
        if self.anchor is None:
            return super().initial_values()
        return self._with_other_sites(self.by_site(self.anchor.clone()))

    def site_units(self) -> Float[Tensor, " sites"]:
        """The factor by which each site is multiplied, up to a constant: σ for a path, and otherwise 1."""
        paths, one = self.weight_paths(), self.scaling.varies.new_ones(())
        return torch.stack([one * (paths[site].unit if site in paths else 1) for site in self.layout()])

    @torch.no_grad()
    def least_prior(self) -> Float[Tensor, " weights"]:
        """Standard deviations, at the anchor, below which a fitted prior should not go.

        A path starts from point parameters, which fit the data in its place, so the evidence can ask for no
        noise at all. Its σ is at least that at which noise alone would make weights of the fitted size.
        """
        assert self.anchor is not None
        paths, centre = self.weight_paths(), self.by_site(self.anchor[None])
        least = {site: paths[site].natural_factor(centre[site]) if site in paths else 0 for site in centre}
        return self.joined({site: torch.ones_like(centre[site]) * least[site] for site in centre})[0]

    @torch.no_grad()
    def free_paths(self) -> None:
        """Give each path the σ that suits its initial weights, unless σ was given.

        A guide that cannot narrow the noise needs a small σ, which would hold a path's mean back.
        """
        for path in self.weight_paths().values() if self.prior_scale is None else ():
            if factor := path.natural_factor(path.initial_value()[None]):
                path.fitted_scale = factor * path.scale

    def set_prior(self, scales: dict[str, Tensor]) -> None:
        """Set each site's prior scale, measured in units of the weights. For a path, this sets σ."""
        paths = self.weight_paths()
        for site, scale in scales.items():
            if site in paths:
                paths[site].fitted_scale = scale.flatten()[0].clone()
            else:
                self.prior_scales = scale.clone()

    def reset_to_nonlinear(self) -> None:
        """Undo the linearisation, and any prior that was chosen with it."""
        self.anchor = None
        for path in self.weight_paths().values():
            path.fitted_scale = None
        if self.prior_scale is None and self.prior_scales is not None:
            self.prior_scales.fill_(1.0)


def by_site(weights: Float[Tensor, "*draws weights"], layout: dict[str, SiteLayout]) -> dict[str, Tensor]:
    pieces = weights.split([site.shape.numel() for site in layout.values()], -1)
    return {
        name: piece.unflatten(-1, site.shape) if site.steps else piece
        for (name, site), piece in zip(layout.items(), pieces, strict=True)
    }
