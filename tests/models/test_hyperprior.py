import warnings

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from pyro.infer.autoguide import AutoNormal
from scipy import stats

import pyro_ops
from pyro_ops import Data, InputError
from pyro_ops.guides import MeanField, gauss_newton
from pyro_ops.mcmc.noncentred import density_of

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
NOISE = 0.3


class Line(pyro_ops.Part):
    matrices = [(3, 1)]  # noqa: RUF012

    def initial_weights(self):
        return 0.1 * torch.randn(3)

    def forward(self, weights, batch):
        return (weights @ batch.fields[0].T)[..., None, None]


class Linear(pyro_ops.Architecture):
    kind = "linear"

    def __init__(self, data, **options):
        super().__init__(data, **options)
        self.set_network(Line())


def nested(matrices):
    """One site's distribution depends on the other, and stands in a plate."""
    rate = pyro.sample("rate", dist.LogNormal(0.0, 0.5))
    with pyro.plate("rows", matrices[0][0]):
        variance = pyro.sample("variance", dist.InverseGamma(3.0, rate))
    return [variance.sqrt()[:, None], *[1.0] * len(matrices[1:])]


@pytest.fixture(scope="module")
def line():
    """Standardised already, so that the model's units are the data's."""
    generator = np.random.default_rng(0)
    x = stats.zscore(generator.normal(size=(20, 3)))
    y = stats.zscore(x @ [1.0, 0.0, -0.3] + NOISE * generator.normal(size=20))
    return x, y, Data(x, None, y)


def log_joint(x, y, rate, variance, weights):
    prior = stats.lognorm(0.5).logpdf(rate) + stats.invgamma(3, scale=rate).logpdf(variance).sum()
    return (
        prior
        + stats.norm(0, variance**0.5).logpdf(weights).sum()
        + stats.norm(x @ weights, NOISE).logpdf(y).sum()
    )


def test_each_particle_has_the_stated_joint_density(line):
    x, y, data = line
    with pyro.plate("particles", 4, dim=-3), poutine.trace() as tracer:
        Linear(data, prior=nested, noise=NOISE)(data)
    tracer.trace.compute_log_prob()
    sites = [tracer.trace.nodes[name] for name in ("rate", "variance", "weights", "obs")]
    found = sum(site["log_prob"].reshape(4, -1).sum(1) for site in sites)
    draws = zip(*(site["value"][:, 0, 0].double().numpy() for site in sites[:3]), strict=True)
    assert found.tolist() == pytest.approx([log_joint(x, y, *draw) for draw in draws], rel=1e-4)


def test_nuts_has_that_density_times_the_jacobian_of_its_coordinates(line):
    x, y, data = line
    density = density_of(Linear(data, prior=nested, noise=NOISE), data)
    positions = 0.5 * torch.randn(2, 7)
    latents = density.latents(positions)
    assert density.direct
    for number, position in enumerate(positions):
        values = {name: value[number] for name, value in latents.items()}
        rate, variance, weights = (value.double().numpy() for value in values.values())
        expected = log_joint(x, y, rate, variance, weights) + np.log(rate) + 1.5 * np.log(variance).sum()
        assert -float(density.potential(position)) - density.constant == pytest.approx(expected, rel=1e-4)
        assert torch.allclose(density.position(values), position, atol=1e-5)


def test_given_the_scales_the_gauss_newton_guide_is_the_exact_posterior(line):
    x, _, data = line
    model, variance = Linear(data, prior=nested, noise=NOISE), np.array([4.0, 1e-3, 0.1])
    fitted = MeanField(model)
    fitted.set_moments("variance", torch.tensor(variance).float())
    _, guide = gauss_newton(model, fitted, data, dense=True)
    expected = np.linalg.inv(x.T @ x / NOISE**2 + np.diag(1 / variance))
    draws = guide.draw(20_000)["weights"].double().numpy()
    whitened = np.linalg.solve(np.linalg.cholesky(expected), draws.T)
    assert np.cov(whitened) == pytest.approx(np.eye(3), abs=0.04)
    sites = poutine.trace(guide).get_trace().nodes
    found = sum(sites[name]["fn"].log_prob(sites[name]["value"]) for name in ("network", "weights"))
    law = stats.multivariate_normal(guide.centre()["weights"][0], expected)
    assert float(found) == pytest.approx(law.logpdf(sites["weights"]["value"]), abs=1e-2)


@pytest.fixture(scope="module")
def fitted(line):
    data = line[2]
    model = Linear(data, prior="horseshoe", prior_scale=1.0, noise=NOISE)
    return pyro_ops.fit(model, data, steps=150, learning_rate=0.05, validation=0, progress=False)


def test_the_horseshoe_narrows_the_input_that_does_not_matter(fitted):
    scales = fitted.draw(200)["row_scale"].log()
    assert scales.mean(0).argmin() == 1 and scales.mean(0).argmax() == 0
    assert 0.3 < scales.std(0).min() < scales.std(0).max() < 2


def test_a_file_and_arviz_hold_the_sites(fitted, line, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    loaded = pyro_ops.load(tmp_path / "model.safetensors")
    assert all(torch.equal(value, fitted.draw(4)[name]) for name, value in loaded.draw(4).items())
    groups = loaded.to_arviz(line[2], draws=8)
    assert groups["posterior"]["row_scale"].shape == (1, 8, 3)
    layer, rows, weights = (
        groups["prior"][name].values[0] for name in ("layer_scale", "row_scale", "weights")
    )
    assert stats.kstest(rows.ravel(), "halfcauchy").pvalue > 0.01
    assert stats.kstest((weights / (layer * rows)).ravel(), "norm").pvalue > 0.01


def test_a_chain_under_a_users_prior_is_loaded_with_that_prior(line, tmp_path, monkeypatch):
    monkeypatch.setattr("pyro_ops.mcmc.chain._CURVATURES", 2)
    data, path = line[2], tmp_path / "model.safetensors"
    model = Linear(data, prior=nested, noise=NOISE)
    chain = pyro_ops.nuts(model, data, chains=1, warmup=10, draws=8, workers=1, progress=False)
    chain.save(path)
    with pytest.raises(InputError, match="prior="):
        pyro_ops.load(path)
    drawn = pyro_ops.load(path, prior=nested).draw(8)
    assert torch.equal(drawn["variance"], chain.draw(8)["variance"]) and drawn["rate"].std() > 0


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (pyro_ops.DeepONet, {"alpha": 0.5}),
        (pyro_ops.DeepONet, {"guide": "mean-field", "alpha": 2}),
        (pyro_ops.DeepONet, {"guide": AutoNormal}),
        (pyro_ops.FNO, {}),
        (pyro_ops.NonlinearReadout, {"guide": "mean-field"}),
        (pyro_ops.SDEDeepONet, {}),
        (pyro_ops.SDENet, {"guide": "sde-path"}),
    ],
)
def test_every_network_and_guide_takes_a_prior(build, options, tmp_path, monkeypatch):
    monkeypatch.setattr("pyro_ops.guides.curvature._AXIS_PROBES", 2)
    monkeypatch.setattr("pyro_ops.guides.curvature._PROBES", 2)
    monkeypatch.setattr("pyro_ops.posterior.posterior._KEPT_DRAWS", 4)
    inputs = np.random.default_rng(0).normal(size=(12, 8))
    data = Data(inputs, None, inputs.cumsum(1), one_curve=True)
    model = build(data, prior="horseshoe", noise=0.1, width=4, depth=5 if "SDE" in build.__name__ else 1)
    posterior = pyro_ops.fit(model, data, steps=2, progress=False, **options)
    posterior.save(tmp_path / "model.safetensors")
    loaded = pyro_ops.load(tmp_path / "model.safetensors")
    assert (loaded.draw(2)["row_scale"] > 0).all()
    assert np.array_equal(loaded.predict(inputs[:2], draws=4).std, posterior.predict(inputs[:2], draws=4).std)


def test_pyros_predictive_draws_the_sites(line):
    data = line[2]
    drawn = Predictive(Linear(data, prior=nested), num_samples=5, parallel=True)(data.without_outputs())
    assert drawn["variance"].shape == (5, 1, 1, 3) and drawn["obs"].shape == (5, 20, 1)


def scale(name="scale", law=None):
    return pyro.sample(name, law or dist.HalfNormal(1.0))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("laplace", "hierarchical, horseshoe"),
        (lambda _: dist.Normal(0, 1), "standard deviations"),
        (lambda _: torch.ones(3), "rows or 1"),
        (lambda _: -scale(), "above 0"),
        (lambda _: float(scale()), "vmap"),
        (lambda _: scale() * scale(), "twice"),
        (lambda _: scale("weights"), "named 'weights'"),
        (lambda _: 1 + scale(law=dist.Bernoulli(0.5)), "discrete"),
        (lambda _: scale(law=dist.Uniform(0, scale("top"))), "range"),
        (lambda _: pyro.param("scale", torch.ones(())), "parameter"),
    ],
)
def test_a_prior_that_cannot_work_is_refused(line, prior, message):
    with pytest.raises(InputError, match=message):
        Linear(line[2], prior=prior)


def test_a_point_estimate_is_refused(line):
    with pytest.raises(InputError, match="no point estimate"):
        pyro_ops.fit(Linear(line[2], prior="hierarchical"), line[2], guide="point")


def test_arviz_names_the_sites_that_a_subclass_samples_by_itself(line):
    class Own(Linear):
        def forward(self, *given, **named):
            scale("extra")
            return super().forward(*given, **named)

    model = Own(line[2])
    posterior = pyro_ops.Posterior.from_guide(model, MeanField(model), line[2])
    with (
        warnings.catch_warnings(action="always"),
        pytest.warns(pyro_ops.ReliabilityWarning, match="site extra"),
    ):
        posterior.to_arviz(draws=2)


def test_residuals_can_be_the_only_evidence(monkeypatch):
    monkeypatch.setattr("pyro_ops.fitting.physics._MAX_PILOTS", 1)
    grid = np.linspace(0, 1, 6)[:, None]
    data = Data(np.random.default_rng(0).normal(size=(12, 2)), grid)
    terms = [pyro_ops.Residual(lambda u, inputs, points: u.value - inputs[:, :1], grid)]
    model = pyro_ops.DeepONet(data, prior="hierarchical", width=4, depth=2)
    posterior = pyro_ops.fit(model, data, terms=terms, steps=2, progress=False)
    assert (posterior.draw(4)["layer_scale"].std(0) > 0).all()
