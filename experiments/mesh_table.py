"""A table of parameters with a mesh for each run: the whole fit, against the read-out alone."""

import argparse
import tempfile
import time
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from mesh_table_problems import STUDIES
from record import record
from scipy.stats import sobol_indices, uniform
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import pyro_ops
from pyro_ops.fitting import remeshed

RUNS, TESTS, SOLVED = 80, 100, 300
GRID = np.indices((41, 41)).reshape(2, -1).T / 40
METHOD = f"""A plate with an elliptical hole, in {RUNS} random runs of four parameters, each meshed anew with
about 250 nodes. It is scored on {TESTS} new runs. "Read-out alone" holds runs out, and takes every answer
from that one network. Every network trains for the stated share of its default steps. The error is the mean
relative L2 error, and "shape / read-out" the ratio of their cross-validated errors. Coverage is of 95%
intervals, and "band" the share of runs wholly inside a finite band. The peak's error is a root mean square;
"peaks alone" is that of the kernel model fitted to the runs' peaks. "Sobol" is the largest error in the
peak's total indices, against a quartic fitted to {SOLVED} other runs. "Hole flagged" is the share of a grid's
points inside the hole that get no answer, and "material flagged" that of the runs' own nodes, given without
their cells. Each row is one seed."""


def peaks_of(data: pyro_ops.Data) -> np.ndarray:
    return np.nanmax(data.outputs.numpy(), 1)


def true_indices(solved: pyro_ops.Data, ranges: np.ndarray) -> np.ndarray:
    quartic = make_pipeline(StandardScaler(), PolynomialFeatures(4), LinearRegression())
    quartic.fit(solved.inputs.numpy(), peaks_of(solved))
    laws = [uniform(low, high - low) for low, high in ranges.T]
    return sobol_indices(func=lambda runs: quartic.predict(runs.T), n=2**13, dists=laws, rng=0).total_order


def shortened(model: type, share: float):
    whole = model.schedule

    def schedule(self, data):
        return replace(own := whole(self, data), steps=round(share * own.steps))

    return mock.patch.object(model, "schedule", schedule)


def measured(data: pyro_ops.Data, solved: pyro_ops.Data) -> dict:
    began = time.process_time()
    posterior = pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False)
    seconds, summary, new = time.process_time() - began, posterior.summary, solved[:TESTS]
    truth, design = new.outputs.numpy(), new.inputs.numpy()
    field, peak = posterior.predict(new), posterior.predict(new, reduce="max")
    real, true_peaks = ~np.isnan(truth), peaks_of(new)
    errors = np.sqrt(np.nansum((field.mean - truth) ** 2, 1) / np.nansum(truth**2, 1))
    in_band = ((field.band_lower <= truth) & (truth <= field.band_upper)) | ~real
    indices = np.array([*posterior.sensitivity("max")["total"].values()])
    centre, width, height = design.T[:3, :, None]
    in_hole = np.hypot((GRID[:, 0] - centre) / width, (GRID[:, 1] - 0.5) / height) < 1
    return {
        "CPU s": round(seconds),
        "runs trained on": summary["functions"]["train"],
        "shape / read-out": summary.get("shape_or_readout", {}).get("ratio"),
        "error": float(errors.mean()),
        "coverage": float(((field.lower <= truth) & (truth <= field.upper))[real].mean()),
        "band": float(in_band.all(1).mean()) if np.isfinite(field.band_upper[real]).all() else "infinite",
        "peak's error": float(np.sqrt(np.square(peak.mean - true_peaks).mean())),
        "peak's coverage": float(((peak.lower <= true_peaks) & (true_peaks <= peak.upper)).mean()),
        "Sobol": float(abs(indices - true_indices(solved, posterior.domain.space.ranges.numpy())).max()),
        "hole flagged": float(np.isnan(posterior.mean(design, GRID))[in_hole].mean()),
        "material flagged": float(np.isnan(posterior.mean(new.replace(meshes=None, mesh=None)))[real].mean()),
    }


def error_of_peaks_alone(data: pyro_ops.Data, new: pyro_ops.Data) -> float:
    peaks = pyro_ops.Data(data.inputs, outputs=peaks_of(data))
    posterior = pyro_ops.fit(pyro_ops.KernelDeepONet(peaks), peaks, progress=False)
    return float(np.sqrt(np.square(posterior.mean(new.inputs.numpy()) - peaks_of(new)).mean()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--share", type=float, default=1.0, help="of each network's default steps")
    given = parser.parse_args()
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for model in (pyro_ops.NonlinearReadout, pyro_ops.ShapeOperator):
            stack.enter_context(shortened(model, given.share))
        for name in given.studies:
            data = STUDIES[name].read(folder / name / "train", RUNS, 0)
            solved = STUDIES[name].read(folder / name / "test", SOLVED, 1)
            alone = error_of_peaks_alone(data, solved[:TESTS])
            fits = {"default": remeshed.is_remeshed_study, "read-out alone": lambda _: False}
            for fit, recognise in fits.items():
                with mock.patch.object(remeshed, "is_remeshed_study", recognise):
                    row = {"study": name, "fit": fit, "share of steps": given.share} | measured(data, solved)
                print(row := row | {"peaks alone": alone}, flush=True)
                record("126-mesh-table", "With a table of parameters", METHOD, [row], ("study", "fit"))
