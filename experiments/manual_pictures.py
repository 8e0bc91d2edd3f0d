"""Draw the pictures of the manual's worked examples that no recorded result provides."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from design_problems import STUDIES

import pyro_ops
from pyro_ops import plots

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


PICTURES = {"design-study": design_study}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture", choices=PICTURES)
PICTURES[parser.parse_args().picture]()
