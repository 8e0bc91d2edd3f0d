import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI
from pyro.infer.autoguide import AutoMultivariateNormal, init_to_value
from pyro.optim import ClippedAdam

import pyro_ops
from pyro_ops import Data, DeepONet, RenyiPriorELBO
from pyro_ops.guides import MeanField
from pyro_ops.guides.gauss_newton import RotatedNormal
from pyro_ops.problems import PROBLEMS, Problem

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def fit(data, model=None, **options):
    model = model or DeepONet(data, width=16, depth=3)
    return pyro_ops.fit(model, data, **{"steps": 300, "progress": False} | options)


def covered(prediction, data, std):
    return (np.abs(prediction.mean - data.outputs.numpy()) <= 1.96 * std).mean()


@pytest.fixture(scope="module")
def sets():
    problem = PROBLEMS["antiderivative"]
    return problem.sample("train", 600), problem.sample("test", 300), problem.sample("ood-rough")


@pytest.fixture(scope="module")
def default(sets):
    return fit(sets[0])


def test_the_posterior_alone_covers_a_solvers_output(default, sets):
    _, test, rough = sets
    prediction = default.predict(test, samples=200)
    assert 0.9 < covered(prediction, test, prediction.epistemic_std) < 0.99
    assert np.mean((prediction.aleatoric_std / prediction.std) ** 2) < 0.05
    assert 0.7 < default.summary["conformal_factor"]["outputs0"] < 1.4
    low, high = np.quantile(prediction.samples.max(-1), [0.025, 0.975], 0)
    peaks = test.outputs.numpy().max(-1)
    assert 0.85 < ((low <= peaks) & (peaks <= high)).mean() < 1
    assert 0.88 < default.evaluate(test)["band_coverage"] < 1  # at five times the training points
    assert 0.88 < default.evaluate(test, draws=1)["coverage"] < 0.98
    assert 0.88 < default.evaluate(rough)["coverage"] < 0.99


def test_coverage_rises_as_alpha_falls(default):
    alphas, coverages, _ = np.array(default.summary["alpha_trials"]).T
    assert default.summary["alpha"] in alphas and coverages[0] > 0.98 and coverages[-1] < 0.85


def test_a_given_alpha_is_kept_and_its_intervals_and_samples_still_cover(default, sets):
    train, test, rough = sets
    given = fit(train, alpha=1.25)
    prediction = given.predict(test, samples=64)
    assert given.summary["alpha"] == 1.25 and given.summary["misfit_share"] > 0.9
    assert np.median(prediction.epistemic_std / default.predict(test).epistemic_std) < 0.2
    assert 0.9 < covered(prediction, test, prediction.samples.std(0)) < 0.99
    assert 0.92 < given.evaluate(test)["coverage"] < 0.98
    shifted = given.evaluate(rough)
    assert shifted["coverage"] > 0.88 and given.predict(rough).std.mean() < 10 * shifted["rmse"]
    assert given.evaluate(test)["nll"] < default.evaluate(test)["nll"] + 0.3


@pytest.mark.parametrize(("functions", "alpha"), [(300, "auto"), (80, "auto"), (80, 1.0)])
def test_an_exactly_linear_operator_is_covered_on_rougher_inputs(functions, alpha):
    """With fewer functions than hidden units, only a narrower prior can size the familiar intervals."""
    x = np.linspace(0, 1, 100)
    green = np.minimum.outer(x, x) * (1 - np.maximum.outer(x, x)) / 99
    poisson = Problem(lambda source: source @ green, x[:, None], functions, 100, 25, 3)
    train, rough = poisson.sample(), poisson.sample("ood-rough")
    prediction = pyro_ops.fit(DeepONet(train), train, alpha=alpha, steps=20, progress=False).predict(rough)
    assert covered(prediction, rough, prediction.std) > 0.88
    assert np.median(prediction.std) < 10 * np.median(np.abs(prediction.mean - rough.outputs.numpy()))


def test_the_network_does_not_respond_to_what_training_never_excited(default, sets):
    inputs = sets[1].inputs[:5].numpy()
    zigzag = 0.05 * np.sin(np.pi * np.linspace(0, 1, 100)) ** 4 * (-1.0) ** np.arange(100)
    plain, moved = default.predict(inputs, sets[1].coords), default.predict(inputs + zigzag, sets[1].coords)
    assert np.abs(moved.mean - plain.mean).max() < 1e-4 and np.median(moved.std / plain.std) > 10


def optimised(guide, model, data, alpha, steps, rate=0.1):
    objective = RenyiPriorELBO(alpha, 64, max_plate_nesting=2, vectorize_particles=True)
    svi = SVI(
        model, guide, ClippedAdam({"lr": rate, "lrd": 0.02 ** (1 / steps), "clip_norm": 1e30}), objective
    )
    for _ in range(steps):
        svi.step(data)


@pytest.mark.parametrize("kind", ["gauss-newton", "mean-field"])
def test_stock_svi_finds_the_same_scales_at_the_reported_alpha(small_operator, kind):
    data = small_operator(40, 8)
    posterior = fit(data, DeepONet(data, width=2, depth=2, latent=2, components=2), guide=kind, steps=100)
    ours, alpha, centre = posterior.guide, posterior.summary["alpha"], posterior.guide.centre()
    loc = centre.pop("weights")[0]
    scale = ours.moments("weights")[1] if kind == MeanField.kind else ours.scale
    start = scale * torch.randn_like(scale).exp()

    def guide(data):
        own = pyro.param("scale", start, constraint=dist.constraints.positive)
        plain = dist.Normal(loc, own).to_event(1)
        pyro.sample("weights", plain if kind == MeanField.kind else RotatedNormal(loc, own, ours.basis))

    model = poutine.condition(posterior.model, {name: value[0] for name, value in centre.items()})
    optimised(guide, model, posterior.data, alpha, 200, 0.15)
    assert alpha < 0.5
    np.testing.assert_allclose(pyro.param("scale").detach(), scale, rtol=0.25)


def test_a_free_gaussian_under_stock_svi_predicts_as_the_guide_does():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(30, 2))
    data = Data(inputs, np.linspace(0, 1, 4), inputs[:, [0, 1, 0, 1]] + 0.3 * generator.normal(size=(30, 4)))
    model = DeepONet(data, depth=1, latent=2, trunk="pod", noise=0.3, prior_scale=5.0)
    ours = fit(data, model, alpha=0.25, validation=0)
    free = AutoMultivariateNormal(ours.model, init_to_value(values={"weights": ours.guide.loc}))
    optimised(free, ours.model, data, 0.25, 500, 0.03)
    stock, own = (
        pyro_ops.Posterior.from_guide(ours.model, free, data).predict(data),
        ours.predict(data, draws=999),
    )
    assert np.abs((stock.mean - own.mean) / own.epistemic_std).max() < 0.4
    np.testing.assert_allclose(stock.epistemic_std, own.epistemic_std, rtol=0.2)
