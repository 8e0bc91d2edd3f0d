"""Whether the designs that `best` calls safe are so, when the limit is on a field's peak."""

import argparse
import warnings

import numpy as np
import pandas as pd
from design_problems import STUDIES
from record import record
from tqdm.auto import tqdm

import pyro_ops

AIMS = {
    "heat source": {"maximise": "power"},
    "boundary layer": {"minimise": "diffusivity"},
    "stretched fin": {"minimise": "length"},
}
RUNS, QUANTILES = 20, (0.1, 0.3)
METHOD = """Finite-element studies of {runs} uniform random runs, on {seeds} seeds. The goal is the most
power, the least diffusivity or the least length, with a limit on the field's maximum. Each fit is asked twice
at 95%, with the limit at the 10th and the 30th percentile of its runs' peaks, and the solver checks the
design. The excess is the true peak less the limit, over the standard deviation of the runs' peaks."""


def excesses(name: str, seed: int) -> list[float]:
    """One for each design that is called safe."""
    study, found = STUDIES[name], []
    nodes, fields = study.simulate(runs := study.design(RUNS, seed))
    data = pyro_ops.Data(pd.DataFrame(runs, columns=[*study.ranges]), nodes, fields)
    posterior, peaks = pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False), fields.max(1)
    for limit in np.quantile(peaks, QUANTILES):
        if design := posterior.best(**AIMS[name], limits=[f"{data.channel_names[0]}<={limit}"])["predicted"]:
            found.append(float((study.solve(*design["inputs"].values())[1].max() - limit) / peaks.std()))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds, rows = parser.parse_args().seeds, []
    warnings.simplefilter("ignore")
    for name in AIMS:
        found = [excess for seed in tqdm(range(seeds), name) for excess in excesses(name, seed)]
        row = {"study": name, "asked": seeds * len(QUANTILES), "called safe": len(found)}
        row |= {"safe": sum(excess <= 0 for excess in found), "largest excess": max(found, default=None)}
        rows.append(row)
        title, method = "The same, with a limit on a field's peak", METHOD.format(runs=RUNS, seeds=seeds)
        record("141-optimise-safe-peaks", title, method, rows)
