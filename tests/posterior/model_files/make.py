"""Write small model files in the current format, each with what it predicts. Existing ones are kept."""

import runpy
import tempfile
from pathlib import Path

import meshio
import numpy as np
import pandas

import pyro_ops
from pyro_ops.posterior.storage import VERSION

OTHERS = runpy.run_path(str(Path(__file__).with_name("others.py")))["OTHERS"]

generator = np.random.default_rng(0)
a, images = generator.normal(size=(100, 3)), generator.normal(size=(100, 1, 1)) + np.eye(8)
y, grid = generator.random((100, 6, 2)), np.linspace(0, 1, 32)
scattered = pyro_ops.Data(a, y, np.tanh(a[:, :1]) * np.sin(2 * np.pi * y[..., 0]) + a[:, 1:2] * y[..., 1])
gridded = pyro_ops.Data(images, outputs=np.tanh(images[:, 0, :1]) * grid)
waves = a[:, :1] * np.sin(2 * np.pi * grid[::2]) + a[:, 1:2] * np.cos(2 * np.pi * grid[::2])
fields = pyro_ops.Data(waves, outputs=np.tanh(waves))
study = pyro_ops.Data(a[:20], grid[::4], np.tanh(a[:20, :1] * grid[::4]) + a[:20, 1:2])
cases = {
    "deeponet": (
        pyro_ops.DeepONet,
        scattered,
        {"width": 16, "depth": 2, "latent": 4, "periodic": {0: 1}},
        None,
    ),
    "conv-pod": (pyro_ops.DeepONet, gridded, {"width": 2, "depth": 2, "noise": "learned"}, "point"),
    "sde-deeponet": (pyro_ops.SDEDeepONet, scattered, {"width": 4, "depth": 2, "noise": "learned"}, None),
    "sde-net": (pyro_ops.SDENet, pyro_ops.Data(a, outputs=(a[:, 0] > 0) * 1), {"width": 4, "depth": 2}, None),
    "sde-net-images": (
        pyro_ops.SDENet,
        pyro_ops.Data(images, outputs=(images[:, 0, 1] > 0) * 1),
        {"width": 4},
        None,
    ),
    "sde-net-whitening": (
        pyro_ops.SDENet,
        pyro_ops.Data(images, outputs=(images[:, 0, 1] > 0) * 1),
        {"width": 16, "depth": 2},
        None,
    ),
    "fno": (pyro_ops.FNO, fields, {"width": 2, "depth": 1, "modes": 3}, None),
    "kernel": (pyro_ops.KernelDeepONet, study, {"readout": False}, None),
    "horseshoe": (pyro_ops.DeepONet, study, {"width": 4, "depth": 2, "prior": "horseshoe"}, None),
    "read-out": (
        pyro_ops.NonlinearReadout,
        study,
        {"width": 4, "depth": 2, "noise": "learned"},
        "mean-field",
    ),
}
for name, (build, data, options, guide) in cases.items():
    path = Path(__file__).with_name(f"version-{VERSION}-{name}.safetensors")
    if not path.exists():
        posterior = pyro_ops.fit(build(data, **options), data, guide=guide, steps=150, learning_rate=0.02)
        posterior.save(path)
        asked = {"inputs": data[:3].inputs} | ({} if data.implied_grid else {"coords": data[:3].coords})
        found = vars(posterior.predict(**asked, draws=4000))
        kept = {field: found[field] for field in ("mean", "std", "probs", "novelty") if field in found}
        np.savez(path.with_suffix(".npz"), **asked, **kept)

# Names, a category, a logarithm and a mesh, with the kernel model's read-out and a given α's misfit.
corners = np.stack(np.meshgrid(np.arange(4.0), np.arange(4.0), [0.0]), -1).reshape(-1, 3)
cells = [("quad", [[n, n + 1, n + 5, n + 4] for n in range(11) if n % 4 < 3])]
design = pandas.DataFrame({"load (kN)": 1 + generator.random(24), "alloy": ["steel", "brass"] * 12})
with tempfile.TemporaryDirectory() as folder:
    design.to_csv(table := Path(folder) / "design.csv", index=False)
    for run, (load, alloy) in enumerate(design.values):
        field = np.exp(np.tanh(corners[:, 0] - 2 * load) + (alloy == "brass") * corners[:, 1] / 3)
        meshio.Mesh(corners, cells, {"T": field}).write(Path(folder) / f"run_{run}.vtu")
    named = pyro_ops.read_data(inputs=table, outputs=f"{folder}/*.vtu:T", log=["T"])
for model, options in (
    (pyro_ops.KernelDeepONet(named, readout=True), {}),
    (pyro_ops.DeepONet(named, width=4, depth=2), {"alpha": 1.25}),
):
    path = Path(__file__).with_name(f"named-{VERSION}-{model.kind}.safetensors")
    if not path.exists():
        posterior = pyro_ops.fit(model, named, steps=150, **options)
        posterior.save(path)
        found = posterior.predict(named[:2], draws=4000)
        np.savez(path.with_suffix(".npz"), load=design["load (kN)"][:2], mean=found.mean, std=found.std)

for name, case in OTHERS.items():
    path = Path(__file__).with_name(f"other-{VERSION}-{name}.safetensors")
    if not path.exists():
        (posterior := case.fit()).save(path)
        np.savez(path.with_suffix(".npz"), **case.answers(posterior))
