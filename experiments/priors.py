"""Priors with latent scales: python experiments/priors.py [exact] [fits]"""

import sys
import time
import warnings

import numpy as np
import torch
from record import record
from scipy import stats

import pyro_ops
from pyro_ops import Data

SEED, STEPS, NOISE, INPUTS = 1, 500, 0.5, 8
EXACT = f"""A linear model of {INPUTS} inputs under the hierarchical prior, with 30 observations and a known
noise. The exact posterior of its one scale is a quadrature over the Gaussian evidence. NUTS has 2 chains of
400 draws, and `fit` has {STEPS} steps with nothing held out."""
FITS = f"""A DeepONet, {STEPS} steps, one seed. The sparse problem has 40 parameters of which 4 matter, 200
runs at 32 points, and noise of 0.05. Its error is against the noiseless outputs, and its coverage of noisy
ones. The pendulum has 600 exact runs, and is also tested on its rougher set, where width is the mean `std`
over the mean error. Error is relative L2. The last column is the first layer's median `row_scale` for the
inputs that do not matter, over that for those that do. Both problems were used in development, with another
seed."""


class Line(pyro_ops.Part):
    def __init__(self) -> None:
        super().__init__()
        self.matrices = [(INPUTS, 1)]

    def initial_weights(self):
        return 0.1 * torch.randn(INPUTS)

    def forward(self, weights, batch):
        return (weights @ batch.fields[0].T)[..., None, None]


class Linear(pyro_ops.Architecture):
    kind = "linear"

    def __init__(self, data, **options):
        super().__init__(data, **options)
        self.set_network(Line())


def against_the_exact_posterior() -> list[dict]:
    generator = np.random.default_rng(SEED)
    x = stats.zscore(generator.normal(size=(30, INPUTS)))
    y = stats.zscore(0.3 * x @ generator.normal(size=INPUTS) + NOISE * generator.normal(size=30))
    logs = np.linspace(-6, 2, 800)
    covariances = (np.exp(2 * log) * x @ x.T + NOISE**2 * np.eye(30) for log in logs)
    density = np.array([stats.multivariate_normal(cov=own).pdf(y) for own in covariances])
    density *= stats.halfnorm.pdf(np.exp(logs)) * np.exp(logs)
    mean = np.average(logs, weights=density)
    moments = {"exact": (mean, np.average((logs - mean) ** 2, weights=density) ** 0.5)}
    data = Data(x, None, y)
    model = Linear(data, prior="hierarchical", noise=NOISE)
    posteriors = {
        "nuts": pyro_ops.nuts(model, data, chains=2, draws=400, workers=1, seed=SEED, progress=False),
        "fit": pyro_ops.fit(model, data, steps=STEPS, validation=0, seed=SEED, progress=False),
    }
    for name, posterior in posteriors.items():
        drawn = posterior.draw(800)["layer_scale"].log()
        moments[name] = drawn.mean(), drawn.std()
    return [
        {"method": name, "mean of log scale": float(mean), "its standard deviation": float(std)}
        for name, (mean, std) in moments.items()
    ]


def sparse(functions: int, seed: int) -> tuple[Data, np.ndarray]:
    generator, y = np.random.default_rng(seed), np.linspace(0, 1, 32)
    inputs = generator.uniform(-1, 1, (functions, 40))
    a, b, c, d = inputs.T[:4, :, None]
    clean = np.sin(2 * a + 3 * y) + b * c * y + np.tanh(2 * d) * y**2
    return Data(inputs, y, clean + 0.05 * generator.normal(size=clean.shape)), clean


def fitted(problem: str, prior: str | None, prior_scale: float | None = None, seed: int = SEED) -> dict:
    pendulum = pyro_ops.problems.PROBLEMS["swinging-pendulum"]
    if problem == "sparse":
        train, (test, truth) = sparse(200, 2 * seed)[0], sparse(500, 2 * seed + 1)
    else:
        points = len(pendulum.coords)
        train, test = (pendulum.sample(split, 600, points, seed) for split in ("train", "test"))
        truth = test.outputs.numpy()
    began, model = time.process_time(), pyro_ops.DeepONet(train, prior=prior, prior_scale=prior_scale)
    posterior = pyro_ops.fit(model, train, steps=STEPS, seed=seed, progress=False)
    row = {"problem": problem, "prior": prior or "default", "prior_scale": prior_scale}
    row["CPU seconds"] = round(time.process_time() - began)
    row["error"] = float(np.linalg.norm(posterior.predict(test).mean - truth) / np.linalg.norm(truth))
    row["coverage"] = posterior.evaluate(test)["coverage"]
    if problem != "sparse":
        rough = pendulum.sample("ood-rough", 200, seed=seed)
        prediction = posterior.predict(rough)
        row["rough: coverage"] = posterior.evaluate(rough)["coverage"]
        row["rough: width"] = float(
            prediction.std.mean() / abs(prediction.mean - rough.outputs.numpy()).mean()
        )
        row["rough: flagged"] = float((prediction.novelty > 1).mean())
    elif prior == "horseshoe":
        rows = posterior.draw(64)["row_scale"].median(0).values
        row["scale of idle inputs"] = float(rows[4:40].median() / rows[:4].median())
    print(row, flush=True)
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    wanted = sys.argv[1:] or ("exact", "fits")
    if "exact" in wanted:
        record("105-priors-exact", "A scale's posterior", EXACT, against_the_exact_posterior())
    if "fits" in wanted:
        rows = [
            fitted(name, prior)
            for name in ("pendulum", "sparse")
            for prior in (None, "hierarchical", "horseshoe")
        ]
        rows.insert(3, fitted("pendulum", "horseshoe", 1.0))
        record("106-priors-fits", "Fits under each prior", FITS, rows)
