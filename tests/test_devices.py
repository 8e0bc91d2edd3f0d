"""Choosing a device, and keeping the caller's settings of torch apart from ours. No test needs a card."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops import InputError
from pyro_ops.devices import usable_device
from pyro_ops.isolation import isolated
from pyro_ops.training.loop import Trainer

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]


@pytest.mark.parametrize(
    ("name", "cards", "driver", "message"),
    [
        ("cuda", 0, False, "is absent: torch finds 0"),
        ("cuda:2", 2, True, "is absent: torch finds 2"),
        ("cuda", 1, False, "cannot start: check that the driver"),
        ("cuda", 1, True, r"cannot compute \(no kernel image\); use --device cpu"),
        ("mps", 0, False, "no double precision"),
        ("xpu", 0, False, "not supported"),
        ("gpu", 0, False, "not a device"),
    ],
)
def test_a_device_that_could_not_work_is_refused_at_once(name, cards, driver, message):
    with (
        mock.patch.multiple(torch.cuda, device_count=lambda: cards, is_available=lambda: driver),
        mock.patch.object(torch, "ones", side_effect=RuntimeError("no kernel image\nadvice on debugging")),
        pytest.raises(InputError, match=message),
    ):
        usable_device(name)


def test_only_the_chosen_gpu_is_seeded_and_it_is_restored_after_an_error():
    states, current = {0: "first", 1: "second"}, [0]

    @contextmanager
    def on(device):
        current.append(device.index)
        yield
        current.pop()

    with mock.patch.multiple(
        torch.cuda,
        device=on,
        manual_seed=lambda seed: states.update({current[-1]: seed}),
        get_rng_state=lambda device: states[device.index],
        set_rng_state=lambda state, device: states.update({device.index: state}),
    ):
        with pytest.raises(KeyError), isolated(7, torch.device("cuda:1")):
            assert states == {0: "first", 1: 7}
            raise KeyError
        with isolated(7, torch.device("cpu")):
            assert states == {0: "first", 1: "second"}


def test_a_fit_that_fills_the_gpu_says_what_to_lower(small_operator):
    data = small_operator(20)
    with (
        mock.patch.object(Trainer, "train", side_effect=torch.OutOfMemoryError("CUDA out of memory")),
        pytest.raises(torch.OutOfMemoryError, match="lower fit's batch"),
    ):
        pyro_ops.fit(pyro_ops.DeepONet(data, width=4), data)


@contextmanager
def double_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def elsewhere_by_default():
    """Tensors on "meta" mix with the CPU's no more than a GPU's do."""
    torch.set_default_device("meta")
    try:
        yield
    finally:
        torch.set_default_device(None)


@contextmanager
def all_at_once():
    with elsewhere_by_default(), double_by_default(), torch.autocast("cpu"), torch.inference_mode():
        yield
        assert torch.get_default_dtype() == torch.float64
        assert (
            torch.empty(1).is_meta and torch.is_autocast_enabled("cpu") and torch.is_inference_mode_enabled()
        )


X = np.random.default_rng(0).normal(size=(16, 8)).cumsum(1)
FEW = {"steps": 2, "progress": False}


def saved_and_loaded(model, data, folder):
    pyro_ops.fit(model, data, **FEW).save(folder / "model")
    return pyro_ops.load(folder / "model")


def operator(folder):
    pyro_ops.data.write(folder / "data.npz", pyro_ops.Data(X, outputs=np.sin(X)))
    data = pyro_ops.read_data(folder / "data.npz")
    posterior = saved_and_loaded(pyro_ops.DeepONet(data, width=4, depth=2), data, folder)
    prediction = posterior.predict(data[[0, 2]], samples=2)
    prediction.save(folder / "prediction.csv", posterior.model, data[[0, 2]])
    return prediction.upper, prediction.samples, posterior.mean(X), posterior.evaluate(data)["nll"]


def design_study(folder):
    data = pyro_ops.Data(X[:, ::7], outputs=np.sin(X))
    posterior = saved_and_loaded(pyro_ops.KernelDeepONet(data), data, folder)
    return posterior.predict(data, reduce="max").upper, *posterior.sensitivity(runs=8)["total"].values()


def time_steps(folder):
    data = pyro_ops.transitions(np.sin(X[:6, None] + np.arange(4)[:, None]))
    posterior = saved_and_loaded(pyro_ops.FNO(data, width=4, depth=1), data, folder)
    return [posterior.rollout(data, 2, draws=4).upper]


def classifier(folder):
    data = pyro_ops.Data(X, outputs=(X[:, 0] > 0).astype(int))
    return [saved_and_loaded(pyro_ops.SDENet(data, width=4, depth=2), data, folder).predict(data).probs]


@pytest.mark.parametrize("job", [operator, design_study, time_steps, classifier])
def test_the_callers_settings_change_nothing(job, tmp_path):
    results = []
    for settings in (nullcontext, all_at_once):
        with settings():
            results.append(job(tmp_path))
    for plain, other in zip(*results, strict=True):
        np.testing.assert_allclose(other, plain, rtol=1e-4, atol=1e-5)


def test_a_warning_points_at_the_callers_line(small_operator):
    data = small_operator(4)
    with pytest.warns(pyro_ops.ReliabilityWarning, match="too few") as caught:
        pyro_ops.fit(pyro_ops.DeepONet(data, width=4), data, guide="point", **FEW)
    assert {warning.filename for warning in caught if "too few" in str(warning.message)} == {__file__}
