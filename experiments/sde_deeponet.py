"""The infinitely deep DeepONet, on familiar and on rough inputs."""

import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from error_bars import shifted
from other_operators import OPERATORS
from record import record

import pyro_ops
from pyro_ops.problems import PROBLEMS

METHOD = """`fit(SDEDeepONet(data), data)`, with the problem's periodic axes; one run each. Tests are 100
fresh functions at 100 points, like the training ones or rough (length scale 0.2 against 0.5). Coverage is of
the calibrated 95% interval. Width is the median `std` over the median absolute error, and is 1.48 for a
calibrated Gaussian. "Without the rule" is the same trained network when the input directions that it did not
learn do not [keep their prior](../sde-networks.md#guides). That rule was worked out on the first five
problems, and the others played no part in it. The last two columns are for 20 familiar functions under
`posterior.refined(4)`: the root mean square move of the mean in units of `std`, and the median factor on
`epistemic_std`. They show that under Euler's method the fitted model is a residual network."""
ORDER = ["diffusion-reaction", "rod", "Burgers", "logistic", "antiderivative"]
ORDER += ["pendulum", "swinging-pendulum", "advection-diffusion"]


def under_a_finer_solve(posterior: pyro_ops.Posterior, data: pyro_ops.Data) -> dict:
    own, finer = (solved.predict(data, draws=16) for solved in (posterior, posterior.refined(4)))
    varies = own.epistemic_std > 0
    return {
        "refined move": float(np.sqrt(np.mean(((finer.mean - own.mean)[varies] / own.std[varies]) ** 2))),
        "refined factor": float(np.median(finer.epistemic_std[varies] / own.epistemic_std[varies])),
    }


def measured(name: str, checkpoint: Path) -> dict:
    problem = (PROBLEMS | OPERATORS)[name]
    train, rough, began = problem.sample("train"), problem.sample("ood-rough", 100, 100), time.process_time()
    model = pyro_ops.SDEDeepONet(train, periodic=problem.periodic)
    posterior = pyro_ops.fit(model, train, checkpoint=checkpoint)
    row = {
        "problem": name,
        "CPU seconds": round(time.process_time() - began),
        "α": posterior.summary["alpha"],
    }
    row |= shifted(posterior, problem.sample("test", 100, 100), "familiar") | shifted(
        posterior, rough, "rough"
    )
    with patch.object(pyro_ops.SDEDeepONet, "forgets_unlearned_inputs", return_value=False):
        without = shifted(pyro_ops.fit(model, train, checkpoint=checkpoint, resume=True), rough, "rough")
    row |= {f"{column}, without the rule": without[f"rough {column}"] for column in ("coverage", "width")}
    return row | under_a_finer_solve(posterior, problem.sample("test", 20, 100))


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for name in sys.argv[1:] or ORDER:
        with tempfile.TemporaryDirectory() as folder:
            row = measured(name, Path(folder) / "checkpoint")
        record("50-sde-deeponet", "The infinitely deep DeepONet", METHOD, [row], key=("problem",))
