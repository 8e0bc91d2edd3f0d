"""What each rule that sets a network's error bars is worth: the trust benchmark without it."""

import argparse
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from record import record
from sklearn.datasets import load_digits, make_classification
from tqdm.auto import tqdm
from trust_networks import assessed, command_line, fitted, pooled, trained_once, warned
from trust_operators import KINDS, study_of

import pyro_ops

METHOD = """The same studies, with one rule taken out and the same trained weights, on the kinds where the
rule acts. The score is the mean interval score of the 95% interval (Gneiting and Raftery 2007), which is
proper. The table gives its geometric mean over the studies without the rule, over that with it: above 1, the
rule helps. Each other cell is "with → without". Rows of seed 0 are rules that have been deleted, and were
measured at a commit that still had them."""
TEMPERATURE = """Negative log-likelihood on new examples, of the default classifier after 300 steps on 600
examples: scikit-learn's 8 × 8 digits as vectors, and its `make_classification`."""


class Rule(NamedTuple):
    kinds: tuple[str, ...]
    targets: str = ""  # what is replaced, within pyro_ops
    replacement: object = lambda state: state
    options: tuple = ()  # of `fit`, with the rule and without it
    instead: tuple = ()  # options that take the rule out


EXACT, FITTED = ("linear", "Poisson, single precision"), ("nonlinear", "scattered points")
FOURIER = ("FNO on a ring", "Darcy, log-normal")
ROLL_OUTS = tuple(kind for kind in KINDS if kind.startswith("roll-out"))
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
    "choice of α": Rule((*EXACT, *FITTED, "FNO on a ring"), instead=(("alpha", 1.0),)),
    "conformal factor": Rule((*EXACT, *FITTED, "noisy", "FNO on a ring"), "fitting.stages.calibrate"),
    "band's growth": Rule(
        ("scattered points", "finer points"), "posterior.calibration._growth", lambda _: None
    ),
    "factor on the posterior": Rule(("α given",), "fitting.stages.widen_posterior"),
    "variance for few functions": Rule(("under 10 functions",), "fitting.stages.allow_for_few"),
    "factor on the noise": Rule(("nonlinear",), "fitting.stages.widen_noise", options=(("guide", "point"),)),
    "FNO's squaring": Rule((*FOURIER, *ROLL_OUTS), "fitting.grids.measure_typical_change"),
    "fitted power, in place of the square": Rule((*FOURIER, *ROLL_OUTS), "fitting.grids._NARROW_RANGE", 1e9),
    "interpolation error": Rule(
        ("finer points",), "FNO.interpolation_std DeepONet.interpolation_std", lambda *_: None
    ),
    "roll-out's floor": Rule(ROLL_OUTS, "posterior.rollout.stats", mock.Mock(**{"t.ppf.return_value": 0})),
}


def scored(seed: int, kind: str, number: int, options: tuple) -> dict[str, dict]:
    study = _study_of(seed, kind, number)
    return assessed(study, fitted(replace(study, options=study.options | dict(options))))


_study_of, _with_every_rule = cache(study_of), cache(scored)


def ablated(seed: int, name: str) -> dict:
    rule = RULES[name]
    studies = [(seed, kind, number) for kind in rule.kinds for number in range(KINDS[kind][1])]
    whole = [_with_every_rule(*study, rule.options) for study in studies]
    with ExitStack() as patches:
        for target in rule.targets.split():
            patches.enter_context(mock.patch(f"pyro_ops.{target}", rule.replacement))
        without = [scored(*study, rule.options + rule.instead) for study in studies]
    row: dict = {"rule": name, "seed": seed, "studies": len(studies)}
    for label, tests in {"familiar": ("familiar",), "shifted": ("rougher", "larger")}.items():
        ratios = [
            other[test]["interval score"] / own[test]["interval score"]
            for own, other in zip(whole, without, strict=True)
            for test in tests
            if test in own and np.isfinite(own[test]["interval score"] + other[test]["interval score"])
        ]
        row[f"{label} score"] = float(np.exp(np.log(ratios).mean()))
        for score in ("coverage", "width", "band")[: 3 if label == "familiar" else 2]:
            both = (pooled(results, tests, score) for results in (whole, without))
            row[f"{label} {score}"] = " → ".join("none" if own is None else f"{own:.2f}" for own in both)
    return row


def temperature(seed: int) -> list[dict]:
    sets = {"digits": load_digits(return_X_y=True)}
    for flipped in (0.0, 0.2):
        sets[f"3 classes, {flipped:.0%} of labels random"] = make_classification(
            2000, 12, n_informative=6, n_classes=3, flip_y=flipped, random_state=seed
        )
    rows = []
    for name, (inputs, labels) in sets.items():
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
        data = pyro_ops.Data(inputs, outputs=labels)[order]
        train, test, row = data[:600], data[600:], {"data": name}
        off = mock.patch("pyro_ops.fitting.classifier.best_temperature", return_value=1.0)
        for label, context in {"with": nullcontext(), "without": off}.items():
            with context:
                posterior = warned(pyro_ops.fit, pyro_ops.SDENet(train), train, steps=300, progress=False)[0]
            row.setdefault("temperature", posterior.summary["temperature"])
            row[f"NLL {label}"] = posterior.evaluate(test)["nll"]
        rows.append(row)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=[*RULES, "temperature"])
    given = command_line(parser)
    with TemporaryDirectory() as folder, trained_once(given.cache or folder):
        for name in tqdm(given.rules, "rules"):
            if name == "temperature":
                record(
                    "28-trust-temperature", "A classifier's temperature", TEMPERATURE, temperature(given.seed)
                )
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
