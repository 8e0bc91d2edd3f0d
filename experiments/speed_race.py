"""Short fits against DeepXDE's DeepONet, by CPU time. It needs the extra `experiments`."""

import argparse
import time

import speed_deepxde
from matplotlib.figure import Figure
from measure import held_out
from record import RESULTS, record
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.plots.style import BLUE, INK, ORANGE, prepared
from pyro_ops.problems import PROBLEMS

NAME, STEPS = "70-speed-race", 400
METHOD = """One run each. Ours is a whole fit of {steps} steps, error bars included; coverage is of the 95%
interval. DeepXDE (PyTorch) trains a point estimate for {seconds:g} CPU seconds with each optimiser, and is
credited with its lowest test error. It gets the same observations, standardised, in its Cartesian-product
DeepONet with a masked loss: width 64, depth 4, SiLU, and Fourier features on a periodic axis. Adam has
minibatches and a cosine decay from 0.01; L-BFGS takes the full batch, for the last 60% of the time. Longer
fits of ours are [elsewhere](deeponet.md#accuracy-and-cost)."""


def ours(problem, train, test) -> dict:
    began = time.process_time()
    model = pyro_ops.DeepONet(train, periodic=problem.periodic)
    posterior = pyro_ops.fit(model, train, steps=STEPS, progress=False)
    seconds, scores = time.process_time() - began, posterior.evaluate(test)
    return {"our CPU seconds": seconds, "our NMSE": scores["nmse"], "our coverage": scores["coverage"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="for each of DeepXDE's optimisers")
    seconds, rows = parser.parse_args().seconds, []
    figure = Figure((2.9 * len(PROBLEMS), 3.5), layout="constrained")
    axes = figure.subplots(1, len(PROBLEMS))
    few = PROBLEMS["antiderivative"].sample(functions=20)
    pyro_ops.fit(pyro_ops.DeepONet(few, width=4), few, steps=2, progress=False)  # so that no import is timed
    for (name, problem), ax in zip(tqdm(PROBLEMS.items(), "race"), axes, strict=True):
        train, test = problem.sample(), held_out(name)
        rows.append(row := {"problem": name} | ours(problem, train, test))
        prepared(ax, "CPU seconds", "test NMSE").set_title(name, size="medium")
        ax.loglog(row["our CPU seconds"], row["our NMSE"], "o", color=BLUE, label="ours")
        for recipe, colour in zip(speed_deepxde.RECIPES, (ORANGE, INK), strict=True):
            curve = speed_deepxde.curve(problem, train, test, recipe, seconds)
            row[f"DeepXDE: {recipe}"] = min(nmse for _, nmse in curve)
            ax.plot(*zip(*curve, strict=True), color=colour, label=f"DeepXDE: {recipe}")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(RESULTS / f"{NAME}.png", dpi=90)
    record(NAME, "Short fits, beside DeepXDE", METHOD.format(steps=STEPS, seconds=seconds), rows)


if __name__ == "__main__":
    main()
