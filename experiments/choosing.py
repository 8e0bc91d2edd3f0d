"""The infinitely deep DeepONet beside the same network without noise and the two ordinary DeepONets."""

import argparse
import time

from measure import fit_problem
from record import record

import pyro_ops
from pyro_ops.problems import PROBLEMS

DEFAULTS = """`pyro-ops fit --model sde-deeponet` with defaults (and `--periodic 0:1` on
advection-diffusion): the cut `ode-first`, r = 0.1, σ = 0.001, α = 1. One run each, tested on 1,000 fresh
functions on the full grid (300 for the PDEs). Time and memory are the whole command's, on one thread while
another run used the second core."""
SIDE_BY_SIDE = """Every model gets {steps} steps, far fewer than its default, and the same data and seed;
one run each. The SDE DeepONet has the cut `ode-first`, r = 0.1 and σ = 0.001; "ODE" is that network without
noise, as a point estimate. Tests are 300 functions at 100 points, like the training ones or rough (length
scale 0.2). Coverage is of the 95% interval, with and without calibration."""
MODELS = {
    "SDE": (pyro_ops.SDEDeepONet, {}, "sde-path"),
    "ODE": (pyro_ops.SDEDeepONet, {"cut": "ode"}, "point"),
    "mean-field": (pyro_ops.DeepONet, {}, "mean-field"),
    "Gauss–Newton": (pyro_ops.DeepONet, {}, "gauss-newton"),
}
KEY = ("problem", "model")


def with_defaults(name):
    posterior, cost = fit_problem(name, "--model", "sde-deeponet")
    scores = posterior.evaluate(
        PROBLEMS[name].sample("test", 1000 if posterior.model.signature.dim == 1 else 300)
    )
    row = {"problem": name, "NMSE": scores["nmse"], "NLL": scores["nll"], "coverage": scores["coverage"]}
    row |= {"uncalibrated": scores["uncalibrated_coverage"], **cost}
    record("50-sde-deeponet", "The infinitely deep DeepONet", DEFAULTS, [row], key=("problem",))


def side_by_side(name, steps):
    problem = PROBLEMS[name]
    train = problem.sample("train")
    tests = {"": problem.sample("test", 300, 100), "rough ": problem.sample("ood-rough", 300, 100)}
    for label, (build, options, guide) in MODELS.items():
        model, began = build(train, periodic=problem.periodic, **options), time.process_time()
        posterior = pyro_ops.fit(model, train, guide=guide, steps=steps)
        row = {"problem": name, "model": label, "α": posterior.summary["alpha"]}
        row["CPU seconds"] = round(time.process_time() - began)
        for prefix, test in tests.items():
            scores = posterior.evaluate(test)
            row |= {f"{prefix}NMSE": scores["nmse"], f"{prefix}coverage": scores["coverage"]}
            row[f"{prefix}uncalibrated"] = scores["uncalibrated_coverage"]
        record(
            "51-choosing", "Four operator models side by side", SIDE_BY_SIDE.format(steps=steps), [row], KEY
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
parser.add_argument("--steps", type=int, help="compare all four models at this budget")
arguments = parser.parse_args()
for name in arguments.problems:
    side_by_side(name, arguments.steps) if arguments.steps else with_defaults(name)
