"""Draw the pictures of the manual's worked examples that no recorded result provides."""

import argparse
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from design_problems import STUDIES

import pyro_ops
from pyro_ops import plots
from pyro_ops.plots.style import legend_above, prepared
from pyro_ops.report.optimum import progress_panel, trade_off_panel

DOCS = Path(__file__).resolve().parents[1] / "docs"


def design_study() -> None:
    """The first model of design_example.py, against the solver on designs that it has not seen."""
    study = STUDIES["heat source"]
    design, new = study.design(40, seed=0), study.design(100, seed=1)
    (coords, temperatures), truth = study.simulate(design), study.simulate(new)[1][..., 0]
    data = pyro_ops.Data(design, coords, temperatures[..., 0])
    posterior = pyro_ops.fit(pyro_ops.model_for(data), data)
    field, peaks = posterior.predict(new[:1]), posterior.predict(new, reduce="max")

    layout = [["truth", "mean", "peaks"], ["std", "error", "peaks"]]
    figure, axes = plt.subplot_mosaic(
        layout, figsize=(10.5, 5), width_ratios=[1, 1, 1.7], layout="constrained"
    )
    maps = [axes[name] for name in ("truth", "mean", "std", "error")]
    plots.maps(coords, truth[0], field.mean[0], field.std[0], axes=maps)
    plots.parity(truth.max(1), peaks.mean, peaks.lower, peaks.upper, ax=axes["peaks"])
    axes["peaks"].set(xlabel="The solver's peak (K)", ylabel="Predicted peak (K)")
    figure.savefig(DOCS / "design-study.png", dpi=90)


def optimising() -> None:
    """The tube of docs/optimising.md, after two batches."""
    runs = pd.DataFrame(
        np.random.default_rng(0).uniform((30, 1), (80, 5), (12, 2)), columns=["diameter", "wall"]
    )
    goal = {"minimise": "mass", "limits": ["stress<=200"], "bounds": {"diameter": (30, 80), "wall": (1, 5)}}
    for batches_left in (2, 1, 0):
        area = runs["diameter"] * runs["wall"]
        results = pd.DataFrame({"mass [kg]": area / 40, "stress [MPa]": 1.5e6 / area / runs["diameter"]})
        posterior = pyro_ops.fit(pyro_ops.model_for(data := pyro_ops.Data(runs, outputs=results)), data)
        if batches_left:
            runs = pd.concat([runs, posterior.suggest(4, **goal)], ignore_index=True)
    problem = posterior.optimisation(**goal)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10.5, 3.6), layout="constrained")
    progress_panel(problem, left)
    trade_off_panel(problem, problem.search(0), 0, 0.95, right)
    figure.savefig(DOCS / "optimising.png", dpi=90)


def svi_against_nuts() -> None:
    """What the first snippet of docs/nuts.md predicts."""
    names: dict = {}
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "nuts.md").read_text("utf-8"), re.DOTALL)[0], names)
    x, truth, predictions = names["x"].ravel(), names["outputs"][-1], names["predictions"]
    assert names["posteriors"]["NUTS"].summary["nuts"]["converged"]

    figure, (*panels, spreads) = plt.subplots(1, 3, figsize=(10.5, 3.3), layout="constrained")
    panels[1].sharey(panels[0])
    for ax, name in zip(panels, ("NUTS", "α = 1"), strict=True):
        mean, std = predictions[name].mean[0], predictions[name].epistemic_std[0]
        plots.band(x, mean, mean - 1.96 * std, mean + 1.96 * std, truth=truth, ax=ax)
        ax.set_title(name, loc="right")
    for name, prediction in predictions.items():
        spreads.plot(x, prediction.epistemic_std[0], "k--" if name == "NUTS" else "-", label=name)
    prepared(spreads, "coordinate", "epistemic_std").set_ylim(bottom=0)
    legend_above(spreads)
    figure.savefig(DOCS / "svi-against-nuts.png", dpi=90)


PICTURES = {"design-study": design_study, "optimising": optimising, "svi-against-nuts": svi_against_nuts}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", choices=PICTURES)
PICTURES[parser.parse_args().picture]()
