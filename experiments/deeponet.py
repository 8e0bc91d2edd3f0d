"""The default fit on the five problems: accuracy, cost, and error bars in and out of distribution."""

import argparse

from measure import PAPER_ALPHA, fit_problem, width
from record import record

from pyro_ops.problems import PROBLEMS

# The best over α in Tables 2 and 3 of the α-VI DeepONet paper.
PAPER_BEST = {
    "antiderivative": (6.6e-5, -5.30),
    "pendulum": (1.1e-4, -5.02),
    "diffusion-reaction": (4.5e-3, -3.73),
    "advection-diffusion": (1.9e-3, -3.90),
}
ACCURACY = """`pyro-ops fit` with defaults, besides `--alpha` and, on advection-diffusion, `--periodic 0:1`.
One run each, on the paper's number of training functions, from which the held-out ones are taken. The test
is on the full grid, for 10,000 fresh functions (1,000 for the two PDEs). Time and memory are the whole
command's, on one thread while another run used the second core. The paper's figures are its best over α."""
ERROR_BARS = """The same fits. "Rough" inputs have length scale 0.2 against 0.5 in training, and "RQ" ones a
rational-quadratic kernel: 300 functions each on the full grid, unseen by training and calibration. Coverage
is of the 95% interval. Width is the median `std` over the median absolute error, and is 1.48 for a calibrated
Gaussian. AUROC is that of `novelty`, rough against test inputs. The last two columns are the share of test
functions wholly inside the 95% band, when sampled like the training ones and on the full grid."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
for name in parser.parse_args().problems:
    problem = PROBLEMS[name]
    posterior, cost = fit_problem(name, "--alpha", PAPER_ALPHA[name])
    test = problem.sample("test", 10_000 if problem.coords.shape[1] == 1 else 1000)
    rough, quadratic = (problem.sample(split, 300) for split in ("ood-rough", "ood-rational-quadratic"))
    scores = posterior.evaluate(test, shifted=rough, progress=True)
    paper_nmse, paper_nll = PAPER_BEST.get(name, (None, None))
    row = {"problem": name, "α": PAPER_ALPHA[name], "NMSE": scores["nmse"], "paper's NMSE": paper_nmse}
    row |= {"NLL": scores["nll"], "paper's NLL": paper_nll, "coverage": scores["coverage"], **cost}
    record("10-deeponet", "DeepONet: accuracy and cost", ACCURACY, [row], key=("problem",))

    row = {"problem": name, "coverage": scores["coverage"], "uncalibrated": scores["uncalibrated_coverage"]}
    row["width"] = width(posterior, test[:300])
    for label, shifted in (("rough", rough), ("RQ", quadratic)):
        row |= {
            f"{label} coverage": posterior.evaluate(shifted)["coverage"],
            f"{label} width": width(posterior, shifted),
        }
    sampled = posterior.evaluate(problem.sample("test", 1000, problem.training_points))
    row |= {"AUROC": scores["novelty_auroc"], "band": sampled["band_coverage"]}
    row["band, full grid"] = scores["band_coverage"]
    record("11-error-bars", "DeepONet: error bars", ERROR_BARS, [row], key=("problem",))
