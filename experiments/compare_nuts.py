"""The guides against NUTS on two small problems. Each full report goes to runs/compare-MODEL/.

python experiments/compare_nuts.py deeponet
python experiments/compare_nuts.py sde-net
"""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure
from record import RESULTS, ROOT, record

import pyro_ops
from pyro_ops.comparison.distances import Predictions
from pyro_ops.comparison.page import label, spreads

NOISE = 0.05
READING = """Gaps and the Wasserstein distance are in NUTS's standard deviations; [the
    columns](../nuts.md#the-figures) are `compare`'s. NUTS's row sets half of its draws against the rest. One
    run, with seed 0."""


def antiderivative():
    generator = np.random.default_rng(0)

    def noisy(split):
        clean = pyro_ops.problems.PROBLEMS["antiderivative"].sample(split, functions=30, points=10)
        return pyro_ops.Data(clean.inputs, clean.coords, generator.normal(clean.outputs.numpy(), NOISE))

    train, test = noisy("train"), noisy("test")
    about = """30 antiderivative functions at 10 points with noise 0.05, compared on 30 new ones. The prior
        scale is `compare`'s default, 0.3, which was chosen so that chains converge on such data."""
    return pyro_ops.DeepONet(train, noise=NOISE), train, test, about


def wave():
    generator = np.random.default_rng(0)

    def noisy(examples):
        x = generator.uniform(-1, 1, (examples, 1))
        return pyro_ops.Data(x, outputs=generator.normal(np.sin(3 * x[:, 0]), 2 * NOISE))

    train, test = noisy(40), noisy(200)
    about = """40 examples of sin 3x with noise 0.1, compared on 200 new ones; the cut is ode-first with ratio
        0.5 and σ = 0.5, under Euler's method."""
    return (
        pyro_ops.SDENet(train, ratio=0.5, solver="euler", prior_scale=0.5, noise=2 * NOISE),
        train,
        test,
        about,
    )


CASES = {
    "deeponet": ("40-nuts-deeponet", "DeepONet", antiderivative, "renyi-elbo"),
    "sde-net": ("41-nuts-sde-net", "infinitely deep network", wave, "sde-path-alpha-1"),
}


def draw(comparison, names, path):
    data, figure = comparison.data, Figure(figsize=(3.4 * len(names), 3.2), layout="constrained")
    reference = Predictions.of(comparison.posteriors["nuts"], data).flat(data)
    for name, ax in zip(names, figure.subplots(1, len(names), sharex=True, sharey=True), strict=True):
        spreads(Predictions.of(comparison.posteriors[name], data).flat(data), reference, ax)
        ax.set_title(label(comparison.summary["methods"][name]), size="medium")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=CASES)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--draws", type=int, help="from each chain; by default, until the chains agree")
    options = parser.parse_args()
    name, title, problem, also_drawn = CASES[options.model]
    torch.manual_seed(0)
    model, train, test, about = problem()
    comparison = pyro_ops.compare(
        model,
        train,
        validation=test,
        steps=options.steps,
        draws=options.draws,
        workers=options.workers,
    )
    comparison.save(ROOT / "runs" / f"compare-{options.model}")

    summary, chains = comparison.summary, comparison.summary["nuts"]
    draw(comparison, ["mean-field-alpha-1", also_drawn, "gauss-newton"], RESULTS / f"{name}.png")
    method = f"""{about} The network, which `compare` picked, has {summary["model"]["latents"]} latent
        variables. {chains["chains"]} chains of {chains["draws"]} draws reached R-hat {chains["max_rhat"]:.3f}
        and ESS {chains["min_ess"]:.0f} at worst, over every training and held-out prediction, with
        {chains["divergences"]} divergences. Each guide took {options.steps} steps. {READING}"""
    rows = [
        {"method": label(row)}
        | {key: row[key] for key in row if key not in ("guide", "objective", "alpha", "seconds")}
        for row in summary["methods"].values()
    ]
    record(name, f"Guides against NUTS: a small {title}", method, rows)


if __name__ == "__main__":
    main()
