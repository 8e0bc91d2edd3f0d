"""The records of experiments/records.py: four public benchmarks, and an oscillator under ground motions."""

from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from scipy import signal
from scipy.io import loadmat


class Records(NamedTuple):
    inputs: np.ndarray  # (records, times), filled out with NaN
    outputs: np.ndarray
    parameters: np.ndarray | None = None


class Benchmark(NamedTuple):
    train: Records
    tests: dict[str, Records]
    warm_up: int
    unit: str  # of the reported error; "%" is relative to the outputs' root mean square
    per_unit: float = 1.0


def _one(inputs, outputs, part=slice(None)) -> Records:
    return Records(np.ravel(inputs)[None, part], np.ravel(outputs)[None, part])


def silverbox(folder: Path) -> Benchmark:
    file = loadmat(folder / "silverbox/SNLS80mV.mat")
    parts = (slice(40650, 105712), slice(105712, 127400), slice(100, 40575))
    train, multisine, arrow = (_one(file["V1"], file["V2"], part) for part in parts)
    return Benchmark(train, {"multisine": multisine, "arrow": arrow}, 50, "mV", 1e3)


def bouc_wen(folder: Path) -> Benchmark:
    def read(name, group):
        with h5py.File(folder / f"bouc_wen/{name}.h5") as file:
            return _one(file[group]["u"][()], file[group]["y"][()])

    tests = {"multisine": read("test", "multisine"), "sweep": read("test", "sinesweep")}
    return Benchmark(read("train", "multisine"), tests, 50, "1e-5 m", 1e5)


def tanks(folder: Path) -> Benchmark:
    table = np.genfromtxt(folder / "cascaded_tanks/dataBenchmark.csv", delimiter=",", skip_header=1)
    return Benchmark(_one(table[:, 0], table[:, 2]), {"test": _one(table[:, 1], table[:, 3])}, 50, "V")


def emps(folder: Path) -> Benchmark:
    files = (loadmat(folder / f"emps/{name}.mat") for name in ("DATA_EMPS", "DATA_EMPS_PULSES"))
    train, test = (_one(file["vir"], file["qm"]) for file in files)
    return Benchmark(train, {"pulses": test}, 20, "mm", 1e3)


def shaken(count: int, lengths: tuple[int, int], seed: int, step: float = 0.04) -> Records:
    """The displacement of a Bouc–Wen oscillator with 5% damping and 10% stiffness after yield.

    Its period is 0.5 to 1.2 s and its yield displacement 2 to 6 cm. The ground's acceleration is white noise
    through a resonance at 2.5 Hz, under an envelope, with a peak of 1.5 to 5 m/s².
    """
    random, substeps = np.random.default_rng(seed), 20
    sizes = random.integers(lengths[0], lengths[1] + 1, count)
    period, yielding = random.uniform(0.5, 1.2, count), random.uniform(0.02, 0.06, count)
    soil = 2 * np.pi * 2.5
    soil_filter = signal.bilinear([1.2 * soil, soil**2], [1, 1.2 * soil, soil**2], 1 / step)
    phase = np.arange(lengths[1]) / sizes[:, None]
    ground = signal.lfilter(*soil_filter, random.normal(size=phase.shape)) * phase**2 * np.exp(-7 * phase)
    ground *= (random.uniform(1.5, 5, count) / np.abs(ground).max(1))[:, None]
    frequency, state, displacement = 2 * np.pi / period, np.zeros((3, count)), np.zeros_like(ground)

    def slope(state, load):
        x, v, z = state
        force = frequency**2 * (0.1 * x + 0.9 * yielding * z) + 0.1 * frequency * v
        return np.stack([v, -load - force, (v - (np.abs(v) * z * np.abs(z) + v * z**2) / 2) / yielding])

    for time in range(1, lengths[1]):
        for share in (np.arange(substeps) + 0.5) / substeps:
            load = (1 - share) * ground[:, time - 1] + share * ground[:, time]
            state = state + step / substeps * slope(state + step / substeps / 2 * slope(state, load), load)
        displacement[:, time] = state[0]
    ground[phase >= 1] = displacement[phase >= 1] = np.nan
    return Records(ground, displacement, np.column_stack([period, yielding]))


def ground_motions(folder: Path) -> Benchmark:
    tests = {"as long": shaken(200, (128, 256), 1), "half as long again": shaken(200, (192, 384), 2)}
    return Benchmark(shaken(300, (128, 256), 0), tests, 0, "%")


BENCHMARKS = {
    "silverbox": silverbox,
    "bouc-wen": bouc_wen,
    "tanks": tanks,
    "emps": emps,
    "ground-motions": ground_motions,
}
