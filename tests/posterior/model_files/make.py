"""Write small model files in the current format, each with what it predicts. Existing ones are kept."""

from pathlib import Path

import numpy as np

import pyro_ops
from pyro_ops.posterior.storage import VERSION

generator = np.random.default_rng(0)
a, images = generator.normal(size=(100, 3)), generator.normal(size=(100, 1, 1)) + np.eye(8)
y, grid = generator.random((100, 6, 2)), np.linspace(0, 1, 32)
scattered = pyro_ops.Data(a, y, np.tanh(a[:, :1]) * np.sin(2 * np.pi * y[..., 0]) + a[:, 1:2] * y[..., 1])
gridded = pyro_ops.Data(images, outputs=np.tanh(images[:, 0, :1]) * grid)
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
}
for name, (build, data, options, guide) in cases.items():
    path = Path(__file__).with_name(f"version-{VERSION}-{name}.safetensors")
    if not path.exists():
        posterior = pyro_ops.fit(build(data, **options), data, guide=guide, steps=150, learning_rate=0.02)
        posterior.save(path)
        asked = {"inputs": data[:3].inputs} | ({} if data.implied_grid else {"coords": data[:3].coords})
        fields = vars(posterior.predict(**asked, draws=4000))
        kept = {field: fields[field] for field in ("mean", "std", "probs", "novelty") if field in fields}
        np.savez(path.with_suffix(".npz"), **asked, **kept)
