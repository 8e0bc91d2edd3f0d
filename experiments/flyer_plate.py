"""A measured flyer-plate shot, taken from its files to the inputs that explain it, with commands alone.

python experiments/flyer_plate.py
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
from record import record

NAME = "148-flyer-plate"
OUTPUTS = " ".join(f"--outputs features_cdf104S.csv:V{number}" for number in (4, 6, 8, 10))
FIT = f"fit --inputs Al.trial5.design.txt {OUTPUTS} --out flyer.safetensors"
INFER = """infer flyer.safetensors features_cdf_obs104S.csv --scale 10000 --noise V4=0.835 --noise V6=1.413
--noise V8=0.903 --noise V10=1.371 --out shot --json"""
METHOD = """Walters and others (2018) ran a hydrocode 1,000 times over 11 inputs, and measured one shot; the
files are from lanl/SEPIA. As they do, we use four velocities, with a noise variance of 0.01 times the
reading. The commands are `pyro-ops {fit}` ({fitting:.0f} CPU seconds) and `pyro-ops {infer}`
({inferring:.0f} CPU seconds, with start-up and the page). The check gives p = {p_value:.2g}, with
{spare_readings:.1f} readings to spare. The surrogate's error is {surrogate_error:.2g} times the noise, R-hat
is {max_rhat:.3f} and the ESS is {min_ess:.0f}. The spread left is the posterior's standard deviation over
the prior's. The true values are not known."""


def run(line: str, folder: Path) -> tuple[str, float]:
    """What the command prints, and its CPU seconds."""
    before = sum(psutil.Process().cpu_times()[2:4])
    command = [sys.executable, "-m", "pyro_ops", *shlex.split(line)]
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    return printed, sum(psutil.Process().cpu_times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/flyer_plate"))
    options = parser.parse_args()
    folder = Path("runs/flyer_plate")
    shutil.copytree(options.data, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    folder.chmod(0o755)
    (scores, fitting), (printed, inferring) = run(FIT, folder), run(INFER, folder)
    print(scores)
    found = json.loads(printed)
    rows = [
        {"input": name, "prior from": low, "to": high}
        | {key: found[key][name] for key in ("mean", "lower", "upper")}
        | {"spread left": found["remaining_spread"][name], "undetermined": name in found["undetermined"]}
        for name, (low, high) in found["bounds"].items()
    ]
    method = METHOD.format(
        fit=FIT, infer=INFER, fitting=fitting, inferring=inferring, **found | found["nuts"]
    )
    record(NAME, "A measured flyer-plate shot", method, rows)


if __name__ == "__main__":
    main()
