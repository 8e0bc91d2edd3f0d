"""Two small state-space fits: of one long record, and of many that start at rest."""

import json

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from click.testing import CliRunner
from pyro.infer.autoguide import AutoLowRankMultivariateNormal
from scipy.signal import lfilter

import pyro_ops
from pyro_ops import InputError, ReliabilityWarning, StateSpace, records
from pyro_ops.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
NOISE = 0.03


def rig(seed, length=1500, size=1.0):
    """A resonance behind a saturation, in motion from the start, under coloured noise."""
    random = np.random.default_rng(seed)
    load = size * random.uniform(-2, 2, length + 50)
    clean = lfilter([0, 0.4], [1, -1.4, 0.7], np.tanh(load))
    noise = lfilter([0.6 * NOISE], [1, -0.8], random.normal(size=len(load)))
    return pd.DataFrame(
        {"t": np.arange(length) / 10, "u": load[50:], "y": (clean + noise)[50:], "clean": clean[50:]}
    )


def measured(table):
    return records(table[["t", "u"]], table[["y"]])


def shaken(seed, count=30):
    """Two lags whose gain is a parameter."""
    random = np.random.default_rng(seed)
    load, gain = random.normal(size=(count, 60, 2)), random.uniform(1, 1.5, count)
    outputs = lfilter([0, 1], [1, -0.7], load * gain[:, None, None], 1) + 0.02 * random.normal(
        size=load.shape
    )
    ended = np.arange(60) >= random.integers(35, 61, (count, 1))
    load[ended] = outputs[ended] = outputs[:, 10:13, 0] = np.nan
    return load, outputs * [1, 100] - [0, 2000], gain


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    rig(0).to_csv(folder / "rig.csv", index=False)
    rig(1, 300).to_csv(folder / "new.csv", index=False)
    options = ["--records", "--inputs", "u", "--outputs", "y", "--steps", 130]
    result = run("fit", folder / "rig.csv", *options, "--out", folder / "model")
    assert result.exit_code == 0 and "has order 2" in result.output and "blocks of time" in result.output
    return folder


@pytest.fixture(scope="module")
def one(folder):
    return pyro_ops.load(folder / "model")


@pytest.fixture(scope="module")
def many():
    data = records(*shaken(0))
    return pyro_ops.fit(StateSpace(data, order=2), data, steps=90, progress=False)


def test_a_new_record_is_predicted_to_its_noise_and_covered(one):
    table = rig(2, 3000)
    scores, predicted = one.evaluate(measured(table)), one.predict(measured(table), warm_up=20)
    assert predicted.mean.shape == predicted.novelty.shape == (1, 3000)
    assert np.sqrt(np.mean((predicted.mean[0] - table.clean) ** 2)) < NOISE / 2
    assert 0.9 < scores["coverage"] < 0.99 and scores["novel_fraction"] < 0.01
    assert one.summary["state_space"]["linear_rmse"]["y"] > 4 * scores["rmse"]


def test_the_past_does_not_depend_on_the_future(one, monkeypatch):
    table = rig(2, 200)
    whole = one.predict(measured(table), warm_up=20)
    table.loc[20:, "y"], table.loc[120:, "u"] = 9.0, 0.0
    monkeypatch.setattr("pyro_ops.statespace.free_run._SAMPLES_AT_ONCE", 17)
    changed = one.predict(measured(table[:150]), warm_up=20)
    for name in ("mean", "std", "novelty"):
        np.testing.assert_allclose(getattr(changed, name)[:, :120], getattr(whole, name)[:, :120], atol=1e-9)


def test_without_a_warm_up_it_starts_from_rest_and_says_if_the_outputs_do_not(one):
    table = rig(2, 60)
    expected = lfilter([0, 0.4], [1, -1.4, 0.7], np.tanh(table.u))
    with pytest.warns(ReliabilityWarning, match="do not start at rest"):
        predicted = one.predict(measured(table))
    np.testing.assert_allclose(predicted.mean[0], expected, atol=0.06)
    assert predicted.epistemic_std.max() < NOISE


def test_novelty_rises_where_the_load_does(one):
    table = rig(2, 200)
    table.loc[100:, "u"] *= 3
    with pytest.warns(ReliabilityWarning, match="beyond what training reached"):
        predicted = one.predict(measured(table), warm_up=20)
    assert predicted.novelty[0, :100].max() < 1 < np.median(predicted.novelty[0, 100:])
    assert predicted.std[0, 100:].mean() > 2 * predicted.std[0, :100].mean()


def test_a_run_that_blows_up_is_nan_from_there_and_is_not_left_out_of_the_scores(folder):
    unstable = pyro_ops.load(folder / "model")
    unstable.model.network(unstable.guide.loc).outer[[0, 1], [0, 1]] += 1.5
    with pytest.warns(ReliabilityWarning, match="blew up"):
        mean = unstable.predict(rig(2, 400).u.to_numpy()).mean[0]
    assert np.isfinite(mean[0]) and np.isnan(mean[-1])
    assert unstable.evaluate(measured(rig(2, 400)), warm_up=0)["coverage"] < 0.3


def test_samples_have_the_epistemic_spread(one):
    predicted = one.predict(measured(rig(2, 50)), warm_up=5, samples=2000)
    np.testing.assert_allclose(predicted.samples.std(0), predicted.epistemic_std, rtol=0.1)


def test_many_records_with_parameters_channels_and_gaps(many, tmp_path):
    load, outputs, gain = shaken(1, 60)
    scores = many.evaluate(records(load, outputs, gain))
    assert (
        many.summary["state_space"]["from_rest"] and scores["r2"] > 0.995 and 0.9 < scores["coverage"] < 0.995
    )
    many.save(tmp_path / "model")
    here, there = (
        each.predict(records(load, None, gain)) for each in (many, pyro_ops.load(tmp_path / "model"))
    )
    np.testing.assert_array_equal(np.isnan(here.upper), np.isnan(load))
    for name, values in vars(here).items():
        np.testing.assert_array_equal(values, getattr(there, name))


def test_the_peak_is_of_the_size_in_the_users_units(many):
    load, outputs, gain = shaken(1, 60)
    truth = np.nanmax(np.abs(outputs), 1)
    peak = many.predict(records(load, None, gain), reduce="absmax", above={"outputs0": 4.0, "outputs1": 2400})
    assert np.mean((peak.lower < truth) & (truth < peak.upper)) > 0.8 and np.median(peak.std / truth) < 0.05
    assert np.mean((peak.probability > 0.5) == (truth > [4, 2400])) > 0.9


@pytest.mark.parametrize("particles", [1, 3])
def test_the_model_and_guide_are_pyro_callables(one, particles):
    data = measured(rig(2, 40))
    elbo = pyro.infer.Trace_ELBO(particles, 1, vectorize_particles=True)
    assert np.isfinite(elbo.loss(one.model, one.guide, data))
    centre = {name: value[0] for name, value in one.guide.centre().items()}

    def run_from(weights, start):
        return pyro.condition(one.model, centre | {"weights": weights, "initial_state": start})(data)

    point = centre["weights"].clone().requires_grad_(), torch.ones(1, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(run_from, point, fast_mode=True)
    drawn = pyro.infer.Predictive(one.model, guide=one.guide, num_samples=2)(data.without_outputs())
    assert drawn["obs"].shape == (2, 1, 40, 1)


def test_the_commands(folder, one):
    data = [folder / "model", folder / "new.csv", "--inputs", "u", "--outputs", "y", "--warm-up", 20]
    expected = one.predict(measured(rig(1, 300)), warm_up=20)
    for name in ("p.npz", "p.csv"):
        assert run("predict", *data, "--out", folder / name).exit_code == 0
    np.testing.assert_allclose(np.load(folder / "p.npz")["lower"], expected.lower, atol=1e-6)
    table = pd.read_csv(folder / "p.csv")
    assert list(table)[:4] == ["function", "t", "u", "y_mean"]
    np.testing.assert_allclose(table.novelty, expected.novelty[0], atol=1e-5)
    assert json.loads(run("evaluate", *data, "--json").stdout)["warm_up"] == 20
    peak = run("predict", *data, "--reduce", "absmax", "--above", 9, "--out", folder / "p.csv")
    assert "the absmax exceeds 9 with probability 0" in peak.output


def test_the_report_says_what_the_nonlinearity_bought(folder, monkeypatch):
    monkeypatch.setattr("pyro_ops.report.page._DOTS_PER_INCH", 30)
    names = ["--inputs", "u", "--outputs", "y"]
    assert (
        run("report", folder / "model", folder / "new.csv", *names, "--out", folder / "r.html").exit_code == 0
    )
    page = (folder / "r.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4 and "The nonlinearity helps for y" in page


def test_the_exported_step_repeats_the_free_run(many, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    many.export(tmp_path / "step.onnx")
    session, (load, _, gain) = runtime.InferenceSession(tmp_path / "step.onnx"), shaken(1, 3)
    state = np.tile(json.loads(session.get_modelmeta().custom_metadata_map["rest_state"]), (3, 1))
    for time in range(30):
        state, mean = session.run(None, {"state": state, "inputs": np.column_stack([load[:, time], gain])})
    np.testing.assert_allclose(mean, many.mean(records(load, None, gain))[:, 29], rtol=1e-6)


def test_arviz_gets_draws_with_the_uncalibrated_spread(one):
    data = measured(rig(2, 40))
    drawn = one.to_arviz(data, draws=2000)["posterior_predictive"]["obs"].values[0, ..., 0]
    expected = one.predict(data, warm_up=10, calibrated=False)
    np.testing.assert_allclose(drawn.std(0), expected.std, rtol=0.1)
    np.testing.assert_allclose(drawn.mean(0), expected.mean, atol=NOISE / 4)


def lag(seed, length=120):
    random = np.random.default_rng(seed)
    load = random.normal(size=length)
    return records(load, lfilter([0, 1], [1, -0.6], load) + 0.2 * random.normal(size=length))


def test_a_short_record_gets_a_committee_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("pyro_ops.statespace.committee._MEMBERS", 3)
    monkeypatch.setattr("pyro_ops.statespace.committee._STEPS", 16)
    rig(0, 200).to_csv(tmp_path / "rig.csv", index=False)
    names = ["--records", "--inputs", "u", "--outputs", "y"]
    said = run("fit", tmp_path / "rig.csv", *names, "--out", tmp_path / "model").output
    scores = pyro_ops.load(tmp_path / "model").evaluate(measured(rig(2, 1000)))
    assert "the median of 3 networks" in said
    assert scores["rmse"] < 2 * NOISE and scores["coverage"] > 0.85


def test_a_short_linear_record_gets_a_linear_model(monkeypatch):
    monkeypatch.setattr("pyro_ops.statespace.committee._MEMBERS", 2)
    posterior = pyro_ops.fit(StateSpace(lag(0)), lag(0, 150), progress=False)
    assert (posterior.model.order, posterior.model.width) == (1, 0)


@pytest.mark.parametrize("guide", ["mean-field", "point", AutoLowRankMultivariateNormal])
def test_the_other_guides_cover_a_new_record(guide, tmp_path, monkeypatch):
    monkeypatch.setattr("pyro_ops.posterior.posterior._KEPT_DRAWS", 16)
    posterior = pyro_ops.fit(
        StateSpace(lag(0), order=1, width=0), lag(0, 300), guide=guide, steps=40, progress=False
    )
    posterior.save(tmp_path / "model")
    scores = pyro_ops.load(tmp_path / "model").evaluate(lag(1, 600))
    assert scores["rmse"] < 0.22 and 0.88 < scores["coverage"] < 0.995
    assert posterior.draw(8)["weights"].diff(dim=0).any() == (guide != "point")


def test_nuts_agrees_with_the_gauss_newton_guide_on_a_lag(monkeypatch):
    monkeypatch.setattr("pyro_ops.nuts_kernel._MAX_DOUBLINGS", 4)
    monkeypatch.setattr("pyro_ops.nuts_kernel._MAX_IN_LEAF", 2)
    data, model, new = lag(0), StateSpace(lag(0), order=1, width=0), lag(1, 60)
    sampled = pyro_ops.nuts(model, data, chains=1, draws=24, warmup=12, workers=1, progress=False)
    fitted = pyro_ops.fit(model, data, alpha=1, progress=False)
    exact, near = (own.predict(new, warm_up=10, calibrated=False) for own in (sampled, fitted))
    assert np.abs(exact.mean - near.mean).mean() < near.epistemic_std.mean()
    assert 0.6 < exact.epistemic_std.mean() / near.epistemic_std.mean() < 1.6
    assert sampled.to_arviz(new, draws=4)["sample_stats"]["diverging"].shape == (1, 4)


def test_calibrating_on_noisier_records_widens_the_intervals(folder):
    posterior, tables = pyro_ops.load(folder / "model"), [rig(seed, 800) for seed in (3, 4)]
    for table in tables:
        table.y += 2 * (table.y - table.clean)
    before = posterior.evaluate(measured(tables[1]))["coverage"]
    posterior.calibrate(measured(tables[0]))
    assert before < 0.7 and 0.9 < posterior.evaluate(measured(tables[1]))["coverage"] < 0.99


def test_what_it_cannot_do_is_refused(one, tmp_path):
    table = rig(2, 100)
    data = measured(table)
    for message, attempt in {
        "time step is 0.2": lambda: one.predict(measured(table[::2])),
        "name them with --outputs": lambda: one.predict(data.without_outputs(), warm_up=5),
        "the parameters are": lambda: one.predict(records(table.u, parameters=[1.0])),
        "needs records": lambda: one.predict(pyro_ops.Data(np.ones((1, 100)))),
        "need --model state-space": lambda: pyro_ops.DeepONet(data),
        "compare does not take": lambda: pyro_ops.compare(one.model, data),
        "too large for NUTS": lambda: pyro_ops.nuts(one.model, measured(rig(2, 5001))),
        "needs no sweep": lambda: pyro_ops.sweep(one.model, data, tmp_path),
        "guide": lambda: pyro_ops.fit(one.model, data, guide="sde-path"),
        "not available": one.sensitivity,
        "is not available": lambda: one.suggest(1),
        "this is not available": one.embed,
        "needs 64": lambda: pyro_ops.fit(one.model, measured(table[:30])),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()
