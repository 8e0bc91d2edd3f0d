"""The infinitely deep DeepONet, on familiar and on rough inputs."""

import argparse
import time
import warnings

import numpy as np
from error_bars import shifted
from other_operators import OPERATORS
from record import record

import pyro_ops
from pyro_ops.problems import PROBLEMS

METHOD = """`fit(SDEDeepONet(data), data)`, with the problem's periodic axes and for the steps shown; one
run each. Tests are 100 fresh functions at 100 points, like the training ones or rough (length scale 0.2
against 0.5). Coverage is of the calibrated 95% interval. Width is the median `std` over the median absolute
error, and is 1.48 for a calibrated Gaussian. The last two columns, where measured, are for 20 familiar
functions under `posterior.refined(4)`: the root mean square move of the mean in units of `std`, and the
median factor on `epistemic_std`."""


def under_a_finer_solve(posterior: pyro_ops.Posterior, data: pyro_ops.Data) -> dict:
    own, finer = (solved.predict(data, draws=16) for solved in (posterior, posterior.refined(4)))
    varies = own.epistemic_std > 0
    return {
        "refined move": float(np.sqrt(np.mean(((finer.mean - own.mean)[varies] / own.std[varies]) ** 2))),
        "refined factor": float(np.median(finer.epistemic_std[varies] / own.epistemic_std[varies])),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", choices=[*PROBLEMS, *OPERATORS])
    parser.add_argument("--steps", type=int, help="in place of the default")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for name in arguments.problems:
        problem = (PROBLEMS | OPERATORS)[name]
        train, began = problem.sample("train"), time.process_time()
        model = pyro_ops.SDEDeepONet(train, periodic=problem.periodic)
        posterior = pyro_ops.fit(model, train, steps=arguments.steps)
        row = {"problem": name, "steps": arguments.steps or f"{posterior.summary['steps']} (default)"}
        row |= {"CPU seconds": round(time.process_time() - began), "α": posterior.summary["alpha"]}
        for label, split in (("familiar", "test"), ("rough", "ood-rough")):
            row |= shifted(posterior, problem.sample(split, 100, 100), label)
        row |= under_a_finer_solve(posterior, problem.sample("test", 20, 100))
        record(
            "50-sde-deeponet",
            "The infinitely deep DeepONet",
            METHOD,
            [row],
            key=("problem", "steps"),
        )
