import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from scipy import optimize

import pyro_ops
from pyro_ops import Data, DeepONet, SDENet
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


def test_stock_predictive_agrees_with_predict_but_for_the_conformal_factor(small_operator):
    data = small_operator(60, noise=0.05)
    posterior = pyro_ops.fit(DeepONet(data, width=8, depth=2), data, steps=100, progress=False)
    asked = data[:3].without_outputs()
    stock = Predictive(posterior.model, guide=posterior.guide, num_samples=3000, parallel=True)(asked)
    ours = posterior.predict(asked, draws=3000, calibrated=False)
    assert np.abs((stock["mean"].mean(0).numpy() - ours.mean) / ours.epistemic_std).max() < 0.1
    np.testing.assert_allclose(stock["mean"].std(0), ours.epistemic_std, rtol=0.08)
    np.testing.assert_allclose(stock["obs"].std(0), ours.std, rtol=0.08)
    (factor,) = posterior.summary["conformal_factor"].values()
    np.testing.assert_allclose(posterior.predict(asked, draws=3000).std, factor * ours.std, rtol=1e-4)


def moved_point(model):
    point = Point(model)
    for site, value in point.centre().items():
        point.set_moments(site, value[0] + 0.3 * torch.randn_like(value[0]))
    return point


def slopes_in_all_sites(model, centre, data):
    def output(*values):
        return poutine.condition(model, dict(zip(("path", "head"), values, strict=True)))(data)

    parts = torch.autograd.functional.jacobian(output, (centre["path"][0], centre["head"][0]))
    return torch.cat([parts[0].flatten(parts[1].ndim - 1), parts[1]], -1).double()


def test_a_classifiers_path_and_head_get_the_laplace_posterior():
    data = Data(torch.randn(30, 2), outputs=torch.arange(30) % 3)
    model = SDENet(data, cut="full", width=2, depth=3, prior_scale=0.5)
    point = moved_point(model)
    slopes = slopes_in_all_sites(model, point.centre(), data)
    probs = model.respond(point.centre(), data.batch())[0][0].detach().softmax(-1).double()
    fisher = probs.diag_embed() - probs[:, :, None] * probs[:, None]
    curvature = (slopes.mT @ fisher @ slopes).sum(0)

    exact = torch.linalg.inv(curvature + torch.eye(len(curvature)))
    torch.testing.assert_close(
        covariance(gauss_newton(model, point, data, dense=True)[1]), exact, atol=1e-4, rtol=1e-3
    )
    _, kronecker = gauss_newton(model, point, data)
    vectors = kronecker.basis(torch.eye(len(exact)), back=True).double()
    torch.testing.assert_close(vectors @ vectors.T, torch.eye(len(exact)).double(), atol=1e-5, rtol=0)
    diagonal = ((vectors @ curvature) * vectors).sum(1)
    assert (kronecker.curvature / diagonal)[diagonal > 1e-3].median() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("dense", [False, True])
def test_choosing_the_diffusion_keeps_the_mean_and_the_standard_prior(dense, tmp_path):
    inputs = torch.randn(30, 2)
    data = Data(inputs, outputs=inputs.prod(1))
    model = SDENet(data, cut="full", width=3, depth=3, solver="euler", noise=0.1)
    point = moved_point(model)
    linear, guide = gauss_newton(model, point, data, dense=dense)
    assert abs(linear.flow.path.scale / model.flow.path.scale - 1) > 0.1
    assert (linear.priors()["path"].stddev == 1).all()
    posterior = pyro_ops.Posterior.from_guide(linear, guide, data)
    ours = posterior.predict(inputs, draws=4000)
    np.testing.assert_allclose(
        ours.mean, pyro_ops.Posterior.from_guide(model, point, data).predict(inputs).mean, atol=1e-5
    )
    stock = Predictive(linear, guide=guide, num_samples=4000, parallel=True)(data.without_outputs())
    np.testing.assert_allclose(stock["mean"].std(0).flatten(), ours.epistemic_std, rtol=0.08)
    posterior.save(tmp_path / "model")
    np.testing.assert_array_equal(pyro_ops.load(tmp_path / "model").predict(inputs, draws=4000).std, ours.std)

    if dense:  # in the new units, it is the Laplace posterior under the priors that the model now states
        slopes = slopes_in_all_sites(linear, guide.centre(), data).flatten(0, 1)
        prior = torch.cat([law.variance.flatten() for law in linear.network_priors().values()])
        exact = torch.linalg.inv(slopes.T @ slopes / 0.1**2 + (1 / prior).diag())
        np.testing.assert_allclose(ours.epistemic_std, (slopes @ exact * slopes).sum(1).sqrt(), rtol=0.06)


@pytest.mark.usefixtures("hasty")
def test_an_image_classifier_is_linearised_and_survives_its_file(tmp_path):
    data = Data(torch.rand(12, 12, 12), outputs=torch.arange(12) % 3)
    model = SDENet(data, cut="ode-first", ratio=0.25, width=4, depth=4)
    posterior = pyro_ops.fit(model, data, guide="gauss-newton", alpha=0.5, steps=5, progress=False)
    assert posterior.summary["alpha"] == 0.5 and posterior.model.anchor is not None
    prediction = posterior.predict(data)
    assert prediction.mutual_information.min() > 0
    posterior.save(tmp_path / "model")
    np.testing.assert_array_equal(pyro_ops.load(tmp_path / "model").predict(data).probs, prediction.probs)


@pytest.mark.parametrize(("cut", "scale"), [("full", 1.0), ("ode", 0.2)])
def test_leading_directions_give_nearly_the_exact_posterior_where_the_data_are_few(cut, scale):
    inputs = torch.randn(12, 1)
    data, asked = Data(inputs, outputs=inputs[:, 0].sin()), Data(torch.linspace(-3, 3, 13)[:, None])
    model = SDENet(data, cut=cut, width=6, depth=3, solver="euler", noise=0.03, prior_scale=scale)
    point = moved_point(model)
    seen, new = (slopes_in_all_sites(model, point.centre(), own).flatten(0, 1) for own in (data, asked))
    prior = torch.cat([law.variance.flatten() for law in model.network_priors().values()])
    exact = torch.linalg.inv(seen.T @ seen / 0.03**2 + (1 / prior).diag())
    linear, guide = gauss_newton(model, point, data)
    assert 0 < guide.basis.leading <= 12
    found = pyro_ops.Posterior.from_guide(linear, guide, data).predict(asked, draws=2000).epistemic_std
    np.testing.assert_allclose(found, (new @ exact * new).sum(1).sqrt(), rtol=0.25)
