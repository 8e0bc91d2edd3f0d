"""What a training step costs at each α, over its cost under KL. Run it on a quiet machine."""

import statistics
import time
from collections import defaultdict
from dataclasses import replace

from paper_figures import ALPHAS
from record import record

import pyro_ops
from pyro_ops.fitting.svi import objective_for, step_loss
from pyro_ops.guides import MeanField

ROUNDS = 15
METHOD = f"""The loss and its gradient for the paper's antiderivative network, as the median of {ROUNDS}
rounds in each of which every α takes a turn. The paper's recipe estimates the divergence from 25 draws, on
all 3,000 functions. The other step has the closed form, one draw and 128 functions, so the divergence is a
far larger share of it. The paper reports 1.1 times KL's cost."""


def main() -> None:
    train = pyro_ops.problems.PROBLEMS["antiderivative"].sample()
    model = pyro_ops.DeepONet(train, preset="paper")
    guide, train, recipe = MeanField(model), model.observed(train), model.schedule(train)
    steps = {
        "the paper's recipe": (recipe, train, 1),
        "closed form": (replace(recipe, particles=1, monte_carlo=False), train[:128], 10),
    }
    rows = []
    for name, (schedule, data, repeats) in steps.items():
        losses = {alpha: step_loss(model, guide, objective_for(schedule, float(alpha))) for alpha in ALPHAS}
        seconds = defaultdict(list)
        for alpha in ALPHAS * ROUNDS:
            began = time.process_time()
            for _ in range(repeats):
                losses[alpha](data).backward()
            seconds[alpha].append((time.process_time() - began) / repeats)
        kl = statistics.median(seconds["1"])
        ratios = {f"α = {alpha}": round(statistics.median(seconds[alpha]) / kl, 2) for alpha in ALPHAS}
        rows.append({"step": name, "KL's, ms": 1000 * kl} | ratios)
    record("66-paper-cost", "Each α's cost over KL's", METHOD, rows)


if __name__ == "__main__":
    main()
