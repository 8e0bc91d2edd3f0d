"""u′ + u = a + x from u(0) = 0, with a network that is linear in its weights."""

import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops import Data, Residual

LINE, INPUTS = np.linspace(0, 2, 6)[:, None], np.array([[-1.0], [0.5], [2.0]])
NOISE, START_NOISE, OUTPUT_NOISE = 0.3, 0.05, 0.2
QUIET = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


class Quadratics(pyro_ops.Part):
    def __init__(self):
        super().__init__()
        self.matrices = [(2, 3)]

    def initial_weights(self):
        return torch.zeros(self.size)

    def forward(self, weights, batch):
        (a,), x = batch.fields, batch.locations
        powers = torch.cat([torch.ones_like(x), x, x * x], 1)
        return (torch.cat([torch.ones_like(a), a], 1) @ self.unpacked(weights)[0] @ powers.T)[..., None]


class QuadraticNet(pyro_ops.Architecture):
    kind = "quadratics"

    def __init__(self, data, **options):
        super().__init__(data, **options)
        self.set_network(Quadratics())


@pytest.fixture(autouse=True)
def _short_pilots(monkeypatch):
    monkeypatch.setattr("pyro_ops.fitting.physics._PILOT_STEPS", 20)


def problem(bend=0.0):
    outputs = np.full((3, 6), np.nan)
    outputs[2, ::2] = [0.1, 1.4, 2.5]
    data = Data(INPUTS, LINE, outputs)
    terms = [
        Residual(lambda u, a, x: u.d(0) + u.value + bend * u.value**2 - a - x[:, 0], LINE, noise=NOISE),
        Residual(lambda u, a, x: u.value, LINE[:1], noise=START_NOISE),
    ]
    return QuadraticNet(data, noise=OUTPUT_NOISE, prior_scale=1.0), data, terms


def fitted(model, data, terms, steps):
    options = {"alpha": 1, "validation": 0, "steps": steps, "learning_rate": 0.3, "progress": False}
    return pyro_ops.fit(model, data, terms=terms, **options)


def closed_form(model, data):
    """Bayesian linear regression. Only the standard units are taken from the model."""
    shift, scale = float(model.scaling.outputs.shift), float(model.scaling.outputs.scale)
    a, x = np.c_[np.ones(3), model.scaling.inputs(data.fields)[0].numpy()], LINE[:, 0] - 1
    values = scale * np.kron(a, np.c_[x**0, x, x**2])
    slopes = scale * np.kron(a, np.c_[0 * x, x**0, 2 * x])
    observed = data.outputs.numpy().ravel()
    seen = ~np.isnan(observed)
    design = np.r_[(slopes + values) / NOISE, values[::6] / START_NOISE, values[seen] / OUTPUT_NOISE]
    sources = (INPUTS + LINE.T).ravel()
    targets = np.r_[
        (sources - shift) / NOISE, [-shift / START_NOISE] * 3, (observed[seen] - shift) / OUTPUT_NOISE
    ]
    covariance = np.linalg.inv(np.eye(6) + design.T @ design)
    mean = shift + values @ covariance @ design.T @ targets
    return mean.reshape(3, 6), np.sqrt(np.diag(values @ covariance @ values.T)).reshape(3, 6)


@QUIET
def test_a_linear_equation_has_the_closed_forms_posterior():
    model, data, terms = problem()
    posterior = fitted(model, data, terms, 250)
    mean, std = closed_form(posterior.model, data)
    found = posterior.predict(INPUTS, draws=4000)
    np.testing.assert_allclose((found.mean - mean) / std, 0, atol=0.03)
    np.testing.assert_allclose(found.epistemic_std, std, rtol=0.04)


@QUIET
def test_nuts_agrees_on_a_nonlinear_equation():
    model, data, terms = problem(bend=0.1)
    posterior = fitted(model, data, terms, 120)
    found = posterior.predict(INPUTS, draws=1000)
    chain = pyro_ops.nuts(model, data, terms=terms, chains=1, warmup=20, draws=150, workers=1, progress=False)
    assert chain.model.scaling.outputs.scale == posterior.model.scaling.outputs.scale  # so the priors agree
    sampled = chain.predict(INPUTS)
    np.testing.assert_allclose((found.mean - sampled.mean) / sampled.epistemic_std, 0, atol=0.3)
    np.testing.assert_allclose(found.epistemic_std, sampled.epistemic_std, rtol=0.25)


def test_nuts_asks_for_the_noise():
    model, data, _ = problem()
    with pytest.raises(pyro_ops.InputError, match="each residual's noise"):
        pyro_ops.nuts(model, data, terms=[Residual(lambda u, a, x: u.value, LINE)])


@QUIET
def test_compare_gives_every_method_the_equation(tmp_path):
    model, data, terms = problem()
    data = data.without_outputs()
    quick = {
        "steps": 40,
        "particles": 2,
        "chains": 1,
        "draws": 4,
        "warmup": 2,
        "workers": 1,
        "progress": False,
    }
    comparison = pyro_ops.compare(model, data, terms=terms, alphas=[], learning_rate=0.2, **quick)
    for posterior in comparison.posteriors.values():
        assert [term.name for term in posterior.model.terms[1:]] == ["residual0", "residual1"]
    assert comparison.summary["methods"]["nuts"]["coverage"] is None
    gaussian = comparison.posteriors["gauss-newton"]
    std = closed_form(gaussian.model, data.with_gaps())[1]
    np.testing.assert_allclose(gaussian.predict(INPUTS, draws=2000).epistemic_std, std, rtol=0.06)
