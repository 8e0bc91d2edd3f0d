"""A design study from end to end: where on a board may a chip go, and how likely is it to overheat?

It writes the solver's files into FOLDER, and prints each command as it runs it. docs/design-studies.md
walks through it.
"""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
from design_problems import STUDIES

STUDY, LIMIT = STUDIES["heat source"], 355
DATA = '--inputs design.csv --outputs "runs/*.vtu:T [K]"'


def simulate(runs: pd.DataFrame, first: int) -> None:
    """Stands for your solver, which writes a file for each row of the table."""
    for number, row in enumerate(runs.to_numpy(), first):
        mesh, temperature = STUDY.solve(*row)
        nodes, fields = np.pad(mesh.p.T, [(0, 0), (0, 1)]), {"T [K]": temperature[:, 0]}
        meshio.write_points_cells(f"runs/run{number}.vtu", nodes, [("triangle", mesh.t.T)], fields)


def run(command: str) -> None:
    print(f"$ pyro-ops {command}", flush=True)
    subprocess.run([sys.executable, "-m", "pyro_ops", *shlex.split(command)], check=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="a new folder")
folder = parser.parse_args().folder
(folder / "runs").mkdir(parents=True)
os.chdir(folder)

design = pd.DataFrame(STUDY.design(40, seed=0), columns=[*STUDY.ranges])
design.to_csv("design.csv", index=False)
simulate(design, 0)
run(f"fit {DATA} --out first.safetensors")
run(f"report first.safetensors {DATA} --out report.html")
run("sensitivity first.safetensors --reduce max")
run("suggest first.safetensors --count 15 --out next.csv")

suggested = pd.read_csv("next.csv")
simulate(suggested, len(design))
pd.concat([design, suggested]).to_csv("design.csv", index=False)
run(f"fit {DATA} --start first.safetensors --out second.safetensors")

service = pd.DataFrame(STUDY.design(2000, seed=1), columns=[*STUDY.ranges])
service.to_csv("service.csv", index=False)
run(f"predict second.safetensors --inputs service.csv --reduce max --above {LIMIT} --out peaks.csv")
run("predict second.safetensors --inputs service.csv --select 0:1 --out board.vtu")
peaks = STUDY.simulate(service.to_numpy())[1].max(1)
print(f"The solver, on the same {len(service):,} inputs, gives {(peaks > LIMIT).mean():.3g}.")
