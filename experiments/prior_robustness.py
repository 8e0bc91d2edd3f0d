"""Does α make the fit robust to a wrong prior? α against prior scales, NUTS, and KL weighted by 1/α.

The network is linear in its weights. A nonlinear one gives no reference: under a wide prior its chains
need far more draws to agree.

python experiments/prior_robustness.py
"""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure
from record import RESULTS, record

import pyro_ops
from pyro_ops.comparison.distances import Predictions, distances
from pyro_ops.comparison.variational import Fitter
from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, prepared

NOISE, PRIOR_SCALES, ALPHAS = 0.05, (0.01, 0.1, 1.0, 10.0), (0.5, 2.0)
FUNCTIONS = 10  # few enough that the prior matters
POINTS = np.arange(9, 100, 10)
NAME, SIZES = "42-prior-robustness", {"depth": 1, "trunk": "pod", "latent": 6, "components": 12}


def antiderivatives(split, functions, noise):
    clean = pyro_ops.problems.PROBLEMS["antiderivative"].sample(split, functions, points=100)
    outputs = np.random.default_rng(0).normal(clean.outputs.numpy()[:, POINTS], noise)
    return pyro_ops.Data(clean.inputs, clean.coords[POINTS], outputs)


def methods(fitter):
    yield "KL", fitter.fit("mean-field")
    for alpha in ALPHAS:
        yield f"α = {alpha:g}", fitter.fit("mean-field", alpha)
        yield f"KL / {alpha:g}", fitter.fit("mean-field", prior_weight=1 / alpha)


def scores(posterior, test, reference):
    draws, truth = Predictions.of(posterior, test).flat(test), test.values.flatten()
    lower, upper = draws.quantile(torch.tensor([0.025, 0.975], dtype=draws.dtype), dim=0)
    found = distances(*(draws.tensor_split(2) if posterior.chains else (draws, reference)))
    chains = posterior.summary.get("nuts", {})
    return {
        "rmse": float((draws.mean(0) - truth).square().mean().sqrt()),
        "coverage": float(((lower <= truth) & (truth <= upper)).double().mean()),
        "spread_ratio": found["spread_ratio"],
        "wasserstein": found["wasserstein"],
        **{name: chains.get(name) for name in ("max_rhat", "min_ess", "divergences")},
    }


def draw(rows, path):
    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    labels = {"rmse": "error of the mean", "coverage": "coverage of the truth"}
    for (column, label), ax in zip(labels.items(), figure.subplots(1, 2), strict=True):
        for method in dict.fromkeys(row["method"] for row in rows):
            colour = {"NUTS": INK, "KL": GREY}.get(method, BLUE if method.endswith("0.5") else ORANGE)
            values = [row[column] for row in rows if row["method"] == method]
            ax.semilogx(PRIOR_SCALES, values, "x--" if "/" in method else ".-", color=colour, label=method)
        prepared(ax, "prior scale", label).set_yscale("log" if column == "rmse" else "linear")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def verdict(rows):
    error = {(row["prior scale"], row["method"]): row["rmse"] for row in rows}

    def extent(method, reference):
        pairs = [(method.format(a), reference.format(a)) for a in ALPHAS]
        ratios = [error[scale, own] / error[scale, other] for scale in PRIOR_SCALES for own, other in pairs]
        return f"{min(ratios):.2f} to {max(ratios):.2f}"

    of_kl = [error[scale, "KL"] for scale in PRIOR_SCALES]
    return f"""**The prior changes KL's error by a factor of {max(of_kl) / min(of_kl):.1f}. With α ≠ 1 the
    error is {extent("α = {:g}", "KL")} times KL's, and
    {extent("α = {:g}", "KL / {:g}")} times that of KL / α.**"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    train, test = antiderivatives("train", FUNCTIONS, NOISE), antiderivatives("test", 100, 0.0)
    rows = []
    for scale in PRIOR_SCALES:
        model = pyro_ops.DeepONet(train, noise=NOISE, prior_scale=scale, **SIZES)
        chains = pyro_ops.nuts(model, train, check=test, draws=750, workers=options.workers)
        reference = Predictions.of(chains, test).flat(test)
        for method, posterior in [("NUTS", chains), *methods(Fitter(model, train, options.steps))]:
            rows.append({"prior scale": scale, "method": method} | scores(posterior, test, reference))
            print(rows[-1], flush=True)

    draw(rows, RESULTS / f"{NAME}.png")
    method = f"""{verdict(rows)}
        {FUNCTIONS} antiderivative functions at 10 shared points with known noise 0.05; a DeepONet of
        {model.network.size} weights, linear in them. Mean-field guides, uncalibrated,
        {options.steps} steps; "KL / α" is the ordinary ELBO at prior weight 1/α. The error and the coverage
        of the 95% interval, without noise, are against the exact outputs of {len(test)} new functions. The
        spread ratio and the Wasserstein distance are against four NUTS chains of 750 draws under the same
        prior. One data set and one seed."""
    record(NAME, "α under a wrong prior", method, rows)


if __name__ == "__main__":
    main()
