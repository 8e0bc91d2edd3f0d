"""Fit the swinging pendulum, print the scores, and draw predictions with their bands."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

import pyro_ops
from pyro_ops.cli.evaluate import table

problem = pyro_ops.problems.PROBLEMS["swinging-pendulum"]
train, test, rough = problem.sample("train"), problem.sample("test", 1000), problem.sample("ood-rough")
posterior = pyro_ops.fit(pyro_ops.DeepONet(train), train, steps=3000)
print(table(posterior.evaluate(test)))

# The picture is meant to show unfamiliar inputs, so the warning about them would be noise.
warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
figure = Figure(figsize=(10, 5.5), layout="constrained")
columns = figure.subplots(3, 3, sharex=True, height_ratios=[1, 2, 2]).T
shown = [("familiar", test[0]), ("familiar", test[1]), ("rougher than any in training", rough[0])]
for (forcing, angle, error), (kind, one) in zip(columns, shown, strict=True):
    result, time, truth = posterior.predict(one), one.coords[:, 0], one.outputs[0].numpy()
    mean, lower, upper = result.mean[0], result.lower[0], result.upper[0]
    forcing.plot(time, one.inputs[0], color="0.3")
    forcing.set_title(f"Input: {kind}\nnovelty {result.novelty[0]:.1f}", fontsize=10)
    pyro_ops.plots.band(time, mean, lower, upper, truth=truth, ax=angle)
    pyro_ops.plots.band(time, 0 * mean, lower - mean, upper - mean, truth=truth - mean, ax=error)
    angle.set(xlabel="", ylabel="")
    error.set(xlabel="time", ylabel="")
    forcing.spines[["top", "right"]].set_visible(False)
for axes, label in zip(columns[0], ("force u(t)", "angle φ(t)", "φ(t) − prediction"), strict=True):
    axes.set_ylabel(label)
for axes in figure.axes:
    if axes is not columns[0][1] and axes.get_legend():
        axes.get_legend().remove()

out = Path("runs")
posterior.save(out / "demo.safetensors")
figure.savefig(out / "demo.png", dpi=110)
print(f"Wrote {out / 'demo.png'} and {out / 'demo.safetensors'}")
