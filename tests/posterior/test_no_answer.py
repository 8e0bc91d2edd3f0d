"""Points that were never observed, and the fit's cautions when its model is used later."""

import os
import signal
import warnings

import numpy as np
import onnxruntime
import pandas
import pytest
import torch

import pyro_ops
from pyro_ops import FNO, Data, DeepONet, InputError, KernelDeepONet, Posterior, ReliabilityWarning
from pyro_ops.fitting import stages
from pyro_ops.guides import mean_field
from pyro_ops.posterior import storage
from pyro_ops.report import verdict

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]
X = np.linspace(0, 1, 16)
HOLE = (X > 0.3) & (X < 0.6)  # from 5/15 to 8/15


def design(runs, seed=0):
    return np.random.default_rng(seed).uniform(1, 2, (runs, 2))


def solve(p):
    return np.where(HOLE, np.nan, 10 + p[:, :1] * (4 * X - 2) ** 2 + p[:, 1:] * X)


def unfitted(data, build=DeepONet):
    model = build(data, width=4, depth=2)
    return Posterior.from_guide(model, mean_field(model), data)


def kinds(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return {getattr(warning.message, "kind", None) for warning in caught}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    data, path = Data(design(14), X, solve(design(14))), tmp_path_factory.mktemp("hole") / "model"
    pyro_ops.fit(KernelDeepONet(data, readout=False), data, progress=False).save(path)
    return pyro_ops.load(path)


@pytest.fixture(scope="module")
def network():
    data = Data(design(60), X, solve(design(60)))
    return pyro_ops.fit(DeepONet(data, width=6, depth=2, noise="field"), data, steps=80, progress=False)


@pytest.mark.parametrize("name", ["kernel", "network"])
def test_a_hole_is_nan_everywhere_and_stays_out_of_every_answer(name, request, tmp_path):
    posterior, new = request.getfixturevalue(name), design(5, 1)
    with pytest.warns(ReliabilityWarning, match="4 of the 16 points lie where no training run"):
        prediction = posterior.predict(new, samples=2)
    fields = vars(prediction) | {"quick": posterior.mean(new)}
    for field in fields.keys() - {"novelty"}:
        assert (np.isnan(fields[field]) == HOLE).all(), field
    replicated = posterior.to_arviz(Data(new, X), draws=4)["posterior_predictive"]["obs"]
    assert (np.isnan(replicated.values) == HOLE).all()
    prediction.save(tmp_path / "p.csv", posterior.model, Data(new))
    assert (pandas.read_csv(tmp_path / "p.csv")["upper"].isna() == np.tile(HOLE, 5)).all()

    for how in ("mean", "min"):
        found = posterior.predict(new, reduce=how, calibrated=False)
        assert (abs(found.mean - getattr(np, f"nan{how}")(prediction.mean, 1)) < found.std + 1e-4).all()
    assert (
        posterior.sensitivity("mean", runs=64)["total"]["inputs0"] > 0.6
        and len(posterior.suggest(2, new)) == 2
    )

    filled = Data(new, X, np.nan_to_num(solve(new), nan=11.0))
    assert "unobserved" in kinds(lambda: posterior.evaluate(filled))
    assert posterior.evaluate(filled) == posterior.evaluate(Data(new, X, solve(new)))

    inputs, surrogate = torch.tensor(new, requires_grad=True), posterior.embed()
    assert surrogate.observed.tolist() == (~HOLE).tolist()
    np.testing.assert_allclose(surrogate(inputs).mean.detach(), prediction.mean[:, ~HOLE], rtol=1e-3)
    assert torch.autograd.grad(posterior.mean(inputs).nansum(), inputs)[0].isfinite().all()
    with pytest.raises(InputError, match="no training run has a value"):
        posterior.embed([[0.45]])


def test_other_points_inside_the_hole_have_no_answer_either(kernel, network):
    between = np.array([0.1, 0.28, 0.32, 0.45, 0.9])
    assert np.isnan(network.mean(design(1), between))[0].tolist() == [0, 0, 1, 1, 0]
    # Modes would be interpolated from a point that has no value.
    assert np.isnan(kernel.mean(design(1), between))[0].tolist() == [0, 1, 1, 1, 0]
    own = np.stack([X, X[::-1]])[..., None]
    assert (np.isnan(kernel.mean(design(2), own)) == [HOLE, HOLE[::-1]]).all()


def test_onnx_and_the_report_leave_the_hole_empty(network, tmp_path):
    network.export(tmp_path / "model.onnx", draws=16)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert (np.isnan(session.run(None, {"inputs": design(2).astype(np.float32)})) == HOLE).all()
    pyro_ops.write_report(network, Data(design(20, 1), X, solve(design(20, 1))), tmp_path / "report.html")
    assert "nan%" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_each_channel_has_its_own_hole_on_any_grid():
    inputs = np.random.default_rng(0).normal(size=(8, 16))
    posterior = unfitted(Data(inputs, outputs={"u": np.where(HOLE, np.nan, inputs), "v": inputs}), FNO)
    missing = np.isnan(posterior.predict(inputs.repeat(2, 1)).std[0])
    assert not missing[:, 1].any() and (missing[::2, 0] == HOLE).all()


def test_gaps_that_sparse_sampling_leaves_by_chance_are_interpolated():
    random, x = np.random.default_rng(0), np.linspace(0, 1, 400)
    hole, values = abs(x - 0.5) < 0.1, random.normal(size=(30, 400))
    values[(random.random(values.shape) > 0.05) | hole] = np.nan
    missing = np.isnan(unfitted(Data(design(30), x, values)).mean(design(1))[0])
    assert (
        np.isnan(values).all(0)[~hole].mean() > 0.15 and missing[hole].all() and missing[~hole].mean() < 0.03
    )


def test_padding_is_no_hole_but_missing_values_at_points_of_their_own_are():
    random = np.random.default_rng(0)
    points = [random.random(count) for count in random.integers(20, 40, 30)]
    assert not np.isnan(unfitted(Data(design(30), points, points)).mean(design(1), X)).any()
    holed = [np.where(abs(own - 0.43) < 0.13, np.nan, own) for own in points]
    assert (np.isnan(unfitted(Data(design(30), points, holed)).mean(design(1), X)) == HOLE).all()


def test_the_fits_cautions_recur_after_loading(tmp_path, monkeypatch):
    def interrupted(state):
        os.kill(os.getpid(), signal.SIGINT)
        return assemble(state)

    assemble, values = stages.assemble, np.append(design(5).sum(1), np.nan)
    monkeypatch.setattr(stages, "assemble", interrupted)
    data = Data(design(6), outputs=values)
    posterior = pyro_ops.fit(KernelDeepONet(data), data, progress=False)
    posterior.summary["cautions"] += [
        ["reading", "a column was guessed", "why"],
        ["new", "of any kind", "why"],
    ]
    posterior.save(tmp_path / "model")
    posterior, expected = pyro_ops.load(tmp_path / "model"), {"few-functions", "interrupted", "new"}
    for call in (
        posterior.embed,
        lambda: posterior.sensitivity(runs=8),
        lambda: posterior.suggest(1, design(2, 1)),
    ):
        assert (found := kinds(call)) >= expected | {"failed-runs"} and "reading" not in found
    for call in (lambda: posterior.predict(design(2)), lambda: posterior.evaluate(data[:5])):
        assert (found := kinds(call)) >= expected and not found & {"reading", "failed-runs"}
    assert [own.claim for own in verdict.fitting(posterior.summary)].count("The fit was interrupted.") == 1


def test_an_older_file_that_was_interrupted_says_so(kernel, tmp_path, monkeypatch):
    old = kernel.with_parts()
    old.summary |= {"interrupted": signal.SIGINT.value, "cautions": []}
    with monkeypatch.context() as patch:
        patch.setattr(storage, "VERSION", 2)
        old.save(tmp_path / "model")
    assert "interrupted" in kinds(lambda: pyro_ops.load(tmp_path / "model").predict(design(1)))
