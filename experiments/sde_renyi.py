"""The bias of Rényi's divergence between weight paths, against the number of paths, at a real size.

Needs the model that `python experiments/sde_images.py cuts mnist` leaves in runs/.
"""

import numpy as np
import torch
from matplotlib.figure import Figure
from record import RESULTS, record
from sde_images import model_path

import pyro_ops
from pyro_ops.objective.divergence import log_mean_power
from pyro_ops.objective.paths import energy
from pyro_ops.paths.increments import ShiftedIncrements
from pyro_ops.plots.style import prepared

PATHS, COUNTS, CHUNK = 512, (1, 2, 8, 32, 128), 32


class Pull:
    """The drift −(1 + pull) w on every weight, whose divergence from the prior is known exactly."""

    def __init__(self, like, pull: float) -> None:
        self.steps, self.state_size, self.pull = like.steps, like.state_size, pull

    def __call__(self, weights: torch.Tensor):
        return [weights.new_zeros(1, 1)] * len(self.steps), lambda _, state: -self.pull * state

    def divergence(self, alpha: float) -> float:
        # The increments are `root` times white noise, and its determinant is 1.
        count, length = len(self.steps), self.steps[0].length
        lags = np.arange(count)[:, None] - np.arange(count) - 1
        root = np.eye(count) - self.pull * length * np.tril((1 - (1 + self.pull) * length) ** lags, -1)
        blend = alpha * np.eye(count) + (1 - alpha) * root @ root.T
        return -self.state_size * np.linalg.slogdet(blend)[1].item() / (2 * alpha * (alpha - 1))


def estimates(q: ShiftedIncrements, alpha: float, exact: float | None) -> dict:
    energies = torch.cat([energy(q.simulate(CHUNK, alpha)[1], q.length) for _ in range(PATHS // CHUNK)])
    power = alpha * (alpha - 1)
    reference = exact or log_mean_power(energies, power).item()
    row = {"α": alpha, "reference": reference, "spread": abs(power) * energies.std().item()}
    for count in COUNTS:
        row[f"bias with {count}"] = (
            log_mean_power(energies.view(count, -1), power).mean().item() / reference - 1
        )
    value = q.sample((64,))
    log_ratio = q.log_prob(value).double() - torch.distributions.Normal(0, 1).log_prob(value).double().sum(
        (1, 2)
    )
    direct = log_mean_power(log_ratio.view(8, -1), alpha - 1).mean().item() / alpha
    return row | {"direct estimate's bias with 8": direct / reference - 1}


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    trained = pyro_ops.load(model_path("mnist", "full")).guide.increments("path")
    figure, rows = Figure(figsize=(9, 3.2), layout="constrained"), []
    for ax, alpha in zip(figure.subplots(1, 2, sharey=True), (0.5, 2.0), strict=True):
        guides = {"`full` fitted on MNIST": (trained, None)}
        for pull in (0.1, 1.0):
            drift = Pull(trained.drift, pull)
            guides[f"pull {pull:g}"] = ShiftedIncrements(drift, torch.zeros(1), 1.0), drift.divergence(alpha)
        for name, (q, exact) in guides.items():
            rows.append(row := {"guide": name} | estimates(q, alpha, exact))
            ax.loglog(COUNTS, [abs(row[f"bias with {n}"]) for n in COUNTS], "o-", label=name.replace("`", ""))
        prepared(ax, f"paths, at α = {alpha:g}", "size of the relative bias")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(RESULTS / "39-sde-renyi.png", dpi=80)
    steps, size = trained.event_shape
    method = f"""Relative bias by number of paths, on {size:,} weights and {steps} steps, from {PATHS} paths
        in groups. The "pull" guides add the drift −pull · w to every weight, and their reference is exact.
        The fitted guide's reference is the estimate from all {PATHS} paths, which hides any bias that they
        share. The spread is the standard deviation over paths of the exponent, ½ α(α−1) ∫‖u‖² dt. The
        direct estimate averages powers of q/p over draws of the guide."""
    record("39-sde-renyi", "Bias of Rényi's divergence between weight paths", method, rows)


if __name__ == "__main__":
    main()
