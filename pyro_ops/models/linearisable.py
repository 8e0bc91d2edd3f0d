"""A model that can stand for its network's first-order expansion in all of its random weights."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import vmap

from pyro_ops.data import Batch
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.base import Output
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.part import Matrices, Weights, size_of
from pyro_ops.networks.tangents import jvp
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

    @abstractmethod
    def layout(self) -> dict[str, SiteLayout]: ...

    @abstractmethod
    def nonlinear_output(self, latents: Latents, batch: Batch) -> Output:
        """The network itself, whether or not there is an anchor."""

    def weight_paths(self) -> dict[str, WeightsInDepth]:
        return {module.site: module for module in self.modules() if isinstance(module, WeightsInDepth)}

    def path_layout(self) -> dict[str, SiteLayout]:
        return {
            site: SiteLayout(path.site_matrices, tuple(path.prior().event_shape[:-1]), one_scale=True)
            for site, path in self.weight_paths().items()
        }

    def inner_matrices(self) -> list[bool]:
        """For each of the plain site's matrices, whether it is known to read no input directly."""
        return []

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

        value, changes = vmap(lambda step: jvp(network, (at[None],), (step[None],)))(steps)
        return value[0, 0], changes[:, 0]

    def initial_values(self) -> dict[str, Tensor]:
        if self.anchor is None:
            return super().initial_values()
        return self.by_site(self.anchor.clone()) | self.likelihood.initial_values()

    def site_units(self) -> Float[Tensor, " sites"]:
        """How far a unit of each site moves the weights, but for a constant: σ for Brownian increments."""
        paths, one = self.weight_paths(), self.scaling.varies.new_ones(())
        return torch.stack([one * (paths[site].unit if site in paths else 1) for site in self.layout()])

    def set_prior(self, scales: dict[str, Tensor]) -> None:
        """The standard deviation of each site times its unit. A path's sets σ, and so changes its unit."""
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
