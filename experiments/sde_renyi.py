"""What α does to the `SDEPath` guide's hypernetwork drift, in the default cut."""

import copy

import numpy as np
import pyro
import torch
from record import record
from tqdm import tqdm

import pyro_ops
from pyro_ops.objective.divergence import log_mean_power
from pyro_ops.objective.paths import energy
from pyro_ops.predictors import Predictor, moments_of

ALPHAS, NOISES, SEEDS = (0.25, 1.0, 3.0), (0.05, 0.02), 3
READINGS, STEPS, PARTICLES, PATHS, DRAWS = 128, 600, 32, 2**14, 4096


def retrained(posterior: pyro_ops.Posterior, alpha: float, seed: int) -> pyro_ops.guides.SDEPath:
    """Only the drift moves, since a network that is fitted anew differs by more than α does."""
    guide = copy.deepcopy(posterior.guide).requires_grad_()
    guide.mean_field.requires_grad_(False)
    optimiser = pyro.optim.ClippedAdam({"lr": 0.01, "lrd": 0.02 ** (1 / STEPS), "clip_norm": np.inf})
    objective = pyro_ops.RenyiPriorELBO(alpha, PARTICLES, max_plate_nesting=2, vectorize_particles=True)
    pyro.set_rng_seed(seed)
    with pyro.get_param_store().scope():
        svi = pyro.infer.SVI(posterior.model.requires_grad_(False), guide, optimiser, objective)
        for _ in range(STEPS):
            svi.step(posterior.data)
    return guide


@torch.no_grad()
def measured(posterior: pyro_ops.Posterior, alpha: float, guide: pyro_ops.guides.SDEPath) -> list[float]:
    model, q, power = posterior.model, guide.increments("path"), alpha * (alpha - 1)
    kl = energy(q.simulate(PATHS)[1], q.length).mean()
    divergence = log_mean_power(energy(q.simulate(PATHS, alpha)[1], q.length), power) if power else kl
    variance = moments_of(Predictor(model, guide.draw(DRAWS)), posterior.data).epistemic_variance
    return [float(kl), float(divergence), float(variance.sqrt().mean() * model.scaling.outputs.scale)]


if __name__ == "__main__":
    x, rows = torch.linspace(-2, 2, READINGS)[:, None], []
    for noise in NOISES:
        torch.manual_seed(0)
        data = pyro_ops.Data(x, outputs=x[:, 0].sin() + noise * torch.randn(len(x)))
        options = {"steps": STEPS, "particles": 8, "learning_rate": 0.03, "validation": 0}
        model = pyro_ops.SDENet(data, width=4, solver="euler", noise=noise)
        posterior = pyro_ops.fit(model, data, guide="sde-path", alpha=1, **options)
        for alpha in tqdm(ALPHAS, "retraining"):
            runs = np.array(
                [measured(posterior, alpha, retrained(posterior, alpha, s)) for s in range(SEEDS)]
            )
            row = dict(zip(("KL", "D_α", "std"), runs.mean(0), strict=True))
            rows.append({"noise": noise, "α": alpha} | row | {"range of std": np.ptp(runs[:, 2])})
    method = f"""{READINGS} readings of sin x with known noise, fitted by `sde-path` at α = 1, with width 4,
        Euler's method, and the default cut and σ. The network and the head are then fixed, and stock `SVI`
        trains the drift at each α, for {STEPS} steps of {PARTICLES} particles. KL and D_α are the path's
        divergences from its prior, from {PATHS:,} paths, and std is the mean epistemic one at the data. Each
        is the mean over {SEEDS} seeds, and the range is between them."""
    record("39-sde-renyi", "α and the path guide", method, rows)
