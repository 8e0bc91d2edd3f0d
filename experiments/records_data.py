"""The records of experiments/records.py: four public benchmarks, and two simulated structures."""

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


def frame(samples: int, seed: int) -> Records:
    """Three accelerations of a chain of five masses, under a random force and 1% of noise.

    Its modes have 2% damping. The first spring hardens, and the last joint has dry friction.
    """
    random, substeps, step = np.random.default_rng(seed), 2, 0.25
    stiffness = 2 * np.eye(5) - np.eye(5, k=1) - np.eye(5, k=-1) - np.diag([0, 0, 0, 0, 1])
    squares, modes = np.linalg.eigh(stiffness)
    restoring = -np.hstack([stiffness, modes * (0.04 * squares**0.5) @ modes.T])
    forces = np.array([[0, 0, 1, 0, 0], [-1, 0, 0, 0, 0], [0, 0, 0, 1, -1]]).T
    system = np.eye(10, k=5) + np.vstack([np.zeros((5, 10)), restoring]), np.vstack([0 * forces, forces])
    advance, push, *_ = signal.cont2discrete((*system, np.eye(10), np.zeros((10, 3))), step / substeps)
    load = signal.lfilter(*signal.butter(4, 0.2), random.normal(size=samples + 1000))
    load, state, rows = load / load.std(), np.zeros(10), np.empty((len(load), 13))
    for row, value in zip(rows, load, strict=True):
        for _ in range(substeps):
            row[:10], row[10:] = (
                state,
                (value, 0.02 * state[0] ** 3, 0.15 * np.tanh(3 * (state[9] - state[8]))),
            )
            state = advance @ state + push @ row[10:]
    outputs = (rows @ np.hstack([restoring, forces]).T)[1000:, ::2]
    return Records(
        load[None, 1000:], (outputs + 0.01 * outputs.std(0) * random.normal(size=outputs.shape))[None]
    )


def five_masses(folder: Path) -> Benchmark:
    return Benchmark(frame(100_000, 0), {"test": frame(20_000, 1)}, 50, "%")


BENCHMARKS = {
    "silverbox": silverbox,
    "bouc-wen": bouc_wen,
    "tanks": tanks,
    "emps": emps,
    "ground-motions": ground_motions,
    "five-masses": five_masses,
}
