import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from scipy import optimize

import pyro_ops
from pyro_ops import Data, DeepONet
from pyro_ops.guides import Point, gauss_newton
from pyro_ops.guides.gauss_newton import optimal_variance
from pyro_ops.objective.divergence import gaussian_divergence

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


@pytest.mark.parametrize("alpha", [0.25, 1.0, 3.0])
@pytest.mark.parametrize(("curvature", "shift"), [(0.0, 0.0), (0.5, 1.5), (300.0, -0.7)])
def test_the_variance_minimises_the_objective(alpha, curvature, shift):
    def objective(log_variance):
        variance = torch.tensor(np.exp(log_variance))
        return float(curvature * variance / 2 + gaussian_divergence(variance, shift**2, alpha))

    best = optimize.minimize_scalar(objective, bounds=(-10, 0.4 if alpha > 1 else 5), options={"xatol": 1e-8})
    found = optimal_variance(*torch.tensor([[curvature], [shift]], dtype=torch.float64), alpha)
    assert float(found.log()) == pytest.approx(best.x, abs=1e-4)


def jacobian(model, weights, data):
    def mean(weights):
        return poutine.condition(model, {"weights": weights})(data).flatten()

    return torch.autograd.functional.jacobian(mean, weights).double()


def covariance(guide):
    root = guide.basis(guide.scale.diag(), back=True).double()
    return root.T @ root


def test_the_dense_form_is_the_laplace_posterior_and_the_kronecker_form_has_its_diagonal(small_operator):
    data = small_operator(10, 5)
    model = DeepONet(data, width=3, depth=2, noise=0.1, prior_scale=0.7)
    point = Point(model)
    slopes = jacobian(model, point.centre()["weights"][0], data)
    curvature = slopes.T @ slopes / 0.1**2

    linear, dense = gauss_newton(model, point, data, dense=True)
    exact = torch.linalg.inv(curvature + torch.eye(len(curvature)) / 0.7**2)
    torch.testing.assert_close(covariance(dense), exact, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(jacobian(linear, torch.randn(len(exact)), data), slopes, atol=1e-5, rtol=1e-4)
    assert model.anchor is None

    _, kronecker = gauss_newton(model, point, data)
    vectors = kronecker.basis(torch.eye(len(exact)), back=True).double()
    diagonal = ((vectors @ curvature) * vectors).sum(1)
    ratio = (kronecker.curvature / diagonal)[diagonal > 1e-3]
    assert ratio.median() == pytest.approx(1, abs=0.1) and ratio.log().abs().max() < 0.6


def test_the_fitted_prior_scale_maximises_the_evidence():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(30, 6))
    data = Data(inputs, np.linspace(0, 1, 4), inputs[:, :4] + 0.1 * generator.normal(size=(30, 4)))
    model = DeepONet(data, depth=1, trunk="pod", noise=0.1)
    fitted, guide = gauss_newton(model, Point(model), data, dense=True)
    length, curvature = float(guide.loc.square().sum()), guide.curvature.numpy()
    best = optimize.minimize_scalar(
        lambda s: length / s**2 + np.log1p(s**2 * curvature).sum(), bounds=(1e-4, 10)
    )
    assert float(fitted.prior_scales[0]) == pytest.approx(best.x, rel=0.01)


def test_stock_predictive_agrees_with_predict(small_operator):
    data = small_operator(60, noise=0.05)
    posterior = pyro_ops.fit(DeepONet(data, width=8, depth=2), data, steps=100, progress=False)
    asked = data[:3].without_outputs()
    stock = Predictive(posterior.model, guide=posterior.guide, num_samples=3000, parallel=True)(asked)
    ours = posterior.predict(asked, draws=3000)
    assert np.abs((stock["mean"].mean(0).numpy() - ours.mean) / ours.epistemic_std).max() < 0.1
    np.testing.assert_allclose(stock["mean"].std(0), ours.epistemic_std, rtol=0.08)
    np.testing.assert_allclose(stock["obs"].std(0), ours.std, rtol=0.08)
