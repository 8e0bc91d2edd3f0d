"""What α does to the `SDEPath` guide in the default cut, and how well its divergence is estimated."""

import torch
from record import record

import pyro_ops
from pyro_ops.objective.divergence import log_mean_power
from pyro_ops.objective.paths import energy
from pyro_ops.predictors import Predictor, moments_of

ALPHAS, STEPS, PATHS, GROUP, DRAWS = (0.25, 1.0, 3.0), 250, 1024, 8, 512


@torch.no_grad()
def measured(posterior: pyro_ops.Posterior, data: pyro_ops.Data, alpha: float) -> dict:
    model, q, latents = posterior.model, posterior.guide.increments("path"), posterior.draw(DRAWS)
    row = {"α": alpha, "KL": energy(q.simulate(PATHS)[1], q.length).mean().item()}
    if power := alpha * (alpha - 1):
        energies = energy(q.simulate(PATHS, alpha)[1], q.length)
        row["D_α"] = log_mean_power(energies, power).item()
        row["bias"] = log_mean_power(energies.view(GROUP, -1), power).mean().item() / row["D_α"] - 1
    head = latents["head"].mean(0).expand_as(latents["head"])
    for name, own in (("std", latents), ("std from the path", latents | {"head": head})):
        variance = moments_of(Predictor(model, own), model.conform(data)).epistemic_variance
        row[name] = (variance.sqrt().mean() * model.scaling.outputs.scale).item()
    return row


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.linspace(-2, 2, 30)[:, None]
    data, rows = pyro_ops.Data(x, outputs=x[:, 0].sin() + 0.1 * torch.randn(len(x))), []
    for alpha in ALPHAS:
        model = pyro_ops.SDENet(data, width=4, noise=0.1)
        options = {"steps": STEPS, "particles": 8, "learning_rate": 0.03, "validation": 0}
        rows.append(
            measured(pyro_ops.fit(model, data, guide="sde-path", alpha=alpha, **options), data, alpha)
        )
    method = f"""Thirty readings of sin x with known noise 0.1, fitted by `sde-path` in the default cut and
        at the default σ, with width 4, 8 particles and {STEPS} steps from one seed. KL and D_α are
        the fitted path's divergences from its prior, from {PATHS} paths; bias is the relative one of D_α
        from {GROUP}, as in training. Each std is the mean epistemic one at the data, the second with the
        head held at its mean."""
    record("39-sde-renyi", "α and the path guide", method, rows)
