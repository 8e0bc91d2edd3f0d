"""What each rule that sets a network's error bars is worth: the trust benchmark without it."""

import argparse
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache
from itertools import product
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from record import record
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from tqdm.auto import tqdm
from trust_networks import assessed, command_line, fitted, pooled, scores, trained_once, warned
from trust_operators import KINDS, study_of

import pyro_ops
from pyro_ops.decisions.reductions import REDUCTIONS
from pyro_ops.fitting import classifier

METHOD = """The benchmark's studies, with one rule taken out and the same trained weights, on the kinds where
the rule acts. They are drawn from the development seed, so that deleting a rule tunes nothing to the reported
one. The score is the mean interval score of the 95% interval (Gneiting and Raftery 2007), which is proper.
The table gives its geometric mean over the studies without the rule, over that with it: above 1, the rule
helps. "Most harm" is the largest such ratio on any one test. Each other cell is "with → without". The factor
on the noise is tried with a point guide. A reduction's rule is scored on the maximum, minimum and mean of
each function. A deleted rule was measured at a commit that still had it."""
CLASSIFIERS = """Negative log-likelihood on new examples, of the default classifier after 300 steps on a third
of the examples: scikit-learn's 8 × 8 digits as vectors, its breast cancer set, and 1,800 from its
`make_classification`. The narrowing of the prior was designed on another split of the digits."""


class Rule(NamedTuple):
    kinds: tuple[str, ...]
    targets: str = ""  # what is replaced, within pyro_ops
    replacement: object = lambda state: state
    options: tuple = ()  # of `fit`, with the rule and without it
    instead: tuple = ()  # options that take the rule out
    acts_in: str = "fit"  # or in "predict" or "reduce", which need no second fit


EXACT, FITTED = ("linear", "Poisson, single precision"), ("nonlinear", "scattered points")
FOURIER = ("FNO on a ring", "Darcy, log-normal")
ROLL_OUTS = tuple(kind for kind in KINDS if kind.startswith("roll-out"))
REDUCED = (*EXACT, "nonlinear", "noisy", "10 to 40 functions", "FNO on a ring")
RULES = {
    "nugget": Rule(
        ("noisy", "nonlinear", "FNO on a ring"),
        "fitting.noise.white_share",
        lambda model, data, errors: torch.zeros(errors.shape[-1]),
    ),
    "noise field": Rule(("noisy", *FITTED, *FOURIER), "fitting.noise.fit_noise_field"),
    "unlearned directions": Rule((*EXACT, *FITTED, "noisy"), "fitting.stages.drop_unlearned_inputs"),
    "evidence prior": Rule(
        (*EXACT, *FITTED, "FNO on a ring"), "guides.GaussNewton.suited_prior", lambda guide, *_: guide.prior
    ),
    "prior's margin": Rule((*EXACT, *FITTED, "FNO on a ring"), "fitting.alpha._MARGIN", 1.0),
    "inner layers' margin": Rule((*EXACT, *FITTED), "fitting.alpha._INNER_MARGIN", 1.0),
    "choice of α, in place of a factor at α = 1": Rule(
        (*EXACT, *FITTED, "FNO on a ring"), instead=(("alpha", 1.0),)
    ),
    "conformal factor": Rule((*EXACT, *FITTED, "noisy", "FNO on a ring"), "fitting.stages.calibrate"),
    "band's growth": Rule(
        ("scattered points", "finer points"), "posterior.calibration._growth", lambda _: None
    ),
    "factor on the posterior": Rule(("α given",), "fitting.stages.widen_posterior"),
    "variance for few functions": Rule(("under 10 functions",), "fitting.stages.allow_for_few"),
    "variance for few functions, of a small family": Rule(
        ("under 10 functions of a small family",), "fitting.stages.allow_for_few"
    ),
    "factor on the noise": Rule(("nonlinear",), "fitting.stages.widen_noise", options=(("guide", "point"),)),
    "factor on the noise, with no calibration": Rule(
        ("nonlinear",), "fitting.stages.widen_noise", options=(("guide", "point"), ("calibrate", False))
    ),
    "FNO's squaring": Rule((*FOURIER, *ROLL_OUTS), "fitting.grids.measure_typical_change"),
    "fitted power, in place of the square": Rule((*FOURIER, *ROLL_OUTS), "fitting.grids._NARROW_RANGE", 1e9),
    "fitted power, where runs have settled": Rule(ROLL_OUTS[-1:], "fitting.grids._NARROW_RANGE", 1e9),
    "interpolation error": Rule(
        ("finer points",),
        "FNO.interpolation_std DeepONet.interpolation_std",
        lambda *_: None,
        acts_in="predict",
    ),
    "roll-out's floor": Rule(
        ROLL_OUTS, "posterior.rollout.stats", mock.Mock(**{"t.ppf.return_value": 0}), acts_in="predict"
    ),
    "reduction's bias": Rule(REDUCED, "posterior.reduced._MIN_FOR_BIAS", np.inf, acts_in="reduce"),
    "reduction's Student interval": Rule(REDUCED, "posterior.reduced._MIN_IN_TAIL", 0, acts_in="reduce"),
}
Key = tuple[int, str, int]  # a study's seed, kind and number


def refitted(key: Key, options: tuple) -> pyro_ops.Posterior:
    study = _study_of(*key)
    return fitted(replace(study, options=study.options | dict(options)))


def scored(key: Key, posterior: pyro_ops.Posterior, reduce: bool) -> list[dict[str, dict]]:
    """The study's scores on each test or, with `reduce`, those of each reduction."""
    study = _study_of(*key)
    if not reduce:
        return [assessed(study, posterior)]
    results: list[dict] = [{} for _ in REDUCTIONS]
    for (how, result), (test, (inputs, truth)) in product(
        zip(REDUCTIONS, results, strict=True), study.tests.items()
    ):
        prediction = warned(posterior.predict, inputs, reduce=how)[0]
        values = getattr(truth.reshape(len(truth), -1), how)(1)
        result[test] = scores(prediction, values.reshape(prediction.mean.shape))
    return results


_study_of, _fitted_whole, _scored_whole = cache(study_of), cache(refitted), cache(scored)


def ablated(seed: int, name: str) -> dict:
    rule, whole, without = RULES[name], [], []
    studies = [(seed, kind, number) for kind in rule.kinds for number in range(KINDS[kind][1])]
    for key in studies:
        posterior = _fitted_whole(key, rule.options)
        whole += _scored_whole(key, posterior, rule.acts_in == "reduce")
        with ExitStack() as patches:
            for target in rule.targets.split():
                patches.enter_context(mock.patch(f"pyro_ops.{target}", rule.replacement))
            if rule.acts_in == "fit":
                posterior = refitted(key, rule.options + rule.instead)
            without += scored(key, posterior, rule.acts_in == "reduce")
    harm = 0.0
    row: dict = {"rule": name, "seed": seed, "studies": len(studies)}
    for label, tests in {"familiar": ("familiar",), "shifted": ("rougher", "larger")}.items():
        ratios = [
            other[test]["interval score"] / own[test]["interval score"]
            for own, other in zip(whole, without, strict=True)
            for test in tests
            if test in own and np.isfinite(own[test]["interval score"] + other[test]["interval score"])
        ]
        row[f"{label} score"] = float(np.exp(np.log(ratios).mean()))
        harm = max(harm, *ratios)
        for score in ("coverage", "width", "band")[: 3 if label == "familiar" else 2]:
            both = (pooled(results, tests, score) for results in (whole, without))
            row[f"{label} {score}"] = " → ".join("none" if own is None else f"{own:.2f}" for own in both)
    return row | {"most harm": harm}


def classifiers(seed: int) -> list[dict]:
    sets = {"digits": load_digits(return_X_y=True), "breast cancer": load_breast_cancer(return_X_y=True)}
    for flipped in (0.0, 0.2):
        sets[f"3 classes, {flipped:.0%} of labels random"] = make_classification(
            1800, 12, n_informative=6, n_classes=3, flip_y=flipped, random_state=seed
        )
    rows = []
    for name, (inputs, labels) in sets.items():
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
        data = pyro_ops.Data(inputs, outputs=labels)[order]
        train, test, row = data[: len(data) // 3], data[len(data) // 3 :], {"data": name}
        for label, patch in {
            "": nullcontext(),
            " at temperature 1": mock.patch.object(classifier, "best_temperature", return_value=1.0),
            " with no narrowing of the prior": mock.patch.object(classifier, "_MAX_NARROWINGS", 0),
        }.items():
            with patch:
                posterior = warned(pyro_ops.fit, pyro_ops.SDENet(train), train, steps=300, progress=False)[0]
            row.setdefault("temperature", posterior.summary["temperature"])
            row[f"NLL{label}"] = posterior.evaluate(test)["nll"]
        rows.append(row)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=[*RULES, "classifiers"])
    given = command_line(parser)
    with TemporaryDirectory() as folder, trained_once(given.cache or folder):
        for name in tqdm(given.rules, "rules"):
            if name == "classifiers":
                record("28-trust-classifiers", "A classifier's rules", CLASSIFIERS, classifiers(given.seed))
            elif name not in RULES:
                print(f"{name!r} is no rule of this commit; the results name the last one that had it")
            else:
                record(
                    "27-trust-ablations",
                    "Each rule, taken out",
                    METHOD,
                    [ablated(given.seed, name)],
                    ("rule",),
                )
