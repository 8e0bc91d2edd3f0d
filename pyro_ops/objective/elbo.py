"""The objective: −E_q[log p(data | θ)] + prior_weight · D_α(q‖p)."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from jaxtyping import Float
from pyro import poutine
from pyro.distributions import Delta
from pyro.distributions.util import scale_and_mask
from pyro.infer import ELBO, RenyiELBO
from pyro.infer.util import is_validation_enabled
from pyro.util import check_if_enumerated, check_model_guide_match, check_site_shape, warn_if_nan
from torch import Tensor

from pyro_ops.errors import InputError, require_count, require_positive, warn
from pyro_ops.isolation import forked_generators
from pyro_ops.objective.dependence import has_density, parents_in
from pyro_ops.objective.divergence import log_mean_power, site_divergence
from pyro_ops.objective.joint import joint_prior

Site = dict[str, Any]
Program = Callable[..., Any]
_PARTICLE_PLATE = "num_particles_vectorized"
_FEW_DIMENSIONS = 20  # beyond them, one particle outweighs the rest of any usual number


class RenyiPriorELBO(RenyiELBO):
    """Pyro's `RenyiELBO` with the power moved from the whole joint to the prior term alone.

        loss = −E_q[log p(data | θ)] + prior_weight · log E_q[(q/p)^(α−1)] / (α(α−1))

    At α = 1 this is the ordinary ELBO. The divergence is the joint one. It adds only over independent
    parts, so a site gets its closed form only if it is independent of every other latent in both model
    and guide, or if one Gaussian of the guide's covers it and others whose priors are independent
    Gaussians. All the rest share one Monte Carlo estimate.

    Args:
        alpha: above 0.
        num_particles: the Monte Carlo estimate needs at least 2 where α ≠ 1.
        prior_weight: multiplies the divergence; 1 is Bayes.
        monte_carlo: use the Monte Carlo estimate for every site, as the α-VI paper does.

    The other arguments are those of Pyro's ELBOs.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        num_particles: int = 1,
        *,
        prior_weight: float = 1.0,
        monte_carlo: bool = False,
        max_plate_nesting: float = float("inf"),
        vectorize_particles: bool = False,
        retain_graph: bool | None = None,
    ) -> None:
        require_positive(alpha=alpha, prior_weight=None if prior_weight == 0 else prior_weight)
        require_count(num_particles=num_particles)
        # `RenyiELBO.__init__` would refuse α = 1.
        ELBO.__init__(
            self,
            num_particles,
            max_plate_nesting,
            vectorize_particles=vectorize_particles,
            retain_graph=retain_graph,
        )
        self.alpha, self.prior_weight, self.monte_carlo = float(alpha), prior_weight, monte_carlo
        self._examined: tuple[Any, ...] = ()
        self._independent: dict[str, list[str]] = {}
        self._warned = False

    @torch.no_grad()
    def loss(self, model: Program, guide: Program, *args: Any, **kwargs: Any) -> float:
        return float(self.differentiable_loss(model, guide, *args, **kwargs))

    def loss_and_grads(self, model: Program, guide: Program, *args: Any, **kwargs: Any) -> float:
        loss = self.differentiable_loss(model, guide, *args, **kwargs)
        if loss.requires_grad:
            loss.backward(retain_graph=self.retain_graph)
        return warn_if_nan(loss.item(), "loss")

    def differentiable_loss(
        self, model: Program, guide: Program, *args: Any, **kwargs: Any
    ) -> Float[Tensor, ""]:
        if isinstance(poutine.unwrap(guide), poutine.messenger.Messenger):
            raise InputError(
                "RenyiPriorELBO cannot use a messenger guide; use AutoNormal or a guide function"
            )
        runs, estimated = [], []
        switches = [value for value in (*args, *kwargs.values()) if isinstance(value, bool | str)]
        for traces in self._get_traces(model, guide, args, kwargs):
            latents, drawn = _sample_sites(traces[0], observed=False), _sample_sites(traces[1])
            if self._examined != (key := (model, guide, switches, tuple(latents), tuple(drawn))):
                plated = (
                    self._vectorized_num_particles if self.vectorize_particles else lambda program: program
                )
                self._independent = _independent_sites(plated(model), plated(guide), traces[1], args, kwargs)
                self._examined = key
            zero = torch.zeros((), device=next((site["value"].device for site in latents.values()), None))
            exact = -self._total(_sample_sites(traces[0], observed=True).values(), zero)
            scored = [site for site in drawn.values() if not site["fn"].has_rsample]
            for source, names in ({} if self.monte_carlo else self._independent).items():
                divergence = self._closed_form([latents[name] for name in names], drawn[source])
                if divergence is not None:
                    exact = exact.add(divergence, alpha=self.prior_weight)
                    for name in names:
                        del latents[name], drawn[name]
                    drawn.pop(source, None)
            estimated += [*latents.values(), *drawn.values()]
            if self.num_particles == 1 and not (estimated or scored):
                return exact  # the usual step, in which each small operation below would show
            log_ratio = self._total(drawn.values(), zero) - self._total(latents.values(), zero)
            score = self._total(scored, zero, scaled=False)
            runs.append(torch.broadcast_tensors(*torch.atleast_1d(exact, log_ratio, score)))
        exact, log_ratio, score = (torch.cat(part) for part in zip(*runs, strict=True))
        # Equal to 1, with the score function's gradient for sites that cannot be reparameterised.
        weights = (score - score.detach()).exp()
        loss = (weights * exact).mean()
        if estimated:
            loss = loss + self.prior_weight * self._estimate(log_ratio, weights, estimated)
        return loss

    def _get_trace(self, model: Program, guide: Program, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """As Pyro's, but leaves out the log-densities, most of which a closed form replaces."""
        guide_trace = poutine.trace(guide).get_trace(*args, **kwargs)
        model_trace = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(*args, **kwargs)
        if is_validation_enabled():
            check_model_guide_match(model_trace, guide_trace, self.max_plate_nesting)
            check_if_enumerated(guide_trace)
        return model_trace, guide_trace

    def _by_particle(self, values: Tensor, site: Site, scaled: bool = True) -> Float[Tensor, " #particles"]:
        values = scale_and_mask(values, site["scale"] if scaled else 1.0, site["mask"])
        for frame in site["cond_indep_stack"]:
            if frame.name == _PARTICLE_PLATE and values.ndim >= -frame.dim:
                return values.movedim(frame.dim, 0).reshape(values.shape[frame.dim], -1).sum(1)
        return values.sum() if values.ndim else values

    def _total(self, sites: Any, zero: Tensor, scaled: bool = True) -> Float[Tensor, " #particles"]:
        terms = []
        for site in sites:
            log_prob = site["fn"].log_prob(site["value"])
            if is_validation_enabled():
                check_site_shape(site | {"log_prob": log_prob}, self.max_plate_nesting)
            terms.append(self._by_particle(log_prob.double(), site, scaled))
        return reduce(torch.add, terms) if terms else zero

    def _closed_form(self, priors: list[Site], drawn: Site) -> Float[Tensor, " #particles"] | None:
        if len(priors) == 1 and (divergence := self._of_one_site(priors[0], drawn)) is not None:
            return self._by_particle(divergence, priors[0])
        plain = all(
            site["mask"] is None and not isinstance(site["scale"], Tensor) and site["scale"] == drawn["scale"]
            for site in (drawn, *priors)
        )
        plated = any(frame.name != _PARTICLE_PLATE for frame in drawn["cond_indep_stack"])
        if not plain or plated or len(drawn["fn"].event_shape) != 1:
            return None
        prior = joint_prior(drawn["value"], [(site["fn"], site["value"]) for site in priors])
        divergence = (
            None if prior is None else site_divergence(drawn["fn"], prior, drawn["value"], self.alpha)
        )
        return None if divergence is None else self._by_particle(divergence, drawn)

    def _of_one_site(self, prior: Site, drawn: Site) -> Tensor | None:
        if isinstance(drawn["fn"], Delta):
            # A point estimate. The guide's own density is an infinite constant, and is left out.
            return (drawn["fn"].log_prob(drawn["value"]) - prior["fn"].log_prob(prior["value"])) / self.alpha
        # `AutoNormal` passes its Gaussian draw on as a view, unless the support needs a transform.
        untransformed = drawn["value"].data_ptr() == prior["value"].data_ptr()
        alike = (
            drawn["fn"].event_shape == prior["fn"].event_shape
            and drawn["value"].shape == prior["value"].shape
        )
        same_scale = drawn["scale"] == prior["scale"]
        if not (untransformed and alike and (same_scale is True or torch.as_tensor(same_scale).all())):
            return None
        return site_divergence(drawn["fn"], prior["fn"], drawn["value"], self.alpha)

    def _estimate(self, log_ratio: Tensor, weights: Tensor, sites: list[Site]) -> Float[Tensor, ""]:
        """The α-VI paper's Eq. 19, over all the sites without a closed form together."""
        if self.alpha == 1:
            return log_mean_power(log_ratio, 0, weights)
        named = [site for site in sites if not site["infer"].get("is_auxiliary")]
        names = ", ".join(dict.fromkeys(site["name"] for site in named))
        needs = f"at α = {self.alpha:g} the divergence of {names} is a Monte Carlo estimate, which"
        if self.num_particles < 2:
            raise InputError(f"{needs} needs several particles; ask for 2 or more (the α-VI paper uses 25)")
        frames = [frame for site in sites for frame in site["cond_indep_stack"]]
        scales = {scale for site in sites for scale in torch.as_tensor(site["scale"]).unique().tolist()}
        if len(scales) > 1 or any(frame.full_size not in (None, frame.size) for frame in frames):
            raise InputError(
                f"{needs} does not add over subsampled or unequally scaled latents; use α = 1, the full"
                " batch, or Gaussian latents that are independent of the others"
            )
        if not self._warned:
            self._warned = True
            sizes = {site["name"]: site["value"].numel() for site in named}
            dimensions = sum(sizes.values()) // (self.num_particles if self.vectorize_particles else 1)
            many = not self.monte_carlo and dimensions > _FEW_DIMENSIONS
            faults = [f"is biased in {dimensions:,} dimensions"] * many
            faults += ["cannot detect an infinite divergence"] * (self.alpha > 1)
            if faults:
                warn("estimated-divergence", f"{needs} {' and '.join(faults)}")
        scale = scales.pop()
        return scale * log_mean_power(log_ratio / scale, self.alpha - 1, weights) / self.alpha


def _sample_sites(trace: Any, observed: bool | None = None) -> dict[str, Site]:
    return {
        name: site
        for name, site in trace.nodes.items()
        if has_density(site) and observed in (None, site["is_observed"])
    }


def _independent_sites(
    model: Program, guide: Program, drawn: Any, args: Any, kwargs: Any
) -> dict[str, list[str]]:
    """Each independent random site of the guide, with its latents: itself, or those that an auxiliary gives.

    The guide replays the trace `drawn`. A new draw could change its sites, or the cache of a flow.
    """
    given = [*(site["value"] for site in _sample_sites(drawn).values()), *args, *kwargs.values()]
    devices = [value.device for value in given if isinstance(value, Tensor)]
    with torch.no_grad(), forked_generators(*devices), poutine.block():
        in_guide, trace = parents_in(lambda: poutine.replay(guide, drawn)(*args, **kwargs), True)
        in_model, _ = parents_in(lambda: poutine.replay(model, trace)(*args, **kwargs), False)
    sources: dict[str, list[str]] = {}
    for name in sorted(in_model.keys() & in_guide.keys()):
        source = name
        if isinstance(trace.nodes[name]["fn"], Delta) and len(in_guide[name]) == 1:
            (source,) = in_guide[name]
        sources.setdefault(source, []).append(name)
    links = [(child, parent) for graph in (in_guide, in_model) for child in graph for parent in graph[child]]
    independent = {}
    for source, names in sources.items():
        touching = sorted(link for link in links if {source, *names} & set(link))
        auxiliary = source not in in_model and touching == [(name, source) for name in names]
        if auxiliary or (names == [source] and not touching):
            independent[source] = names
    return independent
