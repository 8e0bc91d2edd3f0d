"""From a mean-field fit to correlated weights, whose error bars grow on unfamiliar inputs."""

import pyro
from pyro.infer import SVI
from pyro.optim import ClippedAdam
from tqdm import trange

import pyro_ops

pyro.set_rng_seed(0)
problem = pyro_ops.problems.PROBLEMS["antiderivative"]
data, rough = problem.sample("train", functions=300), problem.sample("ood-rough")

model = pyro_ops.DeepONet(data, width=32, depth=3)
guide = pyro_ops.guides.mean_field(model)
svi = SVI(model, guide, ClippedAdam({"lr": 1e-2, "lrd": 0.997}), pyro_ops.RenyiPriorELBO())
for _ in trange(1000):
    svi.step(data, batch=100)

# The new guide goes with a new model: the same network, linearised at the fitted weights.
linearised, correlated = pyro_ops.guides.gauss_newton(model, guide, data)

for name, pair in {"mean-field": (model, guide), "Gauss–Newton": (linearised, correlated)}.items():
    scores = pyro_ops.Posterior.from_guide(*pair, data).evaluate(rough)
    print(f"{name}: the 95% interval covers {scores['coverage']:.2f} of the truth on rougher inputs")
