"""The memory and the time that `pyro-ops fit` takes on a folder of large meshes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import meshio
import numpy as np
from record import record, recorded

RUNS, OPTIONS = 100, "--steps 100 --width 16 --depth 2"
METHOD = f"""`pyro-ops fit {OPTIONS}` on {RUNS} files, each with a triangle mesh of its own
between an ellipse and a circle.
The network is small and hardly trained, so this is the cost of the data: reading, measuring the
shapes, and passing over the held-out meshes. The memory is the largest resident size of the process."""


def write(path: Path, nodes: int, random: np.random.Generator) -> None:
    around = round(2 * nodes**0.5 * random.uniform(0.95, 1.05))
    angles, shares = np.exp(2j * np.pi * np.arange(around) / around), np.linspace(0, 1, nodes // around)
    width, height = random.uniform(0.2, 0.6, 2)
    z = np.outer(1 - shares, width * angles.real + 1j * height * angles.imag) + np.outer(shares, angles)
    numbers = np.arange(z.size, dtype=np.int32).reshape(z.shape)
    turned = np.roll(numbers, 1, 1)
    corners = np.stack([numbers[:-1], turned[:-1], turned[1:], numbers[1:]], -1).reshape(-1, 4)
    points = np.column_stack([z.real.ravel(), z.imag.ravel(), np.zeros(z.size)])
    cells, field = corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3), {"u": np.exp(-3 * shares).repeat(around)}
    meshio.Mesh(points, {"triangle": cells}, field).write(path, compression=None)


def measure(nodes: int) -> dict:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(RUNS):
            write(Path(folder) / f"run{number}.vtu", nodes, random)
        command = [
            sys.executable,
            "-m",
            "pyro_ops",
            "fit",
            "--outputs",
            f"{folder}/*.vtu:u",
            *OPTIONS.split(),
        ]
        # Settings that stop the allocator from giving memory back would be measured too.
        settings = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
        process = subprocess.Popen([*command, "--out", f"{folder}/model.safetensors"], env=settings)
        _, status, used = os.wait4(process.pid, 0)
    assert not status
    return {"nodes": nodes, "peak GB": used.ru_maxrss * 1024 / 1e9, "CPU s": used.ru_utime + used.ru_stime}


if __name__ == "__main__":
    for nodes in (10_000, 100_000):
        if nodes not in [row["nodes"] for row in recorded("124-shapes-memory")]:
            record("124-shapes-memory", "Fitting to large meshes", METHOD, [measure(nodes)], ("nodes",))
