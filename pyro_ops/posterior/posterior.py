"""`Posterior`: predictions, scores and the model file."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.arrays import as_tensor
from pyro_ops.data.columns import logged
from pyro_ops.data.screening import screened
from pyro_ops.data.trajectories import steps_of_runs, transitions
from pyro_ops.decisions.reductions import ReductionErrors
from pyro_ops.decisions.space import DesignSpace
from pyro_ops.errors import Caution, InputError, require_count
from pyro_ops.guides import Draws, GaussNewton, Guide
from pyro_ops.isolation import usable_device
from pyro_ops.metrics import RegressionScores, auroc, classification_scores
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior import cautions, storage
from pyro_ops.posterior.calibration import Calibration, gaussian_width
from pyro_ops.posterior.decisions import Decisions, require_level
from pyro_ops.posterior.embedding import Embedding
from pyro_ops.posterior.inference import MAX_DRAWS
from pyro_ops.posterior.left_out import LeftOut
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.posterior.prediction import Widths, class_prediction, regression_prediction
from pyro_ops.posterior.reduced import reduced_prediction
from pyro_ops.posterior.rollout import Rollout, climate, roll_out
from pyro_ops.predictors import Misfit, Moments, each_draw, moment_blocks, moments_of, residuals

_KEPT_DRAWS = 256  # of a guide that is not ours, and so cannot be rebuilt from a file
_REDUCING_FUNCTIONS, _REDUCING_DRAWS = 60, 24  # that calibrate the reductions
_OPTIONAL = {"reductions": ReductionErrors, "space": DesignSpace, "left_out": LeftOut}  # in a model file


class Posterior(Decisions):
    """What `fit`, `nuts` and `load` return. `Inference` lists its attributes."""

    def __init__(
        self,
        model: Surrogate,
        guide: Guide,
        novelty: Novelty,
        summary: dict[str, Any],
        data: Data | None = None,
    ) -> None:
        super().__init__(model, guide, summary, data)
        self._novelty = novelty
        self._calibration: Calibration | None = None
        self._reductions: ReductionErrors | None = None
        self._left_out: LeftOut | None = None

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
        if data.runs is not None and data.values is not None:
            summary["climate"] = climate(model, data)
        posterior = cls(model, sampler, Novelty.of(model, data), summary, data)
        posterior.guide, posterior._space = guide, None if model.classes else DesignSpace.of(model, data)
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

    def calibrate(self, data: Data) -> None:
        """Set the intervals and bands from functions that have served nothing else."""
        if self.model.classes:
            raise InputError("a classifier has no intervals to calibrate")
        data = screened(self.model.observed(data), self.model.scaling.outputs)
        moments = moments_of(self.predictor(), data)
        predictor = self.predictor(min(_REDUCING_DRAWS, self.summary["draws"]))
        reductions = ReductionErrors.measured(predictor, data[:_REDUCING_FUNCTIONS])
        self._set_calibration(residuals(self.model, data, moments.mean).abs() / moments.std, reductions)

    def _set_calibration(
        self, scores: Float[Tensor, "functions points channels"], reductions: ReductionErrors
    ) -> None:
        self._calibration, self._reductions = Calibration.from_scores(scores), reductions
        names = self.model.signature.channel_names
        factors = self._calibration.pointwise_width(0.95) / gaussian_width(0.95)
        self.summary["conformal_factor"] = dict(zip(names, factors.tolist(), strict=True))

    def predict(
        self,
        inputs: Any,
        coords: Any = None,
        *,
        level: float = 0.95,
        draws: int | None = None,
        samples: int = 0,
        reduce: str | None = None,
        above: float | None = None,
        calibrated: bool = True,
        seed: int = 0,
        progress: bool = False,
    ) -> Any:
        """A `Prediction`, or a classifier's `ClassPrediction`, for arrays or for a `Data`.

        Without `coords`, the points are those that the training functions shared. `draws` weight draws
        give the mean and spread. `samples` asks for that many whole-function draws, without noise.
        `reduce` is "max", "min" or "mean": it predicts that of each function and channel in place of the
        field, and with `above` also the `probability` that it exceeds that value.
        """
        require_count(MAX_DRAWS, samples=samples or None)
        if reduce is not None:
            self._require_regression("reduce", reduce)
        if above is not None and (reduce is None or math.isnan(above)):
            raise InputError(
                "above takes a number, and needs a value to compare; add --reduce max, min or mean"
            )
        model = self.model
        data = model.conform(self._asked(inputs, coords))
        if isinstance(self._sampler, Draws) and samples > self._sampler.draws:
            raise InputError(f"this posterior holds {self._sampler.draws} draws; ask for no more samples")
        novelty, predictor = self._novelty(model, data), self.predictor(draws, seed)
        widths = self._widths(level, calibrated, data.points)
        for caution in self._cautions(data, novelty, level if calibrated else None):
            caution.warn()
        sampler = self.predictor(samples, seed, exactly=True) if samples else None
        if reduce is not None:
            if calibrated and self._calibration and not self._reductions:
                detail = "call calibrate with held-out functions, or fit again"
                Caution("uncalibrated", "this model file holds no calibration for reductions", detail).warn()
            errors = self._reductions if calibrated else None
            return reduced_prediction(
                predictor, data, reduce, errors, level, above, novelty, sampler, progress
            )
        drawn = each_draw(sampler, data, progress) if sampler else None
        if model.classes:
            return class_prediction(each_draw(predictor, data, progress), novelty, drawn)
        return regression_prediction(
            model, data, moment_blocks(predictor, data, progress), widths, novelty, drawn
        )

    def rollout(
        self,
        start: Any,
        steps: int,
        *,
        inputs: Any = None,
        level: float = 0.95,
        draws: int | None = None,
        samples: int = 0,
        seed: int = 0,
        progress: bool = False,
    ) -> Rollout:
        """Predict the `steps` frames that follow `start`, for a model that was fitted to `transitions`.

        `start` is a frame for each run, `(runs, points…)`, with the runs' `inputs` if they have any; or
        `transitions` of whole runs, whose first frames are taken. `samples` asks for that many whole runs.
        """
        self.require_stepping()
        require_count(MAX_DRAWS, steps=steps, samples=samples or None)
        if not isinstance(start, Data):
            start = transitions(as_tensor("start", start)[:, None], inputs)
        if start.runs is not None:
            start = start[torch.stack([rows[0] for rows in steps_of_runs(start)])]
        data = self.model.conform(start)
        predictor = self.predictor(max(draws or self.summary["draws"], samples), seed)
        if samples > predictor.draws:
            raise InputError(f"this posterior holds {predictor.draws} draws; ask for no more samples")
        novelty, widths = self._novelty(self.model, data), self._widths(level, True, data.points)
        known = self.summary["climate"]
        result = roll_out(predictor, data, steps, known, level, widths, novelty, samples, seed, progress)
        for caution in (*self._cautions(data, novelty, level), *result.cautions()):
            caution.warn()
        return result

    def require_stepping(self) -> None:
        if "climate" not in self.summary:
            raise InputError("this model does not step through time; fit one with --trajectories")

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
        model, given, predictor = self.model, self.model.observed(data), self.predictor(draws)
        data = screened(given, model.scaling.outputs)
        assert data.values is not None

        def alarms(data: Data) -> dict[str, np.ndarray]:
            novelty = self._novelty(model, data)
            if not model.classes:
                return {"novelty": novelty.numpy()}
            return vars(class_prediction(each_draw(predictor, data, progress), novelty, None))

        own = alarms(data)
        if model.classes:
            assert data.labels is not None
            result = classification_scores(own["probs"], data.labels.cpu().numpy())
            result |= {name: float(own[name].mean()) for name in ("entropy", "mutual_information")}
            result["functions"] = len(data)
        else:
            result = self._regression_scores(data, moment_blocks(predictor, data, progress), level)
        if len(data) < len(given):
            result["left_out"] = len(given) - len(data)
        result["novel_fraction"] = float((own["novelty"] > 1).mean())
        if shifted is not None:
            other = alarms(model.conform(shifted))
            result |= {
                f"{name}_auroc": auroc(own[name], other[name])
                for name in own
                if name not in ("probs", "samples")
            }
        return result

    def _regression_scores(
        self, data: Data, blocks: Iterable[tuple[slice, Moments]], level: float
    ) -> dict[str, Any]:
        model = self.model
        assert data.values is not None
        scores, units = RegressionScores(logged(data.output_columns)), model.scaling.outputs
        widths = self._widths(level, True, data.points)
        for rows, moments in blocks:
            mean, std = (
                units.shift.cpu() + units.scale.cpu() * moments.mean,
                units.scale.cpu() * moments.std,
            )
            scores.add(
                data.values[rows].cpu(), mean, std, widths.pointwise, gaussian_width(level), widths.band
            )
        shared = data.coords is not None and data.coords.ndim == 2
        result: dict[str, Any] = scores.summary(model.signature.channel_names, shared) | {"level": level}
        if math.isinf(widths.band):
            for scored in (result, *result["channels"].values()):
                scored["band_coverage"] = None
        return result

    def embed(self, coords: Any = None, *, draws: int | None = None, seed: int = 0) -> Embedding:
        """The prediction at `coords` as a differentiable function from inputs to a Pyro distribution.

        The same `draws` weight draws serve every call, so that a sampler sees one smooth density.
        """
        if self.model.classes:
            raise InputError("a classifier has no Gaussian prediction to embed; this is for a regression")
        widening = self._widths(0.95, True).pointwise / gaussian_width(0.95)
        return Embedding(self.predictor(draws, seed), coords, widening)

    def to_arviz(self, data: Data | None = None, *, draws: int | None = None) -> Any:
        """ArviZ's container, with predictions for `data`: by default the training functions."""
        from pyro_ops.posterior.arviz import to_arviz  # importing ArviZ takes seconds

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
        extras |= {name: vars(part) for name in _OPTIONAL if (part := getattr(self, f"_{name}"))}
        extras["misfit"] = self.misfit._asdict() if self.misfit else {}
        extras["history"] = {"losses": torch.as_tensor(self.losses)}
        storage.write(path, self.model, self._sampler, extras, self.summary)

    def _widths(self, level: float, calibrated: bool, points: int = 1) -> Widths:
        require_level(level)
        if calibrated and self._calibration:
            pointwise = self._calibration.pointwise_width(level)
            band = self._calibration.band_width(level, points)
            return Widths(pointwise, max(band, float(pointwise.max())))
        return Widths(torch.tensor([gaussian_width(level)], dtype=torch.float32), math.inf)

    def _cautions(
        self, data: Data, novelty: Float[Tensor, " functions"], level: float | None
    ) -> Iterator[Caution]:
        yield from cautions.of_inputs(novelty)
        yield from cautions.of_ranges(self.model, data, self._novelty)
        if not self.model.classes:
            yield from cautions.of_points(self.model, data)
            yield from cautions.of_band(self._calibration, data, level) if level else ()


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


def load(path: str | Path, *, device: str | torch.device = "cpu", **modules: Any) -> Posterior:
    """Open a model file. A model with the user's own modules needs them again, as in `branch=module`."""
    with storage.blaming(path):
        model, guide, extras, summary = storage.read(path, modules)
        posterior = Posterior(model, guide, Novelty(**extras["novelty"]), summary)
        posterior.losses, posterior.sample_stats = (
            extras["history"]["losses"].numpy(),
            extras.get("sample_stats", {}),
        )
        posterior._calibration = Calibration(**extras["calibration"]) if "calibration" in extras else None
        posterior.misfit = Misfit(**extras["misfit"]) if "misfit" in extras else None
        for name in _OPTIONAL.keys() & extras.keys():
            setattr(posterior, f"_{name}", _OPTIONAL[name](**extras[name]))
    return posterior.to(device)
