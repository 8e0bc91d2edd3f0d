"""Priors whose scales are themselves latent: weights ~ N(0, scale²), with the scale a function of Pyro sites.

Given its scales the prior is Gaussian, so the Gauss–Newton guide still applies, in units of those scales.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn
from torch.distributions import biject_to
from torch.func import vmap

from pyro_ops.errors import InputError
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import Latents
from pyro_ops.networks.part import Matrices
from pyro_ops.objective.dependence import has_density, parents_in

Scales = Callable[[Matrices], Tensor | float | Sequence[Tensor | float]]
PriorOption = str | Scales
Laws = dict[str, dist.Distribution]

_CPU = torch.device("cpu")
_DRAWS_FOR_A_MEDIAN = 101
_SMALLEST_SCALE = 1e-12  # its square is still a single-precision number
# Names that the models, their guides or ArviZ's groups already use.
_RESERVED = {"weights", "head", "path", "branch_path", "trunk_path", "log_noise", "noise_weights", "network"}
_RESERVED |= {"obs", "mean", "probs", "functions", "points", "channels", "classes", "chain", "chains"}
_RESERVED |= {"draw", "draws", "centre", "config", "kind", "matrices", "predictor", "training"}


def hierarchical(matrices: Matrices) -> Sequence[Tensor]:
    """A scale for each weight matrix."""
    return pyro.sample("layer_scale", dist.HalfNormal(torch.ones(len(matrices))).to_event(1)).unbind()


def horseshoe(matrices: Matrices) -> Sequence[Tensor]:
    """A scale for each matrix, times one for each of its rows, which can switch one input of a layer off."""
    rows = [count for count, _ in matrices]
    of_layers = pyro.sample("layer_scale", dist.HalfCauchy(torch.ones(len(rows))).to_event(1))
    of_rows = pyro.sample("row_scale", dist.HalfCauchy(torch.ones(sum(rows))).to_event(1))
    return [layer * own[:, None] for layer, own in zip(of_layers, of_rows.split(rows), strict=True)]


PRIORS: dict[str, Scales] = {"hierarchical": hierarchical, "horseshoe": horseshoe}


def stored_name(prior: PriorOption) -> str:
    """How a model's `config` records the option. A user's code is never stored."""
    return prior if isinstance(prior, str) else "custom"


class _Replay(Messenger):
    """Gives each site its value and notes its distribution, unseen by the handlers around it."""

    def __init__(self, value_of: Callable[[str, dist.Distribution], Tensor]) -> None:
        super().__init__()
        self.value_of = value_of
        self.laws: Laws = {}

    def _process_message(self, site: Any) -> None:
        site["stop"], name = True, site["name"]
        if site["type"] == "param" or (has_density(site) and site["is_observed"]):
            raise InputError(f"the prior's site {name} is a parameter or is observed; sample it instead")
        if has_density(site):
            if name in self.laws:
                raise InputError(f"the prior samples {name} twice; give each site a name of its own")
            self.laws[name] = law = site["fn"].to_event()
            site["value"] = self.value_of(name, law)


class Hyperprior:
    """The scales of one flat site of weights. `program` computes one draw, under any plates."""

    def __init__(self, prior: PriorOption, site: str, matrices: Matrices) -> None:
        if not (callable(prior) or (isinstance(prior, str) and prior in PRIORS)):
            raise InputError(
                f"prior must be {', '.join(PRIORS)} or a function with Pyro sites, not {prior!r}"
            )
        self.program = PRIORS[prior] if isinstance(prior, str) else prior
        self.site, self.matrices = site, list(matrices)
        self.start: Latents = {}  # about the median of each site
        with isolated(0, _CPU), torch.no_grad():
            with _Replay(self._median) as replay:
                scales = self._checked(self.program(list(matrices)))
            self._laws = {_CPU: replay.laws}
            self._require_differentiable()
            parents = parents_in(partial(self.program, list(matrices)), False)[0]
            self.dependent = {name for name, own in parents.items() if own}
            self._require_fixed_supports()
        if not all(((own > 0) & own.isfinite()).all() for own in scales):
            raise InputError("the prior must return scales above 0, and at its sites' medians it does not")

    def _median(self, name: str, law: dist.Distribution) -> Tensor:
        if not name.isidentifier() or name in _RESERVED or hasattr(nn.Module, name):
            raise InputError(f"the prior cannot have a site named {name!r}; use a name such as layer_scale")
        if law.support.is_discrete or biject_to(law.support).inverse_shape(law.shape()) != law.shape():
            raise InputError(
                f"the prior's site {name} is discrete, or has a constraint that ties its values together;"
                " use real numbers that are free, positive or in an interval"
            )
        self.start[name] = law.sample((_DRAWS_FOR_A_MEDIAN,)).median(0).values.float()
        return self.start[name]

    def _checked(self, returned: Any) -> list[Tensor]:
        """A scale for each matrix, which broadcasts to it."""
        count = len(self.matrices)
        scales = list(returned) if isinstance(returned, list | tuple) else [returned] * count
        if len(scales) != count or not all(isinstance(own, Tensor | float | int) for own in scales):
            raise InputError(
                f"the prior must return the weights' standard deviations: one number, or a list with a tensor"
                f" for each of the {count} matrices"
            )
        scales = [torch.as_tensor(own).float() for own in scales]
        for own, shape in zip(scales, self.matrices, strict=True):
            # A vector could be meant for the rows, the columns or the matrices.
            fits = own.ndim == 2 and all(
                size in (1, whole) for size, whole in zip(own.shape, shape, strict=True)
            )
            if own.shape not in ((), (1,)) and not fits:
                raise InputError(
                    f"the prior gives a matrix of shape {shape} scales of shape {tuple(own.shape)}; return a"
                    " list that has, for each matrix, a number or a tensor of (rows or 1, columns or 1)"
                )
        return scales

    def _require_differentiable(self) -> None:
        """A value that leaves torch would silently cut its site off from the weights."""
        twice = {name: torch.stack([value] * 2) for name, value in self.start.items()}
        try:
            vmap(lambda _, values: self._run(values, _CPU)[1])(torch.zeros(2), twice)
        except RuntimeError as error:
            raise InputError(
                f"the prior does not run under torch.func's vmap ({str(error).splitlines()[0]}); compute the"
                " scales with torch's operations, and without float(), .item() or an if on a site"
            ) from error

    def _require_fixed_supports(self) -> None:
        laws = self._laws[_CPU]
        moved = self._run({name: law.sample() for name, law in laws.items()}, _CPU)[0]
        for name in self.dependent:
            inside = (
                biject_to(own[name].support)(torch.zeros_like(self.start[name])) for own in (laws, moved)
            )
            if not torch.equal(*inside):
                raise InputError(
                    f"the range of the prior's site {name} depends on another site;"
                    " sample it in a fixed range, and multiply"
                )

    def _run(self, values: Latents, device: torch.device) -> tuple[Laws, list[Tensor]]:
        """One draw's distributions and scales. The program's own tensors are made on `device`."""
        placed = nullcontext() if device == torch.get_default_device() else device
        with placed, pyro.validation_enabled(False), _Replay(lambda name, _: values[name]) as replay:
            return replay.laws, self._checked(self.program(list(self.matrices)))

    def laws(self, device: torch.device) -> Laws:
        """Each site's distribution, with no batch shape. One that depends on others has them at `start`."""
        if device not in self._laws:
            self._laws[device] = self._run(
                {name: own.to(device) for name, own in self.start.items()}, device
            )[0]
        return self._laws[device]

    def evaluate(self, values: Latents, device: torch.device) -> tuple[Laws, Float[Tensor, " weights"]]:
        """For one draw: each site's distribution given the others, and every weight's scale."""
        laws, scales = self._run(values, device)
        pieces = [own.expand(shape).flatten() for own, shape in zip(scales, self.matrices, strict=True)]
        return laws, torch.cat(pieces).clamp(min=_SMALLEST_SCALE)

    def each_draw(self, drawn: Latents) -> tuple[torch.Size, list[Latents]]:
        """The batch shape of the sites drawn so far, and all the sites' values at each place in it."""
        events = {name: own.shape for name, own in self.start.items()}
        own = {name: drawn[name] for name in events if name in drawn}
        shape = torch.broadcast_shapes(*(v.shape[: v.ndim - len(events[name])] for name, v in own.items()))
        device = next((value.device for value in own.values()), _CPU)
        rows = {
            name: own.get(name, start.to(device))
            .float()
            .expand(shape + events[name])
            .reshape(-1, *events[name])
            for name, start in self.start.items()
        }
        return shape, [{name: row[n] for name, row in rows.items()} for n in range(shape.numel())]

    def given(self, name: str, prior: dist.Distribution, drawn: Latents) -> dist.Distribution:
        """The distribution of any of the model's sites, given those that were drawn before it."""
        if name != self.site and name not in self.dependent:
            return prior
        shape, draws = self.each_draw(drawn)
        if name != self.site:
            device = next(iter(draws[0].values())).device
            return _Stacked([self._run(own, device)[0][name] for own in draws], shape)
        unit = prior.base_dist
        scales = torch.stack([self.evaluate(own, unit.loc.device)[1] for own in draws]).view(*shape, -1)
        return dist.Normal(unit.loc, unit.scale * scales, validate_args=False).to_event(1)


class _Stacked(dist.TorchDistribution):
    """A distribution for each place in a batch."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, laws: list[dist.Distribution], batch_shape: torch.Size) -> None:
        self.laws = laws
        super().__init__(batch_shape, laws[0].event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.laws[0].support

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = torch.stack([law.sample(sample_shape) for law in self.laws], len(sample_shape))
        return draws.reshape(self.shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape[: value.ndim - self.event_dim], self.batch_shape)
        values = value.expand(shape + self.event_shape).reshape(-1, *self.event_shape)
        places = torch.arange(len(self.laws)).view(self.batch_shape).expand(shape).flatten().tolist()
        return torch.stack([self.laws[n].log_prob(own) for n, own in zip(places, values, strict=True)]).view(
            shape
        )
