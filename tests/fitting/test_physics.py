"""A coffee cup: T′ = −k (T − 293), from T(0) = T₀."""

import numpy as np
import pytest

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, ReliabilityWarning, Residual

TIMES = np.linspace(0, 600, 40)[:, None]


def cooling(u, inputs, points):
    return u.d(0) + inputs[:, :1] * (u.value - 293)


def start(u, inputs, points):
    return u.value - inputs[:, 1:]


TERMS = [Residual(cooling, TIMES), Residual(start, TIMES[:1])]


def cups(count, seed):
    inputs = np.random.default_rng(seed).uniform([2e-3, 330], [6e-3, 370], (count, 2))
    return inputs, 293 + (inputs[:, 1:] - 293) * np.exp(-inputs[:, :1] * TIMES.T)


def fitted(data, terms=TERMS, steps=150, **options):
    model = DeepONet(data, width=8, depth=2)
    return pyro_ops.fit(model, data, terms=terms, steps=steps, learning_rate=0.05, progress=False, **options)


@pytest.fixture(scope="module")
def posterior():
    return fitted(Data(cups(150, 0)[0], TIMES))


def test_the_equation_alone_gives_the_solution_and_its_error(posterior):
    inputs, truth = cups(300, 1)
    found = posterior.predict(inputs)
    errors = np.abs(found.mean - truth)
    size = np.sqrt(np.mean(errors**2))
    assert size < 0.08 * truth.std()
    assert 0.6 < posterior.summary["estimated_error"]["outputs"] / size < 1.6
    assert 0.88 < np.mean(errors <= found.upper - found.mean) < 0.995
    assert np.median(found.std) < 4 * np.median(errors)
    assert not posterior.summary["cautions"]


def test_predict_returns_the_residuals_whose_size_is_the_noise(posterior, tmp_path):
    inputs = cups(300, 1)[0]
    found = posterior.predict(inputs, residuals=True)
    slope = (posterior.mean(inputs, TIMES[1:-1] + 2) - posterior.mean(inputs, TIMES[1:-1] - 2)) / 4
    expected = slope + inputs[:, :1] * (found.mean[:, 1:-1] - 293)
    np.testing.assert_allclose(found.residuals["cooling"][:, 1:-1], expected, atol=5e-5)
    np.testing.assert_allclose(found.residuals["start"], found.mean[:, :1] - inputs[:, 1:], atol=1e-3)
    for name, values in found.residuals.items():
        assert 0.5 < posterior.summary["terms"][name]["noise"][0] / np.sqrt(np.mean(values**2)) < 2
    found.save(tmp_path / "found.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "found.npz")["residual_start"], found.residuals["start"])


def test_a_large_residual_is_warned_of(posterior):
    with pytest.warns(ReliabilityWarning) as caught:
        posterior.predict(np.array([[0.05, 500.0]]), residuals=True)
    assert "large-residual" in {own.message.kind for own in caught}


def test_the_model_file_predicts_without_the_terms_and_checks_with_them(posterior, tmp_path):
    posterior.save(path := tmp_path / "cup.safetensors")
    inputs = cups(4, 2)[0]
    expected, bare = posterior.predict(inputs, residuals=True), pyro_ops.load(path)
    np.testing.assert_array_equal(bare.predict(inputs).upper, expected.upper)
    with pytest.raises(InputError, match=r"load\(path, terms=terms\)"):
        bare.predict(inputs, residuals=True)
    whole = pyro_ops.load(path, terms=TERMS)
    assert whole.model.terms[1].noise == posterior.model.terms[1].noise
    found = whole.predict(inputs, residuals=True)
    np.testing.assert_array_equal(found.residuals["cooling"], expected.residuals["cooling"])
    with pytest.raises(InputError, match="fitted to the residuals cooling"):
        pyro_ops.load(path, terms=TERMS[:1])


def test_a_missing_condition_is_warned_of_and_widens_the_intervals():
    inputs = cups(20, 0)[0]
    with pytest.warns(ReliabilityWarning) as caught:
        found = fitted(Data(inputs, TIMES), TERMS[:1], steps=100).predict(inputs)
    assert "undetermined" in {own.message.kind for own in caught}
    assert np.median(found.std) > 0.1 * found.mean.std()


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_a_few_solutions_are_all_trained_on_and_supply_a_missing_condition():
    inputs, truth = cups(30, 0)
    outputs = np.where(np.arange(30)[:, None] < 5, truth, np.nan)
    posterior = fitted(Data(inputs, TIMES, outputs), TERMS[:1])
    assert posterior.summary["functions"]["solved"] == 5
    assert np.sqrt(np.mean((posterior.mean(inputs) - truth) ** 2)) < 0.1 * truth.std()


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_a_channel_that_was_never_observed_follows_from_its_equation():
    inputs, truth = cups(30, 0)
    data = Data(inputs, TIMES, {"temperature": truth}, unknowns="rate")
    rate = Residual(lambda u, inputs, points: u.value[..., 1] - u.d(0)[..., 0], TIMES)
    found, expected = fitted(data, [rate], steps=80).predict(inputs), -inputs[:, :1] * (truth - 293)
    assert np.median(np.abs(found.mean[..., 1] - expected)) < 0.3 * expected.std()
    with pytest.raises(InputError, match="a new name"):
        Data(inputs, TIMES, {"temperature": truth}, unknowns="temperature")
