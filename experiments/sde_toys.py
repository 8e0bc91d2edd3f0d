"""One-dimensional regression: `gap` for a hole in the data, `branches` for two answers.

python experiments/sde_toys.py gap
"""

import argparse
import copy
import math
import time
from dataclasses import replace

import numpy as np
import pyro
import torch
from matplotlib.figure import Figure
from record import RESULTS, record

import pyro_ops
from pyro_ops.fitting.svi import parameter_groups
from pyro_ops.plots.style import BLUE, INK, ORANGE, prepared
from pyro_ops.training.loop import Run, Trainer

GRID = torch.linspace(-2, 2, 121)[:, None]
NOISE, STEPS, GAP = 0.1, 300, 0.8
FUNCTIONS = {
    "sin 2x": lambda x: (2 * x).sin(),
    "x sin 4x": lambda x: x * (4 * x).sin(),
    "exp(−x²)": lambda x: (-(x**2)).exp(),
}
# A function, and the options of the model and of the fit.
GAP_FITS = [
    *((name, {}, {"guide": guide}) for guide in ("gauss-newton", "sde-path") for name in FUNCTIONS),
    ("sin 2x", {"cut": "full"}, {}),
    ("sin 2x", {"cut": "full"}, {"guide": "sde-path"}),
    ("sin 2x", {"solver": "euler"}, {}),
]


def std_without_linearising(posterior: pyro_ops.Posterior, data: pyro_ops.Data) -> float | None:
    """At the data. A Gauss–Newton guide is refused anywhere but in the linearised network."""
    if posterior.summary["guide"] != "sde-path":
        return None
    model = copy.deepcopy(posterior.model)
    model.anchor = None
    return float(
        pyro_ops.Posterior.from_guide(model, posterior.guide, data).predict(data).epistemic_std.mean()
    )


def gap() -> None:
    x = torch.cat([torch.linspace(-2, -GAP, 50), torch.linspace(GAP, 2, 50)])
    noise, grid = NOISE * torch.randn(len(x)), GRID[:, 0].numpy()
    inside, figure, rows, moves = abs(grid) < GAP, Figure(figsize=(12, 8), layout="constrained"), [], []
    for ax, (name, options, fitting) in zip(figure.subplots(3, 3).flat, GAP_FITS, strict=True):
        data, truth = (
            pyro_ops.Data(x[:, None], outputs=FUNCTIONS[name](x) + noise),
            FUNCTIONS[name](GRID[:, 0]).numpy(),
        )
        began = time.process_time()
        posterior = pyro_ops.fit(pyro_ops.SDENet(data, **options), data, steps=STEPS, **fitting)
        seconds, model = time.process_time() - began, posterior.model
        found, finer = posterior.predict(GRID), posterior.refined(4).predict(GRID)
        mean, std, errors = found.mean, found.epistemic_std, abs(found.mean - truth)
        row = {"function": name, "cut": model.options["cut"], "guide": posterior.summary["guide"]}
        row["solver"] = model.solver
        prepared(ax, "x", "mean ± 1.96 epistemic std").set_title(
            "{}: {}, {}, {}".format(*row.values()), size=10
        )
        ax.fill_between(grid, mean - 1.96 * std, mean + 1.96 * std, color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(grid, mean, color=BLUE)
        ax.plot(grid, truth, "--", color=ORANGE, linewidth=1)
        ax.plot(x, data.outputs, ".", color=INK, markersize=3)
        rows.append(
            row
            | {
                "σ": float(model.flow.path.scale),
                "RMSE at the data": float(np.sqrt(np.mean(errors[~inside] ** 2))),
                "std at the data": float(std[~inside].mean()),
                "std in the gap": float(std[inside].mean()),
                "ratio": float(std[inside].mean() / std[~inside].mean()),
                "coverage in the gap": float((errors < 1.96 * std)[inside].mean()),
                "std at the data, not linearised": std_without_linearising(posterior, data),
                "fit CPU s": seconds,
            }
        )
        shifts, factors = abs(finer.mean - mean) / found.std, finer.epistemic_std / std
        moves.append(
            row
            | {
                "mean's move, RMS": float(np.sqrt(np.mean(shifts**2))),
                "mean's move, largest": float(shifts.max()),
                "factor on std, median": float(np.median(factors)),
                "factor on std, least": float(factors.min()),
                "factor on std, largest": float(factors.max()),
            }
        )
    figure.savefig(RESULTS / "35-sde-gap.png", dpi=70)
    method = f"""A hundred readings of each function (dashed), with noise {NOISE} and none for |x| < {GAP}.
        `fit(SDENet(data), data, steps={STEPS})`, by default `ode-first`, `gauss-newton` and `rk4`; one seed.
        Every std is the mean `epistemic_std`, and coverage is of ± 1.96 of them. "Not linearised" runs the
        same draws through the network itself."""
    record("35-sde-gap", "Regression with a gap", method, rows)
    method = f"""The same fits under `posterior.refined(4)`, at {len(GRID)} points from −2 to 2.
        The mean's move is in units of the fitted `std`, and the factor is on `epistemic_std`."""
    record("35-sde-refined", "The same regressions under a finer solve", method, moves)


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


def small_network(data: pyro_ops.Data, **options) -> pyro_ops.SDENet:
    sizes = {"width": 12, "depth": 4, "solver": "euler"}
    return pyro_ops.SDENet(data, cut="sde-first", ratio=0.3, noise="learned", **sizes, **options)


def fitted_as_a_generator(data: pyro_ops.Data) -> pyro_ops.Posterior:
    """The theorem's setting: each example may use a draw of its own, and nothing ties it to a prior."""
    model = small_network(data, prior_scale=0.3)
    guide = pyro_ops.guides.SDEPath(model)

    def loss(data: pyro_ops.Data) -> torch.Tensor:
        with pyro.plate("draws", 32):
            latents = guide()
        return -log_predictive(model, latents, data).sum()

    schedule = replace(model.schedule(data), steps=2 * STEPS, batch=None, rate=2e-2)
    groups = parameter_groups(model, [model, guide], schedule)
    Trainer("generator", loss, groups, data, schedule, Run(progress=True)).train()
    return pyro_ops.Posterior.from_guide(model, guide, data)


def branches() -> None:
    data, test = two_branches(128), two_branches(500)
    posteriors = {
        f"posterior, {guide}": pyro_ops.fit(
            small_network(data), data, guide=guide, steps=STEPS // 2, validation=0
        )
        for guide in ("gauss-newton", "sde-path")
    }
    posteriors["generator, sde-path"] = fitted_as_a_generator(data)
    figure, rows = Figure(figsize=(10, 3), layout="constrained"), []
    for ax, (role, posterior) in zip(figure.subplots(1, 3, sharey=True), posteriors.items(), strict=True):
        samples = posterior.predict(GRID, samples=256).samples
        prepared(ax, "x", "40 draws" * (not rows)).set_title(role)
        ax.plot(GRID, samples[:40].T, color=BLUE, linewidth=0.6, alpha=0.5)
        ax.plot(data.inputs, data.outputs, ".", color=INK, markersize=3)
        with torch.no_grad():
            nll = -log_predictive(posterior.model, posterior.draw(256), test).mean().item()
        heights = samples / (1 + 0.4 * GRID.numpy().T)
        shares = {
            "upper branch": heights > 0.5,
            "between": abs(heights) <= 0.5,
            "lower branch": heights < -0.5,
        }
        rows.append(
            {"fitted as a": role, "test NLL": nll} | {name: float(own.mean()) for name, own in shares.items()}
        )
    figure.savefig(RESULTS / "36-sde-branches.png", dpi=75)
    best = math.log(2 * NOISE * math.sqrt(2 * math.pi * math.e))
    on_branch, between = (
        (data.outputs - 1 - 0.4 * data.inputs[:, 0]).square().mean(),
        data.outputs.square().mean(),
    )
    handicap = len(data) / 2 * math.log(on_branch / between)
    method = f"""y = ±(1 + 0.4x) with noise {NOISE}, each sign half the time; the true NLL is about
        {best:.2f}. In a *posterior*, one weight draw must explain all 128 examples. At the best noise level
        for each, the upper branch explains them {handicap:.0f} nats worse than y = 0 does. As a
        *generator*, the same network maximises each example's likelihood averaged over 32 draws, with no
        prior term and σ = 0.3. They take {STEPS // 2} and {2 * STEPS} steps, with `sde-first`, r = 0.3,
        width 12 and 4 Euler steps; one seed. The shares are of 256 draws' values, divided half way to
        each branch."""
    record("36-sde-branches", "A target with two branches", method, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("gap", "branches"))
    torch.manual_seed(0)
    {"gap": gap, "branches": branches}[parser.parse_args().study]()
