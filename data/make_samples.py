"""Write the sample files beside this script, or into the folder given.

Every input function is u(x) = a + b sin(πx) + c cos(πx), and every output is known in closed form.
"""

import sys
from pathlib import Path

import h5py
import meshio
import numpy as np
import pandas as pd
import torch
from scipy.io import savemat
from scipy.stats import qmc

FUNCTIONS = 40
SENSORS = np.linspace(0, 1, 20)
POINTS = np.linspace(0, 1, 12)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    a, b, c = random.standard_normal((3, FUNCTIONS, 1))

    def source(x):
        return a + b * np.sin(np.pi * x) + c * np.cos(np.pi * x)

    def integral(x):
        return a * x + (b * (1 - np.cos(np.pi * x)) + c * np.sin(np.pi * x)) / np.pi

    def npz(name, **arrays):
        np.savez_compressed(folder / name, **{key: array.astype(np.float32) for key, array in arrays.items()})

    def csv(name, header, *blocks):
        np.savetxt(folder / name, np.hstack(blocks), "%.5f", ",", header=",".join(header), comments="")

    u, s = source(SENSORS), integral(POINTS)
    npz("shared_points.npz", inputs=u, coords=POINTS[:, None], outputs=s)

    own = np.sort(random.random((FUNCTIONS, 12)))
    npz("own_points.npz", inputs=u, coords=own[..., None], outputs=integral(own))

    rows = {
        "X_train0": u.repeat(12, 0),
        "X_train1": own.reshape(-1, 1),
        "y_train": integral(own).reshape(-1, 1),
    }
    npz("row_per_point.npz", **rows)

    ragged = np.where(np.arange(12) < random.integers(6, 13, (FUNCTIONS, 1)), own, np.nan)
    npz("ragged.npz", inputs=u, coords=ragged[..., None], outputs=integral(ragged))

    grid = np.arange(8) / 8
    field = source(grid)[:, :, None] * np.cos(np.pi * grid)
    summed = integral(grid)[:, :, None] * np.cos(np.pi * grid)
    torch.save({"x": torch.tensor(field).float(), "y": torch.tensor(summed).float()}, folder / "grid.pt")
    npz("grid_channels.npz", inputs=u, outputs=np.stack([s, source(POINTS)], -1))

    stiffness = random.uniform(1e9, 3e9, (FUNCTIONS, 1))
    with h5py.File(folder / "several_inputs.h5", "w") as file:
        file.update(load=u, stiffness=stiffness[:, 0], x=POINTS, displacement=s / stiffness)

    savemat(
        folder / "several_outputs.mat",
        {"u": u, "x": POINTS, "metres": s / 1e3, "pascals": 1e6 * source(POINTS)},
    )

    sensor_names, point_names = [f"u{n}" for n in range(20)], [f"s{n}" for n in range(12)]
    csv("inputs.csv", sensor_names, u)
    csv("coords.csv", ["x"], POINTS[:, None])
    csv("outputs.csv", point_names, s)
    csv("table.csv", sensor_names + point_names, u, s)

    labels = np.arange(2 * FUNCTIONS) % 2
    angles = random.uniform(0, np.pi, len(labels)) + np.pi * labels
    moons = np.stack([np.cos(angles) + labels, np.sin(angles) + labels / 2], -1)
    np.savez(folder / "labels.npz", inputs=moons + random.normal(0, 0.1, moons.shape), outputs=labels)
    design_studies(folder, random)
    board(folder, random)


def design_studies(folder: Path, random: np.random.Generator) -> None:
    length, load = random.uniform(0.5, 2, (2, FUNCTIONS))
    metal = random.choice(["brass", "steel"], FUNCTIONS)
    sag = load * length**3 / np.where(metal == "steel", 200, 100)
    columns = {
        "length (m)": length,
        "load (kN)": load,
        "metal": metal,
        "sag (m)": sag,
        "moment": load * length,
    }
    pd.DataFrame(columns).to_csv(folder / "design.csv", index_label="id", float_format="%.5g")

    rate, times, nodes = random.uniform(0.5, 2, FUNCTIONS), np.linspace(0, 1, 4), random.random((9, 2))
    decay = np.exp(-rate[:, None, None] * times[:, None]) * np.sin(np.pi * nodes).prod(1)
    np.savez_compressed(folder / "mesh_and_time.npz", mu=rate, t=times, xy=nodes, U=decay.astype(np.float32))

    runs = [(k, POINTS, 300 + POINTS * (1 - POINTS) / k) for k in rate]
    savemat(
        folder / "runs.mat",
        {"runs": np.array(runs, [(name, object) for name in ("mu", "x", "T")])},
        do_compression=True,
    )

    header = "    ".join(["x", *(f"T (K) @ k={k:.4f}" for k, _, _ in runs[:12])])
    table = np.column_stack([POINTS, *(values for _, _, values in runs[:12])])
    np.savetxt(folder / "sweep.txt", table, "%.5f", header=header, comments="% ")


def board(folder: Path, random: np.random.Generator, runs: int = 30) -> None:
    """A chip's hot spot on a board that is cooled at one edge, as a solver would save it: a mesh a run."""

    def designs(unit_cube):
        names, low, high = ["power (W)", "position (mm)", "conductivity (W/m/K)"], [2, 30, 20], [6, 70, 40]
        return pd.DataFrame(qmc.scale(unit_cube, low, high).round(2), columns=names)

    def temperature(x, y, power, position, conductivity):
        spot = np.exp(-((x - position) ** 2 + (y - 30) ** 2) / (20 * conductivity))
        return 300 + 400 * power / conductivity * np.tanh(x / 50) * spot

    x, y = np.meshgrid(np.linspace(0, 100, 16), np.linspace(0, 60, 9))
    nodes = np.column_stack([x.ravel(), y.ravel(), 0 * x.ravel()]).astype(np.float32)
    corners = np.arange(x.size, dtype=np.int32).reshape(x.shape)[:-1, :-1].reshape(-1, 1)
    cells = [("quad", corners + np.int32([0, 1, 17, 16]))]
    design = designs(qmc.LatinHypercube(3, seed=random).random(runs))
    design.to_csv(folder / "board.csv", index_label="run")
    designs(random.beta(3, 3, (200, 3))).to_csv(folder / "board_service.csv", index=False)
    (folder / "board").mkdir(exist_ok=True)
    for run, (power, position, conductivity) in enumerate(design.to_numpy()):
        heat = temperature(x, y, power, position, conductivity)
        meshio.write_points_cells(
            folder / f"board/run{run}.vtu", nodes, cells, {"T": np.float32(heat.ravel())}
        )
    x, y = x[4, 1:], y[4, 1:]
    read = temperature(x, y, 4.0, 55.0, 28.0) + np.random.default_rng(0).normal(0, 0.5, len(x))
    readings = pd.DataFrame({"x": x.round(5), "y": y, "T": read.round(2)})
    readings.to_csv(folder / "board_readings.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
