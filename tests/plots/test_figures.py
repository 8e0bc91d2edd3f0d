import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.figure import Figure

from pyro_ops import Data, DeepONet, InputError, Posterior, guides, plots


def axes(count=1):
    return Figure().subplots(1, count)


def drawn(ax):
    return {artist.get_label(): artist for artist in (*ax.lines, *ax.collections)}


def untrained(data, **options):
    model = DeepONet(data, width=3, depth=2, **options)
    return Posterior.from_guide(model, guides.mean_field(model), data)


def test_the_legend_leaves_room_for_the_factor_of_tiny_values():
    x = np.arange(3.0)
    ax = plots.band(x, 1e-7 * x, 1e-7 * (x - 1), 1e-7 * (x + 1), ax=axes())
    ax.figure.draw_without_rendering()
    factor = ax.yaxis.get_offset_text()
    assert factor.get_text() and not factor.get_window_extent().overlaps(ax.get_legend().get_window_extent())


def test_band_sorts_the_points_and_leaves_out_what_is_unobserved_or_infinite():
    x, mean = np.array([2.0, 0, 1]), np.array([4.0, 0, 1])
    parts = drawn(
        plots.band(
            x, mean, mean - 1, mean + 1, truth=[5, np.nan, 2], whole=(mean - np.inf, mean + np.inf), ax=axes()
        )
    )
    assert parts["mean"].get_xydata().tolist() == [[0, 0], [1, 1], [2, 4]]
    assert parts["truth"].get_xydata().tolist() == [[1, 2], [2, 5]]
    assert "band" not in parts
    finite = drawn(plots.band(x, mean, mean - 1, mean + 1, whole=(mean - 3, mean + 3), ax=axes()))
    assert finite["band"].get_paths()[0].vertices[:, 1].max() == 7


def test_maps_put_a_shuffled_grid_in_place_and_scatter_other_points():
    rng = np.random.default_rng(0)
    grid = rng.permutation([(x, y) for x in range(3) for y in range(2)])
    value = 10.0 * grid[:, 0] + grid[:, 1]
    truth, _, _, error = plots.maps(grid, value, value + 1, np.ones(6), axes=axes(4))
    assert isinstance(truth.collections[0], QuadMesh)
    assert truth.collections[0].get_array().tolist() == [[0, 10, 20], [1, 11, 21]]
    assert (error.collections[0].get_array() == 1).all()
    scattered = plots.maps(rng.random((6, 2)), value, value, np.ones(6), axes=axes(4))
    assert isinstance(scattered[0].collections[0], PathCollection)


def test_parity_says_when_it_draws_only_some_points():
    values = np.arange(5000.0)
    ax = plots.parity(values, values, values - 1, values + 1, ax=axes())
    assert len(drawn(ax)["mean"].get_xdata()) == 3000
    assert ax.texts[0].get_text() == "3,000 of 5,000 drawn"


def test_reliability_draws_each_filled_bin():
    probs = [[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 2
    ax = plots.reliability(probs, [0, 0, 0, 1, 1, 0], axes())
    np.testing.assert_allclose(drawn(ax)["accuracy"].get_xydata(), [[0.65, 0.5], [0.95, 0.75]])


def test_novelty_splits_at_one():
    parts = drawn(plots.novelty([0.5, 1.0, 40], [0.1, np.nan, 9], ax=axes()))
    assert parts["novel"].get_xydata().tolist() == [[40, 9]]
    assert sum(bar.get_height() for bar in plots.novelty([0, 0.5, 40], ax=axes()).patches) == 3


def test_loss_is_not_flattened_by_its_first_steps_and_makes_its_own_figure():
    ax = plots.loss([1e9, np.nan, *np.linspace(10, -10, 98)])
    assert ax.get_ylim()[0] < -10 and 10 < ax.get_ylim()[1] < 100
    pyplot.close(ax.figure)


def test_calibration_follows_the_diagonal_only_once_calibrated():
    rng = np.random.default_rng(0)
    data = Data(rng.normal(size=(600, 2)), np.linspace(0, 1, 8)[:, None], rng.normal(size=(600, 8)))
    posterior = untrained(data, noise=0.2)
    posterior.calibrate(data[:300])
    curves = drawn(plots.calibration(posterior, data[300:], ax=axes()))
    np.testing.assert_allclose(*curves["calibrated"].get_data(), atol=0.04)
    scores = posterior.evaluate(data[300:], level=0.9)
    assert dict(curves["uncalibrated"].get_xydata())[0.9] == pytest.approx(scores["uncalibrated_coverage"])


def test_prediction_draws_what_predict_gives_and_keeps_a_name_as_text():
    rng, name = np.random.default_rng(0), r"cost $\notacommand{$"
    outputs = {"u": rng.normal(size=(4, 5)), name: rng.normal(size=(4, 5))}
    data = Data(rng.normal(size=(4, 2)), np.linspace(0, 1, 5)[:, None], outputs)
    posterior = untrained(data)
    ax, _ = plots.prediction(posterior, data, 2, channel=name, axes=axes(2))
    expected = posterior.predict(data, calibrated=False)
    np.testing.assert_allclose(drawn(ax)["mean"].get_ydata(), expected.mean[2, :, 1], atol=1e-5)
    top = drawn(ax)["interval"].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(expected.upper[2, :, 1].max(), abs=1e-5)
    assert ax.get_ylabel() == name
    ax.figure.savefig(io.BytesIO(), dpi=20)
    with pytest.raises(InputError, match="no function 4"):
        plots.prediction(posterior, data, 4)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.band([0, 1], [0], [0], [0]), "coords has 2, mean has 1"),
        (lambda: plots.maps(np.zeros((2, 3)), *[[0, 0]] * 3), r"\(points, 2\)"),
        (lambda: plots.reliability([0.2, 0.8], [0, 1]), "examples, classes"),
        (lambda: plots.loss([], ax=axes()), "no losses"),
    ],
)
def test_bad_arrays_are_refused(draw, message):
    with pytest.raises(InputError, match=message):
        draw()
