"""A set three times a memory cap, fitted under it: python experiments/large_data.py [hdf5] [npy] [runs]"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from record import record

import pyro_ops

CAP_GB, BUFFER_MB, POINTS, MODES, BATCH, AT_ONCE = 0.8, 20, 1024, 24, 256, 2000
FUNCTIONS = int(3 * CAP_GB * 1e9 / (8 * POINTS * AT_ONCE) + 1) * AT_ONCE
STEPS = int(1.05 * FUNCTIONS / BATCH)
METHOD = f"""{FUNCTIONS:,} random Fourier series a at {POINTS:,} points, with u = s + tanh²(2s) for their
integral s. The whole command `pyro-ops fit --model deeponet --buffer-mb {BUFFER_MB} --batch {BATCH} --steps
{STEPS}`, which is one pass, runs with its private memory (`RLIMIT_DATA`) capped at {CAP_GB} GB. The peak is
its resident set, libraries included. Error is relative L2, on 500 new functions. The last column is the
exit status of the same command under the same cap, when it loads the data whole."""
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = f"""import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_DATA, ({int(CAP_GB * 1e9)},) * 2)
status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, used.ru_utime + used.ru_stime, used.ru_maxrss)"""


def solved(functions: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    frequencies = np.pi * np.arange(1, MODES + 1)[:, None]
    angles = frequencies * np.linspace(0, 1, POINTS)
    weights = np.random.default_rng(seed).normal(size=(functions, MODES)) / np.arange(1, MODES + 1)
    inputs, integral = (
        weights.astype("f4") @ basis.astype("f4") for basis in (np.cos(angles), np.sin(angles) / frequencies)
    )
    return inputs, integral + np.tanh(2 * integral) ** 2


def pieces() -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    return ((start, *solved(AT_ONCE, 1 + start)) for start in range(0, FUNCTIONS, AT_ONCE))


def written(kind: str, folder: Path) -> Path:
    if kind == "runs":
        for start, *arrays in pieces():
            for number, (inputs, outputs) in enumerate(zip(*arrays, strict=True), start):
                np.savez(folder / f"run{number}.npz", inputs=inputs, outputs=outputs)
        return folder / "run*.npz"
    names, shape = ("inputs", "outputs"), (FUNCTIONS, POINTS)
    with h5py.File(folder / "all.h5", "w") as file:
        if kind == "hdf5":
            stores = [file.create_dataset(name, shape, "f4") for name in names]
        else:
            stores = [np.lib.format.open_memmap(folder / f"{name}.npy", "w+", "f4", shape) for name in names]
        for start, *arrays in pieces():
            for store, array in zip(stores, arrays, strict=True):
                store[start : start + AT_ONCE] = array
    return folder / "all.h5" if kind == "hdf5" else folder


def capped_fit(*arguments: object) -> tuple[int, float, float]:
    """The exit status, the CPU seconds, and the peak in GB."""
    options = ("--model", "deeponet", "--batch", BATCH, "--steps", STEPS, *arguments)
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "pyro_ops", "fit", *map(str, options)]
    status, seconds, peak = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
    return int(status), float(seconds), float(peak) * 1024 / 1e9


def measured(kind: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        data, model = written(kind, Path(folder)), Path(folder) / "model.safetensors"
        size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e9
        status, seconds, peak = capped_fit(data, "--out", model, "--buffer-mb", BUFFER_MB)
        if status:
            raise SystemExit(f"the streamed fit failed, at a peak of {peak:.2f} GB")
        posterior, unstreamed = pyro_ops.load(model), capped_fit(data, "--out", model)[0]
    inputs, truth = solved(500, 0)
    prediction = posterior.predict(inputs)
    row = {"files": kind, "data GB": size, "cap GB": CAP_GB, "peak GB": peak, "CPU seconds": round(seconds)}
    row["trained on"] = posterior.summary["functions"]["train"]
    row["error"] = float(np.linalg.norm(prediction.mean - truth) / np.linalg.norm(truth))
    row["coverage"] = float(((prediction.lower <= truth) & (truth <= prediction.upper)).mean())
    return row | {"status without streaming": unstreamed}


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for kind in sys.argv[1:] or ("hdf5", "npy", "runs"):
        print(row := measured(kind), flush=True)
        record("107-large-data", "A set three times the memory cap", METHOD, [row], ("files",))
