import pytest
import torch

from pyro_ops.fitting.cross_validation import KernelErrors
from pyro_ops.fitting.cross_validation import Test as Hidden
from pyro_ops.networks import kernels
from pyro_ops.networks.kernel_branch import Decomposition, KernelBranch, combined

RUNS = torch.rand(14, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 2 - 1
NEW = torch.tensor([[0.1, -0.3], [0.9, 0.8], [1.6, 0.0]], dtype=torch.float64)
ONCE = torch.ones(14, dtype=torch.long)


def fields(runs):
    x = torch.linspace(0, 1, 20, dtype=torch.float64)
    return (torch.sin(3 * runs[:, :1] * x) * (2 + runs[:, 1:]))[..., None]


@pytest.fixture(scope="module")
def tuned():
    results, branch = Decomposition.of(fields(RUNS), 14), KernelBranch(14, 2, 1, 14, ensemble=False)
    whitened = branch.tune(RUNS, ONCE, results, 10)[1]
    gram = kernels.covariance(branch.hyper, RUNS, RUNS)[0] + kernels.nugget(branch.hyper) * torch.eye(14)
    return branch, results, whitened, gram


def test_the_diagonal_is_the_prior_variance():
    hyper = torch.randn(3, 12, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    gram = kernels.covariance(hyper, NEW, NEW)
    assert torch.allclose(gram.diagonal(dim1=1, dim2=2), kernels.prior_variance(hyper, NEW))
    assert (torch.linalg.eigvalsh(kernels.covariance(hyper, RUNS, RUNS)) > -1e-9).all()


def test_the_posterior_is_the_gaussian_conditional(tuned):
    branch, results, whitened, gram = tuned
    across = kernels.covariance(branch.hyper, NEW, RUNS)[0]
    coefficients, found = branch.processes(whitened[None], results.modes).moments(NEW)
    mean = results.mean + combined(coefficients, results.modes)
    expected = results.mean[:, 0] + across @ gram.inverse() @ (fields(RUNS) - results.mean)[..., 0]
    assert torch.allclose(mean[..., 0], expected, atol=1e-5)
    variance = (kernels.covariance(branch.hyper, NEW, NEW)[0] - across @ gram.inverse() @ across.T).diagonal()
    assert torch.allclose(found[:, 0], branch.scales[0] * variance, rtol=1e-4)


def test_draws_of_the_hyperparameters_give_the_moments_of_their_mixture(tuned):
    branch, results, _, _ = tuned
    hyper = torch.randn(3, 1, 12, generator=torch.Generator().manual_seed(3), dtype=torch.float64) / 2
    whitened = branch.whitened(hyper, branch.targets(RUNS, ONCE, results))
    coefficients, found = branch.processes(whitened, results.modes, hyper).moments(NEW)
    centred, means, variances = (fields(RUNS) - results.mean)[..., 0], [], []
    for own in hyper:
        inverse = (kernels.covariance(own, RUNS, RUNS)[0] + kernels.nugget(own) * torch.eye(14)).inverse()
        across, prior = (kernels.covariance(own, NEW, other)[0] for other in (RUNS, NEW))
        means.append(across @ inverse @ centred)
        student = (centred * (inverse @ centred)).sum(0) / (14 - 2)
        variances.append((prior - across @ inverse @ across.T).diagonal().outer(student))
    means, variances = torch.stack(means), torch.stack(variances)
    assert torch.allclose(combined(coefficients, results.modes)[..., 0], means.mean(0), atol=1e-6)
    assert torch.allclose(found[:, 0], (variances.mean(0) + means.var(0, correction=0)).mean(1), rtol=1e-4)


def test_the_remainder_has_the_posteriors_correlations(tuned):
    branch, _, _, gram = tuned
    inside = torch.rand(30, 2, generator=torch.Generator().manual_seed(2), dtype=torch.float64) * 2 - 1
    across = kernels.covariance(branch.hyper, inside, RUNS)[0]
    covariance = kernels.covariance(branch.hyper, inside, inside)[0] - across @ gram.inverse() @ across.T
    directions, stds = branch.directions(inside)[0], covariance.diagonal().sqrt()
    assert (directions.T @ directions - covariance / stds.outer(stds)).abs().max() < 0.1


@pytest.mark.parametrize("together", [False, True])
def test_leaving_runs_out_is_fitting_without_them(tuned, together):
    branch, results, _, gram = tuned
    out, values = [3, 7], results.coefficients[:, 0]
    tests = [Hidden(torch.tensor(out[:1]), torch.tensor(out))] if together else []
    residuals, _ = KernelErrors.of(branch, branch.hyper[None], results, tests)
    kept = [run for run in range(14) if run not in (out if together else out[:1])]
    expected = values[3] - gram[3, kept] @ gram[kept][:, kept].inverse() @ values[kept]
    assert torch.allclose(residuals[0, 0, 3], expected, atol=1e-5)


def test_tuning_learns_a_product_over_decades():
    def law(runs):
        return (1 + 0.5 * runs[:, :1, None]) / (1.05 + runs[:, 1:, None])

    runs = torch.quasirandom.SobolEngine(2, True, 0).draw(94).double() * 2 - 1
    (runs, new), errors = runs.split([30, 64]), []
    for steps in (1, 60):
        results, branch = Decomposition.of(law(runs), 1), KernelBranch(30, 2, 1, 1, ensemble=False)
        whitened = branch.tune(runs, torch.ones(30, dtype=torch.long), results, steps)[1]
        mean = results.mean + combined(
            branch.processes(whitened[None], results.modes).mean(new), results.modes
        )
        errors.append((mean - law(new)).square().mean().sqrt())
    assert errors[1] < errors[0] / 5
