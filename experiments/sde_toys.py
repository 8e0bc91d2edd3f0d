"""What each cut does on one-dimensional regression: `gap` for a hole in the data, `branches` for two answers.

python experiments/sde_toys.py gap
"""

import argparse
import math
from dataclasses import replace

import numpy as np
import pyro
import torch
from matplotlib.figure import Figure
from record import RESULTS, record

import pyro_ops
from pyro_ops.fitting.svi import parameter_groups
from pyro_ops.paths.cuts import CUTS
from pyro_ops.plots.style import BLUE, INK, ORANGE, prepared
from pyro_ops.training.loop import Run, Trainer

GRID = torch.linspace(-2, 2, 121)[:, None]
NOISE, WIDTH, SIGMA, RATIO, STEPS = 0.1, 12, 0.3, 0.3, 600
SETTING = f"Width {WIDTH}, σ = {SIGMA}, r = {RATIO} (0.5 for `horizontal`), one seed."


def network(data: pyro_ops.Data, cut: str, noise: float | str, depth: int = 10) -> pyro_ops.SDENet:
    ratio = None if cut in ("full", "horizontal") else RATIO
    return pyro_ops.SDENet(
        data, cut=cut, ratio=ratio, width=WIDTH, depth=depth, prior_scale=SIGMA, noise=noise
    )


def panels() -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    axes = figure.subplots(2, len(CUTS), sharey="row")
    for ax, cut in zip(axes[0], CUTS, strict=True):
        ax.set_title(cut)
    return figure, axes


def draw_paths(ax, posterior: pyro_ops.Posterior) -> None:
    """A weight from each half of the vector, since the horizontal cut treats the two differently."""
    path = posterior.model.flow.path
    with torch.no_grad():
        states = [path.start[None], *path(posterior.draw(12)["path"])]
    states = torch.stack([state.expand(12, -1) for state in states]).detach()
    times = [0, *(step.time + step.length for step in path.steps)]
    for weight, colour in ((0, BLUE), (states.shape[-1] * 3 // 4, ORANGE)):
        ax.plot(times, states[..., weight], color=colour, linewidth=0.7, alpha=0.7)
    ax.axvspan(path.cut.start, path.cut.end, color=INK, alpha=0.06, linewidth=0)


def gap() -> None:
    x = torch.cat([torch.linspace(-2, -0.8, 25), torch.linspace(0.8, 2, 25)])[:, None]
    data = pyro_ops.Data(x, outputs=(2 * x[:, 0]).sin() + NOISE * torch.randn(len(x)))
    grid = GRID[:, 0].numpy()
    truth, inside = np.sin(2 * grid), abs(grid) < 0.8
    figure, axes = panels()
    rows = []
    for cut, top, bottom in zip(CUTS, *axes, strict=True):
        posterior = pyro_ops.fit(network(data, cut, NOISE), data, steps=STEPS, particles=4, validation=0)
        prediction = posterior.predict(GRID, draws=512)
        mean, spread = prediction.mean, prediction.epistemic_std
        draw_paths(prepared(top, "depth t", "two weights" * (cut == CUTS[0])), posterior)
        prepared(bottom, "x", "y, with the 95% interval" * (cut == CUTS[0]))
        bottom.fill_between(grid, prediction.lower, prediction.upper, color=BLUE, alpha=0.2, linewidth=0)
        bottom.plot(grid, mean, color=BLUE)
        bottom.plot(grid, truth, "--", color=ORANGE, linewidth=1)
        bottom.plot(x, data.outputs, ".", color=INK, markersize=3)
        rows.append(
            {
                "cut": cut,
                "RMSE at the data": float(np.sqrt(np.mean((mean - truth)[~inside] ** 2))),
                "RMSE in the gap": float(np.sqrt(np.mean((mean - truth)[inside] ** 2))),
                "epistemic std at the data": float(spread[~inside].mean()),
                "epistemic std in the gap": float(spread[inside].mean()),
            }
        )
    figure.savefig(RESULTS / "35-sde-gap.png", dpi=75)
    method = f"""Fifty readings of sin 2x (dashed) with known noise {NOISE} and none for |x| < 0.8, at α = 1
        and prior weight 1, uncalibrated. {STEPS} steps. {SETTING} The top row shows 12 draws of two weights,
        with the stochastic window shaded."""
    record("35-sde-gap", "Regression with a gap, by cut", method, rows)


def two_branches(count: int) -> pyro_ops.Data:
    x = 4 * torch.rand(count, 1) - 2
    sides = 2 * (torch.arange(count) % 2) - 1
    return pyro_ops.Data(x, outputs=sides * (1 + 0.4 * x[:, 0]) + NOISE * torch.randn(count))


def log_predictive(model: pyro_ops.SDENet, latents: dict, data: pyro_ops.Data) -> torch.Tensor:
    """For each example, the log of its likelihood averaged over the draws."""
    mean, noise = model.respond(latents, data.batch())
    units = model.scaling.outputs
    each = torch.distributions.Normal(units.restore(mean), units.scale * noise).log_prob(data.values)
    return each.flatten(1).logsumexp(0) - math.log(len(each))


def fitted_as_a_generator(data: pyro_ops.Data, cut: str) -> pyro_ops.Posterior:
    """The theorem's setting: each example may use a draw of its own, and nothing ties it to a prior."""
    model = network(data, cut, "learned", 4)
    guide = pyro_ops.guides.SDEPath(model)

    def loss(data: pyro_ops.Data) -> torch.Tensor:
        with pyro.plate("draws", 32):
            latents = guide()
        return -log_predictive(model, latents, data).sum()

    schedule = replace(model.schedule(data), steps=STEPS, batch=None, rate=2e-2)
    groups = parameter_groups(model, [model, guide], schedule)
    Trainer("generator", loss, groups, data, schedule, Run(progress=True)).train()
    return pyro_ops.Posterior.from_guide(model, guide, data)


def branches() -> None:
    data, test = two_branches(128), two_branches(500)
    figure, axes = panels()
    rows = []
    for cut, *column in zip(CUTS, *axes, strict=True):
        posteriors = {
            "posterior": pyro_ops.fit(network(data, cut, "learned", 4), data, steps=STEPS // 4, validation=0),
            "generator": fitted_as_a_generator(data, cut),
        }
        for ax, (role, posterior) in zip(column, posteriors.items(), strict=True):
            samples = posterior.predict(GRID, samples=256).samples
            prepared(ax, "x", f"draws, as a {role}" * (cut == CUTS[0]))
            ax.plot(GRID, samples[:40].T, color=BLUE, linewidth=0.6, alpha=0.5)
            ax.plot(data.inputs, data.outputs, ".", color=INK, markersize=3)
            with torch.no_grad():
                nll = -log_predictive(posterior.model, posterior.draw(256), test).mean().item()
            between = float((abs(samples) < (1 + 0.4 * GRID.numpy().T) / 2).mean())
            rows.append(
                {"cut": cut, "fitted as a": role, "test NLL": nll, "draws in the middle half": between}
            )
    figure.savefig(RESULTS / "36-sde-branches.png", dpi=75)
    best = math.log(2 * NOISE * math.sqrt(2 * math.pi * math.e))
    method = f"""y = ±(1 + 0.4x) with noise {NOISE}, either sign equally likely; the true NLL is about
        {best:.2f}. The SDE paper's theorem says that some network of this kind generates such a distribution.
        As a *posterior*, by `fit`, one weight draw must explain all 128 examples at once. As a *generator*,
        the same model and guide maximise each example's likelihood averaged over 32 draws, with no prior
        term. They take {STEPS // 4} and {STEPS} steps, at depth 4, and learn the noise.
        {SETTING}"""
    record("36-sde-branches", "A target with two branches, by cut", method, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("gap", "branches"))
    torch.manual_seed(0)
    {"gap": gap, "branches": branches}[parser.parse_args().study]()
