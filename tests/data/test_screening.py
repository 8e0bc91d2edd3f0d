import numpy as np
import pandas as pd
import pytest

from pyro_ops import Data, DeepONet, ReliabilityWarning, fit
from pyro_ops.data.screening import doubtful_axes, findings

random = np.random.default_rng(0)
INPUTS = random.random((60, 2))
CURVES = 300 + INPUTS[:, :1] * np.sin(np.arange(8) * INPUTS[:, 1:])


@pytest.mark.parametrize("value", [1e12, -1e30, 1e300, -9999, 9.96921e36, np.nan])
@pytest.mark.parametrize("rows", [[7], [0, 7, 59], list(range(20))])
def test_failed_runs_are_named_and_left_out(value, rows):
    outputs = CURVES.copy()
    outputs[rows] = value
    data, notes = findings(Data(INPUTS, outputs=outputs))
    np.testing.assert_array_equal(data.outputs, np.delete(CURVES, rows, 0))
    assert f"index {', '.join(map(str, rows[:10]))}" in notes[0].claim
    assert len(findings(Data(INPUTS, outputs=outputs, keep_outliers=True))[0]) == 60


def test_runs_that_diverged_to_unlike_sizes_are_all_found_by_id():
    outputs = CURVES.copy()
    outputs[[3, 4, 5], -1] = 1e8, 1e15, 1e30
    design = pd.DataFrame({"id": range(100, 160), "a": INPUTS[:, 0]})
    data, notes = findings(Data(design, outputs=outputs))
    assert len(data) == 57 and "id 103, 104, 105" in notes[0].claim


def test_a_marker_at_some_points_blanks_only_those():
    outputs = 1e5 * INPUTS.astype(np.float32)
    outputs[::2, 0] = -9999.9
    data, _ = findings(Data(INPUTS, outputs=outputs))
    np.testing.assert_array_equal(data.outputs.isnan(), outputs < 0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda r, n: r.lognormal(0, 5, n),
        lambda r, n: 10 ** r.uniform(-12, 3, n),
        lambda r, n: r.standard_t(2, n),
        lambda r, n: np.where(r.random(n) < 0.1, r.random(n), 1e-16 * r.standard_normal(n)),
        lambda r, n: np.maximum(r.standard_normal(n) - 1, 0),
        lambda r, n: np.where(r.random(n) < 0.3, 1e-2, 1e-6) * (1 + r.random(n)),
        lambda r, n: r.integers(-999, 1000, n).astype(float),
    ],
)
def test_heavy_tails_and_many_decades_are_kept(draw):
    for seed in range(30):
        outputs = draw(np.random.default_rng(seed), 60)[:, None] * np.ones(3)
        assert len(findings(Data(INPUTS, outputs=outputs))[0]) == 60


def test_axes_that_look_like_channels_or_runs():
    assert not doubtful_axes(Data(INPUTS, outputs=CURVES))
    assert "--channels-last" in doubtful_axes(Data(INPUTS, outputs=INPUTS * [1e5, 1e-4]))[0]
    assert "--channels-first" in doubtful_axes(Data(INPUTS, outputs=random.random((60, 2, 16, 16))))[0]
    waves = np.sin(np.linspace(0, 3, 30)[:, None] * (1 + random.random(12)))
    assert "--runs-last" in doubtful_axes(Data(waves, outputs=waves))[0]


@pytest.mark.parametrize("markers", [[1e30], [-1e300], [-9999, -999, 9999]])
def test_markers_in_every_run(markers):
    outputs = CURVES.copy()
    outputs[:, : len(markers)] = markers
    data, _ = findings(Data(INPUTS, outputs=outputs))
    np.testing.assert_array_equal(data.outputs, np.where(outputs == CURVES, CURVES, np.nan))


def test_a_marker_among_larger_values_and_a_huge_input():
    inputs, outputs = INPUTS.copy(), 1e5 * random.standard_normal((60, 8))
    inputs[9, 1], outputs[3, 2:] = 1e30, -9999
    data, _ = findings(Data(inputs, outputs=outputs))
    np.testing.assert_array_equal(data.outputs.isnan(), np.delete(outputs, 9, 0) == -9999)


@pytest.mark.parametrize(("size", "left_out"), [(1e5, None), (1e30, 1)])
def test_a_test_function_that_is_merely_hard_is_scored(size, left_out):
    training = Data(INPUTS, outputs=CURVES)
    posterior = fit(DeepONet(training, width=4), training, steps=2, guide="point", progress=False)
    outputs = CURVES.copy()
    outputs[7] += size * np.arange(8)
    with pytest.warns(ReliabilityWarning, match="index 7"):
        scores = posterior.evaluate(Data(INPUTS, outputs=outputs))
    assert scores.get("left_out") == left_out
    assert (scores["channels"]["outputs0"]["rmse"] > 1e4) == (left_out is None)


@pytest.mark.parametrize("outputs", [CURVES, INPUTS[:, :1], INPUTS * [1, 1e5] + [0.5, 0]])
def test_runs_of_minus_one_are_left_out(outputs):
    outputs = outputs.copy()
    outputs[[3, 9]] = -1
    data, notes = findings(Data(INPUTS, outputs=outputs, channels_last=outputs.shape[1] == 2))
    assert len(data) == 58 and "index 3, 9 have -1" in notes[0].claim


def test_runs_of_zeros_are_named_and_an_option_leaves_them_out():
    outputs = CURVES * (np.arange(8) > 0)
    outputs[[3, 9]] = 0
    data, notes = findings(Data(INPUTS, outputs=outputs))
    assert len(data) == 60 and "index 3, 9 have 0" in notes[0].claim and "--missing 0" in notes[0].detail
    data, _ = findings(Data(INPUTS, outputs=outputs, missing=0))
    np.testing.assert_array_equal(data.outputs, np.delete(outputs, [3, 9], 0))


def test_real_zeros_and_minus_ones_are_not_named():
    loads = np.where(np.arange(60)[:, None] < 3, 0, 1 + INPUTS[:, :1])
    assert not findings(Data(loads, outputs=loads * CURVES))[1]
    for outputs in (
        np.maximum(INPUTS[:, 0] - 0.3, 0),
        np.sign(INPUTS[:, 0] - 0.5),
        (3 * INPUTS[:, 0] - 2).clip(-1),
    ):
        assert not findings(Data(INPUTS, outputs=outputs))[1]
