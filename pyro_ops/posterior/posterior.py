"""`Posterior`: how one is made, moved and stored. Its bases predict, score and decide."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pyro import poutine

from pyro_ops.atomic import require_writable
from pyro_ops.data import Data
from pyro_ops.decisions.space import DesignSpace
from pyro_ops.devices import plain_torch, usable_device
from pyro_ops.errors import InputError
from pyro_ops.guides import Draws, GaussNewton, Guide
from pyro_ops.isolation import seeded
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior import storage
from pyro_ops.posterior.calibration import LEVEL
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.posterior.export import export
from pyro_ops.posterior.left_out import LeftOut
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.posterior.rollout import climate
from pyro_ops.posterior.scoring import Scoring

_KEPT_DRAWS = 256  # of a guide that is not ours, and so cannot be rebuilt from a file
_OPTIONAL = {"space": DesignSpace, "left_out": LeftOut}  # in a model file


class Posterior(Scoring):
    """What `fit`, `nuts` and `load` return. `Inference` lists its attributes."""

    _left_out: LeftOut | None = None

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
        posterior = cls(model, sampler, Novelty.of(model, data), summary, data)
        posterior.guide, posterior._space = guide, None if model.classes else DesignSpace.of(model, data)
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

    @plain_torch()
    def to_arviz(self, data: Data | None = None, *, draws: int | None = None) -> Any:
        """ArviZ's container, with predictions for `data`: by default the training functions."""
        from pyro_ops.posterior.arviz import to_arviz  # importing ArviZ takes seconds

        return to_arviz(self, data, draws)

    def to(self, device: str | torch.device) -> "Posterior":
        """Move to a device, in place."""
        target = usable_device(device)
        self.model.to(target)
        self._sampler.to(target)
        self._kept = None  # frees the old device's memory at once
        return self

    @plain_torch()
    def export(self, path: str | Path, coords: Any = None, *, draws: int | None = None) -> None:
        """Write an ONNX file that takes rows of `inputs`, and gives `predict`'s `mean` and `std`.

        They are at `coords`, by default the points that the training functions shared.
        """
        self._require_regression("export")
        if self._refinement:
            raise InputError("torchsde's solve cannot be exported; export the posterior that was refined")
        require_writable(path)
        here = self if self.model.device.type == "cpu" else copy.deepcopy(self).to("cpu")
        export(
            here.predictor(draws), path, coords, self._novelty.centre, self._errors.widths(LEVEL).pointwise
        )

    @plain_torch()
    def save(self, path: str | Path) -> None:
        extras = {"novelty": vars(self._novelty), "sample_stats": self.sample_stats}
        extras |= self._errors.sections()
        extras |= {name: vars(part) for name in _OPTIONAL if (part := getattr(self, f"_{name}"))}
        extras["history"] = {"losses": torch.as_tensor(self.losses)}
        storage.write(path, self.model, self._sampler, extras, self.summary)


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
def load(path: str | Path, *, device: str | torch.device = "cpu", **modules: Any) -> Posterior:
    """Open a model file. A model with the user's own modules needs them again, as in `branch=module`."""
    with storage.blaming(path):
        model, guide, extras, summary = storage.read(path, modules)
        posterior = Posterior(model, guide, Novelty(**extras["novelty"]), summary)
        posterior.losses, posterior.sample_stats = (
            extras["history"]["losses"].numpy(),
            extras.get("sample_stats", {}),
        )
        posterior._errors = ErrorModel.from_sections(extras)
        for name in _OPTIONAL.keys() & extras.keys():
            setattr(posterior, f"_{name}", _OPTIONAL[name](**extras[name]))
    return posterior.to(device)
