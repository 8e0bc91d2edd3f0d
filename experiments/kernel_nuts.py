"""The kernel model's short chains, against Pyro's stock NUTS on the same posterior."""

import sys
import time
import warnings

import arviz
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from record import record
from torch import Tensor
from trust_responses import interacting, kinked, smooth

import pyro_ops
from pyro_ops.networks import kernel_posterior, kernels

CHAINS, WARM_UP, QUESTIONS = 2, 100, 50
DRAWS = {"smooth": 1100, "kinked": 500, "noisy": 500}
# The response, its runs, its inputs and its noise.
STUDIES = {"smooth": (smooth, 12, 2, 0.0), "kinked": (kinked, 20, 2, 0.0), "noisy": (interacting, 30, 3, 0.1)}
METHOD = f"""Scalar responses from the trust benchmark, on random designs. The reference is stock `NUTS` with
{CHAINS} chains of {DRAWS["noisy"]} draws ({DRAWS["smooth"]:,} for the smooth study), on the hyperparameters'
posterior written out again as a Pyro model. Its predictions use the textbook formulas, with the fit's weights
for the two kernels. R-hat and ESS are the worst over the conditional means at {QUESTIONS} random points. The
gap is the root-mean-square difference of the means, in the reference's standard deviations, and the spread is
the median ratio of standard deviations. "Fit" is `fit(…, alpha=1, calibrate=False)`, and "mode" has the most
probable hyperparameters alone."""
PLAIN = torch.tensor([True, False])


def log_posterior(latents: Tensor, runs: Tensor, values: Tensor) -> Tensor:
    """Each kernel's amplitude is integrated out under Jeffreys' prior."""
    root = kernels.factor(kernel_posterior.hyperparameters(latents, PLAIN), runs, torch.ones(len(runs)))
    squares = torch.linalg.solve_triangular(root, values[:, None], upper=False).square().sum((1, 2))
    volume = root.diagonal(dim1=1, dim2=2).log().sum()
    return -(len(runs) * squares.log().sum() + latents.square().sum()) / 2 - volume


def reference(mode: Tensor, runs: Tensor, values: Tensor, draws: int) -> Tensor:
    """Draws of the hyperparameters, `(chains, draws, kernels, hyperparameters)`."""
    # Some directions are a thousand times narrower than others, so NUTS moves along the Hessian's axes.
    hessian = torch.autograd.functional.hessian(lambda at: -log_posterior(at, runs, values), mode)
    strengths, axes = torch.linalg.eigh(hessian.view(mode.numel(), -1))
    axes = axes / strengths.abs().clamp(min=1).sqrt()

    def latents(moves: Tensor) -> Tensor:
        return mode + (moves @ axes.T).unflatten(-1, mode.shape)

    def model() -> None:
        moves = pyro.sample("moves", dist.Normal(0 * strengths, 1).to_event(1).mask(False))
        pyro.factor("posterior", log_posterior(latents(moves), runs, values))

    chains = []
    for chain in range(CHAINS):
        pyro.set_rng_seed(chain)
        start = pyro.infer.autoguide.init_to_median
        mcmc = pyro.infer.MCMC(pyro.infer.NUTS(model, max_tree_depth=6, init_strategy=start), draws, WARM_UP)
        mcmc.run()
        chains.append(latents(mcmc.get_samples()["moves"]))
    return kernel_posterior.hyperparameters(torch.stack(chains), PLAIN)


def conditional(hyper: Tensor, runs: Tensor, values: Tensor, new: Tensor) -> Tensor:
    """Each kernel's mean and variance at the new points."""
    root = kernels.factor(hyper, runs, torch.ones(len(runs)))
    across, results = (
        torch.linalg.solve_triangular(root, part, upper=False)
        for part in (kernels.covariance(hyper, runs, new), values[:, None])
    )
    left = kernels.prior_variance(hyper, new) - across.square().sum(1)
    return torch.stack([(across * results).sum(1), left * results.square().sum(1) / (len(runs) - 2)])


def compared(name: str) -> dict:
    draw, count, inputs, noise = STUDIES[name]
    rng = np.random.default_rng([1, count])
    response, design = draw(rng, inputs), rng.random((count, inputs))
    outputs = response(design)
    outputs = outputs + noise * outputs.std() * rng.standard_normal(count)
    low, high = design.min(0), design.max(0)
    questions = low + (high - low) * rng.random((QUESTIONS, inputs))

    data, began = pyro_ops.Data(design, None, outputs), time.process_time()
    posterior = pyro_ops.fit(pyro_ops.KernelDeepONet(data), data, alpha=1, calibrate=False, progress=False)
    fit_seconds, found, branch = (
        time.process_time() - began,
        posterior.predict(questions),
        posterior.model.branch,
    )

    runs, new = (torch.tensor(2 * (at - low) / (high - low) - 1) for at in (design, questions))
    values, began = torch.tensor((outputs - outputs.mean()) / outputs.std()), time.process_time()
    mode = torch.cat([posterior.model.solution[site] for site in posterior.model.kernel_sites], -1)
    chains = reference(mode.double(), runs, values, DRAWS[name])
    nuts_seconds = time.process_time() - began

    def moments(hyper: Tensor) -> np.ndarray:
        return (branch.member_weights[0] @ conditional(hyper, runs, values, new)).numpy()

    means, variances = np.moveaxis([[moments(hyper) for hyper in chain] for chain in chains], 2, 0)
    mean, std = means.mean((0, 1)), np.sqrt(variances.mean((0, 1)) + means.var((0, 1)))
    row = {"study": f"{name}, {count} × {inputs}"}
    row["R-hat"] = max(float(arviz.rhat(point)) for point in np.moveaxis(means, 2, 0))
    row["ESS"] = round(min(float(arviz.ess(point)) for point in np.moveaxis(means, 2, 0)))
    at_mode = moments(branch.hyper)
    for method, (own_mean, own_std) in {
        "fit": ((found.mean.ravel() - outputs.mean()) / outputs.std(), found.epistemic_std / outputs.std()),
        "mode": (at_mode[0], np.sqrt(at_mode[1])),
    }.items():
        row[f"{method}: gap"] = float(np.sqrt(np.square((own_mean - mean) / std).mean()))
        row[f"{method}: spread"] = float(np.median(own_std.ravel() / std))
    return row | {"fit CPU s": fit_seconds, "NUTS CPU s": nuts_seconds}


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    for study in sys.argv[1:] or STUDIES:
        record("43-nuts-kernel", "The kernel model", METHOD, [compared(study)], key=("study",))
