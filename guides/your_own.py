"""A guide is any Pyro callable. This one gives every weight of a site the same learned spread."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI
from pyro.optim import ClippedAdam
from tqdm import trange

import pyro_ops

pyro.set_rng_seed(0)
problem = pyro_ops.problems.PROBLEMS["antiderivative"]
data, test = problem.sample("train", functions=300), problem.sample("test", functions=100)

model = pyro_ops.DeepONet(data, width=32, depth=3)
start = model.initial_values()


def guide(data, batch=None):
    for site in model.priors():
        loc = pyro.param(f"{site}_loc", start[site])
        scale = pyro.param(f"{site}_scale", torch.tensor(1e-5), constraint=dist.constraints.positive)
        pyro.sample(site, dist.Normal(loc, scale).to_event(1))


svi = SVI(model, guide, ClippedAdam({"lr": 1e-2, "lrd": 0.997}), pyro_ops.RenyiPriorELBO(alpha=0.5))
for _ in trange(1000):
    svi.step(data, batch=100)

scores = pyro_ops.Posterior.from_guide(model, guide, data).evaluate(test)
print(f"NMSE {scores['nmse']:.2g}, coverage of the 95% interval {scores['coverage']:.3f}")
