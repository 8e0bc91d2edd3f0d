"""`Posterior`: a model and a distribution over its latents."""

import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor, nn

from pyro_ops.data import Data
from pyro_ops.errors import InputError, ReliabilityWarning, require_count
from pyro_ops.guides import Draws, GaussNewton, Guide
from pyro_ops.isolation import isolated, usable_device
from pyro_ops.metrics import RegressionScores, auroc, classification_scores
from pyro_ops.models.surrogate import Latents, Surrogate
from pyro_ops.networks.pod import Modes
from pyro_ops.posterior import storage
from pyro_ops.posterior.calibration import Calibration, functions_needed, gaussian_width
from pyro_ops.posterior.embedding import Embedding
from pyro_ops.posterior.moments import each_draw, moment_blocks, moments_of, residuals
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.posterior.prediction import Widths, class_prediction, regression_prediction

_KEPT_DRAWS = 256  # of a guide that is not ours, and so cannot be rebuilt from a file
_MOST_DRAWS = 100_000
_BEYOND_COORDS = 1.05  # training coordinates span ±1


class Posterior:
    """What `fit`, `nuts` and `load` return.

    Attributes:
        model, guide: ordinary Pyro callables, for `Predictive` or further training.
        losses: the objective at each step of SVI.
        summary: how the fit went, as plain JSON values.
        data: the training functions. They are not saved, so it is None after `load`.
        sample_stats: a Markov chain's statistics, each `(chains, draws)`.
    """

    def __init__(
        self,
        model: Surrogate,
        guide: Guide,
        novelty: Novelty,
        summary: dict[str, Any],
        data: Data | None = None,
    ) -> None:
        self.model, self.summary, self.data = model, summary, data
        self.guide: Callable[..., Any] = guide
        self.losses: Float[np.ndarray, " steps"] = np.zeros(0)
        self.sample_stats: dict[str, Float[Tensor, "chains draws"]] = {}
        self._sampler, self._novelty = guide, novelty
        self._calibration: Calibration | None = None

    @classmethod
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
        posterior = cls(model, sampler, Novelty.of(model, data), summary, data)
        posterior.guide = guide
        return posterior

    @classmethod
    def from_mcmc(cls, model: Surrogate, mcmc: Any, data: Data) -> "Posterior":
        """Wrap a `pyro.infer.MCMC` that has run on `model(data)`."""
        posterior = cls.from_guide(model, Draws.holding(model, mcmc.get_samples(), mcmc.num_chains), data)
        diverging = torch.zeros(mcmc.num_chains, mcmc.num_samples, dtype=torch.bool)
        for chain, report in enumerate(mcmc._diagnostics):
            diverging[chain, (report or {}).get("divergences", [])] = True
        posterior.sample_stats["diverging"] = diverging
        posterior.summary["guide"] = "mcmc"
        return posterior

    @property
    def chains(self) -> int:
        """How many Markov chains the draws come from; 0 for SVI."""
        return self._sampler.chains if isinstance(self._sampler, Draws) else 0

    def draw(self, draws: int | None = None, seed: int = 0) -> Latents:
        """The latents, each `(draws, *event)`. The same arguments always give the same values."""
        require_count(_MOST_DRAWS, draws=draws)
        with isolated(seed, self.model.device), torch.no_grad():
            return self._sampler.draw(draws or self.summary["draws"])

    def calibrate(self, data: Data) -> None:
        """Set the intervals and bands from functions that have served nothing else."""
        if self.model.classes:
            raise InputError("a classifier has no intervals to calibrate")
        data = self.model.observed(data)
        moments = moments_of(self.model, self.draw(), data)
        self._calibration = Calibration.from_scores(
            residuals(self.model, data, moments.mean).abs() / moments.std
        )

    def predict(
        self,
        inputs: Any,
        coords: Any = None,
        *,
        level: float = 0.95,
        draws: int | None = None,
        samples: int = 0,
        calibrated: bool = True,
        seed: int = 0,
        progress: bool = False,
    ) -> Any:
        """A `Prediction`, or a classifier's `ClassPrediction`, for arrays or for a `Data`.

        Without `coords`, the points are those that the training functions shared. `draws` weight draws
        give the mean and spread. `samples` asks for that many whole-function draws, without noise.
        """
        require_count(_MOST_DRAWS, samples=samples or None)
        model = self.model
        data = model.conform(self._asked(inputs, coords))
        if isinstance(self._sampler, Draws) and samples > self._sampler.draws:
            raise InputError(f"this posterior holds {self._sampler.draws} draws; ask for no more samples")
        novelty, latents = self._novelty(model, data), self.draw(draws, seed)
        widths = self._widths(level, calibrated)
        for caution in self._cautions(data, novelty, level if calibrated else None):
            warnings.warn(caution, ReliabilityWarning, stacklevel=2)
        drawn = each_draw(model, self.draw(samples, seed), data, progress) if samples else None
        if model.classes:
            return class_prediction(each_draw(model, latents, data, progress), novelty, drawn)
        return regression_prediction(
            model, data, moment_blocks(model, latents, data, progress), widths, novelty, drawn
        )

    def evaluate(
        self,
        data: Data,
        *,
        level: float = 0.95,
        draws: int | None = None,
        shifted: Data | None = None,
        progress: bool = False,
    ) -> dict[str, Any]:
        """Score the predictions for `data`. With `shifted` inputs, also how well they are told apart."""
        model, data, latents = self.model, self.model.observed(data), self.draw(draws)
        assert data.values is not None

        def alarms(data: Data) -> dict[str, np.ndarray]:
            novelty = self._novelty(model, data)
            if not model.classes:
                return {"novelty": novelty.numpy()}
            return vars(class_prediction(each_draw(model, latents, data, progress), novelty, None))

        own = alarms(data)
        if model.classes:
            assert data.labels is not None
            result = classification_scores(own["probs"], data.labels.cpu().numpy())
            result |= {name: float(own[name].mean()) for name in ("entropy", "mutual_information")}
            result["functions"] = len(data)
        else:
            scores, widths, units = RegressionScores(), self._widths(level, True), model.scaling.outputs
            for rows, moments in moment_blocks(model, latents, data, progress):
                mean, std = (
                    units.shift.cpu() + units.scale.cpu() * moments.mean,
                    units.scale.cpu() * moments.std,
                )
                scores.add(
                    data.values[rows].cpu(), mean, std, widths.pointwise, gaussian_width(level), widths.band
                )
            result = scores.summary(model.signature.channel_names) | {"level": level}
            if math.isinf(widths.band):
                for scored in (result, *result["channels"].values()):
                    scored["band_coverage"] = None
        result["novel_fraction"] = float((own["novelty"] > 1).mean())
        if shifted is not None:
            other = alarms(model.conform(shifted))
            result |= {
                f"{name}_auroc": auroc(own[name], other[name])
                for name in own
                if name not in ("probs", "samples")
            }
        return result

    def embed(self, coords: Any = None, *, draws: int | None = None, seed: int = 0) -> Embedding:
        """The prediction at `coords` as a differentiable function from inputs to a Pyro distribution.

        The same `draws` weight draws serve every call, so that a sampler sees one smooth density.
        """
        return Embedding(self, coords, draws, seed)

    def to_arviz(self, data: Data | None = None, *, draws: int | None = None) -> Any:
        """ArviZ's container, with predictions for `data`: by default the training functions."""
        from pyro_ops.posterior.arviz import to_arviz

        return to_arviz(self, data, draws)

    def to(self, device: str | torch.device) -> "Posterior":
        """Move to a device, in place."""
        target = usable_device(device)
        self.model.to(target)
        self._sampler.to(target)
        return self

    def save(self, path: str | Path) -> None:
        extras = {"novelty": vars(self._novelty), "sample_stats": self.sample_stats}
        extras["calibration"] = vars(self._calibration) if self._calibration else {}
        extras["history"] = {"losses": torch.as_tensor(self.losses)}
        storage.write(path, self.model, self._sampler, extras, self.summary)

    def _asked(self, inputs: Any, coords: Any) -> Data:
        if not isinstance(inputs, Data):
            return Data(inputs, coords)
        return (
            inputs
            if coords is None
            else Data(dict(zip(inputs.input_names, inputs.fields, strict=True)), coords)
        )

    def __getstate__(self) -> dict[str, Any]:
        # Copying a Pyro autoguide damages the original, so a copy gets the draws that stand for it.
        return vars(self) | {"guide": self._sampler}

    def _widths(self, level: float, calibrated: bool) -> Widths:
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, as in 0.95, not {level!r}")
        if calibrated and self._calibration:
            pointwise, band = self._calibration.pointwise_width(level), self._calibration.band_width(level)
            return Widths(pointwise, max(band, float(pointwise.max())))
        return Widths(torch.tensor([gaussian_width(level)], dtype=torch.float32), math.inf)

    def _cautions(
        self, data: Data, novelty: Float[Tensor, " functions"], level: float | None
    ) -> Iterator[str]:
        novel = int((novelty > 1).sum())
        if novel > 0.01 * len(data) or novelty.max() > 3:
            yield (
                f"{novel} of {len(data)} inputs are unlike the training set (novelty above 1, up to"
                f" {novelty.max():.3g}); calibration does not cover them"
            )
        if self.model.classes or data.coords is None:
            return
        corners = torch.stack(data.coords.flatten(0, -2).aminmax(dim=0)).to(self.model.device)
        reach = self.model.scaling.coords(corners).abs().amax(0)
        periodic = getattr(self.model, "periodic", {})
        if axes := [
            str(axis) for axis in range(len(reach)) if reach[axis] > _BEYOND_COORDS and axis not in periodic
        ]:
            yield f"coordinates lie outside the training range in column {', '.join(axes)}"
        modes = getattr(self.model, "features", None)
        if isinstance(modes, Modes):
            points = self.model.scaling.coords(data.coords.flatten(0, -2).to(self.model.device))
            if not torch.equal(points, modes.locations) and modes.interpolates(points):
                yield (
                    "these are not the training points, so the POD modes are interpolated; std has a rough"
                    " estimate of that error. For other points, fit with --trunk mlp"
                )
        if level is None:
            return
        functions = len(self._calibration.worst) if self._calibration else 0
        if functions < functions_needed(level):
            yield (
                f"the whole-function band is infinite: a level of {level:g} needs {functions_needed(level)}"
                f" calibration functions, and this model has {functions}"
            )
        elif self._calibration and data.points > self._calibration.points:
            yield (
                f"the whole-function band is guaranteed for {self._calibration.points:.0f} points a function,"
                f" as in calibration; these {data.points} are denser, so it may hold fewer functions"
            )


def _draws_of(guide: Callable[..., Any], model: Surrogate, data: Data) -> Draws:
    # Not `isolated`: a hand-written guide keeps its parameters in the caller's store.
    with (
        torch.random.fork_rng([model.device] if model.device.type == "cuda" else []),
        torch.no_grad(),
        poutine.block(),
    ):
        torch.default_generator.manual_seed(0)
        traces = (poutine.trace(guide).get_trace(data).nodes for _ in range(_KEPT_DRAWS))
        names = list(model.priors())
        try:
            drawn = [[nodes[name]["value"] for name in names] for nodes in traces]
        except KeyError as error:
            raise InputError(f"the guide has no site {error}; the model's are {', '.join(names)}") from error
    return Draws.holding(model, dict(zip(names, map(torch.stack, zip(*drawn, strict=True)), strict=True)))


def load(path: str | Path, *, device: str | torch.device = "cpu", **modules: nn.Module) -> Posterior:
    """Open a model file. A model with the user's own modules needs them again, as in `branch=module`."""
    with storage.blaming(path):
        model, guide, extras, summary = storage.read(path, modules)
        posterior = Posterior(model, guide, Novelty(**extras["novelty"]), summary)
        posterior.losses, posterior.sample_stats = (
            extras["history"]["losses"].numpy(),
            extras.get("sample_stats", {}),
        )
        posterior._calibration = Calibration(**extras["calibration"]) if "calibration" in extras else None
    return posterior.to(device)
