"""Run the GPU tests, and set a short fit of every model on a GPU beside the same fit on the CPU.

With `--device cpu` the CPU stands in, under another seed, since a GPU's random numbers are not the CPU's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.signal import lfilter

import pyro_ops
from pyro_ops import Data, Posterior
from pyro_ops.devices import usable_device
from pyro_ops.problems import GRID_PROBLEMS, PROBLEMS, SHAPE_PROBLEMS

# Short fits under different seeds differ this much. A fault of the device is far larger.
ERROR_RATIO, NEGLIGIBLE_ERROR, COVERAGE_GAP = 3.0, 0.02, 0.25
RELOADED_GAP = 0.5  # in standard deviations, between one model's predictions on the two devices
TIMES = np.linspace(0, 1, 30)[:, None]


def operator(split: str) -> Data:
    return PROBLEMS["swinging-pendulum"].sample(split, 200)


def grid(split: str) -> Data:
    return Data(**GRID_PROBLEMS["darcy"].sample(split, 100, 16), log="inputs")


def study(split: str) -> Data:
    """A bump that moves and grows."""
    parameters, x = np.random.default_rng(list(split.encode())).random((60, 2)), np.linspace(0, 1, 50)
    centre, height = parameters.T[..., None]
    return Data(parameters, x[:, None], (1 + height) * np.exp(-20 * (x - centre) ** 2))


def two_levels(split: str) -> Data:
    """The same, with a coarse level that is too low. Every test run is fine."""
    data = study(split)
    fine = np.arange(len(data))[:, None] < (8 if split == "train" else len(data))
    return Data(
        {"p": data.inputs, "fine": 1.0 * fine}, data.coords, data.outputs.numpy() ** (0.8 + 0.2 * fine)
    )


def plates(split: str) -> Data:
    with tempfile.TemporaryDirectory() as folder:
        SHAPE_PROBLEMS["plate-holes"].write(Path(folder), split, 24, 220)
        return pyro_ops.read_data(outputs=f"{folder}/*.vtu:stress")


def histories(split: str) -> Data:
    """A lag, read through a saturation."""
    load = np.random.default_rng(list(split.encode())).normal(size=(12, 100))
    return pyro_ops.records(load, np.tanh(lfilter([0, 0.5], [1, -0.8], load)))


def images(split: str) -> Data:
    """Stripes that run across or down, under noise."""
    generator = np.random.default_rng(list(split.encode()))
    labels, stripes = generator.integers(2, size=300), np.tile(np.arange(16) % 4 < 2, (16, 1))
    return Data(np.stack([stripes, stripes.T])[labels] + generator.normal(size=(300, 16, 16)), outputs=labels)


def gaps(split: str) -> Data:
    """A fifth of the sensors gave no reading."""
    data = operator(split)
    lost = np.random.default_rng(list(split.encode())).random(data.inputs.shape) < 0.2
    return Data(np.where(lost, np.nan, data.inputs), data.coords, data.outputs, missing_sensors=True)


def vectors(split: str) -> Data:
    generator = np.random.default_rng(list(split.encode()))
    x = generator.uniform(-1, 1, (150, 1))
    return Data(x, outputs=2 + np.cos(2.5 * x) + 0.05 * generator.normal(size=x.shape))


def decays(split: str) -> Data:
    """u′ = −k u from u(0) = u₀, where the inputs are k and u₀. Only the test functions have solutions."""
    inputs = np.random.default_rng(list(split.encode())).uniform(1, 3, (120, 2))
    return Data(inputs, TIMES, inputs[:, 1:] * np.exp(-inputs[:, :1] * TIMES.T) if split == "test" else None)


DECAY = (
    pyro_ops.Residual(lambda u, inputs, _: u.d(0) + inputs[:, :1] * u.value, TIMES, name="equation"),
    pyro_ops.Residual(lambda u, inputs, _: u.value - inputs[:, 1:], TIMES[:1], name="start"),
)


class OwnNetwork(torch.nn.Module):
    """It has recurrent and attention layers. It is not trained, because only the devices are compared."""

    def __init__(self) -> None:
        super().__init__()
        self.recurrent = torch.nn.LSTM(5, 5, batch_first=True)
        self.attention = torch.nn.TransformerEncoderLayer(5, 1, 8, batch_first=True)
        self.first = torch.nn.Linear(2, 50)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.attention(self.recurrent(self.first(inputs).unflatten(1, (10, 5)))[0]).flatten(1)


def error_bars(
    module: torch.nn.Module, data: Data, *, device: torch.device, seed: int, **_: Any
) -> Posterior:
    """In the form of `fit`, though it takes no steps."""
    return pyro_ops.error_bars(
        module, data, validation=study("held"), device=device, seed=seed, progress=False
    )


class Case(NamedTuple):
    build: Callable[[Data], torch.nn.Module]
    sample: Callable[[str], Data]
    steps: int
    fit: Callable[..., Posterior] = pyro_ops.fit


CASES = {
    "deeponet": Case(pyro_ops.DeepONet, operator, 400),
    "fno": Case(pyro_ops.FNO, grid, 150),
    "kernel": Case(partial(pyro_ops.KernelDeepONet, readout=True), study, 100),
    "fidelity": Case(partial(pyro_ops.MultiFidelity, fidelity="fine:1", readout=False), two_levels, 1),
    "read-out": Case(pyro_ops.NonlinearReadout, study, 400),
    "shape": Case(partial(pyro_ops.ShapeOperator, width=16), plates, 300),
    "state-space": Case(pyro_ops.StateSpace, histories, 100),
    "sde-images": Case(pyro_ops.SDENet, images, 60),
    "sde-vectors": Case(partial(pyro_ops.SDENet, width=8, depth=4), vectors, 150),
    "sde-deeponet": Case(pyro_ops.SDEDeepONet, operator, 200),
    "error-bars": Case(lambda _: OwnNetwork(), study, 1, error_bars),
    "physics": Case(partial(pyro_ops.DeepONet, width=16), decays, 200, partial(pyro_ops.fit, terms=DECAY)),
    "horseshoe": Case(partial(pyro_ops.DeepONet, prior="horseshoe"), operator, 200),
    "sensor-gaps": Case(pyro_ops.DeepONet, gaps, 200),
}


def error(scores: dict) -> float:
    return 1 - scores["accuracy"] if "accuracy" in scores else scores["nmse"] ** 0.5


def reloaded_gap(posterior: Posterior, data: Data) -> float:
    with tempfile.TemporaryDirectory() as folder:
        posterior.save(path := Path(folder) / "model.safetensors")
        modules = {name: own for name, own in posterior.model.arguments.items() if name == "module"}
        here, there = pyro_ops.load(path, **modules).predict(data), posterior.predict(data)
    if posterior.model.classes:
        return float(np.mean(abs(here.probs - there.probs) / np.sqrt(here.probs * (1 - here.probs) + 1e-4)))
    # NaN fills out the smaller meshes. Anywhere else, it is a fault.
    either = ~(np.isnan(here.mean) & np.isnan(there.mean))
    return float(np.mean((abs(here.mean - there.mean) / here.std)[either]))


def faults(on_cpu: dict, on_device: dict, gap: float) -> list[str]:
    """Each is written so that a NaN fails it."""
    passed = {
        "error": error(on_device) <= ERROR_RATIO * error(on_cpu) + NEGLIGIBLE_ERROR,
        "coverage": abs(on_device.get("coverage", 0) - on_cpu.get("coverage", 0)) <= COVERAGE_GAP,
        "reloaded": gap <= RELOADED_GAP,
    }
    return [name for name, holds in passed.items() if not holds]


def check(name: str, device: torch.device, steps: int | None) -> bool:
    case = CASES[name]
    train, test = case.sample("train"), case.sample("test")
    fit = partial(case.fit, case.build(train), train, split_seed=0, progress=False)
    # A first fit imports and starts everything, so that neither timing includes that.
    fit(steps=1, device=device, seed=0)
    scores, seconds = [], []
    for seed, where in enumerate(("cpu", device)):
        began = time.monotonic()
        posterior = fit(steps=steps or case.steps, device=where, seed=seed)
        seconds.append(time.monotonic() - began)
        scores.append(posterior.evaluate(test))
    found = faults(*scores, gap := reloaded_gap(posterior, test))
    errors = " / ".join(f"{error(each):.3f}" for each in scores)
    coverages = " / ".join(f"{each['coverage']:.2f}" for each in scores if "coverage" in each)
    verdict = f"FAILED: {', '.join(found)}" if found else "ok"
    times = f"{seconds[0]:.1f} / {seconds[1]:.1f}"
    print(
        row(name, errors, coverages, f"{gap:.2f}", times, f"{seconds[0] / seconds[1]:.1f}", verdict),
        flush=True,
    )
    return not found


def row(*cells: str) -> str:
    return "".join(f"{cell:<15}" for cell in cells).rstrip()


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--steps", type=int, help="for every model")
    options = parser.parse_args(arguments)
    try:
        device = usable_device(options.device)
    except pyro_ops.InputError as problem:
        parser.error(str(problem))
    passed = []
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        print(f"{card.name}, {card.total_memory / 2**30:.0f} GiB; torch {torch.__version__}", flush=True)
        tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu"]
        passed.append(subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode == 0)
    else:
        print(f"No card: the CPU stands in, and the GPU tests are not run; torch {torch.__version__}")
    print(f"Each pair is cpu / {device}.")
    print(row("model", "error", "coverage", "reloaded gap", "seconds", "speed-up"))
    with warnings.catch_warnings(action="ignore", category=pyro_ops.ReliabilityWarning):
        passed += [check(name, device, options.steps) for name in options.only]
    print("All passed." if all(passed) else "Some failed.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
