"""BoTorch's constrained test problems, and its usual closed loop on them."""

from unittest import mock

import numpy as np
import torch
from botorch import fit_gpytorch_mll
from botorch.acquisition import LinearMCObjective, qLogExpectedImprovement
from botorch.acquisition.utils import compute_best_feasible_objective
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.test_functions import synthetic
from gpytorch.mlls import ExactMarginalLogLikelihood

PROBLEMS = {
    "Gramacy": synthetic.ConstrainedGramacy(),
    "Hartmann 3": synthetic.ConstrainedHartmann(3),
    "Hartmann 6": synthetic.ConstrainedHartmann(6),
    "pressure vessel": synthetic.PressureVessel(),
    "spring": synthetic.TensionCompressionString(),
    "welded beam": synthetic.WeldedBeamSO(),
}


def solved(problem, runs: torch.Tensor) -> torch.Tensor:
    """The objective, and then the constraints, which must not be above zero."""
    return torch.cat([problem.evaluate_true(runs)[:, None], -problem.evaluate_slack_true(runs)], 1)


# NumPy gives the same shapes in a fraction of the time. Torch's own takes two fifths of the whole loop.
@mock.patch.object(torch, "broadcast_shapes", lambda *shapes: torch.Size(np.broadcast_shapes(*shapes)))
def next_batch(problem, runs: torch.Tensor, count: int) -> torch.Tensor:
    # Standardised here, so that the smoothing of the constraints has the same size on every problem.
    spread, mean = torch.std_mean(results := solved(problem, runs), 0)
    results, limits = (results - mean) / spread, -mean / spread
    unit_cube = Normalize(problem.dim, bounds=problem.bounds)
    model = SingleTaskGP(unit := unit_cube(runs), results, outcome_transform=None)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    objective = LinearMCObjective(-torch.eye(len(limits), dtype=results.dtype)[0])
    constraints = [lambda draws, n=n: draws[..., n] - limits[n] for n in range(1, len(limits))]
    best = compute_best_feasible_objective(
        results, objective(results), constraints, model, objective, None, unit
    )
    sampler = SobolQMCNormalSampler(torch.Size([256]))
    acquisition = qLogExpectedImprovement(model, best.detach(), sampler, objective, constraints=constraints)
    found = optimize_acqf(acquisition, unit_cube(problem.bounds), count, 10, 512, options={"maxiter": 200})[0]
    return unit_cube.untransform(found).clamp(*problem.bounds)
