"""Every way of asking for the uncertainty gives the same one."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import pyro_ops
from pyro_ops import Data, DeepONet, KernelDeepONet, Posterior, transitions
from pyro_ops.guides import mean_field
from pyro_ops.posterior.calibration import covering_quantile
from pyro_ops.posterior.error_model import ErrorModel, fitted_adjustment
from pyro_ops.predictors import Adjustment, Moments

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
FILES = Path(__file__).parent / "model_files"
Z = 1.959964


def steps(runs, seed):
    random = np.random.default_rng(seed)
    start = random.normal(size=(runs, 2)) @ np.stack([np.ones(5), np.linspace(-1, 1, 5)])
    return transitions(np.stack([start, np.tanh(start)], 1))


def fitted(name):
    data = steps(80, 0)
    if name == "kernel":
        return pyro_ops.fit(KernelDeepONet(data[:20], readout=False), data[:20], progress=False)
    model = DeepONet(data, width=6, depth=2)
    if name == "sampled":
        return Posterior.from_guide(model, mean_field(model, 0.02), data)
    return pyro_ops.fit(model, data, steps=60, progress=False)


@pytest.mark.parametrize("name", ["linearised", "sampled", "kernel"])
@pytest.mark.usefixtures("hasty")
def test_intervals_samples_embed_onnx_and_a_rollout_agree(name, tmp_path):
    posterior, inputs = fitted(name), steps(3, 2).inputs.float()
    expected = posterior.predict(new := steps(60, 1), calibrated=False)
    errors = 2 * expected.std * np.random.default_rng(1).normal(size=(60, 5))
    posterior.calibrate(Data(new.inputs, outputs=expected.mean + errors))
    posterior.save(tmp_path / "model")
    posterior, draws = pyro_ops.load(tmp_path / "model"), 2000
    prediction = posterior.predict(inputs, draws=draws, samples=draws)
    half, plain = (
        (prediction.upper - prediction.lower) / 2,
        posterior.predict(inputs, draws=draws, calibrated=False),
    )
    factor = posterior.summary["conformal_factor"]["outputs0"]
    assert factor == pytest.approx(2, rel=0.15)
    np.testing.assert_allclose(half, factor * Z * plain.std, rtol=1e-4)
    np.testing.assert_allclose(Z * prediction.std, half, rtol=1e-4)

    noisy = prediction.samples + prediction.aleatoric_std * np.random.default_rng(0).normal(
        size=(draws, 3, 5)
    )
    np.testing.assert_allclose(np.ptp(np.quantile(noisy, [0.025, 0.975], 0), axis=0) / 2, half, rtol=0.12)
    np.testing.assert_allclose(prediction.samples.std(0), prediction.epistemic_std, rtol=0.08)
    np.testing.assert_allclose(Z * posterior.embed(draws=draws)(inputs).stddev, half, rtol=0.08)
    one_step = posterior.rollout(inputs, 1, draws=400)
    np.testing.assert_allclose((one_step.upper - one_step.lower)[:, 0] / 2, half, rtol=0.15)
    np.testing.assert_allclose(one_step.epistemic_std[:, 0], prediction.epistemic_std, rtol=0.15)
    if name == "linearised":
        posterior.export(tmp_path / "model.onnx")
        (std,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
            ["std"], {"inputs": inputs.numpy()}
        )
        usual = posterior.predict(inputs)
        np.testing.assert_allclose(Z * std, usual.upper - usual.mean, rtol=0.01)

    peak = posterior.predict(inputs, reduce="max", draws=draws, samples=draws)
    np.testing.assert_allclose(peak.upper - peak.mean, Z * peak.std, rtol=1e-3)
    np.testing.assert_allclose(peak.samples.mean(0), peak.mean, atol=1e-3)
    np.testing.assert_allclose(peak.samples.std(0), peak.epistemic_std, rtol=0.01)
    above = posterior.predict(inputs[:1], reduce="max", draws=draws, above=float(peak.upper[0]))
    assert above.probability[0] == pytest.approx(0.025, abs=1e-3)

    one = np.stack([posterior.predict(inputs, samples=1, seed=seed).samples[0] for seed in range(40)])
    assert np.median(one.std(0) / prediction.epistemic_std) == pytest.approx(1, abs=0.3)


def test_the_covering_quantile_covers_new_values_and_skips_gaps():
    # The largest of n values holds a new one with probability n / (n + 1).
    values = torch.rand(39, 4000)
    values[:20, :2000] = torch.nan
    assert covering_quantile(values[:, :2000], 0.95, 19).mean() == pytest.approx(19 / 20, abs=0.004)
    assert covering_quantile(values[:, 2000:], 0.8, 39).mean() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(("term", "expected"), [("epistemic", 8.0), ("excess", 7.0), ("noise", 8.0)])
def test_only_a_channel_that_is_covered_too_little_is_widened(term, expected):
    errors = torch.randn(400, 50, 3) * torch.tensor([3.0, 2**0.5, 0.5])
    found = fitted_adjustment(errors, Moments(0 * errors, *torch.ones(2, 400, 50, 3)), term)
    assert getattr(found, term)[0] == pytest.approx(expected, rel=0.04)
    assert found(Moments(*torch.ones(3, 1, 1, 3))).std.square().flatten()[1:].tolist() == pytest.approx(
        [2, 2]
    )


@pytest.mark.parametrize("size", [0.3, 3.0])
@pytest.mark.parametrize(("given_noise", "alpha_given"), [(True, False), (False, True), (False, False)])
def test_what_the_user_gave_is_kept_and_the_intervals_and_bands_still_hold(size, given_noise, alpha_given):
    def functions():
        own = Moments(torch.zeros(2000, 8, 1), torch.rand(2000, 8, 1), torch.full((2000, 8, 1), 0.25))
        moments = before.adjustment(own)
        return own, moments, (size * moments.std * torch.randn(2000, 8, 1)).abs()

    before = ErrorModel(Adjustment.of(excess=torch.tensor([2.0 * alpha_given])), alpha_given)
    _, moments, errors = functions()
    share = moments.aleatoric_variance / moments.std.square()
    after = before.calibrated(errors / moments.std, None, given_noise=given_noise, noise_share=share)
    own, _, errors = functions()
    found, widths = after.adjustment_for(True)(own), after.widths(0.95)
    assert torch.equal(found.epistemic_variance, own.epistemic_variance) == alpha_given
    assert torch.equal(found.aleatoric_variance, own.aleatoric_variance) == given_noise
    assert (errors <= widths.pointwise * found.std).float().mean() == pytest.approx(0.95, abs=0.01)
    assert (errors <= widths.band * found.std).all(1).float().mean() == pytest.approx(0.95, abs=0.02)


def test_scores_that_test_too_little_never_narrow():
    scores = torch.randn(500, 30, 2).abs() * torch.tensor([0.1, 2.0])
    errors = ErrorModel().calibrated(scores, None, narrow=False)
    assert errors.rescaling.widening.tolist() == pytest.approx([1, 2], rel=0.03)
    assert errors.widths(0.5).pointwise.min() >= 0.67
    # All of 30 independent Gaussians lie within 3.14 with probability 0.95.
    alone = ErrorModel().calibrated(scores[..., :1], None, narrow=False)
    assert float(alone.widths(0.95).band) == pytest.approx(3.14, rel=0.04)


@pytest.mark.parametrize("name", ["version-2-deeponet", "version-2-fno", "version-2-kernel"])
def test_in_an_older_file_the_factor_still_sets_the_intervals_alone(name, tmp_path):
    stored = np.load(FILES / f"{name}.npz")
    pyro_ops.load(FILES / f"{name}.safetensors").save(tmp_path / "again")
    posterior, asked = pyro_ops.load(tmp_path / "again"), (stored["inputs"], stored.get("coords"))
    prediction, plain = (posterior.predict(*asked, samples=2, calibrated=own) for own in (True, False))
    (factor,) = posterior.summary["conformal_factor"].values()
    assert np.array_equal(prediction.std, plain.std) and np.array_equal(prediction.samples, plain.samples)
    np.testing.assert_allclose(prediction.upper, prediction.mean + factor * Z * plain.std, atol=1e-5)


@pytest.mark.parametrize("model", [KernelDeepONet, DeepONet])
@pytest.mark.parametrize(("runs", "validation"), [(1, None), (2, None), (1, 0)])
@pytest.mark.usefixtures("hasty")
def test_one_result_or_two_equal_ones_are_not_taken_for_a_constant(model, runs, validation):
    data = Data(np.arange(2.0 * runs).reshape(runs, 2), outputs=np.full(runs, 40.0))
    with pytest.warns(pyro_ops.ReliabilityWarning, match="too few"):
        posterior = pyro_ops.fit(model(data), data, steps=2, validation=validation, progress=False)
    prediction = posterior.predict([[5.0, 7.0]])
    # Student's interval with one degree of freedom, on the scale of the result.
    assert prediction.upper[0] - prediction.mean[0] == pytest.approx(12.706 * 40, rel=0.01)
