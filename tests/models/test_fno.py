import copy
import warnings

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import SVI
from pyro.optim import Adam
from scipy import stats

import pyro_ops
from pyro_ops import FNO, Data, InputError, ReliabilityWarning
from pyro_ops.models.grid import Grid
from pyro_ops.networks.part import unpack
from pyro_ops.networks.spectral import SpectralOperator

SMALL = {"width": 6, "depth": 2, "modes": 5}


def waves(functions=120, points=32, seed=0):
    """u ↦ u(x − 0.1) + u²/2, for three Fourier modes."""
    amplitudes = np.random.default_rng(seed).normal(size=(functions, 2, 2, 1)) / 2

    def field(x):
        angles = 2 * np.pi * np.arange(1, 3)[:, None] * x
        return (amplitudes * np.stack([np.cos(angles), np.sin(angles)])).sum((1, 2))

    x = np.arange(points) / points
    return field(x), field(x - 0.1) + field(x) ** 2 / 2


@pytest.fixture(scope="module")
def fitted():
    inputs, outputs = waves(240)
    data = Data(inputs, outputs=outputs)
    return pyro_ops.fit(FNO(data, **SMALL), data, steps=400, progress=False)


@pytest.mark.parametrize("shape", [(12,), (8, 10), (6, 8, 10)])
def test_the_network_is_its_definition_by_fft(shape):
    network = SpectralOperator(shape, shape, inputs=2, outputs=3, width=4, depth=1, modes=3)
    weights, fields = torch.randn(2, network.size), torch.randn(2, 5, np.prod(shape))
    lift, spectral, expand, contract, read_out = (m.numpy() for m in unpack(weights[1], network.matrices))

    def affine(layer, x):
        return x @ layer[:-1] + layer[-1]

    position = network.position.T.expand(5, -1, -1)
    hidden = affine(lift, torch.cat([fields.permute(1, 2, 0), position], -1).numpy()).reshape(5, *shape, 4)
    mixed = hidden.copy()
    for axis, parts in enumerate(spectral.reshape(-1, 3, 2, 4, 4), 1):
        spectrum = np.moveaxis(np.fft.rfft(hidden, axis=axis), axis, -2)[..., :3, :]
        spectrum = np.einsum("koi,...ki->...ko", parts[:, 0] - 1j * parts[:, 1], spectrum)
        mixed += np.moveaxis(np.fft.irfft(spectrum, shape[axis - 1], axis=-2), -2, axis)
    value, gate = np.split(affine(expand, mixed), 2, -1)
    expected = affine(read_out, hidden + affine(contract, value * (1 + np.tanh(gate / 2)) / 2))
    found = network(weights, fields)[1].permute(1, 2, 0).reshape(expected.shape)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_it_learns_and_covers(fitted):
    inputs, outputs = waves(seed=1)
    scores = fitted.evaluate(Data(inputs, outputs=outputs))
    assert scores["nmse"] < 1e-3
    assert 0.9 < scores["coverage"] < 0.995
    assert fitted.model.periodic == {0: pytest.approx(1)}
    assert fitted.summary["alpha"] < 1


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
@pytest.mark.parametrize("points", [24, 64, 75])
def test_it_predicts_on_other_grids(fitted, points):
    inputs, outputs = waves(20, points, seed=1)
    prediction = fitted.predict(inputs)
    assert np.sqrt(((prediction.mean - outputs) ** 2).mean()) < 0.03 * outputs.std()
    assert 0.85 < ((prediction.lower < outputs) & (outputs < prediction.upper)).mean() < 0.995
    assert np.linalg.norm(prediction.std) / np.linalg.norm(prediction.mean - outputs) < 2
    assert fitted.evaluate(Data(inputs, outputs=outputs))["nmse"] < 1e-3


def test_changes_grow_by_the_fitted_power_while_familiar_and_then_as_their_square(fitted):
    model, step = copy.deepcopy(fitted.model), fitted.predictor().deviations[:1]
    model.familiar_growth, batch = torch.tensor([1e4, 0.5]), model.encode(fitted.data[:3].batch())
    steps = torch.cat([step * size * factor for size in (1e-3, 1e2, 1e6) for factor in (1, 4)])
    sizes = model.expansion(model.anchor, steps, batch)[1].square().mean((2, 3)).sqrt()
    torch.testing.assert_close(sizes[1::2] / sizes[::2], torch.tensor([[4.0], [8.0], [16.0]]).expand(3, 3))


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_a_table_and_a_report_are_written_on_a_finer_grid(fitted, tmp_path):
    inputs, outputs = waves(3, 64)
    data = Data(inputs, outputs=outputs)
    fitted.predict(data).save(tmp_path / "fine.csv", fitted.model, data)
    assert len((tmp_path / "fine.csv").read_text(encoding="utf-8").splitlines()) == 1 + 3 * 64
    pyro_ops.write_report(fitted, data, tmp_path / "fine.html")
    assert "at 64 points" in (tmp_path / "fine.html").read_text(encoding="utf-8")


def test_a_coarser_grid_is_warned_of(fitted):
    with pytest.warns(ReliabilityWarning, match="coarser grid"):
        fitted.predict(waves(3, 16)[0])


def kinds_of_warning(call, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*arguments)
    return {getattr(warning.message, "kind", None) for warning in caught}


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_a_longer_record_is_not_silently_taken_for_a_finer_grid(fitted):
    loads = np.random.default_rng(0).normal(size=(20, 48)).cumsum(1)
    short, gains = loads[:, :32], loads[:, :2]
    for build, inputs, longer in ((FNO, short, loads), (pyro_ops.DeepONet, gains, gains)):
        data, asked = Data(inputs, outputs=short.cumsum(1)), Data(longer, outputs=loads.cumsum(1))
        posterior = pyro_ops.fit(build(data, width=4, depth=1), data, guide="point", steps=5, progress=False)
        assert "assumed-extent" in kinds_of_warning(posterior.predict, asked)
        assert "assumed-extent" in kinds_of_warning(posterior.evaluate, asked)
        assert "assumed-extent" not in kinds_of_warning(posterior.predict, data)
        assert "assumed-extent" not in kinds_of_warning(posterior.predict, longer, np.arange(48) / 48)
        if build is FNO:
            assert "assumed-extent" in kinds_of_warning(posterior.predict, longer)
            assert "extrapolation" in kinds_of_warning(posterior.predict, longer, np.arange(48) / 32)
    assert not kinds_of_warning(fitted.predict, waves(3, 64)[0]) & {"assumed-extent"}  # it is periodic


def test_each_function_may_ask_for_its_own_points(fitted):
    inputs, nodes = waves(3, seed=1)[0], np.array([[0, 5], [31, 2], [7, 7]])
    whole, some = fitted.predict(inputs), fitted.predict(inputs, nodes[..., None] / 32)
    np.testing.assert_allclose(some.mean, np.take_along_axis(whole.mean, nodes, 1), atol=1e-5)
    np.testing.assert_allclose(some.std, np.take_along_axis(whole.std, nodes, 1), rtol=1e-3)


def test_the_model_file_and_arviz(fitted, tmp_path):
    inputs = waves(3, seed=1)[0]
    fitted.save(tmp_path / "model.safetensors")
    loaded = pyro_ops.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.predict(inputs).upper, fitted.predict(inputs).upper)
    assert "weights" in fitted.to_arviz(fitted.data[:2], draws=4)["posterior"]


@pytest.mark.parametrize(("noise", "law"), [(None, stats.laplace), ("learned", stats.norm)])
def test_the_likelihood_is_a_site_in_plates(noise, law):
    inputs, outputs = waves(5)
    data = Data(inputs, outputs=outputs)
    trace = pyro.poutine.trace(FNO(data, noise=noise, prior_scale=0.1, **SMALL)).get_trace(data)
    site, scale = trace.nodes["obs"], float(trace.nodes["log_noise"]["value"].exp() + 1e-7) * outputs.std()
    assert {frame.name for frame in site["cond_indep_stack"]} == {"functions", "points"}
    expected = law.logpdf(outputs, trace.nodes["_RETURN"]["value"], scale)
    np.testing.assert_allclose(site["fn"].log_prob(site["value"]), expected, rtol=1e-4, atol=1e-4)


def test_nuts_samples_a_small_one():
    inputs, outputs = waves(4, 8)
    data = Data(inputs, outputs=outputs)
    model = FNO(data, width=2, depth=1, modes=2, noise=0.3, prior_scale=0.3)
    with warnings.catch_warnings(action="ignore"):
        posterior = pyro_ops.nuts(model, data, chains=1, warmup=15, draws=10, progress=False)
        assert posterior.predict(data).epistemic_std.min() > 0


def test_stock_svi_trains_it():
    inputs, outputs = waves(16)
    data = Data(inputs, outputs=outputs)
    model = FNO(data, noise=0.1, **SMALL)
    objective = pyro_ops.RenyiPriorELBO(alpha=2.0, num_particles=2, vectorize_particles=True)
    svi = SVI(model, pyro_ops.guides.mean_field(model), Adam({"lr": 2e-2}), objective)
    losses = [svi.step(data) for _ in range(40)]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("guide", FNO.guides)
@pytest.mark.usefixtures("hasty")
def test_channels_and_parameters_in_three_dimensions(guide):
    generator = np.random.default_rng(0)
    fields, gains = generator.normal(size=(12, 2, 4, 5, 6)), generator.random(12)
    outputs = np.moveaxis(fields, 1, -1) + gains[:, None, None, None, None]
    data = Data({"field": fields, "gain": gains}, outputs=outputs, channels_last=True)
    with warnings.catch_warnings(action="ignore"):
        posterior = pyro_ops.fit(FNO(data, width=4, depth=1), data, guide=guide, steps=120, progress=False)
        assert abs(posterior.predict(data).mean - outputs).mean() < 0.1


def test_a_positive_skewed_input_is_read_as_its_logarithm():
    logarithms, outputs = waves()
    data = Data(np.exp(2 * logarithms), outputs=outputs)
    (seen,) = FNO(data).encode(data.batch()).fields
    assert np.corrcoef(seen.flatten(), logarithms.flatten())[0, 1] > 0.9999


def test_periodic_axes_are_found_with_or_without_a_repeated_end():
    x, y = np.meshgrid(np.linspace(2, 5, 13), np.linspace(0, 1, 9))
    phases = np.random.default_rng(0).random((20, 1, 1)) * 7
    fields = np.sin(2 * np.pi * x / 3 + phases) * (1 + y)
    coords = np.stack([x, y], -1)
    for end, periods in ((13, (0, 12)), (12, (0, 12)), (9, (0, 0))):
        values = fields[..., :end]
        model = FNO(Data(values, coords[:, :end].reshape(-1, 2), values.reshape(20, -1)))
        assert model.domain == Grid((9, end), (1, 0), periods)
        assert model.periodic == ({0: pytest.approx(3)} if any(periods) else {})


def test_interpolation_is_exact_for_cubics():
    grid, cells = Grid((6, 7), (0, 1), (0, 0)), torch.rand(50, 2, dtype=torch.float64) * 5
    x, y = torch.meshgrid(torch.arange(6.0), torch.arange(7.0), indexing="ij")
    found = grid.interpolate((x**3 * y - y**2).double().flatten(), cells)
    torch.testing.assert_close(found, cells[:, 0] ** 3 * cells[:, 1] - cells[:, 1] ** 2)


def test_what_is_no_grid_is_refused(fitted):
    inputs, outputs = waves(12)
    with pytest.raises(InputError, match="evenly spaced"):
        FNO(Data(inputs, np.linspace(1, 2, 32)[:, None] ** 2, outputs))
    with pytest.raises(InputError, match="neither on the outputs' grid"):
        FNO(Data(waves(12, 100)[0], outputs=outputs))
    with pytest.raises(InputError, match="period is not 3"):
        FNO(Data(inputs, outputs=outputs), periodic={0: 3.0})
    with pytest.raises(InputError, match="sensors"):
        fitted.predict(np.ones((2, 8, 8)))
