import json

import numpy as np
import pandas
import pytest
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops import Data, InputError
from pyro_ops.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
X = np.linspace(0, 1, 40)
COVARIANCE = np.exp(-0.5 * ((X[:, None] - X) / 0.2) ** 2)
INTEGRAL = np.tril(np.ones((40, 40))) / 40


def functions(count, share, seed):
    generator = np.random.default_rng(seed)
    inputs = generator.multivariate_normal(np.zeros(40), COVARIANCE, count)
    outputs = inputs @ INTEGRAL.T + generator.normal(0, 1e-3, inputs.shape)
    return np.where(generator.random(inputs.shape) < share, np.nan, inputs), outputs


def fitted(share):
    inputs, outputs = functions(400, share, 0)
    data = Data(inputs, X, outputs, missing_sensors=True)
    return pyro_ops.fit(pyro_ops.DeepONet(data, width=16, trunk="pod"), data, steps=100, progress=False)


@pytest.fixture(scope="module")
def posterior():
    return fitted(0)


def coverage(prediction, truth):
    return ((prediction.lower <= truth) & (truth <= prediction.upper)).mean()


def test_the_mean_and_width_are_those_of_the_gaussian_process(posterior):
    read, inputs = [5, 30], np.full((1, 40), np.nan)
    inputs[0, read] = 0.8, -0.5
    gain = np.linalg.solve(COVARIANCE[read][:, read], COVARIANCE[read]).T
    std = np.sqrt(np.diag(INTEGRAL @ (COVARIANCE - gain @ COVARIANCE[read]) @ INTEGRAL.T))
    prediction = posterior.predict(inputs, samples=200)
    np.testing.assert_allclose(prediction.mean[0], INTEGRAL @ gain @ inputs[0, read], atol=0.2 * std.max())
    np.testing.assert_allclose(prediction.std[0, 20:], std[20:], rtol=0.2)
    np.testing.assert_allclose(prediction.samples.std(0)[0, 20:], std[20:], rtol=0.2)
    np.testing.assert_allclose(posterior.mean(inputs), prediction.mean, atol=1e-6)
    together = posterior.predict(np.concatenate([functions(3, 0.5, 1)[0], inputs]))
    np.testing.assert_allclose(together.std[3:], prediction.std, rtol=1e-3)


@pytest.mark.parametrize("training_share", [0, 0.9])
def test_intervals_reductions_and_scores_cover(posterior, training_share):
    posterior = fitted(training_share) if training_share else posterior
    inputs, truth = functions(200, 0.95, 2)
    covered = coverage(posterior.predict(inputs), truth)
    assert 0.91 < covered < 0.985
    peak = posterior.predict(inputs, reduce="max")
    assert 0.9 < coverage(peak, truth.max(1)) < 1
    assert np.linalg.norm(peak.std) < 1.5 * np.linalg.norm(peak.mean - truth.max(1))
    scores = posterior.evaluate(Data(inputs, X, truth, missing_sensors=True, keep_outliers=True))
    assert scores["coverage"] == pytest.approx(covered, abs=0.005)


def test_the_mean_has_a_gradient_at_the_sensors_that_were_read(posterior):
    inputs = torch.tensor(functions(1, 0.9, 3)[0], requires_grad=True)
    posterior.mean(inputs)[0, -1].backward()
    assert torch.equal(inputs.grad != 0, ~inputs.isnan()) and inputs.grad.isfinite().all()


def test_a_saved_model_takes_gaps_on_the_command_line(posterior, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs, outputs = functions(30, 0.9, 4)
    np.savez("new.npz", inputs=inputs, coords=X, outputs=outputs)
    posterior.save("model")
    assert CliRunner().invoke(main, ["predict", "model", "new.npz", "--out", "p.npz"]).exit_code == 0
    np.testing.assert_allclose(np.load("p.npz")["std"], posterior.predict(inputs).std, rtol=1e-5)
    scores = json.loads(CliRunner().invoke(main, ["evaluate", "model", "new.npz", "--json"]).stdout)
    assert 0.88 < scores["coverage"] < 0.995


@pytest.mark.usefixtures("hasty")
def test_a_design_study_and_a_classifier_are_less_sure_without_an_input():
    inputs = np.random.default_rng(0).normal(size=(60, 3))
    asked = np.array([[1.5, 0, 0], [np.nan, 0, 0]])
    data = Data(inputs, outputs=inputs[:, 0] + 0.1 * inputs[:, 1], missing_sensors=True)
    std = pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False).predict(asked).std
    assert std[0] < 0.1 and 0.7 < std[1] < 1.3
    data = Data(inputs, outputs=(inputs[:, 0] > 0).astype(int), missing_sensors=True)
    classifier = pyro_ops.fit(
        pyro_ops.SDENet(data, width=4, depth=2), data, steps=60, guide="point", progress=False
    )
    probs = classifier.predict(asked).probs[:, 1]
    assert probs[0] > 0.9 and 0.25 < probs[1] < 0.75


def test_gaps_that_cannot_be_used_are_refused_with_the_remedy(small_operator):
    inputs, data = np.full((2, 20), np.nan), small_operator()
    with pytest.raises(InputError, match=r"inputs\[0, 0\] is NaN.*--missing-sensors"):
        Data(inputs)
    with pytest.raises(InputError, match="fit with --missing-sensors"):
        pyro_ops.DeepONet(data).conform(Data(inputs, missing_sensors=True))
    with pytest.raises(InputError, match="is infinite"):
        Data(np.array([[np.nan, np.inf]]), missing_sensors=True)
    with pytest.raises(InputError, match="NaN in alloy; only a number can be missing"):
        Data(pandas.DataFrame({"load": [np.nan, 1.0], "alloy": ["steel", None]}), missing_sensors=True)
