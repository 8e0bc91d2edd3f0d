"""`Posterior`: how one is made, moved and stored. Its bases hold no state but its `Parts`."""

import copy
from collections.abc import Callable, Sequence
from functools import singledispatch
from pathlib import Path
from typing import Any, Literal, Self

import torch
from jaxtyping import UInt8
from pyro import poutine
from torch import Tensor

from pyro_ops.atomic import require_writable
from pyro_ops.data import Data
from pyro_ops.devices import plain_torch, usable_device
from pyro_ops.errors import InputError
from pyro_ops.guides import Draws, GaussNewton, Guide
from pyro_ops.isolation import seeded
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.physics import Residual
from pyro_ops.physics.binding import residuals_for, restored
from pyro_ops.posterior import cautions, storage
from pyro_ops.posterior.calibration import LEVEL
from pyro_ops.posterior.decisions import Decisions
from pyro_ops.posterior.domain import Domain
from pyro_ops.posterior.embedding import at_shared_points
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.posterior.export import export
from pyro_ops.posterior.inferring import Inferring
from pyro_ops.posterior.predicting import Predicting
from pyro_ops.posterior.predictors import Predictors
from pyro_ops.posterior.rollout import climate
from pyro_ops.posterior.scoring import Scoring
from pyro_ops.predictors.refined import refinement_for

_KEPT_DRAWS = 256  # of a guide that is not ours, and so cannot be rebuilt from a file


class Posterior(Inferring, Predicting, Scoring, Decisions):
    """What `fit`, `nuts` and `load` return. `Parts` lists its attributes."""

    @classmethod
    @plain_torch()
    def from_guide(cls, model: Surrogate, guide: Callable[..., Any], data: Data) -> "Posterior":
        """Wrap a guide that was trained on `data`. Any Pyro guide will do."""
        data = model.conform(data)
        if isinstance(guide, GaussNewton) and getattr(model, "anchor", None) is None:
            raise InputError(
                "a Gauss–Newton guide needs the linearised model that gauss_newton returns with it"
            )
        sampler = guide if isinstance(guide, Guide) else _draws_of(guide, model, data.to(model.device))
        draws = sampler.draws if isinstance(sampler, Draws) else model.schedule(data).draws
        summary = {"guide": getattr(guide, "kind", type(guide).__name__), "draws": draws}
        if data.runs is not None and data.values is not None:
            summary["climate"] = climate(model, data)
        kind = posterior_class(model)
        posterior = (cls if issubclass(cls, kind) else kind)._unfitted(model, sampler, summary, data)
        posterior.guide = guide
        return posterior

    @classmethod
    def _unfitted(cls, model: Surrogate, guide: Guide, summary: dict[str, Any], data: Data) -> "Posterior":
        """With the domain that `data` covers, and no calibration."""
        domain = Domain.of(model, data)
        posterior = cls(model, guide, domain.novelty, summary, data)
        posterior.domain = domain
        return posterior

    @classmethod
    @plain_torch()
    def from_mcmc(cls, model: Surrogate, mcmc: Any, data: Data) -> "Posterior":
        """Wrap a `pyro.infer.MCMC` that has run on `model(data)`."""
        posterior = cls.from_guide(model, Draws.holding(model, mcmc.get_samples(), mcmc.num_chains), data)
        diverging = torch.zeros(mcmc.num_chains, mcmc.num_samples, dtype=torch.bool)
        for chain, report in enumerate(mcmc._diagnostics):
            diverging[chain, (report or {}).get("divergences", [])] = True
        posterior.sample_stats["diverging"] = diverging
        posterior.summary["guide"] = "mcmc"
        return posterior

    @classmethod
    def from_sections(
        cls, model: Surrogate, guide: Guide, sections: storage.Sections, summary: dict[str, Any]
    ) -> "Posterior":
        """From what a model file holds."""
        domain = Domain.from_sections(sections)
        posterior = cls(model, guide, domain.novelty, summary)
        posterior.error_model, posterior.domain = ErrorModel.from_sections(sections), domain
        return posterior

    @plain_torch()
    def to_arviz(self, data: Data | None = None, *, draws: int | None = None, pointwise: bool = False) -> Any:
        """ArviZ's container, with predictions for `data`: by default the training functions.

        An observation, which `loo` leaves out, is a whole function. With `pointwise` it is one value, as
        `loo_pit` needs, and every `obs` has the one dimension "observations".

        `draws` is the number in each chain. A guide gives 256 by default, or as many as `predict` takes if
        the data are large. A Markov chain's draws are thinned, and never repeated.
        """
        from pyro_ops.posterior.arviz import to_arviz  # importing ArviZ takes seconds

        return to_arviz(self, data, draws, pointwise)

    def refined(self, steps: int | Literal["adaptive"] = "adaptive") -> Self:
        """This infinitely deep posterior, predicting with torchsde and `steps` in place of each fitted one.

        `steps` is at most 64. With "adaptive", torchsde chooses its steps to a tolerance of 0.001. The solver
        is Rößler's stochastic Runge–Kutta method for an "rk4" fit, and otherwise the midpoint rule. Each draw
        keeps its Brownian path, and gains finer detail from the prior.

        `predict` and `evaluate` compare up to 128 inputs with the fitted solve, and warn if the answer moves.
        `model`, `guide`, `draw` and `save` are still the fitted ones.
        """
        return self.with_parts(
            Predictors(self.model, self.predictors.guide, refinement_for(self.model, steps))
        )

    def to(self, device: str | torch.device) -> "Posterior":
        """Move to a device, in place."""
        self.predictors.move_to(usable_device(device))
        return self

    @plain_torch()
    def export(self, path: str | Path, coords: Any = None, *, draws: int | None = None) -> None:
        """Write an ONNX file that takes rows of `inputs`, and gives `predict`'s `mean` and `std`.

        They are at `coords`, by default the points that the training functions shared.
        """
        self._require_regression("export")
        if self.predictors.refinement:
            raise InputError("torchsde's solve cannot be exported; export the posterior that was refined")
        require_writable(path)
        self._repeat_cautions(cautions.OF_READING_OR_SCREENING)
        here = self if self.model.device.type == "cpu" else copy.deepcopy(self).to("cpu")
        export(
            here.predictor(draws),
            path,
            coords,
            self.domain.novelty.centre,
            self.error_model.widths(LEVEL).pointwise,
        )

    def for_fields(self, data: Data) -> "Posterior":
        """The posterior whose model predicts these fields, for one that has several models."""
        return self

    @plain_torch()
    def save(self, path: str | Path) -> None:
        storage.write(path, self.model, self.predictors.guide, self.sections(), self.summary)

    def sections(self) -> storage.Sections:
        """What a model file holds besides the model and the guide."""
        extras = self.domain.sections() | self.error_model.sections()
        return extras | {
            "sample_stats": self.sample_stats,
            "history": {"losses": torch.as_tensor(self.losses)},
        }


@singledispatch
def posterior_class(model: Surrogate) -> type[Posterior]:
    """A model that predicts in its own way registers the subclass that `load` gives."""
    return Posterior


def _draws_of(guide: Callable[..., Any], model: Surrogate, data: Data) -> Draws:
    # Not `isolated`: a hand-written guide keeps its parameters in the caller's store.
    with seeded(0, model.device), torch.no_grad(), poutine.block():
        traces = (poutine.trace(guide).get_trace(data).nodes for _ in range(_KEPT_DRAWS))
        names = list(model.priors())
        try:
            drawn = [[nodes[name]["value"] for name in names] for nodes in traces]
        except KeyError as error:
            raise InputError(f"the guide has no site {error}; the model's are {', '.join(names)}") from error
    return Draws.holding(model, dict(zip(names, map(torch.stack, zip(*drawn, strict=True)), strict=True)))


@plain_torch()
def load(
    path: str | Path, *, device: str | torch.device = "cpu", terms: Sequence[Residual] = (), **modules: Any
) -> Posterior:
    """Open a model file. A model with the user's own modules needs them again, as in `branch=module`.

    One that was fitted to residuals predicts without them, and needs `terms` only to compute them again.
    """
    with storage.blaming(path):
        posterior = _opened(Path(path), terms, modules)
    return posterior.to(device)


def _opened(source: Path | bytes, terms: Sequence[Residual], modules: dict[str, Any]) -> Posterior:
    model, guide, extras, summary = storage.read(source, modules)
    if residuals := residuals_for(model, terms):
        blanks = at_shared_points(model, residuals[0].points)
        model = restored(model, blanks, residuals, summary.get("terms", {}))
    posterior = posterior_class(model).from_sections(model, guide, extras, summary)
    posterior.losses = extras["history"]["losses"].numpy()
    posterior.sample_stats = extras.get("sample_stats", {})
    return posterior


def as_section(member: Posterior) -> UInt8[Tensor, " bytes"]:
    """Its whole model file, to be stored within another's."""
    contents = storage.contents(member.model, member.predictors.guide, member.sections(), member.summary)
    return torch.frombuffer(bytearray(contents), dtype=torch.uint8)


def from_section(stored: UInt8[Tensor, " bytes"]) -> Posterior:
    return _opened(stored.numpy().tobytes(), (), {})
