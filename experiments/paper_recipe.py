"""The α-VI paper's own recipe, to its last step. Run it again to continue from the checkpoint.

python experiments/paper_recipe.py 1
python experiments/paper_recipe.py 1.25
"""

import argparse
import time

from measure import held_out
from paper_figures import ALPHAS, PAPER, PROBLEMS
from record import ROOT, record

import pyro_ops

METHOD = """`fit(DeepONet(data, preset="paper"), data, alpha=α, validation=0)`: 10,000 full-batch Adam steps
with 25 draws each, as [the manual](../deeponet.md#the-α-vi-papers-recipe) describes. α = 1.25 is the paper's
best on the antiderivative. Each row is one seed, scored on 2,000 new functions with no calibration. The
paper's figures are the mean ± standard deviation of those of its ten runs that converged. "Last fall" is the
loss per observation over steps 8,001 to 9,000 less that over the last thousand, each a median."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alpha", choices=ALPHAS)
    parser.add_argument("--problem", choices=PROBLEMS, default=PROBLEMS[0])
    options = parser.parse_args()
    name, alpha = options.problem, options.alpha
    problem, runs = pyro_ops.problems.PROBLEMS[name], ROOT / "runs"
    train, began = problem.sample(), time.process_time()
    model = pyro_ops.DeepONet(train, preset="paper", periodic=problem.periodic)
    runs.mkdir(exist_ok=True)
    checkpoint = runs / f"paper-{name}-{alpha}.checkpoint"
    posterior = pyro_ops.fit(
        model, train, alpha=float(alpha), validation=0, checkpoint=checkpoint, resume=checkpoint.exists()
    )
    if posterior.summary["interrupted"]:
        raise KeyboardInterrupt
    posterior.save(checkpoint.with_suffix(".safetensors"))
    minutes, scores = (time.process_time() - began) / 60, posterior.evaluate(held_out(name))
    before, last = (sorted(part)[500] for part in posterior.losses[-2000:].reshape(2, 1000))
    row = {"problem": name, "α": alpha, "steps": posterior.summary["steps"]}
    for metric, form in (("nmse", "{:.2e} ± {:.1e}"), ("nll", "{:.3f} ± {:.3f}")):
        quoted = form.format(*PAPER[(name, "test", metric), alpha])
        row |= {metric.upper(): scores[metric], f"the paper's {metric.upper()}": quoted}
    row |= {"coverage": scores["coverage"], "last fall": (before - last) / (len(train) * train.points)}
    row |= {"CPU minutes": round(minutes)}
    record("65-paper-recipe", "The paper's own recipe", METHOD, [row], key=("problem", "α"))


if __name__ == "__main__":
    main()
