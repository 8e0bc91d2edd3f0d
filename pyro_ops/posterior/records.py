"""The posterior of a state-space model, which predicts by running through whole records."""

from dataclasses import fields, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.atomic import require_writable
from pyro_ops.data import Data
from pyro_ops.data.histories import Records, records
from pyro_ops.data.screening import screened
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, InputError, require_choice, require_count
from pyro_ops.guides import Draws, Guide
from pyro_ops.guides.dense import DenseGaussNewton
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.metrics import auroc
from pyro_ops.models import StateSpace, Surrogate
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.posterior import cautions, storage
from pyro_ops.posterior.calibration import Calibration, gaussian_width
from pyro_ops.posterior.limits import Limits
from pyro_ops.posterior.parts import MAX_DRAWS
from pyro_ops.posterior.posterior import Posterior, posterior_class
from pyro_ops.posterior.prediction import MeanPrediction, Prediction
from pyro_ops.posterior.records_doubts import doubts_of_run
from pyro_ops.posterior.records_errors import REDUCTIONS, FreeRunErrors, reductions_of
from pyro_ops.posterior.records_export import arviz_groups, export_step
from pyro_ops.posterior.records_intervals import Intervals
from pyro_ops.statespace.free_run import FreeRun, Moments, Visited
from pyro_ops.statespace.held_out import warm_up_for
from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.sampled_run import SampledRun


def _reference(guide: Guide) -> Float[Tensor, " weights"]:
    """The weights whose states novelty is measured in. The mean of draws need not be a good model."""
    return guide.loc if isinstance(guide, DenseGaussNewton) else guide.draw(1)[WEIGHTS][0]


class RecordsPosterior(Posterior):
    """`predict` and `evaluate` take `warm_up`. Whatever needs a design space or points is refused."""

    model: StateSpace
    errors: FreeRunErrors
    visited: Visited

    @classmethod
    def of(
        cls, model: Surrogate, guide: Guide, errors: FreeRunErrors, visited: Visited
    ) -> "RecordsPosterior":
        posterior = cls(model, guide, None, {"guide": "gauss-newton", "draws": 256})  # type: ignore[arg-type]
        posterior.errors, posterior.visited = errors, visited
        return posterior

    @classmethod
    def _unfitted(cls, model: Any, guide: Guide, summary: dict[str, Any], data: Data) -> "RecordsPosterior":
        assert isinstance(data, Records)
        if not isinstance(guide, DenseGaussNewton | Draws):
            guide = Draws.holding(model, guide.draw(summary["draws"], torch.Generator().manual_seed(0)))
        weights, records = _reference(guide), model.standard(data)
        run = model.network(weights).run(records.inputs, model.starting_states(weights, data).state)
        level = guide.centre()[LEVEL][0].double().exp().cpu().numpy()
        errors = FreeRunErrors(Noise.of(run.outputs - records.outputs)._replace(level=level))
        posterior = cls.of(model, guide, errors, Visited.of(run, ~data.padding.T.cpu().numpy()))
        posterior.summary, posterior.data = summary, data
        return posterior

    @classmethod
    def from_sections(
        cls, model: Surrogate, guide: Guide, sections: storage.Sections, summary: dict[str, Any]
    ) -> "RecordsPosterior":
        noise, visited, own = (
            {name: tensor.numpy() for name, tensor in sections[section].items()}
            for section in ("noise", "visited", "free_run")
        )
        calibration = Calibration(**sections["calibration"]) if "calibration" in sections else None
        errors = FreeRunErrors(
            Noise(**noise), calibration, bool(own["whole_records"]), own.get("peak_factors")
        )
        posterior = cls.of(model, guide, errors, Visited(**visited))
        posterior.summary = summary
        return posterior

    @plain_torch()
    def save(self, path: str | Path) -> None:
        errors, calibration = self.errors, self.errors.calibration
        parts = {
            "noise": errors.noise._asdict(),
            "visited": self.visited._asdict(),
            "free_run": {"whole_records": errors.whole_records, "peak_factors": errors.peak_factors},
            "calibration": {f.name: getattr(calibration, f.name) for f in fields(Calibration) if calibration},
            "history": {"losses": self.losses},
            "sample_stats": self.sample_stats,
        }
        sections = {
            section: {name: torch.as_tensor(value) for name, value in own.items() if value is not None}
            for section, own in parts.items()
        }
        storage.write(path, self.model, self.predictors.guide, sections, self.summary)

    def free_run(self, data: Records, warm_up: int, bar: Any = None) -> FreeRun:
        """Of conformed records."""
        if not isinstance(warm_up, Integral) or not 0 <= warm_up <= data.points:
            raise InputError(
                f"--warm-up takes 0 to {data.points} samples, the records' length, not {warm_up!r}"
            )
        if warm_up and data.values is None:
            raise InputError("--warm-up sets the state from the first outputs; name them with --outputs")
        model, guide = self.model, self.predictors.guide
        network, standard = model.network(_reference(guide)), model.standard(data)
        if warm_up and not (seen := standard.seen[:warm_up].any((0, 2))).all():
            raise InputError(
                f"record {seen.argmin()} has no output in its first {warm_up} samples; raise --warm-up"
            )
        rest = self.visited, standard, partial(model.start, warm_up=warm_up)
        advance = (lambda samples: None) if bar is None else bar.update
        if isinstance(guide, DenseGaussNewton):
            return FreeRun(network, guide.root.cpu().numpy(), *rest, advance)
        drawn = guide.get_buffer(WEIGHTS).double().cpu().numpy()
        return SampledRun(network, np.eye(drawn.shape[1]), *rest, advance, draws=drawn)

    def moments(self, data: Records, warm_up: int, progress: bool, spread: bool = True) -> Moments:
        hidden = not progress
        with tqdm(
            desc="predicting", total=len(data) * data.points, disable=hidden, delay=2, leave=False
        ) as bar:
            moments = self.free_run(data, warm_up, bar).moments(spread)
        for field in moments:
            field[data.padding.T.cpu().numpy()] = np.nan
        return moments

    def _records(self, inputs: Any, times: Any = None) -> Records:
        if not isinstance(inputs, Data):
            return self.model.placed(records(inputs, times=times))
        return self.model.placed(inputs if times is None else inputs.at(times))

    @property
    def intervals(self) -> Intervals:
        return Intervals(self.model, self.errors)

    def _warn(self, data: Records, moments: Moments, warm_up: int) -> None:
        for caution in doubts_of_run(self.model, self.errors.noise, data, moments, warm_up):
            caution.warn()
        self._repeat_cautions(cautions.OF_READING_OR_SCREENING)

    @plain_torch()
    def predict(
        self,
        inputs: Any,
        coords: Any = None,
        *,
        warm_up: int = 0,
        level: float = 0.95,
        draws: int | None = None,
        samples: int = 0,
        reduce: str | None = None,
        above: Limits | None = None,
        mean_only: bool = False,
        residuals: bool = False,
        calibrated: bool = True,
        seed: int = 0,
        progress: bool = False,
    ) -> Any:
        """The free run of `records`, or of an array of inputs with any times as `coords`.

        The first `warm_up` outputs set the state. Without them each record starts from rest. Every field is
        `(records, times[, channels])`, and `novelty` is `(records, times)`. `reduce` also takes "absmax", and
        is all that uses `draws`. The other arguments are as for any `Posterior`.
        """
        require_count(MAX_DRAWS, draws=draws, samples=samples or None)
        if reduce is not None:
            require_choice(REDUCTIONS, reduce=reduce)
        if residuals:
            raise InputError("a state-space model has no residuals; leave that out")
        if above is not None and reduce is None:
            raise InputError("above needs a value to compare; add --reduce absmax, max, min or mean")
        if mean_only and (samples or reduce):
            raise InputError("--samples and --reduce need the weights' draws; leave out --mean-only")
        data, (shift, scale) = self._records(inputs, coords), self.intervals.units()
        factor, width, band = self.errors.widths(level, calibrated, data.points)
        moments = self.moments(data, warm_up, progress, spread=not (mean_only or reduce))
        self._warn(data, moments, warm_up)
        mean, novelty = (shift + scale * moments.mean).swapaxes(0, 1), moments.novelty.T.copy()
        if mean_only:
            return MeanPrediction(self.intervals.laid_out(mean), novelty)
        if reduce:
            draws = max(draws or self.summary["draws"], samples, 16)
            place, peaks = REDUCTIONS.index(reduce), self.errors.peak_factors
            drawn = self.reductions(data, moments.mean, warm_up, draws, seed)[place]
            factor = factor if peaks is None or not calibrated else peaks[place]
            mean, total = drawn[1].mean(0), drawn[1].var(0, ddof=1)
            epistemic = np.minimum(drawn[0].var(0, ddof=1), total)
            width = band = gaussian_width(level)
            spread = self.intervals.spread(
                mean, factor**2 * epistemic, factor**2 * (total - epistemic), width, band
            )
            kept = self.intervals.laid_out(mean + factor * (drawn[1, :samples] - mean)) if samples else None
            return self.intervals.exceedance(
                Prediction(**spread, novelty=np.nanmax(novelty, 1), samples=kept), above
            )
        spread = self.intervals.fields(moments, level, calibrated)
        if not samples:
            return Prediction(**spread, novelty=novelty)
        drawn, run = np.empty((samples, *mean.shape)), self.free_run(data, warm_up)
        with np.errstate(all="ignore"):
            for times, some, moved in run.deviations(run.directions(samples, np.random.default_rng(seed))):
                drawn[:, some, times] = mean[some, times] + factor * scale * moved.transpose(3, 1, 0, 2)
        return Prediction(**spread, novelty=novelty, samples=self.intervals.laid_out(drawn))

    def reductions(
        self,
        data: Records,
        mean: np.ndarray,
        warm_up: int,
        draws: int,
        seed: int = 0,
        inside: Bool[np.ndarray, "times records"] | None = None,
    ) -> Float[np.ndarray, "reductions 2 draws records outputs"]:
        """Uncalibrated draws in the user's units, without the noise and with it, over the times `inside`."""
        inside = ~data.padding.T.cpu().numpy() if inside is None else inside
        extremes = self.free_run(data, warm_up).extremes(mean, self.errors.noise, inside, draws, seed)
        shift, scale = self.intervals.units()
        return reductions_of(shift + scale * np.moveaxis(extremes, -1, 2))

    @plain_torch()
    def mean(self, inputs: Any, coords: Any = None) -> Any:
        """The run from rest, with no error bars and no warnings. It is not differentiable in `inputs`."""
        if isinstance(inputs, Tensor) and inputs.requires_grad:
            raise InputError("a state-space model has no gradient in its inputs; give inputs.detach()")
        shift, scale = self.intervals.units()
        run = self.moments(self._records(inputs, coords), 0, False, spread=False).mean
        mean = self.intervals.laid_out((shift + scale * run).swapaxes(0, 1))
        return torch.from_numpy(mean).to(inputs.device) if isinstance(inputs, Tensor) else mean

    def usual_warm_up(self, data: Records) -> int:
        """As in the fit: none if the training records all began alike."""
        return 0 if self.model.from_origin else warm_up_for(self.model.standard(data).outputs)

    @plain_torch()
    def calibrate(self, data: Data) -> None:
        """Set the intervals from records that have served nothing else. The band needs 19 of them."""
        data = self.model.placed(screened(self.model.observed(data), self.model.scaling.outputs))
        warm_up, truth = self.usual_warm_up(data), self.model.standard(data).outputs
        moments = self.moments(data, warm_up, False)
        truth[:warm_up] = np.nan
        if (np.isnan(moments.mean) & ~np.isnan(truth)).any() or np.isnan(truth).all():
            raise InputError("the run blows up on these records, or has no outputs to score; give others")
        blocks = np.where(np.isnan(truth).all(-1), -1, np.arange(len(data)))
        self.errors = replace(
            self.errors.calibrated(moments.mean - truth, moments, blocks, True), peak_factors=None
        )
        self.summary["conformal_factor"] = self.errors.factors(self.model.signature.channel_names)

    @plain_torch()
    def evaluate(
        self,
        data: Data,
        *,
        warm_up: int | None = None,
        level: float = 0.95,
        draws: int | None = None,
        shifted: Data | None = None,
        progress: bool = False,
    ) -> dict[str, Any]:
        """Score the free run after `warm_up` samples. Left out, that is as many as the fit used."""
        given = self.model.observed(data)
        usable = self.model.placed(screened(given, self.model.scaling.outputs))
        warm_up = self.usual_warm_up(usable) if warm_up is None else warm_up
        if isinstance(warm_up, Integral) and warm_up >= usable.points:
            raise InputError(
                f"--warm-up {warm_up} leaves none of the {usable.points} samples to score; lower it"
            )
        moments = self.moments(usable, warm_up, progress)
        self._warn(usable, moments, warm_up)
        result = self.intervals.scores(self.model.standard(usable).outputs, moments, level, warm_up)
        result |= {"left_out": len(given) - len(usable)} if len(usable) < len(given) else {}
        if shifted is not None:
            other = self.moments(self.model.placed(shifted), 0, progress, spread=False).novelty
            result["novelty_auroc"] = auroc(np.nanmax(moments.novelty, 0), np.nanmax(other, 0))
        return result

    @plain_torch()
    def export(self, path: str | Path, coords: Any = None, *, draws: int | None = None) -> None:
        """Write one step of the mean as an ONNX file. docs/records.md lists its inputs and outputs."""
        if coords is not None or draws is not None:
            raise InputError(
                "a state-space model is exported as one step of its mean; leave out coords and draws"
            )
        if isinstance(self.predictors.guide, Draws):
            raise InputError("these draws have no one step to export; export a fit with the default guide")
        require_writable(path)
        self._repeat_cautions(cautions.OF_READING_OR_SCREENING)
        export_step(self.model, self.predictors.guide.centre()[WEIGHTS][0], path)
        Caution("mean-only", "the export is one step of the mean", "it has no std; predict gives that").warn()

    @plain_torch()
    def to_arviz(self, data: Data | None = None, *, draws: int | None = None, pointwise: bool = False) -> Any:
        """Draws of the weights and of their runs. Samples are dependent, so it has no log likelihood."""
        from pyro_ops.arviz_versions import container  # importing ArviZ takes seconds

        require_count(MAX_DRAWS, draws=draws)
        if pointwise or (data := self.data if data is None else data) is None:
            raise InputError("give to_arviz the records to predict, and leave out pointwise")
        data = self.model.placed(data)
        run = self.free_run(data, 0 if data.values is None else self.usual_warm_up(data))
        chains, guide = self.chains or 1, self.predictors.guide
        length = guide.draws // chains if isinstance(guide, Draws) else None
        draws = min(draws or length or self.summary["draws"], length or MAX_DRAWS)
        return container(
            arviz_groups(self.model, data, run, self.errors.noise, chains, draws, self.sample_stats)
        )

    def predictor(self, *_: Any, **__: Any) -> NoReturn:
        """All that asks about points or a design space starts here, so this is where it is refused."""
        raise InputError(
            "this is not available for a state-space model, which runs through whole records;"
            " for a peak and its chance of exceeding a limit, predict with --reduce absmax --above X"
        )

    _require_regression = predictor  # which each decision calls first


@posterior_class.register
def _of_records(model: StateSpace) -> type[Posterior]:
    return RecordsPosterior
