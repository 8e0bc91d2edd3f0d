"""The default DeepONet on nine operators: accuracy, cost, and error bars in and out of distribution."""

import argparse

import numpy as np
from error_bars import record_error_bars
from measure import fit_problem, held_out, least_squares, nmse
from other_operators import OPERATORS
from paper_figures import ALPHAS, PAPER
from record import record

import pyro_ops
from pyro_ops.problems import PROBLEMS

ACCURACY = """`pyro-ops fit --model deeponet` with defaults and, on advection-diffusion, `--periodic 0:1`. The
first five are [the test problems](../deeponet.md#the-test-problems), scored on the full grid for 2,000 new
functions (200 for the two PDEs); the α-VI paper's figures are its best over α. The rest are scored on 500.
Burgers' equation has viscosity 0.03, and maps u(x, 0) to u(x, 0.3). Poisson's is −u″ = a with zero ends.
Logistic growth is s′ = 3 a s (1 − s) from s = 0.3, at 20 points for each function, and had no part in any
choice of method or constant. The rod is −(exp(a/2) u′)′ = 1 with zero ends. Least squares is ridge
regression on the same training functions, but it is given their whole grid: for the five test problems and
logistic growth, that is 5 to 100 times the values that we see. Time and memory are the whole command's."""
NOISY = """`swinging-pendulum` in other units (inputs 10⁵ + 10³ u, seconds as milliseconds, angles × 10⁻⁴),
with Gaussian noise of 0.05 radians, scored on 500 new functions. NMSE is against the clean solution, coverage
against noisy outputs, and "noise" is the median `aleatoric_std` over the true noise."""


def quoted(name: str, metric: str) -> float | None:
    keys = [((name, "test", metric), alpha) for alpha in ALPHAS]
    return min((PAPER[key][0] for key in keys if key in PAPER), default=None)


def clean(name: str) -> None:
    problem = (PROBLEMS | OPERATORS)[name]
    test = held_out(name) if name in PROBLEMS else problem.sample("test", 500)
    posterior, cost = fit_problem(problem, "--model", "deeponet")
    scores = posterior.evaluate(test, shifted=problem.sample("ood-rough"), progress=True)
    whole = problem.sample(points=len(problem.coords))
    linear = least_squares(whole.inputs, whole.outputs)
    row = {"problem": name, "NMSE": scores["nmse"], "least squares": nmse(linear(test.inputs), test.outputs)}
    row |= {"paper's NMSE": quoted(name, "nmse"), "NLL": scores["nll"], "paper's NLL": quoted(name, "nll")}
    row |= {"novelty AUROC": scores["novelty_auroc"], **cost}
    record("10-deeponet", "Accuracy and cost", ACCURACY, [row], key=("problem",))
    record_error_bars(name, posterior, problem, test, linear)


def noisy(noise: float = 0.05) -> None:
    problem, generator = PROBLEMS["swinging-pendulum"], np.random.default_rng(0)

    def measured(data, noise):
        outputs = data.outputs.double().numpy() + noise * generator.normal(size=data.outputs.shape)
        return pyro_ops.Data(1e5 + 1e3 * data.inputs.double(), 1e3 * data.coords, 1e-4 * outputs)

    train, test = measured(problem.sample("train"), noise), problem.sample("test", 500)
    posterior = pyro_ops.fit(pyro_ops.DeepONet(train), train)
    row = {
        "NMSE": posterior.evaluate(measured(test, 0))["nmse"],
        "coverage": posterior.evaluate(measured(test, noise))["coverage"],
        "α": posterior.summary["alpha"],
        "noise": float(np.median(posterior.predict(train[:500]).aleatoric_std) / noise / 1e-4),
    }
    record("12-noisy", "Noisy outputs", NOISY, [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=[*PROBLEMS, *OPERATORS, "noisy"])
    for name in parser.parse_args().problems:
        noisy() if name == "noisy" else clean(name)
