"""Fits beside other busy programs, with torch's thread count left as a user finds it."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from record import ROOT, record

from pyro_ops.data import write
from pyro_ops.problems import GRID_PROBLEMS, PROBLEMS

RELEASE = "8883bf0"
PATIENCE = 4  # times the fit on one thread
FITS = {"DeepONet": ("swinging-pendulum", 300), "FNO": ("darcy", 60)}
_FIT = """import os, signal, sys, time, warnings
import torch, pyro_ops
warnings.simplefilter("ignore")
kind, path, steps, limit = sys.argv[1:]
data = pyro_ops.read_data(path)
model = getattr(pyro_ops, kind)(data)
{setting}
signal.alarm(int(limit))
began = time.monotonic()
pyro_ops.fit(model, data, steps=int(steps), progress=False)
print(time.monotonic() - began)"""
SETTINGS = {
    "one thread, set by hand": "torch.set_num_threads(1)",
    "default": "",
    "all threads, whatever the load": "torch.use_deterministic_algorithms(True)",
    "the release's default": "",
}


def seconds(kind: str, data: Path, setting: str, code: Path, limit: float) -> float | None:
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    arguments = map(str, (kind, data, FITS[kind][1], round(limit)))
    command = [sys.executable, "-c", _FIT.format(setting=SETTINGS[setting]), *arguments]
    done = subprocess.run(command, cwd=code, env=environment, stdout=subprocess.PIPE)
    if done.returncode > 0:
        raise SystemExit(done.returncode)
    return float(done.stdout) if done.stdout else None


def measure(folder: Path, busy: int) -> list[dict]:
    archive = subprocess.run(
        ["git", "archive", RELEASE, "pyro_ops"], cwd=ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
    write(folder / "DeepONet.npz", PROBLEMS[FITS["DeepONet"][0]].sample("train", 300))
    np.savez(folder / "FNO.npz", **GRID_PROBLEMS[FITS["FNO"][0]].sample("train", 40))
    rows = []
    for kind, (problem, steps) in FITS.items():
        limit = 0.0
        for setting in SETTINGS:
            released = setting.startswith("the release")
            if (released and kind == "FNO") or (setting.startswith("all") and kind == "DeepONet"):
                continue
            taken = seconds(kind, folder / f"{kind}.npz", setting, folder if released else ROOT, limit)
            limit = limit or PATIENCE * taken
            row = {"busy programs": busy, "fit": f"{kind}, {problem}, {steps} steps", "threads": setting}
            row["wall seconds"] = round(taken, 1) if taken else f"stopped at {limit:.0f}"
            rows.append(row | {"load average": round(os.getloadavg()[0], 1)})
            print(rows[-1], flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, default=3, help="programs to run beside the fits, at least")
    busy = parser.parse_args().busy
    with tempfile.TemporaryDirectory() as folder, ExitStack() as others:
        for _ in range(busy - round(os.getloadavg()[0])):
            others.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        rows = measure(Path(folder), busy)
    method = f"""The wall time of `fit`, in a process of its own with no thread variable set. Endless loops
        are started until, with the jobs that the machine already runs, there are at least that many busy
        programs. Those jobs come and go, so each row has the load average at its end, the fit included, and
        only large differences mean anything. A fit is stopped at {PATIENCE} times its time on one thread.
        "All threads" is `torch.use_deterministic_algorithms(True)`. The release is commit {RELEASE}, which
        uses every core."""
    record("79-busy-machine", "On a busy machine", method, rows, key=("busy programs", "fit", "threads"))


if __name__ == "__main__":
    main()
