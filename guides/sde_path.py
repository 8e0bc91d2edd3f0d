"""The SDE weight-path guide on a partially stochastic infinitely deep network, in stock Pyro."""

import pyro
import torch
from pyro.infer import SVI
from pyro.optim import Adam
from tqdm import trange

import pyro_ops

pyro.set_rng_seed(0)
x = torch.randn(200, 2)
data = pyro_ops.Data(inputs=x, outputs=(x.norm(dim=1) > 1.2).long())  # inside or outside a circle

model = pyro_ops.SDENet(data, cut="sde-first", ratio=0.4, width=8, depth=5)
guide = pyro_ops.guides.SDEPath(model)
svi = SVI(model, guide, Adam({"lr": 1e-2}), pyro_ops.RenyiPriorELBO(alpha=1.25))
for _ in trange(300):
    svi.step(data, batch=64)

posterior = pyro_ops.Posterior.from_guide(model, guide, data)
prediction = posterior.predict(torch.tensor([[0.0, 0.0], [1.2, 0.0], [2.0, 0.0]]))
for place, chance in zip(("centre", "edge", "outside"), prediction.probs[:, 1], strict=True):
    print(f"{place}: outside with probability {chance:.2f}")
