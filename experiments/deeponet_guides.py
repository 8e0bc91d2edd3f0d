"""A DeepONet's mean-field guide beside its Gauss–Newton guide, on familiar and on rough inputs."""

from measure import held_out
from record import record

import pyro_ops
from pyro_ops.problems import PROBLEMS

STEPS = 600
METHOD = f"""Fits of {STEPS} steps, far fewer than the default, with the same data and seed, so that both
guides have the same mean. Each figure is the coverage of the 95% interval, on the test functions above and on
the rough ones."""

rows = []
for name, problem in PROBLEMS.items():
    train, tests = problem.sample("train"), {"familiar": held_out(name), "rough": problem.sample("ood-rough")}
    rows.append(row := {"problem": name})
    for guide in ("gauss-newton", "mean-field"):
        posterior = pyro_ops.fit(
            pyro_ops.DeepONet(train, periodic=problem.periodic), train, guide=guide, steps=STEPS
        )
        row |= {f"{guide}, {kind}": posterior.evaluate(test)["coverage"] for kind, test in tests.items()}
record("13-guides", "Two guides side by side", METHOD, rows)
