import warnings

import numpy as np
import pytest
import torch
from pyro.infer.autoguide import AutoDiagonalNormal, AutoNormal

import pyro_ops
from pyro_ops import FNO, Data, DeepONet, KernelDeepONet, NonlinearReadout, SDEDeepONet, SDENet
from pyro_ops.models import MODELS
from pyro_ops.training.loop import Trainer

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]

LINE = np.linspace(0, 1, 6)[:, None]
SLOPE = pyro_ops.Residual(lambda u, inputs, _: u.d(0) - inputs[:, :1], LINE, name="slope")
START = pyro_ops.Residual(lambda u, *_: u.value, LINE[:1], name="start")


def problem(kind):
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(24, 8, 8) if kind in ("grid", "images") else (24, 5))
    first = inputs.reshape(24, -1)[:, :1]
    if kind in ("labels", "images"):
        return Data(inputs, outputs=(first[:, 0] > 0).astype(int))
    if kind == "fields":
        return Data(inputs.cumsum(1), outputs=np.sin(inputs.cumsum(1)))
    if kind == "runs":
        return pyro_ops.transitions(np.sin(inputs[:6, None] + np.arange(5)[:, None]))
    if kind == "records":
        return pyro_ops.records(inputs.ravel(), np.sin(inputs.ravel().cumsum() / 9))
    if kind == "gaps":
        return Data(np.where(inputs > 1, np.nan, inputs), outputs=np.sin(inputs), missing_sensors=True)
    if kind == "unsolved":
        return Data(inputs, LINE)
    if kind == "own":
        coords = generator.random((24, 6, 1))
        return Data(inputs, coords, np.where(coords[..., 0] > 0.1, first * coords[..., 0], np.nan))
    return Data(inputs, outputs=np.sin(first * np.linspace(1, 2, 6)))


CASES = {
    "gauss-newton": (DeepONet, "own", {"periodic": {0: 1.0}}, {}),
    "pod-conv": (DeepONet, "grid", {"trunk": "pod"}, {"guide": "mean-field", "alpha": 2.0}),
    "point": (DeepONet, "shared", {"noise": 0.1}, {"guide": "point"}),
    "paper": (DeepONet, "shared", {"preset": "paper"}, {"alpha": 0.5, "particles": 2}),
    "autoguide-class": (DeepONet, "shared", {}, {"guide": AutoDiagonalNormal}),
    "autoguide": (NonlinearReadout, "shared", {}, {"guide": "the user's own"}),
    "horseshoe": (DeepONet, "shared", {"prior": "horseshoe"}, {}),
    "physics": (DeepONet, "unsolved", {}, {"terms": [SLOPE, START]}),
    "sensor-gaps": (DeepONet, "gaps", {}, {}),
    "fno": (FNO, "fields", {"modes": 2}, {}),
    "fno-runs": (FNO, "runs", {"modes": 2}, {}),
    "kernel": (KernelDeepONet, "shared", {"readout": True}, {}),
    "read-out": (NonlinearReadout, "own", {}, {}),
    "state-space": (pyro_ops.StateSpace, "records", {"width": 2}, {}),
    "sde-images": (SDENet, "images", {}, {}),
    "sde-horizontal": (SDENet, "labels", {"cut": "horizontal"}, {"alpha": 2.0}),
    "sde-fixed-w2": (SDENet, "shared", {"cut": "fixed-w2", "ratio": 0.5}, {}),
    "sde-first": (SDENet, "labels", {"cut": "sde-first", "ratio": 0.5}, {"guide": "sde-path"}),
    "hyper-ode": (SDENet, "labels", {"cut": "hyper-ode"}, {"guide": "mean-field"}),
    "sde-deeponet": (SDEDeepONet, "own", {"cut": "full", "solver": "midpoint"}, {}),
}


FURTHER = {
    "kernel": [
        lambda posterior, data: posterior.predict(data, reduce="max", above=0.0, draws=4),
        lambda posterior, data: posterior.predict(data.inputs, np.array([[0.25], [0.4]])),
        lambda posterior, _: posterior.suggest(2),
        lambda posterior, _: posterior.sensitivity(runs=8),
        lambda posterior, data: pyro_ops.fit(
            posterior.model, data, start=posterior, steps=1, device=posterior.model.device, progress=False
        ),
    ],
    "fno": [
        lambda posterior, data: posterior.to_arviz(data[:2], draws=2),
        lambda posterior, data: pyro_ops.fit(
            posterior.model, data, start=posterior, steps=1, device=posterior.model.device, progress=False
        ),
    ],
    "physics": [lambda posterior, data: posterior.predict(data, residuals=True, draws=2)],
    "fno-runs": [lambda posterior, data: posterior.rollout(data, 2, draws=4)],
}


@pytest.fixture(autouse=True)
def _two_folds(monkeypatch):
    monkeypatch.setattr("pyro_ops.fitting.folds.FOLDS", 2)


def fitted(case, device, steps):
    build, kind, model_options, options = CASES[case]
    data = problem(kind)
    model = build(
        data,
        **({} if build in (KernelDeepONet, pyro_ops.StateSpace) else {"width": 4, "depth": 2}),
        **model_options,
    )
    options = options if build is KernelDeepONet else options | {"batch": 8}
    if options.get("guide") == "the user's own":
        options = options | {"guide": AutoNormal(model)}
    return pyro_ops.fit(model, data, steps=steps, device=device, progress=False, **options), data


def mean(prediction):
    return np.asarray(prediction.probs if hasattr(prediction, "probs") else prediction.mean)


@pytest.fixture
def counting(gpu, monkeypatch):
    """Tell the pretend GPU how many steps the running stage has taken."""
    train, take_step = Trainer.train, Trainer._take_step

    def counted_step(trainer, *arguments):
        gpu.step = trainer.step + 1
        take_step(trainer, *arguments)

    def counted_train(trainer, *arguments):
        losses = train(trainer, *arguments)
        # The first step examines the model, and after the last one the result is fetched.
        gpu.waits, gpu.step = {wait for wait in gpu.waits if wait[0] not in (1, trainer.step)}, None
        assert not sorted(wait for wait in gpu.waits if wait[0] % 50)[:8]
        return losses

    monkeypatch.setattr(Trainer, "_take_step", counted_step)
    monkeypatch.setattr(Trainer, "train", counted_train)


def test_the_pretend_gpu_objects_where_a_real_one_would(gpu):
    with gpu:
        gpu.step = 3
        there = torch.ones(3).to(gpu.device)
        fine = there * torch.tensor(2.0) + torch.ones(3, device=there.device)
        assert fine.device == gpu.device and not gpu.faults and len(gpu.waits) == 1
        fine + torch.ones(3), fine.numpy(), torch.ones(3)[fine.long() - 1]
        fine[fine > 0], fine.sum().item()
    assert {fault.split()[0] for fault in gpu.faults} == {"add", "numpy", "__getitem__"}
    assert {"indexing", "item"} <= {wait.split()[0] for _, wait in gpu.waits}


@pytest.mark.parametrize("case", CASES)
def test_no_tensor_is_on_the_wrong_device_and_no_ordinary_step_waits(gpu, case, tmp_path, request):
    if case != "horseshoe":  # its steps do wait, because torch's distributions copy constants from the host
        request.getfixturevalue("counting")
    with gpu:
        posterior, data = fitted(case, gpu.device, steps=11 if case == "pod-conv" else 3)
        assert posterior.model.device == gpu.device
        predicted = posterior.predict(data, draws=2, samples=2)
        if not posterior.model.classes:
            posterior.mean(data)
        posterior.save(tmp_path / "model")
        loaded = pyro_ops.load(tmp_path / "model", device=gpu.device)
        (loaded.predict if data.outputs is None else loaded.evaluate)(data, draws=2)
        for use in FURTHER.get(case, ()):
            use(posterior, data)
    assert not sorted(gpu.faults)
    np.testing.assert_allclose(
        mean(pyro_ops.load(tmp_path / "model").predict(data, draws=2)), mean(predicted), rtol=1e-4, atol=1e-5
    )


def test_error_bars_on_a_module_keep_to_its_device(gpu, tmp_path):
    data = problem("shared")
    module = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 6))
    with gpu:
        posterior = pyro_ops.error_bars(module, data, noise=0.5, device=gpu.device, progress=False)
        posterior.save(tmp_path / "model")
        loaded = pyro_ops.load(tmp_path / "model", module=module, device=gpu.device)
        loaded.predict(data.inputs, np.array([[0.5], [0.0]]), samples=2)
        assert loaded.model.device == gpu.device
    assert not sorted(gpu.faults)


def test_a_shape_model_has_no_tensor_on_the_wrong_device(gpu):
    """Its steps do wait, since the host gathers their meshes."""
    mesh = {"points": np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]), "0 triangle": np.array([[0, 1, 2]])}
    loads = np.random.default_rng(0).random((12, 1))
    data = Data(loads, mesh["points"][:, :2], loads * [1, 2, 3]).replace(mesh=mesh)
    with gpu:
        model = pyro_ops.ShapeOperator(data, width=2, depth=1, modes=2)
        posterior = pyro_ops.fit(model, data, steps=2, device=gpu.device, progress=False)
        assert np.isfinite(posterior.predict(data[:2], draws=2).upper).all()
    assert not sorted(gpu.faults)


def test_levels_of_fidelity_have_no_tensor_on_the_wrong_device(gpu, tmp_path, brief_corrections):
    loads, fine = np.random.default_rng(0).random((10, 1)), 1.0 * (np.arange(10) < 4)
    data = Data({"load": loads, "fine": fine}, np.arange(3.0)[:, None], loads * [1, 2, 3] + fine[:, None])
    with gpu:
        model = pyro_ops.MultiFidelity(data, fidelity="fine:1")
        pyro_ops.fit(model, data, device=gpu.device, progress=False).save(tmp_path / "model")
        assert np.isfinite(pyro_ops.load(tmp_path / "model", device=gpu.device).predict(data).upper).all()
    assert not sorted(gpu.faults)


def test_every_model_is_among_the_cases():
    tested_apart = {pyro_ops.ShapeOperator, pyro_ops.MultiFidelity}
    assert {build for build, *_ in CASES.values()} | tested_apart == set(MODELS.values())


def test_the_host_waits_only_every_50_steps(gpu, counting):
    with gpu:
        fitted("point", gpu.device, steps=103)
    assert {step for step, _ in gpu.waits} == {50, 100}


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_a_model_fitted_on_a_gpu_loads_on_a_cpu(case, tmp_path):
    posterior, data = fitted(case, "cuda", steps=60)
    posterior.save(tmp_path / "model")
    loaded = pyro_ops.load(tmp_path / "model")
    assert loaded.model.device.type == "cpu"
    here, there = (mean(each.predict(data, draws=512)) for each in (loaded, posterior))
    np.testing.assert_allclose(here, there, atol=0.1)


@pytest.mark.gpu
def test_a_real_gpu_waits_only_every_50_steps(monkeypatch):
    take_step, waited = Trainer._take_step, set()

    def watched(trainer, *arguments):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                take_step(trainer, *arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        if any("synchroniz" in str(warning.message) for warning in caught):
            waited.add(trainer.step)

    monkeypatch.setattr(Trainer, "_take_step", watched)
    fitted("pod-conv", "cuda", steps=103)
    assert waited <= {1, 50, 100}
