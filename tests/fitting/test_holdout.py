import warnings

import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops import Data, DeepONet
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
    posterior, kinds = cautions(data, steps=100)
    assert kinds == ["few-functions"] and posterior.evaluate(small_operator(300, seed=1))["coverage"] > 0.9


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
