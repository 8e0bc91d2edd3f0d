import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal

import pyro_ops
from pyro_ops import Data, DeepONet
from pyro_ops.data import Signature
from pyro_ops.data.dependence import dependence_of
from pyro_ops.fitting.holdout import hold_out, time_series


def cautions(data, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        posterior = pyro_ops.fit(DeepONet(data, width=8, depth=2), data, progress=False, **options)
    kinds = [warning.message.kind for warning in caught if warning.category is pyro_ops.ReliabilityWarning]
    assert kinds == [kind for kind, *_ in posterior.summary["cautions"]]
    return posterior, kinds


def test_copies_of_a_function_stay_on_one_side(small_operator):
    data = small_operator(50)[torch.randperm(200) % 50]
    parts = hold_out(data, None, True, 200, seed=0)
    distinct = [set(part.inputs[:, 0].tolist()) for part in parts]
    assert [len(part) for part in distinct] == [38, 4, 8] and len(set.union(*distinct)) == 50
    assert [len(part) for part in parts] == [152, 16, 32]


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
@pytest.mark.parametrize(("functions", "copies"), [(3, 1), (8, 1), (5, 6)])
def test_too_few_functions_get_wide_intervals_and_say_why(small_operator, functions, copies):
    data = small_operator(functions)[torch.arange(functions * copies) % functions]
    posterior, kinds = cautions(data, steps=40)
    new = small_operator(300, seed=1)
    assert kinds == ["few-functions"] and posterior.evaluate(new)["coverage"] > 0.9
    assert np.median(posterior.predict(new).std) / float(new.outputs.std()) < 12


@pytest.mark.usefixtures("hasty")
def test_a_fit_no_better_than_the_mean_says_so(small_operator):
    data = small_operator(200)
    shuffled = Data(data.inputs, data.coords, 300 + data.outputs[torch.randperm(200)])
    posterior, kinds = cautions(shuffled, steps=100)
    assert kinds == ["no-better-than-mean"] and posterior.summary["validation"]["nmse"] < 1e-4
    assert not cautions(data, steps=100)[1]


def test_a_record_is_told_from_a_sweep():
    generator = np.random.default_rng(0)
    force = generator.normal(size=300)
    response = np.convolve(force, 0.9 ** np.arange(50))[:300]
    assert [caution.kind for caution in time_series(Data(force, outputs=response))] == ["time-series"]
    assert list(time_series(Data(force.round(2), np.arange(300.0), response)))
    grid = np.stack(np.meshgrid(np.arange(20.0), np.arange(15.0)), -1).reshape(-1, 2)
    for inputs in (np.sort(force)[:, None], grid, force[:, None], np.repeat(force[:60], 5)[:, None]):
        assert not list(time_series(Data(inputs, outputs=np.sin(inputs.sum(1) / 5))))


def windows_of(record, size, stride):
    return np.lib.stride_tricks.sliding_window_view(record, size)[::stride].copy()


@pytest.mark.parametrize("stride", [1, 5, 20])
@pytest.mark.parametrize("force", ["real", "two levels", "channels first"])
def test_no_held_out_window_shares_a_sample_with_a_training_one(stride, force):
    generator = np.random.default_rng(0)
    response = generator.normal(size=2000)  # each value names its place in the record
    outputs = generator.permutation(windows_of(response, 32, stride))
    inputs = {
        "real": 2 * outputs,
        "two levels": np.sign(outputs),
        "channels first": np.stack([outputs, outputs**2], 1),
    }[force]
    data = Data(inputs, outputs=outputs if force == "two levels" else outputs[:, 0])
    found = dependence_of(data)
    assert found.kind == "windows" and found.independent == 62
    train, *held = (set(part.values.flatten().tolist()) for part in hold_out(data, None, True, 200, 0, found))
    starts = [np.flatnonzero(np.isin(response, list(part))) for part in (train, held[0] | held[1])]
    apart = abs(starts[0][:, None] - starts[1]).min()
    assert apart >= (1 if force == "two levels" else 32) and all(held)
    assert 0.55 < len(hold_out(data, None, True, 200, 0, found).train) / len(data) < 0.76


def test_windows_go_back_to_their_own_records():
    records = np.random.default_rng(0).normal(size=(3, 100))
    inputs = np.concatenate([windows_of(record, 20, 4) for record in records])
    found = dependence_of(Data(inputs[::-1].copy(), outputs=inputs[::-1].sum(1)))
    assert found.source.tolist() == [0] * 21 + [1] * 21 + [2] * 21
    assert found.place.tolist() == list(range(80, -1, -4)) * 3


def test_nearly_equal_functions_stay_on_one_side():
    generator = np.random.default_rng(0)
    cluster = generator.permutation(np.arange(400) % 50)
    inputs = generator.normal(size=(50, 30))[cluster] + 0.03 * generator.normal(size=(400, 30))
    data = Data(inputs, outputs=cluster + 0.5)
    parts = [
        part.values.flatten().tolist() for part in hold_out(data, None, True, 200, 0, dependence_of(data))
    ]
    assert [len(part) for part in parts] == [38 * 8, 4, 8]
    assert sum(len(set(part)) for part in parts) == 50


@pytest.mark.parametrize("dimensions", [3, 30])
def test_a_slow_drift_is_held_out_in_stretches(dimensions):
    inputs = signal.resample(np.random.default_rng(0).normal(size=(40, dimensions)), 400)
    data = Data(inputs, outputs=np.arange(400) + 0.5)
    found = dependence_of(data)
    train, *held = (part.values.flatten() for part in hold_out(data, None, True, 200, 0, found))
    # The correlation at a lag of k is sinc(k / 10), which falls under a half at 6.03.
    assert found.kind == "drift" and found.reach in (6, 7)
    assert (train[:, None] - torch.cat(held)).abs().min() == found.reach


def test_independent_functions_and_sweeps_are_not_taken_for_relatives():
    generator, x = np.random.default_rng(0), np.arange(64) / 64
    sweep = np.linspace(0, 1, 200)[:, None]
    words = generator.choice(list("abcdefghijkl"), 300)
    for inputs in (
        generator.normal(size=(300, 64)).cumsum(1),
        generator.normal(size=(300, 64)).cumsum(1).round(),
        generator.normal(size=(30, 64)).repeat(5, 0),
        generator.integers(2, size=(300, 16)).astype(float),
        generator.random((300, 1)),
        np.sin(2 * np.pi * (x + sweep)),
        np.exp(-(((x - x[16:48, None]) / 0.1) ** 2)),
        *(np.indices(shape).reshape(len(shape), -1).T / 7 for shape in ((15, 20), (3, 60), (6, 6, 12))),
        np.sort(generator.normal(size=(300, 1)), 0) * np.ones(64) + 0.8 * generator.normal(size=(300, 64)),
        pd.DataFrame({"material": words, "load": generator.random(300)}),
    ):
        data = Data(inputs, outputs=generator.random(len(inputs)))
        assert dependence_of(Signature.of(data).conform(data, data.coords)) is None


def test_windows_of_one_record_are_covered_on_another():
    def windows(seed, length, stride):
        force = signal.lfilter([1], [1, -0.8], np.random.default_rng(seed).normal(size=length))
        response = signal.lfilter([1], [1, -1.7, 0.85], np.tanh(force))
        return Data(windows_of(force, 32, stride), outputs=windows_of(response, 32, stride))

    data = windows(0, 900, 1)
    posterior, kinds = cautions(data, steps=150)
    assert not kinds and 0.88 < posterior.evaluate(windows(1, 6400, 32))["coverage"] < 0.995
    assert cautions(data[:300], steps=5)[1][0] == "few-independent"
    assert cautions(data[::2], validation=data[1::20], steps=5)[1][0] == "leak"
