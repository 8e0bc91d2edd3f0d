"""The guides against NUTS on small problems. Each full report goes to runs/compare-MODEL/.

python experiments/compare_nuts.py {deeponet,sde-net,fno,physics}
"""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure
from record import RESULTS, ROOT, record

import pyro_ops
from pyro_ops.comparison.distances import Predictions, distances
from pyro_ops.comparison.page import label, spreads
from pyro_ops.fitting.holdout import hold_out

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
    return pyro_ops.DeepONet(train, noise=NOISE), train, test, [], about


def wave():
    generator = np.random.default_rng(0)

    def noisy(examples):
        x = generator.uniform(-1, 1, (examples, 1))
        return pyro_ops.Data(x, outputs=generator.normal(np.sin(3 * x[:, 0]), 2 * NOISE))

    train, test = noisy(40), noisy(200)
    about = """40 examples of sin 3x with noise 0.1, compared on 200 new ones, with the default cut and solver
        and σ = 0.3. The last two rows show why the default fit's mean is further off than Gauss–Newton's. It
        never trains on the three examples that it holds out, whereas NUTS sees them. The first row trains on
        the same 37 with no early stopping, and the second on all 40."""
    return pyro_ops.SDENet(train, noise=2 * NOISE), train, test, [], about


def smoothing():
    generator, line = np.random.default_rng(0), np.arange(8) / 8
    waves = np.stack([np.ones(8), np.sin(2 * np.pi * line), np.cos(2 * np.pi * line)])

    def noisy(functions):
        fields = generator.normal(0, 0.5, (functions, 3)) @ waves
        clean = np.tanh((fields + np.roll(fields, 1, 1)) / 2)
        return pyro_ops.Data(fields, line[:, None], generator.normal(clean, 3 * NOISE))

    train, test = noisy(12), noisy(20)
    about = """12 fields on a circle of 8 points, compared on 20 new ones. The output is the tanh of a moving
        average, with noise 0.15. The network has one layer of two channels and two modes."""
    model = pyro_ops.FNO(train, width=2, depth=1, modes=2, noise=3 * NOISE, periodic={0: 1.0})
    return model, train, test, [], about


def damped():
    generator, line = np.random.default_rng(0), np.linspace(0, 1, 11)

    def equation(u, force, points):
        return u.d(0) + u.value + u.value**3 - force[:, (10 * points[:, 0]).round().long()]

    def unsolved(functions):
        forces = generator.normal(size=(functions, 2)) @ np.stack([np.ones(11), 2 * line - 1])
        return pyro_ops.Data(forces, line[:, None])

    terms = [
        pyro_ops.Residual(equation, line[:, None], noise=0.5),
        pyro_ops.Residual(lambda u, *_: u.value, [[0.0]], noise=0.1, name="start"),
    ]
    about = """u′ + u + u³ = f with u(0) = 0, for 6 forces and no solutions, compared on 20 new forces. The
        equation's residual has noise 0.5 at 11 times, and the start 0.1."""
    train = unsolved(6)
    return (
        pyro_ops.DeepONet(train, width=3, depth=2, latent=2, components=2),
        train,
        unsolved(20),
        terms,
        about,
    )


CASES = {
    "deeponet": ("40-nuts-deeponet", "DeepONet", antiderivative, "renyi-elbo"),
    "sde-net": ("41-nuts-sde-net", "infinitely deep network", wave, "sde-path-alpha-1"),
    "fno": ("45-nuts-fno", "Fourier neural operator", smoothing, "default"),
    "physics": ("46-nuts-physics", "DeepONet fitted to an equation", damped, "default"),
}


def without_stopping(comparison, train, steps):
    reference, data = comparison.posteriors["nuts"], comparison.data
    kept = hold_out(train, None, False, len(train), 0).train
    for what, own in (("the same examples", kept), ("all the examples", train)):
        posterior = pyro_ops.fit(reference.model, own, steps=steps, validation=0, calibrate=False)
        found = distances(*(Predictions.of(each, data).flat(data) for each in (posterior, reference)))
        yield {"method": f"The default fit, to the last step on {what}"} | found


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
    model, train, test, terms, about = problem()
    comparison = pyro_ops.compare(
        model,
        train,
        terms=terms,
        validation=test,
        steps=options.steps,
        draws=options.draws,
        workers=options.workers,
    )
    comparison.save(ROOT / "runs" / f"compare-{options.model}")

    summary, chains = comparison.summary, comparison.summary["nuts"]
    draw(comparison, ["mean-field-alpha-1", also_drawn, "gauss-newton"], RESULTS / f"{name}.png")
    method = f"""{about} The network has {summary["model"]["latents"]} latent
        variables. {chains["chains"]} chains of {chains["draws"]} draws reached R-hat {chains["max_rhat"]:.3f}
        and ESS {chains["min_ess"]:.0f} at worst, over every training and held-out prediction, with
        {chains["divergences"]} divergences. Each guide took {options.steps} steps. {READING}"""
    rows = [
        {"method": label(row)}
        | {key: row[key] for key in row if key not in ("guide", "objective", "alpha", "seconds")}
        for row in summary["methods"].values()
    ]
    rows += without_stopping(comparison, train, options.steps) if options.model == "sde-net" else []
    record(name, f"Guides against NUTS: a small {title}", method, rows)


if __name__ == "__main__":
    main()
