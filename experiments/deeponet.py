"""The default fit on the five problems: accuracy, cost, and error bars in and out of distribution."""

import argparse

from error_bars import record_error_bars
from measure import fit_problem, held_out
from record import record

from pyro_ops.problems import PROBLEMS

# The best over α in Tables 2 and 3 of the α-VI DeepONet paper.
PAPER_BEST = {
    "antiderivative": (6.6e-5, -5.30),
    "pendulum": (1.1e-4, -5.02),
    "diffusion-reaction": (4.5e-3, -3.73),
    "advection-diffusion": (1.9e-3, -3.90),
}
ACCURACY = """`pyro-ops fit` with defaults and, on advection-diffusion, `--periodic 0:1`. One run each, on
the α-VI paper's number of training functions, from which the held-out ones are taken. The test is on the full
grid, for 2,000 fresh functions (200 for the two PDEs). Time and memory are the whole command's, on one thread
of a busy machine. The paper's figures are its best over α."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
for name in parser.parse_args().problems:
    problem, (posterior, cost), test = PROBLEMS[name], fit_problem(name), held_out(name)
    scores = posterior.evaluate(test, shifted=problem.sample("ood-rough"), progress=True)
    paper_nmse, paper_nll = PAPER_BEST.get(name, (None, None))
    row = {"problem": name, "NMSE": scores["nmse"], "paper's NMSE": paper_nmse}
    row |= {"NLL": scores["nll"], "paper's NLL": paper_nll, "novelty AUROC": scores["novelty_auroc"], **cost}
    record("10-deeponet", "DeepONet: accuracy and cost", ACCURACY, [row], key=("problem",))
    record_error_bars(name, posterior, problem, test)
