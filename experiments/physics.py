"""Operators learned from their equations, against solutions that no fit saw.

python experiments/physics.py [CASE…]    up to four minutes a case
"""

import sys
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import physics_problems as problems
import torch
from record import RESULTS, record

import pyro_ops

SEED, FUNCTIONS, TESTED = 1, 2000, 200
STEPS = {"plate": 1500, "string": 1500}  # the others take the default
CASES = {
    "diffusion-reaction": (problems.diffusion_reaction, 0),
    "burgers": (problems.viscous_burgers, 0),
    "burgers-10": (problems.viscous_burgers, 10),
    "plate": (problems.heated_plate, 0),
    "string": (problems.plucked_string, 0),
}
METHOD = f"""A default DeepONet and a default fit on {FUNCTIONS:,} input functions, of which `solutions` come
with their solution. It is scored on {TESTED} new functions against an independent solver.
experiments/physics_problems.py states the equations. Diffusion–reaction has sources of length scale 0.2, and
Burgers a viscosity of 0.01; the plate (Poisson's equation) and the string (the wave equation) are in SI
units, and are trained for only 1,500 steps. The relative L2 error is the functions' mean, with the plate's
taken from 300 K. `estimated / real` compares the root mean square error that the fit estimated from residuals
alone with the real one. Coverage is that of the 95% interval, and `std / error` is the ratio of their
medians. The method was developed on another seed. The time is the whole fit's, error
bars included."""
ROUGH_METHOD = """The diffusion–reaction model above, which was trained on sources of length scale 0.2, on
rougher ones. `residual / noise` is the median function's root mean square residual over the equation's noise
level."""


def scores(found, truth, level=0.0):
    errors = np.abs(found.mean - truth)
    relative = np.linalg.norm(errors, axis=1) / np.linalg.norm(truth - level, axis=1)
    return {
        "relative L2 (%)": float(100 * relative.mean()),
        "coverage": float(np.mean(errors <= found.upper - found.mean)),
        "band coverage": float(np.mean((errors <= found.band_upper - found.mean).all(1))),
        "std / error": float(np.median(found.std) / np.median(errors)),
    }


def on_rougher_sources(posterior, generator):
    rows, noise = [], posterior.summary["terms"]["equation"]["noise"][0]
    for length in (0.2, 0.15, 0.1):
        equation = problems.diffusion_reaction(length)
        sources = equation.draw(generator, TESTED)
        with warnings.catch_warnings(action="ignore", category=pyro_ops.ReliabilityWarning):
            found = posterior.predict(sources, residuals=True)
        sizes = np.sqrt(np.mean(found.residuals["equation"] ** 2, 1)) / noise
        checks = {"residual / noise": float(np.median(sizes)), "novel": float(np.mean(found.novelty > 1))}
        rows.append({"length scale": length} | scores(found, equation.solve(sources)) | checks)
    record("111-physics-rough", "Rougher sources than the equation was met for", ROUGH_METHOD, rows)


def draw(posterior, source, truth):
    found = posterior.predict(source[None], residuals=True)
    error, half_width = found.mean[0] - truth, (found.upper - found.mean)[0]
    figure, axes = plt.subplots(1, 4, figsize=(13, 2.9), layout="constrained")
    fields = {
        "Predicted solution": found.mean,
        "Its residual": found.residuals["equation"],
        "Its error, against a solver": error,
    }
    for axis, (title, field) in zip(axes, fields.items(), strict=False):
        limit = np.quantile(np.abs(field), 0.995)
        style = {"origin": "lower", "extent": (0, 1, 0, 1), "cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        figure.colorbar(axis.imshow(field.reshape(100, 100).T, aspect="auto", **style))
        axis.set(title=title, xlabel="x", ylabel="t")
    x, last = np.linspace(0, 1, 100), slice(99, None, 100)
    axes[3].fill_between(x, -half_width[last], half_width[last], alpha=0.3)
    axes[3].plot(x, error[last], "k")
    axes[3].set(title="95% interval at t = 1", xlabel="x")
    figure.savefig(RESULTS / "110-physics.png", dpi=90)


def run(case):
    make, solutions = CASES[case]
    equation, generator = make(), np.random.default_rng(SEED)
    inputs, tested, outputs = equation.draw(generator, FUNCTIONS), equation.draw(generator, TESTED), None
    if solutions:
        outputs = np.full((FUNCTIONS, len(equation.coords)), np.nan)
        outputs[:solutions] = equation.solve(inputs[:solutions])
    began = time.process_time()
    data = pyro_ops.Data(inputs, equation.coords, outputs)
    model = pyro_ops.DeepONet(data, **equation.options)
    posterior = pyro_ops.fit(
        model, data, terms=equation.terms, steps=STEPS.get(case), seed=SEED, progress=False
    )
    seconds = time.process_time() - began

    found, truth = posterior.predict(tested), equation.solve(tested)
    (estimated,) = posterior.summary["estimated_error"].values()
    row = {"case": case, "solutions": solutions} | scores(found, truth, 300.0 * (case == "plate"))
    row["estimated / real"] = float(estimated / np.sqrt(np.mean((found.mean - truth) ** 2)))
    row |= {"warnings": ", ".join(own[0] for own in posterior.summary["cautions"]), "CPU s": round(seconds)}
    print(row, flush=True)
    record("110-physics", "Operators from their equations", METHOD, [row], key=("case",))
    if case == "diffusion-reaction":
        draw(posterior, tested[0], truth[0])
        on_rougher_sources(posterior, generator)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or CASES:
        run(name)
