"""The α-VI DeepONet in stock Pyro: our model, an AutoNormal guide and the Rényi objective."""

import pyro
from pyro.infer import SVI
from pyro.optim import ClippedAdam
from tqdm import trange

import pyro_ops

pyro.set_rng_seed(0)
problem = pyro_ops.problems.PROBLEMS["antiderivative"]
data, test = problem.sample("train", functions=300), problem.sample("test", functions=100)

model = pyro_ops.DeepONet(data, width=32, depth=3)
guide = pyro_ops.guides.mean_field(model)
svi = SVI(model, guide, ClippedAdam({"lr": 1e-2, "lrd": 0.997}), pyro_ops.RenyiPriorELBO(alpha=1.25))
for _ in trange(1000):
    svi.step(data, batch=100)

scores = pyro_ops.Posterior.from_guide(model, guide, data).evaluate(test)
print(f"NMSE {scores['nmse']:.2g}, coverage of the 95% interval {scores['coverage']:.3f}")
