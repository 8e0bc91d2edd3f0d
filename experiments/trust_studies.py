"""The trust benchmark's design studies: random responses on the designs that engineers draw."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from joblib import Memory
from matplotlib.figure import Figure
from record import COMMIT, RESULTS, record
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from tqdm import trange
from trust_designs import DESIGNS
from trust_responses import RESPONSES, Study, study

import pyro_ops
from pyro_ops.fitting import design, folds, kernel_study, remainder
from pyro_ops.networks import kernel_posterior, levels

STUDIES, ABLATED = 330, 132
POOR, READOUT_STEPS, RUNS_AN_INPUT = 0.8, 150, 10
# The warnings that say why an interval may not hold anywhere. Novelty excuses only the inputs that it flags.
REASONS = {*folds.DESIGN_CAUTIONS, "few-functions", "no-better-than-mean"}
NOTICES = {"failed-runs", "infinite-band"}  # which do not concern the intervals
METHOD = f"""{STUDIES} studies drawn with seed {{seed}}; development used seed 0 alone
(`experiments/trust_designs.py` and `trust_responses.py`). They have 8 to 500 runs of 1 to 8 inputs, and a
quarter have fields of 10 to 60 points. Each is fitted by `fit(model_for(data), data,
steps={READOUT_STEPS})`, so a field's read-out is trained briefly, and is asked at 300 random points within
the ranges that were run.
Coverage is of the 95% interval, as a mean over studies. Width is the median standard deviation over the
median absolute error, which is 1.5 for a calibrated Gaussian. Error is the RMSE over the answers' variation.
Both are medians over studies. A failure covers under {POOR}. It is silent if `fit` gave no warning about the
design, the number of runs or the fit, and the questions that novelty does not flag are covered under {POOR}
too. "Warned" counts every warning but the notices of failed runs and of an infinite band. Enough runs are
{RUNS_AN_INPUT} an input. "Peak" is the coverage of `reduce="max"`. The Gaussian process is scikit-learn's
Matérn-5/2 with a length scale for each input, on a field's first 6 principal components. It never warns."""
ABLATION = f"""The first {ABLATED} of those studies, fitted without the read-out, with each rule / without it.
A row has only the studies that its rule bears on. "Claimed" is the cross-validated RMSE over the true one.
"By samples" is how often `samples` cover a field's noise-free peak. The score is Gneiting and Raftery's
interval score without the rule over that with it, as a geometric mean. Below 1, the rule costs a typical
study more in width than it saves in misses."""


def gaussian_process(case: Study) -> tuple[np.ndarray, np.ndarray]:
    ran = np.isfinite(case.outputs).all(1)
    inputs, outputs = case.inputs[ran], case.outputs[ran]
    inputs, new = ((x - inputs.mean(0)) / inputs.std(0).clip(1e-12) for x in (inputs, case.questions))
    matern = kernels.Matern(np.ones(inputs.shape[1]), (1e-2, 1e3), nu=2.5)
    process = GaussianProcessRegressor(
        kernels.ConstantKernel() * matern + kernels.WhiteKernel(1e-4, (1e-10, 1)), normalize_y=True
    )
    pca = PCA(min(6, len(outputs) - 1, outputs.shape[1]), svd_solver="full").fit(outputs)
    with warnings.catch_warnings(action="ignore"):
        modes = [process.fit(inputs, mode).predict(new, return_std=True) for mode in pca.transform(outputs).T]
    means, stds = np.transpose(modes, (1, 2, 0))
    dropped = (outputs - pca.inverse_transform(pca.transform(outputs))).var(0)
    return pca.inverse_transform(means), np.sqrt(stds**2 @ pca.components_**2 + dropped)


def scores(truth: np.ndarray, mean, std, lower, upper) -> dict[str, float]:
    mean, std, lower, upper = (np.reshape(part, truth.shape) for part in (mean, std, lower, upper))
    outside = np.maximum(lower - truth, truth - upper).clip(0)
    return {
        "coverage": (outside == 0).mean(),
        "width": np.median(std) / np.median(np.abs(mean - truth)).clip(1e-30),
        "error": np.sqrt(np.square(mean - truth).mean() / truth.var(0).mean()),
        "score": (upper - lower + 40 * outside).mean(),
    }


def ours(case: Study, readout: bool = True) -> dict[str, float]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = pyro_ops.Data(case.inputs, case.coords, case.outputs.squeeze())
        began = time.process_time()
        model = (
            pyro_ops.model_for(data, quiet=True) if readout else pyro_ops.KernelDeepONet(data, readout=False)
        )
        posterior = pyro_ops.fit(model, data, steps=READOUT_STEPS, progress=False)
        seconds, found = time.process_time() - began, posterior.predict(case.questions)
    kinds = {getattr(own.message, "kind", None) for own in caught} - {None}
    result = scores(case.answers, found.mean, found.std, found.lower, found.upper)
    lower, upper = (limit.reshape(case.answers.shape) for limit in (found.lower, found.upper))
    unflagged = ((lower <= case.answers) & (case.answers <= upper))[found.novelty <= 1]
    excused = bool(kinds & REASONS) or not unflagged.size or unflagged.mean() >= POOR
    result |= {"failures": result["coverage"] < POOR, "silent": result["coverage"] < POOR and not excused}
    claimed = next(iter(posterior.summary["cross_validation"]["channels"].values()))["rmse"]
    result |= {"peak": np.nan, "by samples": np.nan}
    result["claimed"] = claimed / result["error"] / case.answers.var(0).mean() ** 0.5
    with warnings.catch_warnings(action="ignore"):
        if case.coords is not None and readout:
            peak, truth = posterior.predict(case.questions, reduce="max"), case.answers.max(1)
            result["peak"] = ((peak.lower.ravel() <= truth) & (truth <= peak.upper.ravel())).mean()
        elif case.coords is not None:
            peaks = posterior.predict(case.questions, samples=100).samples.max(2)
            low, high = np.quantile(peaks, [0.025, 0.975], 0, method="weibull")
            result["by samples"] = ((low <= case.peaks) & (case.peaks <= high)).mean()
    return result | {"warned": bool(kinds - NOTICES), "kinds": kinds, "seconds": seconds}


@contextmanager
def inferring_once(known: dict) -> Iterator[None]:
    """Keep what is inferred of the hyperparameters, which is most of a fit and which no rule changes."""

    def kept(function: Callable) -> Callable:
        def call(targets, *rest):
            key = (function.__name__, targets.coefficients.numpy().tobytes(), *map(type, rest), str(rest[:1]))
            if key not in known:
                known[key] = function(targets, *rest)
            return known[key]

        return call

    with (
        mock.patch.object(kernel_study, "_sample", kept(kernel_study._sample)),
        mock.patch.object(kernel_posterior, "most_probable", kept(kernel_posterior.most_probable)),
    ):
        yield


def _without_floor(part: str) -> AbstractContextManager:
    measure = levels.Sizes.of
    return mock.patch.object(
        levels.Sizes, "of", lambda *given: (own := measure(*given))._replace(**{part: 0 * getattr(own, part)})
    )


@contextmanager
def _patched(*changes: tuple[object, str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(mock.patch.object(*change))
        yield


_GRIDS = ("factorial", "fractional", "composite", "sweeps", "one at a time")
# Each rule, the studies that it bears on, and how it is taken out.
RULES: dict[str, tuple[Callable[[Study], bool], Callable[[], AbstractContextManager]]] = {
    "Averaging over the hyperparameters": (
        lambda _: True,
        lambda: _patched((kernel_study, "_sample", lambda _, mode, __: mode[None].float())),
    ),
    "The floor between levels": (
        lambda case: case.design in _GRIDS,
        lambda: _without_floor("between_levels"),
    ),
    "The floor for interactions": (
        lambda case: case.design == "one at a time",
        lambda: _without_floor("interactions"),
    ),
    "Holding out whole levels": (
        lambda case: case.design in ("factorial", "sweeps"),
        lambda: _patched((folds.Design, "_inner_levels", lambda _: [])),
    ),
    "Tuning again without each fold": (
        lambda _: True,
        lambda: _patched(
            (kernel_study, "retuned", lambda own, mode, *_: kernel_posterior.hyperparameters(mode, own.plain))
        ),
    ),
    "Widening by cross-validation": (
        lambda _: True,
        lambda: _patched(
            (remainder, "covering_factor", lambda errors, *_: torch.zeros(errors.shape[-1]).double()),
            (pyro_ops.Posterior, "calibrate_on_scores", lambda *_, **__: None),
        ),
    ),
    "Never narrowing by cross-validation": (
        lambda _: True,
        lambda: _patched((kernel_study.Study, "least_factor", torch.zeros(1).double())),
    ),
    "Trusting the posterior at 8 or 9 runs": (
        lambda case: np.isfinite(case.outputs[:, 0]).sum() in (8, 9),
        lambda: _patched((design, "_RUNS_FOR_THE_POSTERIOR", 10)),
    ),
    "A field's focus": (
        lambda case: case.coords is not None,
        lambda: _patched((remainder, "_FOCUSES", (0.0,))),
    ),
    "Covering a field's peaks too": (
        lambda case: case.coords is not None,
        lambda: _patched((remainder, "_MAX_FOR_PEAKS", 1.0)),
    ),
}


def ablated(case: Study) -> Iterator[dict]:
    whole = ours(case, readout=False)
    for rule, (applies, removed) in RULES.items():
        if applies(case):
            with removed():
                without = ours(case, readout=False)
            yield {"rule": rule} | whole | {f"{name} without": value for name, value in without.items()}


def summary(name: str, some: pd.DataFrame) -> dict:
    row = {"studies": name, "count": len(some), "coverage": some.coverage.mean()}
    row |= {column: some[column].median() for column in ("width", "error")}
    row |= {column: some[column].mean() for column in ("failures", "silent", "warned")}
    row |= {"peak": some.peak.mean() if some.peak.notna().any() else None}
    row |= {"GP coverage": some["GP coverage"].mean(), "GP width": some["GP width"].median()}
    row |= {"GP error": some["GP error"].median(), "GP silent": (some["GP coverage"] < POOR).mean()}
    return row | {"CPU seconds": some.seconds.median()}


def summaries(table: pd.DataFrame) -> list[dict]:
    groups = {"all": table} | {name: table[table.design == name] for name in DESIGNS}
    groups["random, with enough runs"] = table[(table.design == "random") & table.enough]
    groups |= {f"{name} responses": table[table.response == name] for name in RESPONSES}
    groups |= {"scalars": table[~table.field], "fields": table[table.field]}
    return [summary(name, some) for name, some in groups.items() if len(some)]


def ablation(table: pd.DataFrame) -> list[dict]:
    rows = []
    for rule in filter(set(table.rule).__contains__, RULES):
        some = table[table.rule == rule]
        rows.append({"rule": rule, "studies": len(some)})
        averages = {"coverage": "mean", "failures": "sum", "width": "median", "claimed": "median"}
        for column, how in (averages | {"by samples": "mean"}).items():
            both = (some[name].agg(how) for name in (column, f"{column} without"))
            rows[-1][column] = " / ".join(f"{value:.3g}" for value in both) * bool(some[column].notna().any())
        rows[-1]["score"] = np.exp(np.log(some["score without"] / some.score).mean())
    return rows


def draw(table: pd.DataFrame) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    heights = table.design.map([*DESIGNS].index) + np.random.default_rng(0).uniform(-0.25, 0.25, len(table))
    sides = [("pyro_ops", table.coverage, table.silent)]
    sides.append(("scikit-learn's Gaussian process", table["GP coverage"], table["GP coverage"] < POOR))
    for ax, (title, coverage, silent) in zip(figure.subplots(1, 2, sharey=True), sides, strict=True):
        warned = (coverage < POOR) & ~silent
        groups = {"holds": (coverage >= POOR, "C0"), "fails, with a warning": (warned, "C1")}
        for label, (chosen, colour) in (groups | {"fails silently": (silent, "C3")}).items():
            ax.scatter(coverage[chosen], heights[chosen], 12, colour, alpha=0.7, label=label)
        ax.axvline(0.95, color="grey", linewidth=0.8)
        ax.set(
            title=title,
            xlabel="coverage of the 95% interval",
            xlim=(-0.02, 1.02),
            ylim=(len(DESIGNS) - 0.5, -0.5),
        )
        ax.set_yticks(range(len(DESIGNS)), DESIGNS)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(RESULTS / "01-trust-studies.png", dpi=110)


def measured(seed: int, number: int) -> tuple[dict, list[dict]]:
    """One study's row, and those of its ablations."""
    case = study(seed, number)
    row = {"design": case.design, "response": case.response, "field": case.coords is not None}
    row["enough"] = np.isfinite(case.outputs[:, 0]).sum() >= RUNS_AN_INPUT * case.inputs.shape[1]
    with inferring_once({}):
        row, ablations = row | ours(case), [*ablated(case)] if number < ABLATED else []
    mean, std = gaussian_process(case)
    peer = scores(case.answers, mean, std, mean - 1.96 * std, mean + 1.96 * std)
    return row | {f"GP {name}": value for name, value in peer.items()}, ablations


def run(seed: int, cache: str | None = None) -> None:
    kept = Memory(cache and Path(cache) / COMMIT, verbose=0).cache(measured)
    rows, each = zip(*(kept(seed, number) for number in trange(STUDIES, desc="design studies")), strict=True)
    ablations = [row for own in each for row in own]
    draw(table := pd.DataFrame(rows))
    record("01-trust-studies", "Random design studies", METHOD.format(seed=seed), summaries(table))
    record("02-trust-kernel-rules", "The kernel model's rules", ABLATION, ablation(pd.DataFrame(ablations)))
