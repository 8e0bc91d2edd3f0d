"""The infinitely deep DeepONet, on familiar and on rough inputs."""

import argparse
import time
import warnings

from error_bars import shifted
from record import record

import pyro_ops
from pyro_ops.problems import PROBLEMS

METHOD = """`fit(SDEDeepONet(data), data)`, with the problem's periodic axes and for the steps shown; one
run each. Tests are 100 fresh functions at 100 points, like the training ones or rough (length scale 0.2
against 0.5). Coverage is of the calibrated 95% interval. Width is the median `std` over the median absolute
error, and is 1.48 for a calibrated Gaussian."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", choices=list(PROBLEMS))
    parser.add_argument("--steps", type=int, help="in place of the default")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for name in arguments.problems:
        problem = PROBLEMS[name]
        train, began = problem.sample("train"), time.process_time()
        posterior = pyro_ops.fit(
            pyro_ops.SDEDeepONet(train, periodic=problem.periodic), train, steps=arguments.steps
        )
        row = {"problem": name, "steps": arguments.steps or f"{posterior.summary['steps']} (default)"}
        row |= {"CPU seconds": round(time.process_time() - began), "α": posterior.summary["alpha"]}
        for label, split in (("familiar", "test"), ("rough", "ood-rough")):
            row |= shifted(posterior, problem.sample(split, 100, 100), label)
        record("50-sde-deeponet", "The infinitely deep DeepONet", METHOD, [row], key=("problem", "steps"))
