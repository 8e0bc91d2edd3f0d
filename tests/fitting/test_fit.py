import os
import signal

import numpy as np
import pyro
import pytest
import torch
from pyro.infer.autoguide import AutoLowRankMultivariateNormal, AutoNormal

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, ReliabilityWarning, RenyiPriorELBO
from pyro_ops.fitting.holdout import hold_out
from pyro_ops.fitting.svi import held_out_error
from pyro_ops.training import loop

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def fit(data, model=None, **options):
    options = {"steps": 60, "progress": False, "guide": "mean-field"} | options
    return pyro_ops.fit(model or DeepONet(data, width=8, depth=2), data, **options)


def during_step(monkeypatch, number, action):
    """Call `action(loss)` in place of returning that step's loss, once."""
    original, calls = RenyiPriorELBO.differentiable_loss, iter(range(10**6))

    def wrapped(*arguments, **options):
        loss = original(*arguments, **options)
        return action(loss) if next(calls) == number else loss

    monkeypatch.setattr(RenyiPriorELBO, "differentiable_loss", wrapped)


@pytest.mark.usefixtures("hasty")
def test_a_seed_repeats_and_nothing_global_changes(small_operator):
    data = small_operator()
    model = DeepONet(data, width=8, depth=2)
    state, threads, handler = torch.get_rng_state(), torch.get_num_threads(), signal.getsignal(signal.SIGINT)
    first = fit(data, model, guide=None)
    expected = first.predict(data)
    other, again = fit(data, model, guide=None, seed=1), fit(data, model, guide=None)
    for posterior in (first, again):
        np.testing.assert_array_equal(posterior.predict(data).upper, expected.upper)
    assert not np.array_equal(other.predict(data).mean, expected.mean)
    assert torch.equal(torch.get_rng_state(), state) and not pyro.get_param_store().keys()
    assert (torch.get_num_threads(), signal.getsignal(signal.SIGINT)) == (threads, handler)


@pytest.mark.usefixtures("hasty")
def test_units_change_nothing_but_the_units(small_operator):
    data = small_operator()
    scaled = Data(1e-9 * data.inputs + 1e-6, 1e4 * data.coords - 7, 1e20 * data.outputs + 1e24)
    plain, other = fit(data, steps=20).predict(data), fit(scaled, steps=20).predict(scaled)
    np.testing.assert_allclose((other.mean - 1e24) / 1e20, plain.mean, atol=0.02)
    np.testing.assert_allclose(other.std / 1e20, plain.std, rtol=0.1)


def test_the_reported_noise_is_the_true_noise_and_the_intervals_cover(small_operator):
    data, test = (small_operator(400, own_points=True, noise=0.1, seed=seed) for seed in (0, 1))
    posterior = fit(data, DeepONet(data, width=16, depth=3), steps=400, guide=None)
    assert np.median(posterior.predict(test).aleatoric_std) == pytest.approx(0.1, rel=0.1)
    scores = posterior.evaluate(test)
    assert 0.93 < scores["coverage"] < 0.975 and 0.88 < scores["band_coverage"] < 0.995


@pytest.mark.usefixtures("hasty")
def test_a_fixed_noise_stays_fixed_and_a_zero_channel_stays_zero(small_operator):
    data = small_operator(40)
    both = Data(data.inputs, data.coords, {"u": data.outputs, "zero": 0 * data.outputs})
    np.testing.assert_allclose(
        fit(data, DeepONet(data, width=8, noise=0.3)).predict(data).aleatoric_std, 0.3, rtol=1e-5
    )
    posterior = fit(both, guide=None)
    assert not posterior.predict(both).mean[..., 1].any()
    assert posterior.evaluate(both)["channels"]["zero"]["zero_norm_functions"] == 40


@pytest.mark.parametrize("functions", [1, 2, 10])
@pytest.mark.usefixtures("hasty")
def test_very_few_functions_still_fit(small_operator, functions):
    data = small_operator(functions)
    assert np.isfinite(fit(data, guide=None, steps=5).predict(data).upper).all()


def test_held_out_functions_are_whole_and_disjoint(small_operator):
    data = small_operator(200)
    parts = [set(part.inputs[:, 0].tolist()) for part in hold_out(data, None, True, 200, seed=0)]
    assert [len(part) for part in parts] == [152, 16, 32] and len(set.union(*parts)) == 200


def test_the_highest_class_stays_in_training():
    data = Data(np.arange(20.0), outputs=np.array([0, 1] * 9 + [0, 2]))
    assert all(hold_out(data, 0.8, False, 200, seed).train.labels.max() == 2 for seed in range(10))


@pytest.mark.usefixtures("hasty")
def test_calibration_functions_serve_nothing_else(small_operator):
    data = small_operator()
    calibrating = torch.isin(
        data.inputs[:, 0], hold_out(data, None, True, 200, seed=0).calibration.inputs[:, 0]
    )
    spoiled = Data(data.inputs, data.coords, data.outputs + 5 * calibrating[:, None])
    clean, other = (fit(each, guide=None) for each in (data, spoiled))
    np.testing.assert_array_equal(*(own.predict(data, calibrated=False).std for own in (clean, other)))
    assert (other.predict(data).upper > clean.predict(data).upper).all()


def test_one_hard_function_does_not_rule_the_stopping_score(small_operator):
    data = small_operator(100)
    model = DeepONet(data, width=4)
    latents = {name: value[None] for name, value in model.initial_values().items()}
    mean = pyro.poutine.condition(model, model.initial_values())(data)

    def score(usual, hardest):
        errors = torch.tensor([hardest] + [usual] * 99)[:, None]
        return held_out_error(model, latents, Data(data.inputs, data.coords, mean + errors))

    assert score(0.001, 0.12) < score(0.003, 0.1)


@pytest.mark.usefixtures("hasty")
def test_ridge_is_scored_where_points_are_shared(small_operator):
    data = small_operator()
    linear = Data(data.inputs, data.coords, data.inputs[:, :12])
    assert (
        fit(linear, steps=2).summary["ridge_nmse"] < 1e-10 < 1e-3 < fit(data, steps=2).summary["ridge_nmse"]
    )
    assert fit(small_operator(own_points=True), steps=2).summary["ridge_nmse"] is None


@pytest.mark.parametrize(
    "make", [lambda model: AutoLowRankMultivariateNormal, AutoNormal], ids=["class", "instance"]
)
def test_any_autoguide_can_be_given_and_is_saved_as_draws(small_operator, make, tmp_path):
    data = small_operator()
    model = DeepONet(data, width=4, depth=2)
    posterior = fit(data, model, guide=make(model), steps=100, learning_rate=0.03)
    assert isinstance(posterior.guide, AutoLowRankMultivariateNormal | AutoNormal)
    assert posterior.losses[-10:].mean() < posterior.losses[0] / 2
    posterior.save(tmp_path / "model")
    np.testing.assert_array_equal(
        pyro_ops.load(tmp_path / "model").predict(data).std, posterior.predict(data).std
    )


@pytest.mark.usefixtures("hasty")
def test_a_narrow_prior_cannot_make_the_divergence_infinite(small_operator):
    data = small_operator(20)
    assert np.isfinite(fit(data, DeepONet(data, width=4, prior_scale=1e-6), alpha=3.5, steps=10).losses).all()


@pytest.mark.parametrize("killed_at", [120, 170], ids=["in the mean", "in the noise field"])
@pytest.mark.usefixtures("hasty")
def test_a_killed_fit_resumes_to_the_same_result(small_operator, monkeypatch, tmp_path, killed_at):
    data, options = small_operator(noise=0.2), {"steps": 160, "batch": 20, "checkpoint": tmp_path / "state"}
    expected = fit(data, steps=160, batch=20)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        during_step(patch, killed_at, lambda loss: 1 / 0)
        fit(data, **options)
    with pytest.raises(InputError, match="differs in its alpha"):
        fit(data, alpha=2, resume=True, **options)
    during_step(monkeypatch, 100, lambda loss: pytest.fail("it started again"))
    resumed = fit(data, resume=True, **options)
    np.testing.assert_array_equal(resumed.losses, expected.losses)
    np.testing.assert_array_equal(resumed.predict(data).upper, expected.predict(data).upper)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.usefixtures("hasty")
def test_a_signal_keeps_the_best_model_so_far(small_operator, monkeypatch, number):
    data = small_operator()
    during_step(monkeypatch, 70, lambda loss: os.kill(os.getpid(), number) or loss)
    with pytest.warns(ReliabilityWarning, match="interrupted at step 71"):
        posterior = fit(data, steps=200, learning_rate=0.03)
    assert posterior.summary["interrupted"] == number and posterior.evaluate(data)["pooled_nmse"] < 0.1


@pytest.mark.usefixtures("hasty")
def test_a_diverging_loss_goes_back(small_operator, monkeypatch):
    data = small_operator()
    during_step(monkeypatch, 70, lambda loss: loss * torch.nan)
    with pytest.warns(ReliabilityWarning, match="going back to step 50"):
        posterior = fit(data, steps=120)
    assert len(posterior.losses) == 120 and np.isfinite(posterior.losses).all()


@pytest.mark.usefixtures("hasty")
def test_a_time_limit_ends_the_fit_early(small_operator):
    assert fit(small_operator(), steps=10**6, max_seconds=0.2).summary["steps"] < 10**6


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": 0},
        {"steps": 0},
        {"guide": "laplace"},
        {"validation": 1.5},
        {"device": "cuda:99"},
        {"seed": -1},
    ],
)
def test_bad_options_are_named(small_operator, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        fit(small_operator(10), **bad)


@pytest.mark.gpu
def test_a_fit_on_the_gpu_loads_and_agrees_on_the_cpu(small_operator, tmp_path):
    data = small_operator(own_points=True)
    posterior = fit(data, guide=None, device="cuda", steps=200)
    posterior.save(tmp_path / "model")
    there, here = posterior.predict(data), pyro_ops.load(tmp_path / "model").predict(data)
    np.testing.assert_allclose(here.mean, there.mean, atol=1e-3)
    np.testing.assert_allclose(here.std, there.std, rtol=0.02)


@pytest.mark.usefixtures("hasty")
def test_a_checkpoint_that_cannot_be_written_does_not_end_the_fit(small_operator, tmp_path):
    (tmp_path / "state").mkdir()
    with pytest.warns(ReliabilityWarning, match="state cannot be written") as caught:
        assert fit(small_operator(), checkpoint=tmp_path / "state").summary["steps"] == 60
    assert len(caught) == 1
