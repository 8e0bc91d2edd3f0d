import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops import FNO, Data, InputError, ReliabilityWarning, transitions
from pyro_ops.cli import main
from pyro_ops.fitting.holdout import hold_out
from pyro_ops.guides import Draws

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def travelling(runs=40, times=13, points=32, seed=0):
    """Waves, each at its run's speed."""
    generator = np.random.default_rng(seed)
    speeds, phases, sizes = generator.uniform([0.02, 0, 0.5], [0.06, 1, 1], (runs, 3)).T[..., None, None]
    places = np.arange(points) / points - speeds * np.arange(times)[:, None] + phases
    return sizes * np.sin(2 * np.pi * places), speeds[:, 0]


class Gain(pyro_ops.Part):
    matrices = [(1, 1)]  # noqa: RUF012

    def initial_weights(self):
        return torch.ones(1)

    def forward(self, weights, batch):
        return weights[:, :, None, None] * batch.fields[0][..., None]


class Linear(pyro_ops.Architecture):
    kind = "linear"

    def __init__(self, data):
        super().__init__(data, noise=1e-6)
        self.set_network(Gain())


def with_gains(gains):
    """u ↦ gain · u, on data whose standard units are the user's."""
    data = transitions(np.array([1.0, -1.0]).repeat(12).reshape(2, 3, 4))
    model = Linear(data)
    return pyro_ops.Posterior.from_guide(model, Draws.holding(model, {"weights": gains[:, None]}), data)


def test_transitions_pair_each_frame_with_the_next():
    runs = np.arange(3 * 4 * 5 * 2.0).reshape(3, 4, 5, 2)
    runs[1, 2:] = np.nan
    data = transitions(runs, [10.0, 20.0, 30.0], channels_last=True)
    assert data.runs.tolist() == [0, 0, 0, 1, 2, 2, 2]
    assert data.fields[1].flatten().tolist() == [10, 10, 10, 20, 30, 30, 30]
    np.testing.assert_array_equal(data.fields[0][3:5], runs[1:, 0])
    np.testing.assert_array_equal(data.outputs - data.fields[0], 10)


def test_bad_trajectories_are_refused():
    runs, speeds = travelling(4)
    with pytest.raises(InputError, match=r"\(runs, times, points…\)"):
        transitions(runs[0])
    with pytest.raises(InputError, match="3 rows, but there are 4 runs"):
        transitions(runs, speeds[:3])
    runs[2, 5, 7] = np.nan
    with pytest.raises(InputError, match="run 2 has NaN at or before time 5"):
        transitions(runs)


@pytest.mark.parametrize("runs", [4, 40])
def test_whole_runs_are_held_out(runs):
    parts = [set(part.runs.tolist()) for part in hold_out(transitions(*travelling(runs)), None, True, 50, 0)]
    assert all(parts)
    assert sorted(run for part in parts for run in part) == list(range(runs))


def test_each_member_keeps_its_weights():
    gains = torch.linspace(0.7, 1.1, 32)
    result = with_gains(gains).rollout(np.full((1, 4), 0.5), 10, samples=32)
    exact = 0.5 * gains.numpy()[:, None] ** np.arange(1, 11)
    np.testing.assert_allclose(np.sort(result.samples[:, 0, :, 0], 0), exact, atol=1e-4)
    np.testing.assert_allclose(result.mean[0, :, 0], exact.mean(0), atol=1e-4)
    np.testing.assert_allclose(result.std[0, :, 0], exact.std(0, ddof=1), atol=1e-4)
    assert np.isinf(result.horizon).all() and np.isinf(result.blow_up).all()


def test_the_horizon_is_where_the_spread_reaches_the_climates():
    # The members are ± 1.1ⁿ/2 at odd steps, and the climate's standard deviation is 1.
    result = with_gains(torch.tensor([1.1, -1.1] * 16)).rollout(np.full((1, 4), 0.5), 10)
    assert result.horizon.tolist() == [7]


def test_a_blow_up_is_reported():
    with pytest.warns(ReliabilityWarning, match="blows up in 1 of 2 runs"):
        result = with_gains(torch.full((16,), 2.0)).rollout(np.array([[1.0] * 4, [1e-3] * 4]), 6)
    assert result.blow_up.tolist() == [3, np.inf]
    assert np.isfinite(result.upper[0]).all(1).tolist() == [True] * 2 + [False] * 4
    assert np.isfinite(result.mean).all() and np.isfinite(result.upper[1]).all()


def test_the_commands_fit_step_and_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, shape in {"train": (60, 13, 32), "test": (8, 7, 32), "fine": (8, 1, 64)}.items():
        runs, speeds = travelling(*shape, seed=name != "train")
        np.savez(f"{name}.npz", outputs=runs, inputs=speeds)

    def run(command):
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    run("fit train.npz --trajectories --out model --modes 3 --width 6 --depth 1 --steps 300")
    assert "long-run average for all 6" in run("rollout model test.npz --steps 6 --out a.npz").stdout
    truth, result = travelling(8, 7, seed=1)[0][:, 1:], np.load("a.npz")
    assert abs(result["mean"] - truth).mean() < 0.02
    assert ((result["lower"] < truth) & (truth < result["upper"])).mean((0, 2)).min() > 0.8
    assert np.linalg.norm(result["std"]) / np.linalg.norm(result["mean"] - truth) < 4
    assert result["std"][:, -1].mean() > 2 * result["std"][:, 0].mean()
    run("rollout model fine.npz --steps 2 --select 2:5 --out b.npz")
    np.testing.assert_allclose(np.load("b.npz")["mean"][..., ::2], result["mean"][2:5, :2], atol=2e-3)
    assert json.loads(run("evaluate model test.npz --json").stdout)["functions"] == 48
    run("report model test.npz --out report.html")
    assert "coverage against the step" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_only_a_model_of_steps_rolls_out():
    runs = travelling(4)[0]
    data = Data(runs[:, 0], outputs=runs[:, 1])
    model = FNO(data)
    with pytest.raises(InputError, match="--trajectories"):
        pyro_ops.Posterior.from_guide(model, pyro_ops.guides.mean_field(model), data).rollout(runs[:, 0], 3)


@pytest.mark.parametrize("seed", range(5))
def test_settled_and_moving_runs_are_held_out_in_proportion(seed):
    runs, settled = travelling(50)[0], np.random.default_rng(seed).permutation(50) < 25
    runs[settled] = runs[settled, :1]
    _, validation, calibration = hold_out(transitions(runs), None, True, 50, seed)
    assert [sorted(settled[part.runs.unique()]) for part in (validation, calibration)] == [
        [False] * 2 + [True] * 2,
        [False] * 4 + [True] * 4,
    ]
