"""The trust benchmark for networks: do the error bars hold on operator problems drawn at random?"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from record import record
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from tqdm.auto import tqdm
from trust_operators import KINDS, ROLLED_OUT, TESTED, TESTED_RUNS, Pair, Study, study_of

import pyro_ops
from pyro_ops.training.checkpoint import fingerprint
from pyro_ops.training.loop import Trainer

FAILS_BELOW, MISSED_BELOW = 0.8, 0.7
# Warnings that tell the user that the intervals themselves may not hold.
EXPLAINING = {
    "few-functions",
    "few-independent",
    "no-better-than-mean",
    "time-series",
    "novel-inputs",
    "blow-up",
}
_GP_FUNCTIONS, _GP_COMPONENTS = 250, 24

METHOD = f"""Operator problems drawn at random by `experiments/trust_operators.py`, from seed {{seed}}; the
library was developed on seed 0. Fits are short: 200 to 600 steps of the default DeepONet, or of an FNO of
width 12 and depth 3 (1,500 for a small family, and 2,000 where runs have settled).
Each is scored on {TESTED} new functions, or on
{TESTED_RUNS} roll-outs of {ROLLED_OUT} steps. Windows are scored on another record, and nearly equal
functions on independent ones. Coverage is of the 95% interval, and "band" the share of functions wholly
inside the 95% band, where that is finite; both are means over the studies. Width is the median `std` over the
median absolute error, 1.48 for a calibrated Gaussian, and error is the root-mean-square error over the
outputs' variation; both are medians over the studies. A silent failure is a study covered under {FAILS_BELOW}
with no warning that says why. "Flagged" is the share of the functions with novelty above 1. GP is
scikit-learn's Gaussian process between {_GP_COMPONENTS} principal components of each side, on up to
{_GP_FUNCTIONS} whole functions; in a roll-out it is fed its own mean, and its variances add up.
Its components share one kernel, and the weak ones make that mostly noise. So on most kinds it predicts
little more than the mean (an error near 1), and is a weak peer."""
SHIFTED = f"""The same fits, on inputs that are rougher (0.4 of the length scale, twice the terms or the
bandwidth, or a slower spectral decay) and on inputs that are twice as large (1.5 times for a roll-out).
"Missed silently" is the share of those functions that are covered under {MISSED_BELOW} and not flagged."""


@contextmanager
def trained_once(folder: str | None) -> Iterator[None]:
    """Keep each network's trained weights in `folder`, so that only its error bars are computed again."""
    train = Trainer.train

    def cached(trainer: Trainer, seconds: float | None = None) -> np.ndarray:
        size = sum(parameter.numel() for parameter in trainer.parameters)
        path = Path(folder) / f"{trainer.name}-{fingerprint(trainer.data)}-{trainer.schedule.steps}-{size}.pt"
        if not path.exists():
            losses = torch.as_tensor(train(trainer, seconds))
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(([parameter.data for parameter in trainer.parameters], losses), path)
        values, losses = torch.load(path)
        for parameter, value in zip(trainer.parameters, values, strict=True):
            parameter.data.copy_(value)
        return losses.numpy()

    with mock.patch.object(Trainer, "train", cached if folder else train):
        yield


def warned(job: Callable, *arguments, **options) -> tuple[object, set[str]]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = job(*arguments, **options)
    return result, {own.message.kind for own in caught if own.category is pyro_ops.ReliabilityWarning}


def line_of(study: Study) -> np.ndarray:
    return np.linspace(0, 1, study.train[1].shape[1])[:, None]


def fitted(study: Study) -> pyro_ops.Posterior:
    inputs, outputs = study.train
    if study.stepping:
        data = pyro_ops.transitions(np.concatenate([inputs[:, None], outputs], 1))
    elif study.observed is not None:
        observed = outputs[np.arange(len(outputs))[:, None], study.observed]
        data = pyro_ops.Data(inputs, line_of(study)[study.observed], observed)
    else:
        data = pyro_ops.Data(inputs, outputs=outputs)
    return warned(pyro_ops.fit, study.model(data), data, progress=False, **study.options)[0]


def gaussian_process(study: Study) -> Callable[[Pair], SimpleNamespace]:
    inputs, outputs = study.train
    if study.stepping:
        inputs = np.concatenate([inputs[:, None], outputs[:, :-1]], 1)
        inputs, outputs = (frames.reshape(-1, frames.shape[-1]) for frames in (inputs, outputs))
    every = -(-len(inputs) // _GP_FUNCTIONS)
    inputs, outputs = (
        rows[::every].reshape(len(rows[::every]), -1).astype(float) for rows in (inputs, outputs)
    )
    reader, writer = (
        PCA(min(_GP_COMPONENTS, len(rows) - 1), random_state=0).fit(rows) for rows in (inputs, outputs)
    )
    scale, coefficients = reader.explained_variance_.sum() ** 0.5, writer.transform(outputs)
    kernel = ConstantKernel() * RBF() + WhiteKernel(1e-3, (1e-10, 1))
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    warned(process.fit, reader.transform(inputs) / scale, coefficients)
    truncation = np.square(outputs - writer.inverse_transform(coefficients)).mean(0)

    def predict(pair: Pair) -> SimpleNamespace:
        means, variances = [pair[0].reshape(len(pair[0]), -1)], [0.0]
        for _ in range(pair[1].shape[1] if study.stepping else 1):
            mean, std = warned(process.predict, reader.transform(means[-1]) / scale, return_std=True)[0]
            mean, std = (own.reshape(len(own), -1) for own in (mean, std))  # a lone component has no axis
            means.append(writer.inverse_transform(mean))
            variances.append(variances[-1] + std**2 @ writer.components_**2 + truncation)
        mean, variance = (np.stack(own[1:], 1).reshape(pair[1].shape) for own in (means, variances))
        std = variance**0.5
        return SimpleNamespace(mean=mean, std=std, lower=mean - 1.96 * std, upper=mean + 1.96 * std)

    return predict


def scores(prediction, truth: np.ndarray) -> dict:
    errors = abs(prediction.mean - truth.astype(float))
    outside = np.maximum(prediction.lower - truth, truth - prediction.upper).clip(0)
    each = (outside == 0).reshape(len(truth), -1).mean(1)
    found = {
        "coverage": each.mean(),
        "width": np.median(prediction.std) / np.median(errors),
        "error": np.sqrt(np.square(errors).mean() / truth.var(0).mean()),
        # Gneiting and Raftery's proper score for a 95% interval.
        "interval score": (prediction.upper - prediction.lower + 40 * outside).mean(),
    }
    if hasattr(prediction, "novelty"):
        flagged = prediction.novelty > 1
        found |= {"flagged": flagged.mean(), "missed silently": ((each < MISSED_BELOW) & ~flagged).mean()}
        inside = (prediction.band_lower <= truth) & (truth <= prediction.band_upper)
        whole = inside.all(-1) if hasattr(prediction, "horizon") else inside.reshape(len(truth), -1).all(1)
        found["band"] = whole.mean() if np.isfinite(prediction.band_upper).all() else np.nan
    return {name: float(value) for name, value in found.items()}


def assessed(study: Study, posterior: pyro_ops.Posterior) -> dict[str, dict]:
    """The scores on each of the study's tests."""
    results, cautions = {}, {kind for kind, *_ in posterior.summary["cautions"]}
    for name, (inputs, truth) in study.tests.items():
        if study.stepping:
            prediction, kinds = warned(posterior.rollout, inputs, truth.shape[1])
        else:
            coords = None if study.observed is None else line_of(study)
            prediction, kinds = warned(posterior.predict, inputs, coords)
        own = results[name] = scores(prediction, truth)
        own["warned"] = float(bool((cautions | kinds) & EXPLAINING))
        own["silent failures"] = float(own["coverage"] < FAILS_BELOW and not own["warned"])
    return results


def pooled(results: list[dict[str, dict]], tests: tuple[str, ...], name: str) -> float | None:
    values = [own[test][name] for own in results for test in tests if test in own]
    values = [value for value in values if not np.isnan(value)]
    return float((np.median if name in ("width", "error") else np.mean)(values)) if values else None


def rows(kind: str, ours: list[dict], peer: list[dict]) -> tuple[dict, dict]:
    """For the table of familiar inputs, and for that of shifted ones."""
    familiar, both = ("familiar",), ("rougher", "larger")
    first = {"kind": kind, "studies": len(ours)}
    for name in ("coverage", "band", "width", "error", "silent failures", "warned", "flagged"):
        first[name] = pooled(ours, familiar, name)
    first |= {f"GP {name}": pooled(peer, familiar, name) for name in ("coverage", "width", "error")}
    second = {"kind": kind}
    for test in both:
        second |= {f"{test} {name}": pooled(ours, (test,), name) for name in ("coverage", "width", "flagged")}
    second |= {name: pooled(ours, both, name) for name in ("missed silently", "silent failures", "error")}
    return first, second | {f"GP {name}": pooled(peer, both, name) for name in ("coverage", "width", "error")}


def run(seed: int, cache: str | None = None) -> list[dict]:
    """Fit and score every study, and record both tables. Returns their last rows, which pool all kinds."""
    results: dict[str, tuple[list, list]] = {kind: ([], []) for kind in (*KINDS, "all")}
    studies = [(kind, number) for kind, (_, count) in KINDS.items() for number in range(count)]
    for kind, number in tqdm(studies, "networks"):
        study = study_of(seed, kind, number)
        with trained_once(cache):
            found = assessed(study, fitted(study))
        predict = gaussian_process(study)
        theirs = {name: scores(predict(pair), pair[1]) for name, pair in study.tests.items()}
        for ours, peer in (results[kind], results["all"]):
            ours.append(found)
            peer.append(theirs)
    familiar, shifted = zip(*(rows(kind, *own) for kind, own in results.items()), strict=True)
    record("25-trust-networks", "Familiar inputs", METHOD.format(seed=seed), list(familiar))
    record("26-trust-networks-shifted", "Shifted inputs", SHIFTED, list(shifted))
    return [familiar[-1], shifted[-1]]


def command_line(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """The cache changes no result, so the environment names it, and it stays out of the recorded command."""
    parser.add_argument("--seed", type=int, default=1)
    parser.epilog = "Set TRUST_CACHE to a folder in which to keep the trained weights between runs."
    return parser.parse_args(namespace=argparse.Namespace(cache=os.environ.get("TRUST_CACHE")))


if __name__ == "__main__":
    given = command_line(argparse.ArgumentParser(description=__doc__))
    print(*run(given.seed, given.cache), sep="\n")
