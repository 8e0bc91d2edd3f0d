"""What an optimiser or a server relies on: the quick mean, kept results and threads."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch
from click.testing import CliRunner
from pyro.infer import SVI, Trace_ELBO
from torch import nn

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, Posterior
from pyro_ops.cli import main
from pyro_ops.guides import Draws, gauss_newton, mean_field
from pyro_ops.predictors.memo import Memo

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]
FILES = sorted((Path(__file__).parent / "model_files").glob("version-*.safetensors"))


def opened(path):
    stored = np.load(path.with_suffix(".npz"))
    return pyro_ops.load(path), stored["inputs"], stored.get("coords")


def untrained(data, linearised=True, **options):
    model = DeepONet(data, **({"width": 4, "depth": 2} | options))
    guide = mean_field(model, 1e-2)
    return Posterior.from_guide(*(gauss_newton(model, guide, data) if linearised else (model, guide)), data)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_mean_is_predicts_and_its_gradient_is_the_slope(path):
    posterior, inputs, coords = opened(path)
    if posterior.model.classes:
        with pytest.raises(InputError, match="classifier"):
            posterior.mean(inputs)
        return
    expected = posterior.predict(inputs, coords)
    quick = posterior.predict(inputs, coords, mean_only=True)
    assert list(vars(quick)) == ["mean", "novelty"] and (quick.novelty == expected.novelty).all()
    for mean in (quick.mean, posterior.mean(inputs, coords)):
        assert isinstance(mean, np.ndarray) and mean.dtype == expected.mean.dtype
        np.testing.assert_allclose(mean, expected.mean, atol=1e-5)
    at = torch.tensor(inputs, requires_grad=True)
    (gradient,) = torch.autograd.grad(posterior.mean(at, coords).sum(), at)
    step = 0.01 * (gradient / gradient.norm()).numpy()
    rise = posterior.mean(inputs + step, coords).sum() - posterior.mean(inputs - step, coords).sum()
    assert rise / 0.02 == pytest.approx(float(gradient.norm()), rel=0.02)


def test_gradients_reach_named_inputs_through_logarithms_and_torch_func(small_operator):
    plain, load = small_operator(20), 1 + torch.rand(20)
    data = Data(
        {"force": plain.inputs, "load": load}, plain.coords, plain.outputs.exp(), log=["load", "outputs"]
    )
    posterior, force = untrained(data), plain.inputs[:1].numpy()

    def peak(load):
        return posterior.mean({"load": load, "force": force}, plain.coords).max()

    with torch.inference_mode():  # what is kept here must serve a gradient later
        slope = float(peak(load[:1] + 0.01) - peak(load[:1] - 0.01)) / 0.02
    for derivative in (torch.func.grad, torch.func.jacfwd):
        assert float(derivative(peak)(load[:1])) == pytest.approx(slope, rel=0.02)
    with pytest.raises(InputError, match="detach"):
        posterior.mean(data, plain.coords.clone().requires_grad_())


def test_mean_only_writes_the_mean_and_novelty(tmp_path):
    path = next(path for path in FILES if path.stem == "version-2-kernel")
    command = ["predict", str(path), "--mean-only", "--out"]
    np.savez(new := tmp_path / "new.npz", inputs=opened(path)[1])
    for name in ("pred.npz", "pred.csv"):
        assert CliRunner().invoke(main, [*command, str(tmp_path / name), str(new)]).exit_code == 0
    assert list(np.load(tmp_path / "pred.npz")) == ["mean", "novelty"]
    assert (tmp_path / "pred.csv").read_text(encoding="utf-8").splitlines()[0].endswith(",mean,novelty")
    refused = CliRunner().invoke(main, [*command, str(tmp_path / "x.npz"), str(new), "--reduce", "max"])
    assert refused.exit_code == 2 and "leave out --mean-only" in refused.output


def train_further(posterior, data, _):
    # This optimiser writes through `.data`.
    SVI(posterior.model, posterior.guide, pyro.optim.ClippedAdam({"lr": 0.1}), Trace_ELBO()).step(data)


CHANGES = {
    "training": (False, train_further),
    "training the noise": (True, train_further),
    "scales": (True, lambda posterior, *_: posterior.guide.scale.mul_(2)),
    "means": (True, lambda posterior, *_: posterior.guide.loc.add_(0.1)),
    "model": (True, lambda posterior, *_: posterior.model.scaling.coords.shift.add_(0.1)),
    "calibration": (True, lambda posterior, data, _: posterior.calibrate(data)),
    "coordinates": (True, lambda _, __, coords: np.multiply(coords, 0.5, out=coords)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_nothing_that_is_kept_goes_stale(small_operator, name):
    (linearised, change), data = CHANGES[name], small_operator(20)
    posterior, coords = untrained(data, linearised), data.coords.numpy().copy()

    def results(posterior):
        return posterior.predict(data.inputs, coords).upper, posterior.mean(data.inputs.numpy(), coords)

    before = results(posterior)
    assert posterior.predictor() is posterior.predictor()
    change(posterior, data, coords)
    assert not np.allclose(results(posterior)[0], before[0])
    for fresh in (copy.deepcopy(posterior), pickle.loads(pickle.dumps(posterior))):
        np.testing.assert_array_equal(results(posterior), results(fresh))


def test_a_result_is_the_callers_to_change(small_operator):
    posterior = untrained(data := small_operator(20))
    first = posterior.predict(data, samples=2)
    expected = copy.deepcopy(first)
    for array in (*vars(first).values(), posterior.mean(data), *posterior.draw().values()):
        array[...] = 0
    np.testing.assert_equal(vars(posterior.predict(data, samples=2)), vars(expected))


def test_a_memo_keeps_the_latest_that_fit():
    memo, computed = Memo(3, 100, lambda value: [value]), []
    for size in (10, 11, 10, 12, 10, 11, 99, 99, 10):
        memo.get(lambda size=size: computed.append(size) or torch.zeros(size), size)
    assert computed == [10, 11, 12, 11, 99, 99]


def test_a_callers_autocast_and_inference_mode_change_nothing():
    path = next(path for path in FILES if path.stem == "version-2-fno")
    posterior, inputs, _ = opened(path)
    with torch.autocast("cpu"), torch.inference_mode():
        found = opened(path)[0].predict(inputs)
    np.testing.assert_equal(vars(found), vars(posterior.predict(inputs)))


def assert_same_from_threads(make, calls):
    """Each call gives a dict. Meanwhile this thread draws, under a Pyro handler, as if it were alone."""
    alone = make()
    expected = [call(alone) for call in calls]
    posterior, barrier, interval = make(), threading.Barrier(3), sys.getswitchinterval()

    def run(first):
        barrier.wait()
        return {n: calls[n](posterior) for n in np.roll(range(len(calls)), first)}

    torch.manual_seed(1)
    own, store = torch.Generator().manual_seed(1), set(pyro.get_param_store().keys())
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(3) as pool, pyro.poutine.trace() as tracer:
            futures, sites = [pool.submit(run, first) for first in (0, 0, 1)], 0
            while wait(futures, 1e-3).not_done:
                drawn = pyro.sample(f"x{(sites := sites + 1)}", pyro.distributions.Normal(0.0, 1.0))
                assert drawn == torch.randn((), generator=own)
    finally:
        sys.setswitchinterval(interval)
    assert len(tracer.trace.nodes) == sites and set(pyro.get_param_store().keys()) == store
    for future in futures:
        np.testing.assert_equal(future.result(), dict(enumerate(expected)))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_threads_get_what_one_gets_from_every_model_file(path):
    first, inputs, coords = opened(path)
    calls = [
        lambda own, seed=seed: vars(own.predict(inputs, coords, seed=seed, samples=2)) for seed in (0, 1)
    ]
    if coords is not None:
        calls += [
            lambda own, k=k: vars(own.predict(inputs, k * coords.reshape(-1, coords.shape[-1])[:5]))
            for k in (0.9, 0.8)
        ]
    if not first.model.classes:
        calls.append(lambda own: {"mean": own.mean(inputs, coords)})
    assert_same_from_threads(lambda: pyro_ops.load(path), calls)


@pytest.mark.parametrize("guide", ["gauss-newton", "mean-field", "draws"])
def test_threads_can_share_a_users_module_and_roll_out(guide):
    runs = pyro_ops.transitions(torch.randn(6, 4, 8).cumsum(1))
    branch = nn.Sequential(nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, 3))
    posterior = untrained(runs, guide == "gauss-newton", branch=branch)
    if guide == "draws":
        posterior = Posterior.from_guide(
            posterior.model, Draws.holding(posterior.model, posterior.draw(8)), runs
        )
    calls = [
        lambda own: vars(own.rollout(runs, 2, draws=8)),
        lambda own: own.evaluate(runs, draws=16),
        lambda own: vars(own.predict(runs, seed=3)),
    ]
    assert_same_from_threads(lambda: copy.deepcopy(posterior), calls)
