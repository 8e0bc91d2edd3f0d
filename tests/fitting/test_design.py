"""The kernel model and the read-out, from data to a model file."""

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import SVI, Predictive

import pyro_ops
from pyro_ops import Data, InputError, KernelDeepONet, NonlinearReadout, ReliabilityWarning

X = np.linspace(0, 1, 40)
pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def design(runs, seed=0, parameters=2):
    return np.random.default_rng(seed).uniform(0.5, 2, (runs, parameters))


def smooth(p):
    return 300 + p[:, :1] * np.sin(3 * p[:, 1:2] * X) + np.abs(p[:, :1] - 1.2) ** 2.5 * X


def front(p):
    return p[:, 1:2] * np.tanh((X - 0.15 - 0.45 * (p[:, :1] - 0.5)) / 0.03)


def fitted(data, readout=False, **options):
    return pyro_ops.fit(KernelDeepONet(data, readout=readout), data, progress=False, **options)


def error(posterior, law, new=None):
    new = design(200, 1) if new is None else new
    return np.sqrt(np.square(posterior.predict(new).mean - law(new)).mean() / law(new).var(0).mean())


@pytest.fixture(scope="module")
def study():
    return fitted(Data(design(30), X, smooth(design(30))))


@pytest.fixture(scope="module")
def blended():
    return fitted(Data(design(20), X, front(design(20))), readout=None, steps=200)


def test_every_run_is_trained_on_and_the_intervals_cover(study):
    assert study.summary["functions"]["train"] == study.summary["validation"]["functions"] == 30
    assert error(study, smooth, design(30)) < error(study, smooth) / 3 < 0.01
    new = design(300, 1)
    prediction, truth = study.predict(new, samples=200), smooth(new)
    assert 0.88 < ((prediction.lower <= truth) & (truth <= prediction.upper))[:, 1:].mean() < 0.999
    assert prediction.std.mean() < 0.02 * truth.std(0).mean()
    low, high = np.quantile(prediction.samples.max(2), [0.025, 0.975], 0)
    assert 0.88 < ((low <= truth.max(1)) & (truth.max(1) <= high)).mean() < 0.999
    assert np.median(prediction.samples.std(0) / prediction.epistemic_std) == pytest.approx(1, abs=0.1)
    assert np.square(prediction.aleatoric_std).mean() < 0.05 * np.square(prediction.std).mean()


def test_inputs_in_the_wrong_units_give_wide_intervals_and_no_nan(study):
    prediction = study.predict(1e6 * design(2, 1))
    assert np.isfinite(prediction.mean).all() and (prediction.std[:, 1:] > 1).all()


@pytest.mark.usefixtures("hasty")
def test_a_given_alpha_divides_the_variance():
    data = Data(design(12), X, smooth(design(12)))
    one, four = (fitted(data, alpha=alpha) for alpha in (1, 4))
    ratio = one.predict(design(5, 1)).epistemic_std / four.predict(design(5, 1)).epistemic_std
    assert four.summary["alpha"] == 4 and np.allclose(ratio[:, 1:], 2, rtol=1e-3)


def test_the_readout_is_blended_in_where_a_front_moves(blended):
    alone = fitted(Data(design(20), X, front(design(20))))
    assert min(blended.summary["readout_share"].values()) > 0.5
    assert error(blended, front) < 0.6 * error(alone, front)


def test_the_model_file_holds_the_blend(blended, tmp_path):
    blended.save(tmp_path / "model")
    new, loaded = design(4, 1), pyro_ops.load(tmp_path / "model")
    for options in ({"samples": 3}, {"reduce": "max", "above": 1.0}, {"coords": X[::3] * 0.99}):
        before, after = (vars(posterior.predict(new, **options)) for posterior in (blended, loaded))
        for name, values in before.items():
            assert values is None or np.allclose(values, after[name], rtol=1e-4, atol=1e-6), name


def test_the_hyperparameters_are_sites_whose_draws_differ(study):
    nodes = pyro.poutine.trace(study.model).get_trace(Data(design(2, 1))).nodes
    draws = study.draw(8)
    for site in ("length_scales", "warps", "nugget"):
        assert (nodes[site]["fn"].stddev == 1).all() and draws[site].std(0).min() > 0


def test_the_guide_drives_stock_pyro(blended):
    new = Data(design(3, 1))
    draws = Predictive(blended.model, guide=blended.guide, num_samples=50, parallel=True)(new)["mean"]
    prediction = blended.predict(new)
    assert (np.abs(draws.mean(0).detach().numpy().squeeze() - prediction.mean) < prediction.std).all()


@pytest.mark.parametrize("build", [lambda data: KernelDeepONet(data, readout=True), NonlinearReadout])
@pytest.mark.usefixtures("hasty")
def test_stock_svi_trains_it(build):
    pyro.set_rng_seed(0)
    data = Data(design(12), X, front(design(12)))
    guide = pyro_ops.guides.mean_field(model := build(data))
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 3e-3}), pyro_ops.RenyiPriorELBO(alpha=1.0))
    losses = [svi.step(data) for _ in range(60)]
    assert losses[-1] < losses[0]
    assert error(pyro_ops.Posterior.from_guide(model, guide, data), front, design(12)) < 1


@pytest.mark.usefixtures("hasty")
def test_a_mesh_that_moves_is_as_accurate_as_a_fixed_one(tmp_path):
    runs, new = design(30), design(6, 1)
    fixed = fitted(Data(runs, X, smooth(runs)))
    fitted(Data(runs, (runs[:, :1] * X)[..., None], smooth(runs))).save(tmp_path / "model")
    moving = pyro_ops.load(tmp_path / "model")
    for coords in (None, (new[:, :1] * X)[..., None]):
        assert np.allclose(moving.predict(new, coords).mean, fixed.predict(new).mean, atol=1e-4)
    with pytest.raises(InputError, match="moves with the parameters"):
        moving.predict(new, X[:7])


def test_points_drawn_anew_for_each_run_are_no_moving_mesh():
    points = np.sort(np.random.default_rng(0).random((30, 40, 1)), 1)
    with pytest.raises(InputError, match="same nodes"):
        KernelDeepONet(data := Data(design(30), points, smooth(design(30))))
    assert isinstance(pyro_ops.model_for(data), NonlinearReadout)


def test_auto_tells_parameters_from_samples_of_a_function():
    parameters = design(40, parameters=12)
    assert isinstance(pyro_ops.model_for(Data(parameters, X, smooth(parameters))), KernelDeepONet)
    assert isinstance(
        pyro_ops.model_for(Data(parameters.cumsum(1), X, smooth(parameters))), pyro_ops.DeepONet
    )


@pytest.mark.parametrize("repeats", [1, 3])
def test_noise_is_measured_and_averaged_away(repeats):
    runs = design(60 // repeats).repeat(repeats, 0)
    noisy = smooth(runs) + 0.1 * np.random.default_rng(2).standard_normal((60, 40))
    posterior, new = fitted(Data(runs, X, noisy)), design(200, 1)
    prediction = posterior.predict(new)
    assert prediction.aleatoric_std.mean() == pytest.approx(0.1, rel=0.15)
    assert np.square(prediction.mean - smooth(new)).mean() < 0.08**2
    assert 0.8 < (np.abs(prediction.mean - smooth(new)) < 1.96 * prediction.epistemic_std).mean() < 0.995


@pytest.mark.usefixtures("hasty")
def test_copies_of_a_run_do_not_narrow_the_intervals():
    study, copied = (fitted(Data(runs, X, smooth(runs))) for runs in (design(30), design(30).repeat(4, 0)))
    widths = [
        np.median((p := posterior.predict(design(50, 1))).upper - p.lower) for posterior in (study, copied)
    ]
    assert 0.5 < widths[1] / widths[0] < 2


def test_scalars_of_unlike_size_and_a_constant():
    def law(p):
        return {
            "force": 1e5 * p[:, 0] * p[:, 1] ** 0.5,
            "leak": 1e-4 * p[:, 0] ** 3 / p[:, 1],
            "one": 0 * p[:, 0] + 1,
        }

    posterior = fitted(Data(design(25), outputs=law(design(25))))
    scores = posterior.evaluate(Data(design(100, 1), outputs=law(design(100, 1))))["channels"]
    assert scores["force"]["r2"] > 0.999 and scores["leak"]["r2"] > 0.999 and scores["one"]["rmse"] == 0
    std = posterior.predict(design(100, 1)).std
    for channel, name in enumerate(("force", "leak")):
        assert scores[name]["coverage"] > 0.85 and std[:, channel].mean() / scores[name]["rmse"] < 4
    assert scores["one"]["coverage"] == 1 and std[:, 2].max() < 1e-9


@pytest.mark.usefixtures("hasty")
def test_gaps_are_filled():
    values = smooth(design(30))
    values[np.random.default_rng(0).random(values.shape) < 0.05] = np.nan
    assert error(fitted(Data(design(30), X, values)), smooth) < 0.03


@pytest.mark.parametrize("runs", [1, 3, 7])
def test_a_handful_of_runs_gives_wide_intervals_and_says_why(runs):
    with pytest.warns(ReliabilityWarning, match="too few"):
        posterior = fitted(Data(design(runs), X, smooth(design(runs))), readout=None)
    new = design(100, 1)
    assert posterior.evaluate(Data(new, X, smooth(new)))["coverage"] > 0.85
    assert np.median(posterior.predict(new).std) / smooth(new).std(0).mean() < 10


def test_start_continues_the_readout(blended):
    runs = np.concatenate([design(20), design(10, 2)])
    options = {"steps": 200, "progress": False}
    later = pyro_ops.fit(blended.model, Data(runs, X, front(runs)), start=blended, **options)
    assert later.summary["functions"]["train"] == 30
    assert error(later, front) < error(blended, front)


@pytest.mark.usefixtures("hasty")
def test_start_keeps_a_networks_weights_and_holds_out_only_unseen_runs():
    old, both = (Data(design(runs), X, smooth(design(runs))) for runs in (30, 50))
    first = pyro_ops.fit(pyro_ops.DeepONet(old, width=16), old, steps=150, progress=False)
    later = pyro_ops.fit(first.model, both, start=first, steps=1, learning_rate=1e-9, progress=False)
    assert error(later, smooth) < 1.2 * error(first, smooth) < 0.2
    assert torch.isin(first.data.inputs, later.data.inputs).all()
    assert later.summary["functions"]["train"] == 38
    with pytest.raises(InputError, match="own model"):
        pyro_ops.fit(pyro_ops.DeepONet(both), both, start=first)
