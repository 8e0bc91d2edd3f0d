import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, RenyiELBO, Trace_ELBO
from pyro.optim import Adam
from scipy import stats
from torch import nn

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, RenyiPriorELBO, SDEDeepONet
from pyro_ops.guides import mean_field

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def log_likelihood(model, values, *arguments, **subsample):
    trace = poutine.trace(poutine.condition(model, values)).get_trace(*arguments, **subsample)
    return trace.log_prob_sum(lambda name, _: name == "obs").item(), trace.nodes["_RETURN"]["value"]


def test_the_likelihood_is_gaussian_in_the_users_units_and_skips_gaps(small_operator):
    whole = small_operator(8, channels=2, own_points=True)
    outputs = whole.outputs.numpy().copy()
    outputs[1, 3:7, 0] = np.nan
    data = Data(whole.inputs, whole.coords, outputs)
    model = DeepONet(data, width=8, noise=40.0)
    found, mean = log_likelihood(model, model.initial_values(), data)
    assert found == pytest.approx(np.nansum(stats.norm(mean.numpy(), 40.0).logpdf(outputs)), rel=1e-5)


@pytest.mark.parametrize("own_points", [False, True])
def test_minibatches_of_functions_and_points_average_to_the_full_batch(small_operator, own_points):
    data = small_operator(8, own_points=own_points)
    model = DeepONet(data, width=8, noise="field")
    values = model.initial_values()
    parts = [
        log_likelihood(model, values, data, batch=functions, point_batch=points)[0]
        for functions in torch.arange(8).split(2)
        for points in torch.arange(12).split(4)
    ]
    assert np.mean(parts) == pytest.approx(log_likelihood(model, values, data)[0], rel=1e-5)


@pytest.mark.parametrize("points", [3, 40])
def test_own_points_give_what_each_function_gives_alone(small_operator, points):
    data = small_operator(30, points, channels=2, own_points=True)
    model = DeepONet(data, width=8)
    fixed = poutine.condition(model, model.initial_values())
    alone = torch.cat([fixed(Data(data.inputs[n : n + 1], data.coords[n])) for n in range(len(data))])
    torch.testing.assert_close(fixed(data), alone, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("objective", [Trace_ELBO, RenyiELBO, RenyiPriorELBO])
@pytest.mark.parametrize("vectorised", [False, True])
def test_stock_svi_trains_it(small_operator, objective, vectorised):
    data = small_operator(20)
    model = DeepONet(data, width=8, depth=2)
    guide = mean_field(model)
    svi = SVI(model, guide, Adam({"lr": 0.02}), objective(num_particles=2, vectorize_particles=vectorised))
    for _ in range(25):
        svi.step(data, batch=10)
    assert pyro_ops.Posterior.from_guide(model, guide, data).evaluate(data)["pooled_nmse"] < 0.2


@pytest.mark.parametrize("channels", [None, 2])
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("draws", [1, 3])
def test_stock_predictive_has_the_outputs_shape(small_operator, channels, parallel, draws):
    data = small_operator(5, channels=channels)
    model = DeepONet(data, width=8, noise="field")
    drawn = Predictive(model, guide=mean_field(model), num_samples=draws, parallel=parallel)(
        data.without_outputs()
    )
    assert drawn["obs"].shape == drawn["mean"].shape == (draws, *data.outputs.shape)


def test_two_guides_share_nothing(small_operator):
    data = small_operator(10)
    model = DeepONet(data, width=8)
    trained, idle = mean_field(model), mean_field(model)
    idle(data)
    before = idle.centre()["weights"]
    SVI(model, trained, Adam({"lr": 0.1}), RenyiPriorELBO()).step(data)
    torch.testing.assert_close(idle(data)["weights"], before[0], atol=1e-3, rtol=0)


def test_a_periodic_axis_repeats(small_operator):
    data = small_operator(10, own_points=True)
    model = DeepONet(data, width=16, periodic={0: 0.7})
    fixed, y = poutine.condition(model, model.initial_values()), np.linspace(0, 1, 9)[:, None]
    torch.testing.assert_close(
        fixed(Data(data.inputs, y)), fixed(Data(data.inputs, y + 0.7)), atol=1e-4, rtol=0
    )
    with pytest.raises(InputError, match="periodic axis"):
        DeepONet(data, periodic={1: 1.0})


def test_the_preset_is_the_papers_recipe(small_operator):
    data = small_operator(10, own_points=True)
    model = DeepONet(data, preset="paper")
    schedule = model.schedule(data)
    assert model.network.matrices == [(21, 25), (26, 25), (26, 25), (2, 25), (26, 25), (26, 25), (1, 1)]
    assert (schedule.steps, schedule.batch, schedule.rate, schedule.particles) == (10_000, None, 1e-3, 25)
    assert schedule.monte_carlo and schedule.plain_svi and not schedule.precondition
    posterior = pyro_ops.fit(model, data, alpha=1.25, steps=20, progress=False)
    assert posterior.summary["guide"] == "mean-field" and posterior.losses[-1] < posterior.losses[0]


def gridded(functions=40):
    generator = np.random.default_rng(0)
    field, gain = (
        generator.normal(size=(functions, 1, 1)) * np.ones((8, 9)),
        generator.normal(size=(functions, 2)),
    )
    outputs = np.tanh(field[:, 0, :1]) * np.linspace(0, 1, 33) + gain[:, :1]
    return Data({"field": field, "gain": 1e6 * gain}, np.linspace(0, 1, 33), outputs)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 4))

    def forward(self, field, gain):
        return self.layers(torch.cat([field.mean((1, 2))[:, None], gain], 1))


def own_modules():
    return {"branch": TwoInputs(), "trunk": nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 4))}


@pytest.mark.parametrize("guide", DeepONet.guides)
@pytest.mark.parametrize(
    "networks",
    [
        dict,
        lambda: {"branch": "separate", "trunk": "mlp"},
        own_modules,
        lambda: {"branch": TwoInputs(), "trunk": "pod"},
    ],
    ids=["conv-pod", "separate-mlp", "modules", "module-pod"],
)
@pytest.mark.usefixtures("hasty")
def test_every_network_learns_under_every_guide_and_reloads(networks, guide, tmp_path):
    data = gridded()
    model = DeepONet(data, width=8, depth=2, noise="learned", **networks())
    posterior = pyro_ops.fit(model, data, guide=guide, steps=100, learning_rate=0.03, progress=False)
    assert posterior.evaluate(data, draws=4)["pooled_nmse"] < 0.1
    posterior.save(tmp_path / "model")
    modules = {name: value for name, value in networks().items() if isinstance(value, nn.Module)}
    loaded = pyro_ops.load(tmp_path / "model", **modules)
    np.testing.assert_array_equal(loaded.predict(data, draws=4).std, posterior.predict(data, draws=4).std)
    if modules:
        with pytest.raises(InputError, match="branch=module"):
            pyro_ops.load(tmp_path / "model")


def test_a_module_that_mixes_the_functions_of_a_batch_is_refused(small_operator):
    layer = nn.BatchNorm1d(4, track_running_stats=False)
    with pytest.raises(InputError, match="batch norm"):
        DeepONet(small_operator(5), branch=nn.Sequential(nn.Linear(20, 4), layer))


def test_error_bars_include_the_error_of_interpolated_modes():
    weights = np.random.default_rng(0).normal(size=(200, 4))

    def on(points):
        y = np.linspace(0, 1, points)
        return Data(weights, y, weights @ np.sin(np.array([[2], [7], [15], [30]]) * y + 0.3))

    posterior = pyro_ops.fit(DeepONet(on(40), width=8, depth=2), on(40), steps=5, progress=False)
    assert 0.9 < posterior.evaluate(on(33))["coverage"] < 0.999
    with pytest.warns(pyro_ops.ReliabilityWarning, match="modes are interpolated"):
        assert np.median(posterior.predict(on(40), on(33).coords).std) < 0.05


def test_each_channel_can_have_its_own_known_noise(small_operator):
    data = small_operator(5, channels=2)
    model = DeepONet(data, width=4, noise=[0.1, 30])
    prediction = pyro_ops.Posterior.from_guide(model, mean_field(model), data).predict(data)
    np.testing.assert_allclose(prediction.aleatoric_std[0, 0], [0.1, 30], rtol=1e-5)


def test_noisy_outputs_get_a_network_trunk_or_modes_without_the_noise(small_operator):
    clean, noisy = (small_operator(80, 50, noise=noise) for noise in (0, 0.05))
    assert (DeepONet(clean).trunk_kind, DeepONet(noisy).trunk_kind) == ("pod", "mlp")
    assert DeepONet(noisy, trunk="pod").latent <= DeepONet(clean).latent == 3


def test_a_pod_trunk_starts_at_least_squares_and_interpolates():
    weights, y = np.random.default_rng(0).normal(size=(40, 3)), np.linspace(0, 1, 40)
    basis = lambda y: np.stack([y, np.sin(3 * y), np.cos(5 * y)])  # noqa: E731
    model = DeepONet(Data(weights, y, weights @ basis(y)), width=8)
    between = np.linspace(0.003, 0.99, 17)
    found = poutine.condition(model, model.initial_values())(Data(weights, between))
    np.testing.assert_allclose(found, weights @ basis(between), atol=5e-3)


@pytest.mark.parametrize("cut", ["full", "ode-first", "sde-first", "fixed-w2", "horizontal"])
@pytest.mark.usefixtures("hasty")
def test_an_infinitely_deep_deeponet_learns_with_every_cut_and_reloads(small_operator, cut, tmp_path):
    data = small_operator(60, own_points=True)
    model = SDEDeepONet(data, cut=cut, width=8, depth=2, solver="rk4" if cut == "full" else "euler")
    posterior = pyro_ops.fit(model, data, alpha=2.0, steps=60, learning_rate=0.03, progress=False)
    assert posterior.evaluate(data, draws=8)["pooled_nmse"] < 0.1
    assert {"branch_path", "trunk_path"} <= posterior.draw(2).keys()
    posterior.save(tmp_path / "model")
    np.testing.assert_array_equal(
        pyro_ops.load(tmp_path / "model").predict(data).upper, posterior.predict(data).upper
    )
    assert not pyro.get_param_store().keys()


def test_an_input_direction_that_an_infinitely_deep_deeponet_did_not_learn_keeps_its_prior():
    generator, line = np.random.default_rng(0), np.linspace(0, 1, 8)
    modes = np.cos(np.pi * np.outer([0, 1, 7], line))
    inputs = generator.normal(0, [1, 1, 0.02], (80, 3)) @ modes
    outputs = np.tanh(inputs @ np.linalg.pinv(modes)[:, :2] @ modes[:2])
    data = Data(inputs, line[:, None], outputs)
    model = SDEDeepONet(data, deep="branch", width=4, depth=1, linear_path=True)
    posterior = pyro_ops.fit(model, data, steps=40, calibrate=False, progress=False)
    assert posterior.summary["input_directions"] == 2

    # Only the linear path reads the third mode, so its slope there has the prior's standard deviation.
    model, draws = posterior.model, posterior.draw(2000)["weights"]
    branch = model.network.branch
    direction = torch.linalg.svd(model.scaling(model.conform(data).batch()).fields[0].flatten(1)).Vh[2]
    slopes = direction.float() @ branch.unpacked(draws[:, : branch.size])[-1]
    prior = branch.unpacked(model.prior_scales[None, : branch.size])[-1][0, 0]
    np.testing.assert_allclose(slopes.std(0), prior, rtol=0.15)


@pytest.mark.parametrize("deep", ["branch", "trunk"])
def test_only_the_chosen_half_is_deep(deep):
    model = SDEDeepONet(gridded(), deep=deep, trunk="mlp", width=8)
    assert model.priors().keys() == {"weights", f"{deep}_path", "log_noise"}
    assert poutine.condition(model, model.initial_values())(gridded()).shape == (40, 33)


def test_an_output_blanked_in_place_after_a_first_call_is_left_out(small_operator):
    data = small_operator(4)
    model = DeepONet(data, width=3, depth=2)
    model(data)
    data.values[0, 0] = torch.nan
    trace = pyro.poutine.trace(model).get_trace(data)
    trace.compute_log_prob()
    log_prob = trace.nodes["obs"]["log_prob"]
    assert log_prob[0, 0] == 0 and log_prob.isfinite().all()


@pytest.mark.parametrize("trunk", ["mlp", "pod"])
def test_a_large_field_does_not_run_the_branch_again_and_again(trunk):
    fields = torch.randn(3, 128, 128)
    data = Data(fields, outputs=fields.cumsum(1))
    assert data.points / DeepONet(data, trunk=trunk).block(data, 16).points <= 4


def test_a_batch_larger_than_the_data_is_all_of_it(small_operator):
    data = small_operator(6, points=4)
    model = pyro_ops.DeepONet(data, width=4)
    svi = SVI(model, pyro_ops.guides.mean_field(model), Adam({"lr": 0.0}), pyro_ops.RenyiPriorELBO())
    assert svi.step(data, batch=128, point_batch=128) == pytest.approx(svi.step(data), rel=1e-3)
